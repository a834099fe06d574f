"""The pairs of a module, and the rewrites that each one states."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.facts import Facts
from eqsel.ir.flow.views import SliceValues
from eqsel.ir.instructions import (
    Address,
    Branch,
    Call,
    Operand,
    Phi,
    Return,
    Store,
    Switch,
    assumed_by,
)
from eqsel.ir.slices import without_flags
from eqsel.ir.terms import Term, apply, compare, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.types import I1, parse_type

MOST_INSTRUCTIONS = 100
_SOURCE = re.compile(r'^("?)src|(?<=[_.])src(?="?$)')


class NoRule(Exception):
    """Why a pair that may well be right does not become a rule."""


class Pair(NamedTuple):
    module: Module
    source: Function
    target: Function


class Rewrite(NamedTuple):
    left: Term
    right: Term
    facts: tuple[Term, ...]  # each is true or poison


def find_pairs(module: Module) -> list[Pair]:
    """`@src` goes with `@tgt`, `@src_x` with `@tgt_x`, and `@x_src` with `@x_tgt`."""
    pairs = []
    for source in (each for each in module.functions if _SOURCE.search(each.name)):
        name = _SOURCE.sub(r"\1tgt", source.name, count=1)
        if not (target := module.function(name)):
            raise InputError(f"@{source.name} has no @{name} to go with it", module.name)
        pairs.append(Pair(module, source, target))
    if not pairs:
        raise InputError("no pair here: define @src and @tgt", module.name)
    return pairs


def check_size(pair: Pair) -> None:
    for function in (pair.source, pair.target):
        if sum(1 for _ in function.instructions()) > MOST_INSTRUCTIONS:
            raise NoRule(f"@{function.name} has more than {MOST_INSTRUCTIONS} instructions")


def rewrites_of(pair: Pair) -> list[Rewrite]:
    """One for each value that differs: the result, a stored value, or the argument of a call."""
    source, target = _Reader(pair.module, pair.source), _Reader(pair.module, pair.target)
    before, after = source.observed(), target.observed()
    facts = tuple(dict.fromkeys(without_flags(list(source.facts()))))
    changed = dict.fromkeys(
        Rewrite(old, new, facts)
        for place, old in before.items()
        if (new := after.get(place, old)) is not old and new.type is old.type
    )
    if not changed:
        raise NoRule("both sides compute the same values; control flow and memory are not imported")
    return list(changed)


class _Reader:
    """What eqsel does not model is an input, named so that both functions agree on it."""

    def __init__(self, module: Module, function: Function) -> None:
        self.values = values = SliceValues(module, function)
        place = values.cfg.order.index
        if any(place(to) <= place(b) for b in values.cfg.order for to in self._successors(b)):
            raise NoRule(f"@{function.name} has a loop")
        self.term, self._chosen = cache(self._term), cache(self._choose)
        self.places: dict[Instruction, str] = {}
        self.names = {each.name: f"argument {n}" for n, each in enumerate(function.parameters)}
        seen: Counter[str] = Counter()
        for each in function.instructions():
            kind = each.parsed.callee if isinstance(each.parsed, Call) else each.opcode
            seen[kind] += 1
            self.places[each] = self.names[each.name] = f"{kind} {seen[kind]}"

    def _successors(self, block: str) -> list[str]:
        return self.values.blocks[block].successors

    def observed(self) -> dict[object, Term]:
        found: dict[object, Term] = {}
        if result := self._chosen(self.values.cfg.order[0], "", ""):
            found["result"] = result
        for block in self.values.cfg.order:
            for each in self.values.blocks[block].instructions:
                if isinstance(each.parsed, Store):
                    found[self.places[each]] = self.term(each.parsed.value)
                elif isinstance(each.parsed, Call) and not each.parsed.intrinsic:
                    for index, argument in enumerate(each.parsed.arguments):
                        found[self.places[each], index] = self.term(argument.value)
        return found

    def facts(self) -> Iterator[Term]:
        """What holds whenever the function returns."""
        values, known = self.values, Facts(self.values)
        for each in values.function.parameters:
            yield from known.promised(each.name, self.term((parse_type(each.type), each.name)))
        ends = [b for b in values.cfg.order if values.blocks[b].terminator.opcode == "ret"]
        block = ends[0] if len(ends) == 1 else values.cfg.order[0]
        for condition in known.on_entry(block):
            yield condition.stated_by(self.term(condition.operand))
        for instruction in values.blocks[block].instructions:
            if name := assumed_by(instruction.parsed):
                yield from conjuncts(self.term((I1, name)))

    def _term(self, operand: Operand) -> Term:
        type, name = operand
        if type.kind != "opaque" and (number := parse_constant(type, name)):
            return number
        instruction = self.values.instructions.get(name)
        operation = self.values.operation(name)
        if instruction and instruction.operation and instruction.opcode == "freeze":
            return apply(
                "freeze", self.term(instruction.operation.operands[0])
            )  # whatever its name
        if operation:
            return operation.term(tuple(map(self.term, operation.operands)))
        if instruction and isinstance(address := instruction.parsed, Address):
            shape = [address.element.text, *(each.text for each, _ in address.indices)]
            if shape == ["i8", "i64"] and type.kind == "ptr":
                return Term(
                    "ptradd", type, (self.term(address.base), self.term(address.indices[0]))
                )
        if instruction and instruction.opcode == "phi":
            above = self.values.dominators.idom[self.values.block_of[name]]
            if merged := self._chosen(above, "", name):
                return merged
        return variable(self.names.get(name, name), type)

    def _choose(self, block: str, previous: str, phi: str) -> Term | None:
        """The value of `phi`, or else the result, as selects on the branches from `block` on."""
        if phi and block == self.values.block_of[phi]:
            merge = self.values.instructions[phi].parsed
            assert isinstance(merge, Phi)
            return self.term((merge.type, {b: value for value, b in merge.incoming}[previous]))
        match self.values.blocks[block].terminator.parsed:
            case Return(value) if value and not phi:
                return self.term(value)
            case Branch(targets, condition):
                tests = [self.term((I1, condition))] if condition else []
            case Switch(value, default, cases):
                targets = (*(label for _, label in cases), default)
                numbers = (self.term((value[0], case)) for case, _ in cases)
                tests = [compare("icmp", F.EQUAL, self.term(value), each) for each in numbers]
            case _:
                return None
        *arms, result = (self._chosen(target, block, phi) for target in targets)
        for test, arm in reversed(list(zip(tests, arms, strict=True))):
            if arm and arm is not result:
                result = apply("select", test, arm, result) if result else arm
        return result


def conjuncts(test: Term) -> Iterator[Term]:
    is_logical = test.op == "select" and test.args[2].splat == 0
    if test.op == "and" or is_logical or test.op == "reduce.and":
        for part in test.args[:2]:
            yield from conjuncts(part)
    elif test.op != "const":
        yield test
