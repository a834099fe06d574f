"""What is known at a point: from attributes, `!range`, `llvm.assume` and dominating branches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values
from eqsel.ir.module import Instruction
from eqsel.ir.terms import Term, apply, compare, constant, negation
from eqsel.ir.text.decode import Operand
from eqsel.ir.types import I1, int_type

_FARTHEST = 24  # dominators to look through
_DEEPEST = 4  # levels of and/or to take apart
_BRANCH = re.compile(r"br i1 (%\S+), label ")
_ASSUME = re.compile(r"call void @llvm\.assume\(i1 (?:noundef )?(%[^\s)]+)\)")
_RANGE = re.compile(r"\brange\(i\d+ (-?\d{1,400}), (-?\d{1,400})\)")
_RANGE_NODE = re.compile(r"!\{i\d+ (-?\d{1,400}), i\d+ (-?\d{1,400})\}")
_NO_CLASS = re.compile(r"\bnofpclass\(([^)]*)\)")
_CLASSES = {
    **{"snan": 1, "qnan": 2, "ninf": 4, "nnorm": 8, "nsub": 16, "nzero": 32},
    **{"pzero": 64, "psub": 128, "pnorm": 256, "pinf": 512},
    **{"nan": 3, "inf": 516, "norm": 264, "sub": 144, "zero": 96, "all": 1023},
}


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


class Facts:
    def __init__(self, values: Values) -> None:
        self.values = values
        self._on_entry: dict[str, list[Condition]] = {}
        self._null_is_invalid = "null_pointer_is_valid" not in values.module.attributes(
            values.function
        )
        self._assumes = "@llvm.assume" in values.function.source

    def promised(self, name: str, term: Term) -> Iterator[Term]:
        """What attributes and metadata say of the value `name`, which `term` stands for."""
        attributes = self.values.result_attributes(name)
        bounds = _RANGE.search(attributes)
        instruction = self.values.instructions.get(name)
        if not bounds and instruction and (node := instruction.attachments.get("range")):
            bounds = _RANGE_NODE.fullmatch(self.values.module.metadata.get(node, ""))
        if bounds and term.type.kind == "int":
            low, high = int(bounds[1]), int(bounds[2])
            offset = apply("add", term, constant(term.type, -low)) if low else term
            yield compare("icmp", F.ICMP["ult"], offset, constant(term.type, high - low))
        is_slot = (
            instruction is not None and instruction.opcode == "alloca" and self._null_is_invalid
        )
        if term.type.text == "ptr" and (is_slot or "nonnull" in attributes.split()):
            yield compare("icmp", F.ICMP["ne"], term, constant(term.type, 0))
        if (excluded := _NO_CLASS.search(attributes)) and term.type.kind == "float":
            mask = 1023
            for word in excluded[1].split():
                mask &= ~_CLASSES.get(word, 0)
            yield Term("is.fpclass", int_type(1, term.type.lanes), (term,), 0, mask)

    def before(self, name: str) -> list[Condition]:
        """The conditions that hold whenever the instruction `name` runs, nearest first."""
        values = self.values
        block = values.block_of[name]
        instructions = values.blocks[block].instructions
        found = (
            self._assumed(instructions[: instructions.index(values.instructions[name])])
            if self._assumes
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
            found += self._assumed(self.values.blocks[block].instructions) if self._assumes else []
        return found

    def _assumed(self, instructions: list[Instruction]) -> list[Condition]:
        calls = (_ASSUME.search(each.text) for each in reversed(instructions) if not each.name)
        return [part for call in calls if call for part in self._parts(call[1], True)]

    def _entering(self, block: str) -> list[Condition]:
        if block not in self._on_entry:
            self._on_entry[block] = []
            predecessors = self.values.cfg.predecessors[block]
            if len(predecessors) == 1:
                source = self.values.blocks[predecessors[0]]
                branch, targets = _BRANCH.match(source.terminator.text), source.successors
                if branch and targets[0] != targets[1]:
                    self._on_entry[block] = list(self._parts(branch[1], targets[0] == block))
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
