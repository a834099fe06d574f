"""The forest of natural loops. As in LLVM, a cycle with several entries is not a loop."""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.ir.flow.cfg import Cfg, Dominators


class Loop:
    """Latches and exits are read from the graph, so they follow its edits."""

    def __init__(self, header: str, cfg: Cfg) -> None:
        self.header = header
        self.parent: Loop | None = None
        self.children: list[Loop] = []
        self.depth = 1
        self.blocks: dict[str, None] = {}  # an ordered set, with those of the inner loops
        self._cfg = cfg

    def __repr__(self) -> str:
        return f"<loop at {self.header}>"

    def __contains__(self, block: str) -> bool:
        return block in self.blocks

    @property
    def latches(self) -> list[str]:
        return [block for block in self._cfg.predecessors[self.header] if block in self.blocks]

    @property
    def exits(self) -> list[tuple[str, str]]:
        """The edges that leave the loop."""
        edges = ((block, to) for block in self.blocks for to in self._cfg.successors[block])
        return [edge for edge in edges if edge[1] not in self.blocks]

    def nest(self) -> Iterator[Loop]:
        """This loop and those around it, from the inside out."""
        loop: Loop | None = self
        while loop:
            yield loop
            loop = loop.parent


class LoopInfo:
    def __init__(self, cfg: Cfg, dominators: Dominators) -> None:
        self.loops: list[Loop] = []  # all of them, each before those inside it
        self._innermost: dict[str, Loop] = {}
        for header in reversed(cfg.order):
            latches = [
                block
                for block in cfg.predecessors[header]
                if block in dominators.idom and dominators.dominates(header, block)
            ]
            if latches:
                self.loops.append(self._discover(header, latches, cfg, dominators))
        self.loops.reverse()
        for loop in self.loops:
            if loop.parent:
                loop.depth = loop.parent.depth + 1
                loop.parent.children.append(loop)
        for block in cfg.order:
            if block in self._innermost:
                self.add_block(block, beside=block)

    def _discover(self, header: str, pending: list[str], cfg: Cfg, dominators: Dominators) -> Loop:
        """Walk back from the latches, stepping over inner loops, which are already known."""
        loop = self._innermost[header] = Loop(header, cfg)
        while pending:
            block = pending.pop()
            if block in self._innermost:
                *_, outermost = self._innermost[block].nest()
                if outermost is not loop:
                    outermost.parent = loop
                    pending += cfg.predecessors[outermost.header]
            elif block in dominators.idom:
                self._innermost[block] = loop
                pending += cfg.predecessors[block]
        return loop

    def loop_of(self, block: str) -> Loop | None:
        return self._innermost.get(block)

    def depth(self, block: str) -> int:
        loop = self._innermost.get(block)
        return loop.depth if loop else 0

    def add_block(self, block: str, beside: str) -> None:
        """Put a new block in the loops that hold `beside`."""
        if innermost := self._innermost.get(beside):
            self._innermost[block] = innermost
            for loop in innermost.nest():
                loop.blocks[block] = None

    def remove_block(self, block: str) -> None:
        """Forget a block, which must not be a header."""
        if innermost := self._innermost.pop(block, None):
            assert innermost.header != block, block
            for loop in innermost.nest():
                del loop.blocks[block]
