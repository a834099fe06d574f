"""The values that operators compute on: Python integers, rows of test data, or Z3 formulas.

Each operator's meaning is written once against this interface. A *word* is the bit pattern of
one lane. A *truth* is the result of a test; truths combine with `&`, `|` and `^`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from eqsel.ir.types import Type

Word = Any
Truth = Any

# A pointer's word is an address above this many bits of provenance, which no comparison sees.
PROVENANCE_BITS = 16


class Lane(NamedTuple):
    word: Word
    poison: Truth


class NanPart(NamedTuple):
    """What a free choice settles of a NaN result, so that a proof can aim it."""

    name: Literal["payload", "signalling", "sign"]
    fraction: Word = None  # the payload on offer


class Words(Protocol):
    """Wrapping arithmetic at one width. Division by zero and long shifts may give anything."""

    bits: int

    def const(self, value: int) -> Word: ...
    def add(self, a: Word, b: Word) -> Word: ...
    def sub(self, a: Word, b: Word) -> Word: ...
    def mul(self, a: Word, b: Word) -> Word: ...
    def udiv(self, a: Word, b: Word) -> Word: ...
    def urem(self, a: Word, b: Word) -> Word: ...
    def sdiv(self, a: Word, b: Word) -> Word: ...
    def srem(self, a: Word, b: Word) -> Word: ...
    def and_(self, a: Word, b: Word) -> Word: ...
    def or_(self, a: Word, b: Word) -> Word: ...
    def xor(self, a: Word, b: Word) -> Word: ...
    def shl(self, a: Word, b: Word) -> Word: ...
    def lshr(self, a: Word, b: Word) -> Word: ...
    def ashr(self, a: Word, b: Word) -> Word: ...
    def eq(self, a: Word, b: Word) -> Truth: ...
    def ult(self, a: Word, b: Word) -> Truth: ...
    def slt(self, a: Word, b: Word) -> Truth: ...
    def mul_overflows(self, a: Word, b: Word, signed: bool) -> Truth: ...
    def count_ones(self, a: Word) -> Word: ...

    def resize(self, a: Word, bits: int, signed: bool = False) -> Word:
        """Truncate or extend from this width to `bits`."""


class Domain(Protocol):
    big_endian: bool
    signalling_wins: bool  # whether minnum and maxnum return a NaN for a signalling one

    def words(self, bits: int) -> Words: ...
    def truth(self, value: bool) -> Truth: ...
    def not_(self, a: Truth) -> Truth: ...

    def pick(self, condition: Truth, a: Any, b: Any) -> Any:
        """`a if condition else b`, for two words or two truths."""

    def choose(self, bits: int, part: NanPart | None = None) -> Word:
        """A word that the implementation is free to pick. Zero is the usual pick."""

    def relax(self, flags: int, type: Type, a: Word) -> Word:
        """A result that reassoc, arcp, contract or afn allow to differ from the exact `a`."""

    def float_op(self, name: str, type: Type, *operands: Word) -> Word:
        """IEEE add, sub, mul, div, rem (as fmod), fma or sqrt, rounding to nearest, or one of
        floor, ceil, trunc, round and roundeven. A NaN result may be any NaN."""

    def float_to_float(self, source: Type, target: Type, a: Word) -> Word: ...
    def int_to_float(self, bits: int, signed: bool, target: Type, a: Word) -> Word: ...

    def float_to_int(self, source: Type, bits: int, signed: bool, a: Word) -> tuple[Word, Truth]:
        """Round toward zero; also says whether the result fits."""


def any_of(domain: Domain, truths: Sequence[Truth]) -> Truth:
    if not truths:
        return domain.truth(False)
    result = truths[0]
    for truth in truths[1:]:
        result = result | truth
    return result
