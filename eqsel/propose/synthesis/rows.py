"""The domain of NumPy arrays: one element for each row of test data, up to 64 bits wide."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eqsel.ir.types import Type

Words = NDArray[np.uint64]
Truths = NDArray[np.bool_]
U64 = np.uint64

FLOATS = {16: (np.float16, np.uint16), 32: (np.float32, np.uint32), 64: (np.float64, np.uint64)}
_FLOAT_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "rem": np.fmod},
    **{
        "sqrt": np.sqrt,
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
        "roundeven": np.rint,
    },
    # These two can be a last bit off, which can cost a candidate but never a proof.
    "round": lambda a: np.copysign(np.floor(np.abs(a) + a.dtype.type(0.5)), a),
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
}


def as_floats(type: Type, words: Any) -> Any:
    real, pattern = FLOATS[type.bits]
    return np.asarray(words).astype(pattern).view(real)


def as_words(type: Type, floats: Any) -> Any:
    real, pattern = FLOATS[type.bits]
    return np.asarray(floats).astype(real).view(pattern).astype(U64)


class RowWords:
    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.mask, self.sign = U64((1 << bits) - 1), U64(1 << bits - 1)

    def signed(self, a: Any) -> Any:
        return ((a ^ self.sign) - self.sign).view(np.int64)

    def const(self, value: int) -> Any:
        return U64(value & (1 << self.bits) - 1)

    def add(self, a: Any, b: Any) -> Any:
        return (a + b) & self.mask

    def sub(self, a: Any, b: Any) -> Any:
        return (a - b) & self.mask

    def mul(self, a: Any, b: Any) -> Any:
        return (a * b) & self.mask

    def udiv(self, a: Any, b: Any) -> Any:
        return a // b

    def urem(self, a: Any, b: Any) -> Any:
        return a % b

    def sdiv(self, a: Any, b: Any) -> Any:
        return (self.signed(self.sub(a, self.srem(a, b))) // self.signed(b)).view(U64) & self.mask

    def srem(self, a: Any, b: Any) -> Any:
        return np.fmod(self.signed(a), self.signed(b)).view(U64) & self.mask

    def and_(self, a: Any, b: Any) -> Any:
        return a & b

    def or_(self, a: Any, b: Any) -> Any:
        return a | b

    def xor(self, a: Any, b: Any) -> Any:
        return a ^ b

    def shl(self, a: Any, b: Any) -> Any:
        return (a << b) & self.mask

    def lshr(self, a: Any, b: Any) -> Any:
        return a >> b

    def ashr(self, a: Any, b: Any) -> Any:
        return (self.signed(a) >> (b & U64(63)).view(np.int64)).view(U64) & self.mask

    def eq(self, a: Any, b: Any) -> Any:
        return a == b

    def ult(self, a: Any, b: Any) -> Any:
        return a < b

    def slt(self, a: Any, b: Any) -> Any:
        return (a ^ self.sign) < (b ^ self.sign)

    def mul_overflows(self, a: Any, b: Any, signed: bool) -> Any:
        product = self.mul(a, b)
        if not signed:
            return (a != 0) & (product // a != b)
        return (a != 0) & (self.sdiv(product, a) != b) | (a == self.mask) & (b == self.sign)

    def count_ones(self, a: Any) -> Any:
        return np.bitwise_count(a).astype(U64)

    def resize(self, a: Any, bits: int, signed: bool = False) -> Any:
        return ((a ^ self.sign) - self.sign if signed else a) & U64((1 << bits) - 1)


row_words = cache(RowWords)


class Rows:
    """Free choices are zero, or random when a generator is given. Use under `np.errstate`."""

    big_endian = False
    signalling_wins = True  # the reading under which a select is no minnum

    def __init__(
        self, random: np.random.Generator | None = None, shape: tuple[int, ...] = ()
    ) -> None:
        self._random, self._shape = random, shape

    def words(self, bits: int) -> RowWords:
        return row_words(bits)

    def truth(self, value: bool) -> Any:
        return np.bool_(value)

    def not_(self, a: Any) -> Any:
        return ~a

    def pick(self, condition: Any, a: Any, b: Any) -> Any:
        if not condition.ndim:
            return a if condition else b
        return np.where(condition, a, b)

    def choose(self, bits: int, part: object = None) -> Any:
        if self._random is None:
            return U64(0)
        return self._random.integers(0, 1 << bits, self._shape, dtype=U64)

    def relax(self, flags: int, type: Type, a: Any) -> Any:
        return a

    def float_op(self, name: str, type: Type, *operands: Any) -> Any:
        return as_words(type, _FLOAT_OPERATIONS[name](*(as_floats(type, x) for x in operands)))

    def float_to_float(self, source: Type, target: Type, a: Any) -> Any:
        return as_words(target, as_floats(source, a))

    def int_to_float(self, bits: int, signed: bool, target: Type, a: Any) -> Any:
        return as_words(target, row_words(bits).signed(a) if signed else a)

    def float_to_int(self, source: Type, bits: int, signed: bool, a: Any) -> tuple[Any, Any]:
        whole = np.trunc(as_floats(source, a).astype(np.float64))
        lowest = -(2.0 ** (bits - 1)) if signed else 0.0
        fits = (whole >= lowest) & (whole < lowest + 2.0**bits)
        safe = np.where(fits, whole, 0)
        word = safe.astype(np.int64).view(U64) if signed else safe.astype(U64)
        return word & row_words(bits).mask, fits


ROWS = Rows()
