"""Prove an edit that replaces the blocks under one head, together with its mending of SSA."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Operand, Phi, Unreachable, marker_of
from eqsel.ir.text.module import Block, Instruction
from eqsel.ir.text.spelling import shown
from eqsel.verify.edits.matching import Changes
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Code, Fragment, Surroundings
from eqsel.verify.traces.run import is_pure
from eqsel.verify.traces.search import compare_traces
from eqsel.verify.verdict import Undecided

Slots = Mapping[str, tuple[int, int]]  # the size and alignment of each private alloca
# By block: for each of the region's values that is live there, the operand that now stands for it.
StandIns = Mapping[str, Mapping[Operand, str]]


def check_region(
    prover: Prover,
    source: Values,
    addresses: Addresses,
    head: str,
    changes: Changes,
    stand_ins: StandIns,
    slots: Slots,
) -> None:
    """Both versions must leave the region by the same edge, with the same accesses behind them,
    and with values that refine the old ones. All code outside must be what it was."""
    edit = _Edit(source, head, changes, stand_ins)
    edit.check_names(slots)
    for name in dict.fromkeys([head, *changes, *stand_ins]):
        if name not in edit.removed and name not in edit.added:
            edit.check_outside(name)
    is_readable = partial(addresses.is_readable, earlier=edit.prefix)
    around = Surroundings(
        is_readable, source.instructions.get, source.is_noundef, edit.unmarked(), slots_hold=False
    )
    old, new = (Code(source.module, fragment, slots) for fragment in edit.fragments())
    if not (verdict := compare_traces(prover, old, new, around)).proved:
        raise Undecided(verdict.reason)


def _phis(instructions: Sequence[Instruction]) -> dict[str, Phi]:
    start = takewhile(lambda each: each.opcode == "phi", instructions)
    return {each.name: each.parsed for each in start if isinstance(each.parsed, Phi)}


def _from(phi: Phi, block: str) -> Operand:
    values = {value for value, label in phi.incoming if label == block}
    if len(values) != 1:
        raise Undecided(f"a phi has no one value for {block}")
    return phi.type, values.pop()


class _Edit:
    def __init__(self, source: Values, head: str, changes: Changes, stand_ins: StandIns) -> None:
        self._source, self._head, self._changes, self._stand_ins = source, head, changes, stand_ins
        self.removed = {
            b: source.blocks[b] for b in changes if not changes[b] and b in source.blocks
        }
        self.added = {
            b: Block(b, new) for b, new in changes.items() if new and b not in source.blocks
        }
        self.prefix, old_rest, new_rest = self._split_head()
        self._old = [Block(head, old_rest), *self.removed.values()]
        self._new = [Block(head, new_rest), *self.added.values()]
        self._gone = {each.name for block in self._old for each in block.instructions} - {""}

    def _now(self, name: str) -> list[Instruction]:
        return (
            self._changes[name] if name in self._changes else self._source.blocks[name].instructions
        )

    def _split_head(self) -> tuple[list[Instruction], list[Instruction], list[Instruction]]:
        """What both run first, and the rest of each. The source loses nothing by putting off a
        computation, so one that the target lacks need not end the common start."""
        old, new = (
            each[len(_phis(each)) :]
            for each in (self._source.blocks[self._head].instructions, self._now(self._head))
        )
        later: dict[str, Instruction] = {}
        same = 0
        for each in old[:-1]:
            is_same = (each.name, each.text) == (new[same].name, new[same].text)
            if is_same and later.keys().isdisjoint(each.uses):
                same += 1
            elif is_pure(each):
                later[each.name] = each
            else:
                break
        return new[:same], [*later.values(), *old[same + len(later) :]], new[same:]

    def check_names(self, slots: Slots) -> None:
        source, inside = self._source, {self._head, *self.removed}
        if not all(inside.issuperset(source.cfg.predecessors[name]) for name in self.removed):
            raise Undecided("a block that is gone can be entered from outside the region")
        users = (user for name in self._gone for user in source.users.get(name, ()))
        untouched = (user for user in users if source.block_at[user] not in self._changes)
        written = (each for instructions in self._changes.values() for each in instructions)
        for each in (*untouched, *written):
            if not self._gone.isdisjoint(each.uses):
                raise Undecided(f"{shown(each)} uses a value that is gone")
        made = [each.name for block in self._new for each in block.instructions if each.name]
        for name in self._changes.keys() - self.added.keys() - self.removed.keys():
            made += _phis(self._now(name)).keys() - _phis(source.blocks[name].instructions).keys()
        made += slots
        if len({*made}) < len(made) or any(
            n in source.instructions or n in source.parameters for n in made
        ):
            raise Undecided("two values have one name")

    def check_outside(self, name: str) -> None:
        """The block is as it was, and its stand-ins hold on each edge from outside the region."""
        source, stand_ins = self._source, self._stand_ins.get(name, {})
        old, new = source.blocks[name].instructions, self._now(name)
        old_phis, new_phis = _phis(old), _phis(new)
        if any(
            replace(phi, incoming=()) != replace(new_phis.get(each, phi), incoming=())
            or each not in new_phis
            for each, phi in old_phis.items()
        ):
            raise Undecided(f"a phi of {name} has changed")
        is_own = any(source.block_of.get(value) == name for value in stand_ins.values())
        if (
            is_own
            or any(text not in self._gone for _, text in stand_ins)
            or (stand_ins and name == self._head)
        ):
            raise Undecided(f"a stand-in does not last through {name}")
        for before in source.cfg.predecessors[name]:
            if before != self._head and before not in self.removed:
                outer = self._stand_ins.get(before, {})
                wanted, handed = (self._handed(before, name, is_new) for is_new in (False, True))
                if [(each[0], outer.get(each, each[1])) for each in wanted] != handed:
                    raise Undecided(f"{before} hands other values to {name}")
        names = {text: value for (_, text), value in stand_ins.items()}
        was = [(each.name, each.renamed(names).text) for each in old[len(old_phis) :]]
        if name != self._head and was != [(each.name, each.text) for each in new[len(new_phis) :]]:
            raise Undecided(f"{name} has changed, and is outside the region")

    def _handed(self, before: str, block: str, is_new: bool) -> list[Operand]:
        """On this edge: the values of the block's phis, and then those that have stand-ins."""
        old_phis = _phis(self._source.blocks[block].instructions)
        stand_ins = self._stand_ins.get(block, {})
        if not is_new:
            return [*(_from(phi, before) for phi in old_phis.values()), *stand_ins]
        phis = _phis(self._now(block))
        if any(phis[name].flags for name in phis.keys() - old_phis.keys()):
            raise Undecided(f"a new phi of {block} has flags")
        operands = [(phi.type, name) for name, phi in old_phis.items()]
        operands += [(type, value) for (type, _), value in stand_ins.items()]
        return [_from(phis[each[1]], before) if each[1] in phis else each for each in operands]

    def fragments(self) -> tuple[Fragment, Fragment]:
        new_exits = self._exits(self._new, is_new=True)
        reached = {label for _, label in new_exits}
        # The source never takes an edge to `unreachable`, so the target need not have it.
        dead_ends = {
            label: block
            for each in self._old
            for label in each.successors
            if label not in reached and label not in self.removed
            if isinstance((block := self._source.blocks[label]).instructions[0].parsed, Unreachable)
        }
        old = [*self._old, *dead_ends.values()]
        return Fragment(old, self._exits(old, is_new=False)), Fragment(self._new, new_exits)

    def _exits(self, blocks: list[Block], is_new: bool) -> dict[tuple[str, str], list[Operand]]:
        inside = {block.name for block in blocks[1:]}
        edges = [(b.name, to) for b in blocks for to in b.successors if to not in inside]
        if any(to in self.removed or to not in self._source.blocks for _, to in edges):
            raise Undecided("an edge leads to a block that is gone")
        return {edge: self._handed(*edge, is_new) for edge in edges}

    def unmarked(self) -> set[str]:
        """The allocas that had lifetime markers in the region, and now have none anywhere."""

        def marked(instructions: Sequence[Instruction]) -> list[str]:
            return [
                e.uses[-1] for e in instructions if e.uses and "lifetime" in marker_of(e.parsed)
            ]

        old, new = (
            marked([e for b in side for e in b.instructions]) for side in (self._old, self._new)
        )
        users = self._source.users
        return {name for name in {*old} - {*new} if len(marked(users[name])) == old.count(name)}
