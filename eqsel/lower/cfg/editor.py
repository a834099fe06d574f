"""A copy of a function whose blocks can be edited, with its values and loops kept current.

An edit costs what it touches, and can be undone, so that a form can be timed where it would stand.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from eqsel.ir.flow.cfg import Dominators
from eqsel.ir.flow.loops import Loop, LoopInfo
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Branch
from eqsel.ir.text.lexing import local_names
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


def jump_in_place_of(terminator: Instruction, target: str) -> Instruction:
    jump = Instruction.of("", Branch((target,)), location_of(terminator))
    return jump.with_records(terminator.records)


def finish(editor: Editor, prologue: Sequence[Instruction]) -> Function:
    """Merge the blocks that edits left in a row, and put `prologue` first. No edit may follow."""
    blocks, followers = editor.ordered_blocks(), _followers(editor)
    merged: dict[str, Block] = {}
    renames: dict[str, str] = {}
    absorbed = set(followers.values())
    for first in (block for block in blocks if block.name not in absorbed):
        instructions, last = first.instructions[:], first.name
        while follower := followers.get(last):
            records = instructions.pop().records
            for each in editor.blocks[follower].instructions:
                if each.opcode == "phi":
                    renames[each.name] = editor.heirs[each.name] = each.incoming()[0][0]
                else:
                    instructions.append(each.with_records(records + each.records))
                    records = ()
            renames[follower], last = first.name, follower
        merged[first.name] = Block(first.name, instructions)
    for block in blocks:
        if block.name not in merged:
            editor.loops.remove_block(block.name)
            editor.cfg.connect(block.name, ())
    for block in merged.values():
        editor.cfg.connect(block.name, block.successors)
    function = editor.function
    function.blocks = list(merged.values())
    function.blocks[0].instructions[:0] = prologue
    editor.renamed = _name_what_is_out_of_order(function)
    renames |= editor.renamed
    # Only debug records still mention the values that are gone.
    mentions = (record for each in function.instructions() for record in each.records)
    gone = {name for record in mentions for name in local_names(record)} - editor.module.type_names
    gone -= {*editor.parameters, *(each.name for each in (*prologue, *editor.block_at))}
    renames |= dict.fromkeys(gone, "poison")
    for name in reversed(renames):
        renames[name] = _resolved(name, renames)
    function.replace_uses(renames)
    return function


def restore_names(
    function: Function, original: Function, heirs: Mapping[str, str]
) -> dict[str, str]:
    """Give new values the names of those that they stand for, for whoever reads the IR."""
    old, now = ({each.name for each in body.instructions()} for body in (original, function))
    names: dict[str, str] = {}
    for name in heirs:
        heir = heirs[name]
        while heir in heirs:
            heir = heirs[heir]
        if name in old and name not in now and not name[1:].isdigit() and heir not in old:
            names[heir] = name
    names = {heir: name for heir, name in names.items() if heir in now}
    for block in function.blocks:
        renamed = (each.renamed(names) for each in block.instructions)
        block.instructions = [i.with_name(names[i.name]) if i.name in names else i for i in renamed]
    return names


def _resolved(name: str, renames: dict[str, str]) -> str:
    chain = []
    while name in renames:
        chain.append(name)
        name = renames[name]
    renames.update(dict.fromkeys(chain, name))
    return name


def _followers(editor: Editor) -> dict[str, str]:
    """The edited blocks that lead only to another, which nothing else leads to."""
    edited, found = editor.changes_since(0), {}
    for block in filter(edited.__contains__, editor.cfg.order):
        jump = editor.blocks[block].terminator.parsed
        if isinstance(jump, Branch) and not jump.condition:
            (target,) = jump.targets
            if target in edited and editor.cfg.predecessors[target] == [block]:
                found[block] = target
    return found


def _name_what_is_out_of_order(function: Function) -> dict[str, str]:
    """Numbered values must be in order, and the blocks that kept their numbers still are."""
    renames: dict[str, str] = {}
    labels = [int(block.name[1:]) for block in function.blocks if block.name[1:].isdigit()]
    limits = iter([*labels, 1 << 62])
    limit, last = next(limits), -1
    for block in function.blocks:
        if block.name[1:].isdigit():
            last, limit = limit, next(limits)
        for index, each in enumerate(block.instructions):
            if not each.name[1:].isdigit():
                continue
            if last < int(each.name[1:]) < limit:
                last = int(each.name[1:])
            else:
                renames[each.name] = function.fresh_name(f"v{each.name[1:]}")
                block.instructions[index] = each.with_name(renames[each.name])
    return renames
