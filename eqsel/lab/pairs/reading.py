"""The pairs of a module, and the rewrites that each one states."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import NamedTuple

from eqsel.errors import InputError
from eqsel.ir.facts import Facts
from eqsel.ir.flow.views import SliceValues
from eqsel.ir.instructions import Address, Call, Operand, Return, Store, assumed_by
from eqsel.ir.layout import Layout
from eqsel.ir.operators import OPERATORS
from eqsel.ir.regions.forms import CODE
from eqsel.ir.regions.reading import Reader, Unreadable
from eqsel.ir.regions.region import Outline
from eqsel.ir.slices import without_flags
from eqsel.ir.terms import Term, apply, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.types import I1, parse_type
from eqsel.lab.laws.reduce import Rewrite
from eqsel.verify.flatten import loop_free_order
from eqsel.verify.verdict import Undecided

MOST_INSTRUCTIONS = 100
_SOURCE = re.compile(r'^("?)src|(?<=[_.])src(?="?$)')


class NoRule(Exception):
    """Why a pair that may well be right does not become a rule."""


class FunctionPair(NamedTuple):
    module: Module
    source: Function
    target: Function


def find_pairs(module: Module) -> list[FunctionPair]:
    """`@src` goes with `@tgt`, `@src_x` with `@tgt_x`, and `@x_src` with `@x_tgt`."""
    pairs = []
    for source in (each for each in module.functions if _SOURCE.search(each.name)):
        name = _SOURCE.sub(r"\1tgt", source.name, count=1)
        if not (target := module.function(name)):
            raise InputError(f"@{source.name} has no @{name} to go with it", module.name)
        pairs.append(FunctionPair(module, source, target))
    if not pairs:
        raise InputError("no pair here: define @src and @tgt", module.name)
    return pairs


def check_size(pair: FunctionPair) -> None:
    for function in (pair.source, pair.target):
        if sum(1 for _ in function.instructions()) > MOST_INSTRUCTIONS:
            raise NoRule(f"@{function.name} has more than {MOST_INSTRUCTIONS} instructions")


def rewrites_of(pair: FunctionPair) -> list[Rewrite]:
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
        try:
            loop_free_order(function)
        except Undecided:
            raise NoRule(f"@{function.name} has a loop") from None
        self.term, self._layout = cache(self._term), Layout.of(module)
        self._returns = {
            block: last.value
            for block in values.cfg.order
            if isinstance(last := values.blocks[block].terminator.parsed, Return)
        }
        self.places: dict[Instruction, str] = {}
        self.names = {each.name: f"argument {n}" for n, each in enumerate(function.parameters)}
        seen: Counter[str] = Counter()
        for each in function.instructions():
            kind = each.parsed.callee if isinstance(each.parsed, Call) else each.opcode
            seen[kind] += 1
            self.places[each] = self.names[each.name] = f"{kind} {seen[kind]}"

    def observed(self) -> dict[object, Term]:
        found: dict[object, Term] = {}
        results = {block: self.term(value) for block, value in self._returns.items() if value}
        merged = list(results.values())
        if len(results) > 1:
            entry = self.values.cfg.order[0]
            merged = self._merged(entry, results, lambda goto: results[goto.detail.targets[0]])
        found.update(("result", each) for each in merged)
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
        block = next(iter(self._returns if len(self._returns) == 1 else values.cfg.order))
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
            return apply("freeze", self.term(instruction.operation.operands[0]))  # with no name
        if operation:
            return operation.term(tuple(map(self.term, operation.operands)))
        if instruction and isinstance(address := instruction.parsed, Address):
            shape = [address.element.text, *(each.text for each, _ in address.indices)]
            if shape == ["i8", "i64"] and type.kind == "ptr":
                return Term(
                    "ptradd", type, (self.term(address.base), self.term(address.indices[0]))
                )
        merged = self._phi(instruction) if instruction and instruction.opcode == "phi" else []
        return merged[0] if merged else variable(self.names.get(name, name), type)

    def _phi(self, phi: Instruction) -> list[Term]:
        join = self.values.block_of[phi.name]
        index = self.values.blocks[join].instructions.index(phi)
        above = self.values.dominators.idom[join]
        assert above
        return self._merged(above, [join], lambda goto: goto.args[0].args[index])

    def _merged(
        self, head: str, ends: Collection[str], value_at: Callable[[Term], Term]
    ) -> list[Term]:
        """A value at `ends`, as selects on the branches from `head` on, if a region can be read."""
        cfg, inside = self.values.cfg, set[str]()
        for block in reversed(cfg.order[cfg.order.index(head) + 1 :]):
            if block not in ends and not {*ends, *inside}.isdisjoint(cfg.successors[block]):
                inside.add(block)
        outline = Outline(head, (), tuple(block for block in cfg.order if block in inside))
        try:
            region = Reader(self.values, self._layout, lambda *_: None, outline).branches()
        except Unreadable:
            return []

        def named(term: Term) -> Term:
            name = term.detail.name if term.op == "input" else region.computed.get(term, "")
            if term.op in ("input", "freeze") or (name and term.op not in OPERATORS):
                return self.term((term.type, name)) if name[:1] == "%" else term
            return term.with_args(map(named, term.args))

        def merged(code: Term) -> list[Term]:
            if code.op == "goto":
                targets = code.detail.targets
                return [named(value_at(code))] if len(targets) == 1 and targets[0] in ends else []
            arms = list(dict.fromkeys(t for a in code.args if a.type is CODE for t in merged(a)))
            return [apply("select", named(code.args[0]), *arms)] if len(arms) > 1 else arms

        return merged(region.code)


def conjuncts(test: Term) -> Iterator[Term]:
    is_logical = test.op == "select" and test.args[2].splat == 0
    if test.op == "and" or is_logical or test.op == "reduce.and":
        for part in test.args[:2]:
            yield from conjuncts(part)
    elif test.op != "const":
        yield test
