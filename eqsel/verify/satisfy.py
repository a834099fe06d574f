"""Find values that make a formula true, by the cheapest means that settles it.

Multiplies, divides and float arithmetic defeat a SAT solver even when both sides do the same
thing. So they are first tested on samples, split on the conditions that feed them, and treated
as unknown functions; only then are they spelled out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from eqsel.ir.types import FLOAT_FORMATS
from eqsel.verify.encoding import has_encoding
from eqsel.verify.formulas import is_hard
from eqsel.verify.nodes import Model, Node, reachable, run
from eqsel.verify.smt import Smt
from eqsel.verify.verdict import Undecided

_MOST_SPLITS = 4
_SAMPLES = 12


def satisfy(smt: Smt, claim: Node, splits: int = _MOST_SPLITS) -> Model | None:
    """A model, checked by running the formula on it; None when there is none."""
    if claim.op == "const":
        return {} if claim.detail else None
    order = reachable([claim])
    hard = [node for node in order if is_hard(node)]
    if hard:
        smt.spend(len(order) * 10)
        with suppress(Undecided):
            model = smt.solve(order, set(hard), share=0.3)
            if model is None or run(order, model)[claim]:
                return model
        count = _SAMPLES if splits < _MOST_SPLITS else _SAMPLES * min(1 + smt.budget // 10**6, 40)
        for sample in _samples(order, count):
            if run(order, sample)[claim]:
                return sample
        if splits and (condition := _condition_under(hard)):
            return _split(smt, order, condition, splits - 1)
    model = smt.solve(order)
    if model is None or run(order, model)[claim]:
        return model
    if all(map(has_encoding, hard)):
        raise Undecided("the solver gave a model that does not hold")
    raise Undecided("the result depends on frem, or on what a fast-math flag allows")


def _condition_under(hard: Sequence[Node]) -> Node | None:
    """The condition of a pick near the operands of a hard operation."""
    below = [arg for node in hard for arg in node.args]
    for _ in range(3):
        for node in below:
            if node.op == "pick":
                return node.args[0]
        below = [arg for node in below for arg in node.args]
    # Or one that gives an operand a known value.
    return None


def _split(smt: Smt, order: Sequence[Node], condition: Node, splits: int) -> Model | None:
    formulas = condition.formulas
    for known, value in ((condition, formulas.true), (~condition, formulas.false)):
        case = formulas.rebuild(order, {condition: value})
        if (model := satisfy(smt, known & case, splits)) is not None:
            return model
    return None


def _samples(order: Sequence[Node], count: int) -> Iterator[Model]:
    random = Random(0)
    variables = [node for node in order if node.op == "var"]
    constants = [node.detail for node in order if node.op == "const"]
    for _ in range(count):
        yield {node: _sample(random, node.bits, constants) for node in variables}


def _sample(random: Random, bits: int, constants: Sequence[int]) -> int:
    if not bits:  # mostly whether an input is poison
        return int(random.random() < 0.1)
    kind, top = random.randrange(6), 1 << bits - 1
    exponents = [exponent for width, exponent in FLOAT_FORMATS.values() if width == bits]
    if kind == 0:
        value = random.choice((0, top)) + random.randint(-2, 2)
    elif kind == 1 and constants:
        value = random.choice(constants) + random.randint(-1, 1)
    elif kind == 2:
        value = random.getrandbits(random.randint(1, bits))
    elif kind == 3 and exponents:  # a float near one
        value = (top >> 1) + random.randint(-16, 16) * (top >> exponents[0] + 2)
        value |= random.choice((0, top))
    else:
        value = random.getrandbits(bits)
    return value & 2 * top - 1
