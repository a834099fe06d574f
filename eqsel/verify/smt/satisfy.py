"""Find values that make a formula true, by the cheapest means that settles it.

Multiplies, divides and float arithmetic defeat a SAT solver even when both sides do the same
thing. So they are first tested on samples, split on the conditions that feed them, and treated
as unknown functions; only then are they spelled out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from random import Random

from eqsel.ir.types import FLOAT_FORMATS
from eqsel.verify.smt.abstraction import Abstraction, by_functions, by_order
from eqsel.verify.smt.formulas import Model, Node, is_hard, reachable, run
from eqsel.verify.smt.solver import Smt
from eqsel.verify.verdict import Undecided

_MOST_SPLITS = 4
_FEW_BITS = 5  # quicker to try every value than to start Z3
_SAMPLES = 12
_UNITS_PER_NODE = 100


def satisfy(smt: Smt, claim: Node, splits: int = _MOST_SPLITS) -> Model | None:
    """A model, checked by running the formula on it; None when there is none."""
    if claim.op == "const":
        return {} if claim.detail else None
    order = reachable([claim])
    hard = [node for node in order if is_hard(node)]
    smt.spend(len(order) * _UNITS_PER_NODE)
    for model in _attempts(smt, order, hard, splits):
        if model is None or run(order, model)[claim]:
            return model
    raise Undecided("the solver gave a model that does not hold")


def _attempts(
    smt: Smt, order: Sequence[Node], hard: Sequence[Node], splits: int
) -> Iterator[Model | None]:
    """Likely models, the cheapest first, or None on finding that there is none."""
    variables = [node for node in order if node.op == "var"]
    few = sum(node.bits or 1 for node in variables) <= _FEW_BITS
    if few and all(node.op != "relax" for node in hard):
        for values in product(*[range(1 << (node.bits or 1)) for node in variables]):
            yield dict(zip(variables, values, strict=True))
        yield None
    with suppress(Undecided):
        if weaker := by_order(order):
            yield _solve_weaker(smt, weaker)
    first = splits == _MOST_SPLITS
    yield from _samples(
        order, _SAMPLES * (min(1 + smt.budget // 10**6, 40) if first and hard else 1)
    )
    if hard and splits and (condition := _condition_under(order, hard)):
        yield _split(smt, order, condition, splits - 1)
    for informed in (False, True) if hard else ():
        with suppress(Undecided):
            yield _solve_weaker(smt, by_functions(order, hard, informed), 0.7 if informed else 0.25)
    yield smt.solve(order[-1])


def _solve_weaker(smt: Smt, weaker: Abstraction, share: float = 0.4) -> Model | None:
    model = smt.solve(weaker.claim, share=share)
    return None if model is None else weaker.restore(model)


def _condition_under(order: Sequence[Node], hard: Sequence[Node]) -> Node | None:
    """A condition that picks an operand of a hard operation, or makes one a known constant."""
    below = operands = [arg for node in hard for arg in node.args]
    for _ in range(2):
        for node in below:
            if node.op == "pick" and node.args[0].op == "eq" and node.args[0].args[0].bits == 1:
                return node.args[0]
        below = [arg for node in below for arg in node.args]
    for node in order:
        if node.op == "pick" and (node in operands or _pins(node.args[0], operands)):
            return node.args[0]
    return None


def _pins(condition: Node, operands: Sequence[Node]) -> bool:
    return condition.op == "eq" and condition.args[0] in operands


def _split(smt: Smt, order: Sequence[Node], condition: Node, splits: int) -> Model | None:
    formulas = condition.formulas
    implied = {condition: formulas.true}
    if condition.op == "eq":
        a, b = condition.args
        implied.update({a: b} if b.op == "const" else {b: a})
    for known, case in ((condition, implied), (~condition, {condition: formulas.false})):
        if (model := satisfy(smt, known & formulas.rebuild(order, case), splits)) is not None:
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
    kind, top = random.randrange(7), 1 << bits - 1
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
    elif kind == 4 and exponents:  # an infinity or a NaN
        value = -(top >> exponents[0]) ^ random.choice((0, top, random.getrandbits(8)))
    else:
        value = random.getrandbits(bits)
    return value & 2 * top - 1
