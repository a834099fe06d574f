"""The dominator tree of the reachable blocks."""

from __future__ import annotations

from functools import cached_property

from eqsel.ir.flow.cfg import Cfg


class Dominators:
    def __init__(self, cfg: Cfg) -> None:
        self.idom = _immediate_dominators(cfg)
        self.children: dict[str, list[str]] = {block: [] for block in self.idom}
        self._entry = cfg.entry
        for block, parent in self.idom.items():
            if parent is not None:
                self.children[parent].append(block)

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        """The first and last preorder number in each block's subtree."""
        preorder, stack = [], [self._entry]
        while stack:
            preorder.append(stack.pop())
            stack += self.children[preorder[-1]]
        spans: dict[str, tuple[int, int]] = {}
        for number in reversed(range(len(preorder))):
            children = self.children[preorder[number]]
            spans[preorder[number]] = number, spans[children[0]][1] if children else number
        return spans

    def dominates(self, a: str, b: str) -> bool:
        """Whether every path from the entry to `b` visits `a`: true if no path reaches `b`."""
        spans = self._spans
        return b not in spans or (a in spans and spans[a][0] <= spans[b][0] <= spans[a][1])


def _immediate_dominators(cfg: Cfg) -> dict[str, str | None]:
    """Cooper, Harvey and Kennedy's iteration over reverse postorder numbers."""
    order = cfg.order
    number = {block: index for index, block in enumerate(order)}
    sources = [[number[p] for p in cfg.predecessors[block] if p in number] for block in order]
    parent = [0] + [-1] * (len(order) - 1)
    changed = True
    while changed:
        changed = False
        for block in range(1, len(order)):
            common = -1
            for other in sources[block]:
                if parent[other] < 0:
                    continue
                while common >= 0 and common != other:
                    if common > other:
                        common = parent[common]
                    else:
                        other = parent[other]
                common = other
            if parent[block] != common:
                parent[block], changed = common, True
    return {block: order[parent[index]] if index else None for index, block in enumerate(order)}
