"""A function's graph, dominators and loops, kept current through each kind of CFG edit."""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.flow.dominators import Dominators
from eqsel.ir.flow.loops import LoopInfo
from eqsel.ir.module import Function


class Flow:
    """Edits apply to reachable blocks, and never add or remove a loop."""

    def __init__(self, function: Function) -> None:
        self.cfg = Cfg(function)
        self.dominators = Dominators(self.cfg)
        self.loops = LoopInfo(self.cfg, self.dominators)

    def fork(self, head: str, targets: Sequence[str], tail: str) -> None:
        """Cut `head` in two. It now goes to `targets`: new arms that lead to `tail`, or `tail`."""
        self.cfg.connect(tail, self.cfg.successors[head])
        self.cfg.connect(head, targets)
        self.dominators.split(head, tail)
        self.loops.add_block(tail, beside=head)
        for arm in targets:
            if arm != tail:
                self.cfg.connect(arm, [tail])
                self.dominators.attach(arm, head)
                self.loops.add_block(arm, beside=head)

    def flatten(self, head: str, arms: Sequence[str], join: str) -> None:
        """Send `head` straight to `join`, without the arms between them."""
        self.cfg.connect(head, [join])
        for arm in arms:
            self._remove(arm)

    def merge(self, head: str, tail: str) -> None:
        """Append `tail` to `head`, its only predecessor."""
        self.cfg.connect(head, self.cfg.successors[tail])
        self._remove(tail)

    def chain(self, head: str, second: str, target: str) -> None:
        """Give `second` the successors of `head`, which now reaches `target` only through it."""
        successors = self.cfg.successors[head]
        sole_entry = self.dominators.idom[target] == head and all(
            block == head or self.dominators.dominates(target, block)
            for block in self.cfg.predecessors[target]
        )
        self.cfg.connect(second, successors)
        self.cfg.connect(head, [second if block == target else block for block in successors])
        self.dominators.attach(second, head)
        if sole_entry:
            self.dominators.attach(target, second)
        self.loops.add_block(second, beside=head)

    def _remove(self, block: str) -> None:
        self.cfg.remove(block)
        self.dominators.remove(block)
        self.loops.remove_block(block)
