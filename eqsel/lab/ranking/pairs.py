"""Pairs of equivalent forms on which to test a model. Calibration sees none of them."""

from __future__ import annotations

from random import Random

from eqsel.backend.baseline import instcombine
from eqsel.ir import flags as F
from eqsel.ir.instructions import Return
from eqsel.ir.terms import Term, apply, compare, constant, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.render import render_function
from eqsel.ir.types import Type, parse_type
from eqsel.lab.ranking.families import Instance, families, random_number

Pair = tuple[Term, Term]

_TYPES = ("i8", "i32", "i32", "i64", "i64", "<4 x i32>", "<8 x i16>")
_BINARY = ("add", "sub", "and", "or", "xor", "mul", "smin", "smax", "umin", "umax")


def generated(seed: int, count: int) -> dict[str, list[Pair]]:
    random = Random(seed)
    return {"families": from_families(random, count), "random": _from_programs(random, count)}


def from_families(random: Random, count: int) -> list[Pair]:
    all_forms, pairs = list(families()), []
    for index in range(count):
        forms = all_forms[index % len(all_forms)]
        first, second = map(Instance(random, forms).term, random.sample(forms, 2))
        pairs.append((first, second))
    return pairs


def _from_programs(random: Random, count: int) -> list[Pair]:
    """Random programs, each with what InstCombine makes of it, if that is anything new."""
    pairs: list[Pair] = []
    while len(pairs) < count:
        roots = [_random_program(random) for _ in range(count)]
        text = "".join(render_function(f"f{index}", root) for index, root in enumerate(roots))
        pairs += [pair for pair in combined(Module(text)) if pair[1].args]
    return pairs[:count]


def _random_program(random: Random) -> Term:
    type = parse_type(random.choice(_TYPES))
    values = [variable(f"%{name}", type) for name in "xyz"]

    def value() -> Term:
        return random.choice(values[-2:] if random.random() < 0.5 else values)

    def other(first: Term) -> Term:
        number = random.choice((0, 1, -1, random_number(random, type), random_number(random, type)))
        chosen = value()
        return constant(type, number) if chosen is first or random.random() < 0.35 else chosen

    for _ in range(random.randint(2, 4)):
        roll, first = random.random(), value()
        if roll < 0.55:
            test = compare("icmp", random.choice(list(F.ICMP.values())), first, other(first))
            arm = value()
            arms = random.sample((arm, other(arm)), 2)
            widened = Term(random.choice(("zext", "sext")), type, (test,))
            values.append(apply("select", test, *arms) if roll < 0.45 else widened)
        elif roll < 0.65:
            amount = constant(type, random.choice((1, 3, type.bits - 1)))
            values.append(apply(random.choice(("shl", "lshr", "ashr")), first, amount))
        else:
            values.append(apply(random.choice(_BINARY), first, other(first)))
    return values[-1]


def combined(module: Module) -> list[Pair]:
    """Each straight-line function that InstCombine changes, with what it becomes."""
    changed = {function.name: function for function in Module(instcombine(module.text())).functions}
    pairs = [
        (_as_term(function), _as_term(changed[function.name])) for function in module.functions
    ]
    return [(before, after) for before, after in pairs if before and after and before is not after]


def _as_term(function: Function) -> Term | None:
    """The returned value, with inputs named by position; None unless every step is modelled."""
    values = {
        parameter.name: variable(f"%{index:03}", parse_type(parameter.type))
        for index, parameter in enumerate(function.parameters)
    }

    def operand(type: Type, text: str) -> Term | None:
        return None if type.kind == "opaque" else values.get(text) or parse_constant(type, text)

    *body, last = function.instructions()
    for instruction in body:
        if not (operation := instruction.operation):
            return None
        args = [operand(*typed) for typed in operation.operands]
        if not all(args):
            return None
        values[instruction.name] = operation.term(tuple(filter(None, args)))
    ending = last.parsed
    return operand(*ending.value) if isinstance(ending, Return) and ending.value else None
