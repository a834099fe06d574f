"""What is known at a point: from attributes, `!range`, `llvm.assume` and dominating branches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.flow.views import SliceValues
from eqsel.ir.instructions import (
    Attribute,
    Branch,
    Call,
    Effects,
    Load,
    Operand,
    Store,
    argument_of,
    assumed_by,
    effects_of,
)
from eqsel.ir.terms import Term, apply, compare, constant, negation
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.promises import ALL_CLASSES, class_mask, intervals, range_attribute
from eqsel.ir.text.scan import may_call
from eqsel.ir.types import I1, int_type

_FARTHEST = 24  # dominators to look through
_MOST_SLOTS = 4
_NEVER_NEGATIVE = ("exp", "exp2", "exp10")  # intrinsics that are not modelled
_DEEPEST = 4  # levels of and/or to take apart


class Condition(NamedTuple):
    name: str
    holds: bool
    mentions: frozenset[str]  # itself, and the values that it is computed from

    @property
    def operand(self) -> Operand:
        return I1, self.name

    def stated_by(self, term: Term) -> Term:
        """The fact, given the term for the condition."""
        if self.holds:
            return term
        if term.op in F.PREDICATES:
            return compare(term.op, F.inverse(term.op, term.detail), term.args[0], term.args[1])
        return negation(term)


def _is_not_null(pointer: Term) -> Term:
    return compare("icmp", F.ICMP["ne"], pointer, constant(pointer.type, 0))


def _is_none_of(value: Term, classes: str) -> Term:
    mask = ALL_CLASSES & ~class_mask(classes)
    return Term("is.fpclass", int_type(1, value.type.lanes), (value,), 0, mask)


class Facts:
    def __init__(self, values: SliceValues) -> None:
        self.values = values
        self._on_entry: dict[str, list[Condition]] = {}
        self._null_is_invalid = "null_pointer_is_valid" not in values.module.attributes(
            values.function
        )
        self.has_assumes = may_call(values.function, "llvm.assume")

    def promised(self, name: str, term: Term) -> Iterator[Term]:
        """What attributes and metadata say of the value `name`, which `term` stands for."""
        attributes = self.values.result_attributes(name)
        instruction = self.values.instructions.get(name)
        if instruction and (node := instruction.attachments.get("range")):
            attributes += (range_attribute(self.values.module.metadata[node]),)
        call = instruction and term.type.kind == "float" and instruction.parsed
        if isinstance(call, Call) and call.intrinsic.partition(".")[0] in _NEVER_NEGATIVE:
            yield _is_none_of(term, "ninf nnorm nsub")
        bounds = argument_of(attributes, "range")
        if bounds and term.type.kind == "int" and len(spans := intervals(bounds)) == 1:
            low, high = spans[0]
            offset = apply("add", term, constant(term.type, -low)) if low else term
            yield compare("icmp", F.ICMP["ult"], offset, constant(term.type, high - low))
        is_slot = instruction is not None and instruction.opcode == "alloca"
        is_memory = (
            is_slot or argument_of(attributes, "dereferenceable")
        ) and self._null_is_invalid
        if term.type.text == "ptr" and (is_memory or Attribute("nonnull") in attributes):
            yield _is_not_null(term)
        if (excluded := argument_of(attributes, "nofpclass")) and term.type.kind == "float":
            yield _is_none_of(term, excluded)

    def between(self, operands: Mapping[Term, str]) -> Iterator[Term]:
        """Two stack slots have different addresses."""
        pointers = [term for term in operands if term.type.text == "ptr"]
        slots = [term for term in pointers if self.values.addresses.is_object(operands[term])]
        for first, second in combinations(slots[:_MOST_SLOTS], 2):
            yield compare("icmp", F.ICMP["ne"], first, second)

    def accessed(self, name: str, pointer: str, term: Term) -> Iterator[Term]:
        """A pointer that was loaded from or stored to on the way to `name` is not null."""
        values = self.values
        block = values.block_of[name]
        instructions = values.blocks[block].instructions
        earlier = instructions[: instructions.index(values.instructions[name])]
        for user in values.users.get(pointer, ()) if self._null_is_invalid else ():
            is_access = values.addresses.dereferenced(user.parsed) == pointer
            if not is_access or (home := values.block_at[user]) not in values.dominators.idom:
                continue
            if user in earlier if home == block else values.dominators.dominates(home, block):
                yield _is_not_null(term)
                return

    def after(self, name: str, terms: Mapping[str, Term]) -> Iterator[Term]:
        """What must be true of `terms`, or what surely runs after `name` would be undefined."""
        choices = {name for name, term in terms.items() if term.op == "select"}
        if not choices:
            return
        values = self.values
        instructions = values.blocks[values.block_of[name]].instructions
        start = instructions.index(values.instructions[name]) + 1
        for each in instructions[start : start + _FARTHEST]:
            parsed = each.parsed
            if isinstance(parsed, Load | Store):
                pointer = values.addresses.dereferenced(parsed)
                term = terms[pointer] if pointer in choices else None
                if term and self._null_is_invalid and constant(term.type, 0) in term.args:
                    yield _is_not_null(term)
            elif assumed := assumed_by(parsed):
                test = values.operation(assumed)
                is_about = test and test.op == "icmp" and test.operands[0][1] in choices
                if test and is_about and (limit := parse_constant(*test.operands[1])):
                    yield compare("icmp", test.detail, terms[test.operands[0][1]], limit)
            elif effects_of(parsed) & Effects.PINNED:
                return

    def before(self, name: str) -> list[Condition]:
        """The conditions that hold whenever the instruction `name` runs, nearest first."""
        values = self.values
        block = values.block_of[name]
        instructions = values.blocks[block].instructions
        found = (
            self._assumed(instructions[: instructions.index(values.instructions[name])])
            if self.has_assumes
            else []
        )
        return found + self.on_entry(block)

    def on_entry(self, block: str) -> list[Condition]:
        found: list[Condition] = []
        for _ in range(_FARTHEST):
            found += self._entering(block)
            if (above := self.values.dominators.idom[block]) is None:
                break
            block = above
            found += (
                self._assumed(self.values.blocks[block].instructions) if self.has_assumes else []
            )
        return found

    def _assumed(self, instructions: list[Instruction]) -> list[Condition]:
        assumed = (assumed_by(each.parsed) for each in reversed(instructions) if not each.name)
        return [part for name in assumed if name for part in self._parts(name, True)]

    def _entering(self, block: str) -> list[Condition]:
        if block not in self._on_entry:
            self._on_entry[block] = []
            predecessors = self.values.cfg.predecessors[block]
            if len(predecessors) == 1:
                branch = self.values.blocks[predecessors[0]].terminator.parsed
                if isinstance(branch, Branch) and branch.condition and len({*branch.targets}) > 1:
                    holds = branch.targets[0] == block
                    self._on_entry[block] = list(self._parts(branch.condition, holds))
        return self._on_entry[block]

    def _parts(self, name: str, holds: bool, depth: int = _DEEPEST) -> Iterator[Condition]:
        """A true `and` and a false `or` settle both of their operands."""
        operation = self.values.operation(name)
        operands = [text for _, text in operation.operands] if operation else []
        op = operation.op if operation else ""
        if op == "select" and operands[2 if holds else 1] == ("false" if holds else "true"):
            op, operands = "and" if holds else "or", [operands[0], operands[1 if holds else 2]]
        if depth and op == ("and" if holds else "or"):
            for part in operands:
                yield from self._parts(part, holds, depth - 1)
        elif name.startswith("%"):
            inner = (self.values.operation(each) for each in operands)
            deeper = [text for each in inner if each for _, text in each.operands]
            yield Condition(name, holds, frozenset([name, *operands, *deeper]))
