"""Apply proved edits to a copy of a function, keeping its indexes and loops current."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from eqsel.ir.module import Block, Function, Instruction, Module
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.flow import Flow


@dataclass
class Edit:
    """New blocks for an acyclic region. The first of each list is its only entry."""

    before: list[Block]
    after: list[Block]
    # The phis of the region's successors, for those whose phis change.
    successors: list[Block] = field(default_factory=list)
    update_flow: Callable[[Flow], None] = lambda _: None
    # Values whose definitions no longer dominate the debug records that name them.
    lost: list[str] = field(default_factory=list)


class Editor(Body):
    def __init__(self, module: Module, function: Function) -> None:
        super().__init__(module, function.copy())

    def apply(self, edit: Edit) -> None:
        edit.update_flow(self.flow)
        for block in edit.before:
            self._forget(block)
        for block in edit.after:
            self._learn(block)
        gone = {block.name for block in edit.before}
        order: list[str] = []
        for block in self.function.blocks:
            if block.name == edit.before[0].name:
                order += [new.name for new in edit.after]
            elif block.name not in gone:
                order.append(block.name)
        for patch in edit.successors:
            old = self.blocks[patch.name]
            self._forget(old)
            rest = old.instructions[len(patch.instructions) :]
            self._learn(Block(old.name, patch.instructions + rest))
        self.function.blocks = [self.blocks[name] for name in order]
        self._drop_from_records(edit.lost)

    def _forget(self, block: Block) -> None:
        for instruction in block.instructions:
            self.use_counts.subtract(instruction.uses)
            self.definitions.pop(instruction.name, None)
            self.homes.pop(instruction.name, None)
        del self.blocks[block.name]

    def _learn(self, block: Block) -> None:
        for instruction in block.instructions:
            self.use_counts.update(instruction.uses)
            if instruction.name:
                self.definitions[instruction.name] = instruction
                self.homes[instruction.name] = block.name
        self.blocks[block.name] = block

    def _drop_from_records(self, names: list[str]) -> None:
        poisoned = dict.fromkeys(names, "poison")
        for block in self.function.blocks if names else ():
            for index, instruction in enumerate(block.instructions):
                if any(name in record for record in instruction.records for name in names):
                    cleaned = instruction.renamed(poisoned).with_text(instruction.text)
                    block.instructions[index] = cleaned

    def finish(self) -> dict[str, str]:
        """Name the numbered values that are now out of order. No edit may follow.

        Blocks keep their order, and so their names; the new names of values are returned.
        """
        renames: dict[str, str] = {}
        labels = [int(b.name[1:]) for b in self.function.blocks if b.name[1:].isdigit()]
        limits = iter([*labels, 1 << 62])
        limit, last = next(limits), -1
        for block in self.function.blocks:
            if block.name[1:].isdigit():
                last, limit = limit, next(limits)
            for index, instruction in enumerate(block.instructions):
                name = instruction.name
                if not name[1:].isdigit():
                    continue
                if last < int(name[1:]) < limit:
                    last = int(name[1:])
                else:
                    renames[name] = self.function.fresh_name(f"v{name[1:]}")
                    moved = Instruction(renames[name], instruction.text, instruction.records)
                    block.instructions[index] = moved
        if renames:
            self.function.replace_uses(renames)
        return renames
