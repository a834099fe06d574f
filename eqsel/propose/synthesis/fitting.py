"""Solve for the constant in a last operation, instead of trying constants one by one.

Each function takes candidate operands as the columns of `words`, and says for which of them some
constant gives `want` on every row. Its second result builds the term for one such column.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, compare, constant
from eqsel.ir.types import Type
from eqsel.propose.synthesis.rows import U64, Truths, Words

Fit = tuple[Truths, Callable[[int, Term], Term]]
Fitter = Callable[[Type, Words, Words, int], Fit]  # (operand type, words, want, mask)


def _uniform(words: Words) -> Truths:
    return np.asarray((words == words[0]).all(0))


def _invertible(op: str, type: Type, words: Words, want: Words, mask: int) -> Fit:
    wanted = want[:, None]
    needed = (
        wanted - words if op == "add" else wanted + words if op == "sub" else wanted ^ words
    ) & U64(mask)

    def build(column: int, operand: Term) -> Term:
        value = constant(type, int(needed[0, column]))
        return apply(op, value, operand) if op == "sub" else apply(op, operand, value)

    return _uniform(needed), build


def _limiting(op: str, type: Type, words: Words, want: Words, mask: int) -> Fit:
    """For and, or, min and max the constant can only be the limit of the wanted values."""
    flip = U64(type.sign_bit if op[0] == "s" else 0)
    combine: np.ufunc = {"and": np.bitwise_and, "or": np.bitwise_or}.get(
        op, np.minimum if "min" in op else np.maximum
    )
    opposite: np.ufunc = {"and": np.bitwise_or, "or": np.bitwise_and}.get(
        op, np.maximum if "min" in op else np.minimum
    )
    wanted = want & U64(mask) ^ flip
    limit = opposite.reduce(wanted)
    fits = (combine(words & U64(mask) ^ flip, limit) == wanted[:, None]).all(0)
    return fits, lambda _, operand: apply(op, operand, constant(type, int(limit ^ flip)))


def _test(name: str, operand: Term, value: int) -> Term:
    return compare("icmp", F.ICMP[name], operand, constant(operand.type, value))


def _roundest(low: int, high: int) -> int:
    """The number in low..high with the most trailing zeros: the likeliest true boundary."""
    return (
        low
        if low == high or not low
        else high >> (shift := (low - 1 ^ high).bit_length() - 1) << shift
    )


def _threshold(sign: str, below: bool, type: Type, words: Words, want: Words, mask: int) -> Fit:
    flip = type.sign_bit if sign == "s" else 0
    low = (words[want == below] ^ U64(flip)).max(0)
    high = (words[want != below] ^ U64(flip)).min(0)

    def build(column: int, operand: Term) -> Term:
        limit = _roundest(int(low[column]) + 1, int(high[column])) ^ flip
        return (
            _test(f"{sign}lt", operand, limit) if below else _test(f"{sign}gt", operand, limit - 1)
        )

    return low < high, build


def _equal(holds: bool, type: Type, words: Words, want: Words, mask: int) -> Fit:
    inside, outside = words[want == holds], words[want != holds]
    fits = _uniform(inside) & (outside != inside[0]).all(0)
    return fits, lambda column, operand: _test(
        "eq" if holds else "ne", operand, int(inside[0, column])
    )


def _range(holds: bool, type: Type, words: Words, want: Words, mask: int) -> Fit:
    # Measured from a value outside, the values inside cannot wrap round.
    base = words[want != holds][0]
    offsets = (words - base) & U64(type.mask)
    inside, outside = offsets[want == holds], offsets[want != holds]
    low, high = inside.min(0), inside.max(0)

    def build(column: int, operand: Term) -> Term:
        start, span = int(low[column]) + int(base[column]), int(high[column] - low[column])
        offset = apply("add", operand, constant(type, -start))
        return _test("ult", offset, span + 1) if holds else _test("ugt", offset, span)

    return ((outside < low) | (outside > high)).all(0), build


def _bits(holds: bool, type: Type, words: Words, want: Words, mask: int) -> Fit:
    inside, outside = words[want == holds], words[want != holds]
    fixed = ~np.bitwise_or.reduce(inside ^ inside[0], axis=0) & U64(type.mask)

    def build(column: int, operand: Term) -> Term:
        masked = apply("and", operand, constant(type, int(fixed[column])))
        return _test("eq" if holds else "ne", masked, int(inside[0, column] & fixed[column]))

    return ((outside ^ inside[0]) & fixed != 0).all(0), build


# With the number of operations that each adds.
INTEGER_FITTERS: list[tuple[int, Fitter]] = [
    *((1, partial(_invertible, op)) for op in ("add", "xor", "sub")),
    *((1, partial(_limiting, op)) for op in ("and", "or", "umin", "umax", "smin", "smax")),
]
TEST_FITTERS: list[tuple[int, Fitter]] = [
    *((1, partial(_equal, holds)) for holds in (True, False)),
    *((1, partial(_threshold, sign, below)) for sign in "su" for below in (True, False)),
    *((2, partial(fitter, holds)) for fitter in (_range, _bits) for holds in (True, False)),
]
