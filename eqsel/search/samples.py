"""Test inputs that are likely to land on both sides of a program's comparisons."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsel.ir.meaning import softfloat
from eqsel.ir.meaning.domain import PROVENANCE_BITS
from eqsel.ir.terms import Term
from eqsel.ir.types import Type, signed
from eqsel.search.rows import U64, Words, as_words

_MOST_COMBINED = 8


def _numbers(constants: Sequence[Term], kind: str) -> list[tuple[Type, int]]:
    lanes = ((c.type.scalar, lane) for c in constants if c.type.kind == kind for lane in c.detail)
    return list(dict.fromkeys((type, lane) for type, lane in lanes if isinstance(lane, int)))


def _integer_landmarks(type: Type, constants: Sequence[Term]) -> Words:
    numbers = _numbers(constants, "int")
    own = [signed(lane, t.bits) for t, lane in numbers if t.bits > 1]
    own += [int(v) for t, lane in _numbers(constants, "float") if (v := softfloat.decode(t, lane))]
    widths = {t.bits for t, _ in numbers} | {type.bits}
    ends = [0, 0, *(1 << bits - step for bits in sorted(widths) for step in (0, 1)), -type.sign_bit]
    few = own[:_MOST_COMBINED]
    pairs = [x for a in few for b in few if a != b for x in (a - b, a + b, a ^ b)]
    pairs += [a << b for a in few for b in few if 0 < b < type.bits]
    turned = [x for a in few for x in (-a, type.sign_bit - a, type.sign_bit + a)]
    repeats = 1 + len(pairs) // (2 * len(own) + 6)
    return np.array([x & type.mask for x in (own * 2 + ends) * repeats + pairs + turned], dtype=U64)


def _float_landmarks(type: Type, constants: Sequence[Term]) -> Words:
    own = [softfloat.convert(t, type.scalar, lane) for t, lane in _numbers(constants, "float")]
    whole = [signed(lane, t.bits) for t, lane in _numbers(constants, "int")]
    plain = as_words(type, np.array([0.0, 0.0, 1.0, 2.0, 0.5, *whole], dtype=np.float64)).tolist()
    special = [type.infinity, type.infinity | type.quiet_bit, 1 << type.fraction_bits]
    return np.array(own * 2 + plain + special, dtype=U64)


def _column(
    type: Type, constants: Sequence[Term], random: np.random.Generator, count: int
) -> Words:
    def noise() -> Words:
        return random.integers(0, 1 << 64, count, dtype=U64)

    uniform, dice = noise(), noise()
    if type.is_bool:
        return uniform & U64(1)
    if type.kind == "ptr":
        return np.asarray((uniform & U64(3)) << U64(PROVENANCE_BITS) | dice & U64(1))
    landmarks = (_float_landmarks if type.kind == "float" else _integer_landmarks)(type, constants)
    exact = landmarks[(dice >> U64(32)) % U64(len(landmarks))]
    near = exact + (dice >> U64(8) & U64(1)) * U64(2) - U64(1)
    amount = (dice >> U64(16) & U64(255)) % U64(type.bits)
    if type.kind == "float":
        ordinary = as_words(type, random.normal(0, 100, count))
        kinds = [exact, exact, exact, exact ^ U64(type.sign_bit), near, uniform, ordinary, ordinary]
    else:
        scaled = (uniform.view(np.int64) >> (amount + U64(64 - type.bits)).view(np.int64)).view(U64)
        masked = np.where(dice & U64(512), uniform & ~exact, uniform | exact)
        small = np.where(dice & U64(512), amount, U64(1) << amount)
        kinds = [exact, exact, near, near, uniform, scaled, masked, small]
    return np.choose((dice & U64(7)).astype(np.intp), kinds) & U64(type.mask)


def sample(inputs: Sequence[Term], constants: Sequence[Term], count: int) -> dict[Term, Words]:
    """The same rows for the same arguments. Some make one input equal or close to another."""
    random = np.random.default_rng(1)
    columns: dict[Term, Words] = {}
    for term in inputs:
        type = term.type
        column = _column(type, constants, random, count)
        alike = [c for t, c in columns.items() if t.type.kind == type.kind and not t.type.is_bool]
        if alike and not type.is_bool:
            dice = random.integers(0, 24, count)
            other = np.stack(alike)[random.integers(0, len(alike), count), np.arange(count)]
            opposite = other ^ U64(type.sign_bit) if type.kind == "float" else -other
            related = [
                other,
                other,
                other,
                other + U64(1),
                other - U64(1),
                opposite,
                ~other,
                other + column,
            ]
            chosen: Words = np.choose(dice & 7, related)
            column = np.where(dice < 8, chosen & U64(type.mask), column)
        columns[term] = column
    return columns
