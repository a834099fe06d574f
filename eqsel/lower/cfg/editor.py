"""A copy of a function whose blocks can be edited, with its values and loops kept current.

An edit costs what it touches, and can be undone, so that a form can be timed where it would stand.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from eqsel.ir.flow.cfg import Dominators
from eqsel.ir.flow.loops import Loop, LoopInfo
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Branch
from eqsel.ir.text.module import Block, Function, Instruction, Module


class Editor(Values):
    """An edit that adds or removes a loop is followed by `set_loops`. Dominators are not kept."""

    def __init__(self, module: Module, function: Function) -> None:
        super().__init__(module, function.copy())
        self._loops = self.loops
        self._places: dict[str, tuple[int, ...]] = {b: (i,) for i, b in enumerate(self.blocks)}
        self.heirs: dict[str, str] = {}  # for a value that is gone, the new one that stands for it
        self._journal: list[tuple[str, list[Instruction], Loop | None]] = []
        self.renamed: dict[str, str] = {}  # the numbered values that `finish` had to name

    def mark(self) -> int:
        return len(self._journal)

    def undo(self, mark: int) -> None:
        while len(self._journal) > mark:
            self._set(*self._journal.pop())

    def set_loops(self, loops: LoopInfo | None = None) -> LoopInfo:
        """Find the loops anew, or put back some that this gave. Gives those that they replace."""
        old, self._loops = self._loops, loops or LoopInfo(self.cfg, Dominators(self.cfg))
        self.loops = self._loops
        return old

    def changes_since(self, mark: int) -> dict[str, list[Instruction]]:
        """The instructions of each block that was touched. One that is gone has none."""
        names = (name for name, _, _ in self._journal[mark:])
        return {n: self.blocks[n].instructions[:] if n in self.blocks else [] for n in names}

    def put(self, name: str, instructions: list[Instruction]) -> None:
        """Give a block other instructions. With none, it is removed."""
        loop = self._loops.loop_of(name)
        self._journal.append((name, self.blocks[name].instructions, loop))
        self._set(name, instructions, loop)

    def add(self, block: Block, after: str, loop: Loop | None) -> None:
        """It is printed after `after`, and before the blocks that were added there earlier."""
        self._places[block.name] = (*self._places[after], -len(self._places))
        self._journal.append((block.name, [], None))
        self._set(block.name, block.instructions, loop)

    def _set(self, name: str, instructions: list[Instruction], loop: Loop | None) -> None:
        old = self.replace_blocks({name: instructions})[name]
        if not instructions:
            self._loops.remove_block(name)
        elif loop and not old:
            self._loops.add_block(name, beside=loop.header)

    def relabel(self, blocks: Collection[str], labels: Mapping[str, str]) -> None:
        """Give the phis of these blocks other names for their predecessors."""
        for name in blocks:
            old = self.blocks[name].instructions
            if old[0].opcode == "phi":
                self.put(name, [i.renamed(labels) if i.opcode == "phi" else i for i in old])

    def split(self, head: str, staying: list[Instruction], origin: Instruction) -> str:
        """Move all but `staying` into a new block, to which `head` then jumps."""
        tail, stays = self.function.fresh_name(f"{head}.rest"), set(staying)
        moving = [each for each in self.blocks[head].instructions if each not in stays]
        self.put(head, [*staying, Instruction.of("", Branch((tail,)), location_of(origin))])
        self.add(Block(tail, moving), head, self._loops.loop_of(head))
        self.relabel(self.cfg.successors[tail], {head: tail})
        return tail

    def ordered_blocks(self) -> list[Block]:
        return [self.blocks[name] for name in sorted(self.blocks, key=self._places.__getitem__)]


def location_of(origin: Instruction) -> dict[str, str]:
    return {kind: node for kind, node in origin.attachments.items() if kind == "dbg"}
