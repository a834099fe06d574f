"""The last operation of a term that meets a goal: on two blocks, or a block and a constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, compare, constant
from eqsel.ir.types import Type
from eqsel.propose.synthesis.bank import Goal, Pool, Shape, hashes, row_sets
from eqsel.propose.synthesis.rows import U64, Truths, Words

Matches = Iterator[tuple[Shape, Any, Any]]

_MOST_BOUNDING = 150
_HASHED_ROWS = 16
_INVERSES: dict[str, np.ufunc] = {"xor": np.bitwise_xor, "add": np.subtract, "sub": np.add}
_BOUNDING: dict[str, np.ufunc] = {
    **{"and": np.bitwise_and, "or": np.bitwise_or},
    **{"umin": np.minimum, "umax": np.maximum, "smin": np.minimum, "smax": np.maximum},
}
_TESTS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less},
    **{"le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
}
Fit = tuple[Truths, Callable[[int, Term], Term]]
Fitter = Callable[[Type, Words, Words, int], Fit]  # (operand type, words, want, mask)


def _survivors(
    compute: Callable[[Any, Any], Any], left: Words, right: Words, want: Any, dense: int = 1
) -> tuple[Any, Any]:
    """The pairs of columns that give `want`: all pairs on `dense` rows, then those still alive."""
    results = compute(left[:dense, :, None], right[:dense, None, :])
    i, j = np.nonzero((results == want[:dense, None, None]).all(0))
    for rows in (slice(dense, dense + 3), slice(dense + 3, dense + 12), slice(dense + 12, None)):
        if len(i):
            results = compute(left[rows].take(i, axis=1), right[rows].take(j, axis=1))
            alive = (results == want[rows, None]).all(0)
            i, j = i[alive], j[alive]
    return i, j


def joined_pairs(goal: Goal, rows: Any, pool: Pool, budget: int) -> Matches:
    """Any two blocks, for the operations where that needs no trial of every pair."""
    type, mask = goal.type, U64(goal.mask)
    words = pool.words[rows, : pool.within(budget - 1)] & mask
    want = goal.want[rows, None] & mask
    if type.is_bool:
        words, want, mask = row_sets(words != 0)[None], row_sets(want != 0)[None], ~U64(0)
    if not words.size:
        return
    known, first = np.unique(hashes(words[:_HASHED_ROWS]), return_index=True)
    for op in ("xor",) if type.is_bool else _INVERSES:
        sought = hashes(_INVERSES[op](want[:_HASHED_ROWS], words[:_HASHED_ROWS]) & mask)
        place = np.minimum(np.searchsorted(known, sought), len(known) - 1)
        j = np.flatnonzero(known[place] == sought)
        yield Shape(op, type, type), first[place[j]], j
    # Each operand of these must bound the result on every row, which few blocks do.
    for op in ("and", "or") if type.is_bool else _BOUNDING:
        combine, flip = _BOUNDING[op], U64(type.sign_bit if op[0] == "s" else 0)
        wanted = want ^ flip
        alive = np.flatnonzero((combine(words[:4] ^ flip, wanted[:4]) == wanted[:4]).all(0))
        alive = alive[(combine(words[:, alive] ^ flip, wanted) == wanted).all(0)][:_MOST_BOUNDING]
        bounds = words[:, alive] ^ flip
        i, j = _survivors(combine, bounds, bounds, wanted[:, 0])
        yield Shape(op, type, type), alive[i[i < j]], alive[j[i < j]]


def _masked(shape: Shape, mask: int, a: Any, b: Any) -> Any:
    words = shape.compute(a, b)
    return words if mask == shape.type.mask else words & U64(mask)


def tried_pairs(goal: Goal, rows: Any, pool: Pool, shapes: Sequence[Shape], budget: int) -> Matches:
    """A block and a leaf, under any other operation."""
    count = pool.within(budget - 1)
    leaves, blocks = pool.leaves[pool.leaves < count], pool.words[rows, :count]
    want, few = goal.want[rows] & U64(goal.mask), blocks.take(leaves, axis=1)
    for shape in shapes:
        if shape.op not in _INVERSES and shape.op not in _BOUNDING:
            compute = partial(_masked, shape, goal.mask)
            i, j = _survivors(compute, blocks, few, want)
            yield shape, i, leaves[j]
            if not OPERATORS[shape.op].commutative:
                i, j = _survivors(compute, few, blocks, want)
                yield shape, leaves[i], j


def compared_pairs(goal: Goal, rows: Any, pool: Pool, type: Type, budget: int) -> Matches:
    """A block and a leaf of `type`, under any comparison."""
    count, want = pool.within(budget - 1), goal.want[rows]
    leaves, blocks = pool.leaves[pool.leaves < count], pool.words[rows, :count]
    if type.kind == "float":
        for predicate in range(1, 15):
            shape = Shape("fcmp", goal.type, type, predicate)
            i, j = _survivors(shape.compute, blocks, blocks[:, leaves], want, 6)
            yield shape, i, leaves[j]
        return
    leaves = leaves[pool.indices[leaves] < pool.blocks.value_count]  # constants are solved for
    for name, predicate in F.ICMP.items():
        words = blocks ^ U64(type.sign_bit) if predicate & F.SIGNED else blocks
        i, j = _survivors(_TESTS[name[-2:]], words, words[:, leaves], want != 0, 6)
        yield Shape("icmp", goal.type, type, predicate), i, leaves[j]


def _uniform(words: Words) -> Truths:
    return np.asarray((words == words[0]).all(0))


# These solve for a constant. Each takes candidate operands as the columns of `words`, and says for
# which of them some constant gives `want` on every row. Its second result builds the term for one
# such column.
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
