"""The domain of plain Python integers, and constant folding with it."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from typing import Any

from eqsel.ir.meaning import softfloat
from eqsel.ir.meaning.evaluate import step, traps
from eqsel.ir.meaning.floats import SEE_SIGNALLING
from eqsel.ir.terms import Term, constant_lanes
from eqsel.ir.types import Type


class Integers:
    def __init__(self, bits: int) -> None:
        self.bits, self.mask = bits, (1 << bits) - 1

    def _signed(self, a: int) -> int:
        return a - (a >> self.bits - 1 << self.bits)

    def const(self, value: int) -> int:
        return value & self.mask

    def add(self, a: int, b: int) -> int:
        return a + b & self.mask

    def sub(self, a: int, b: int) -> int:
        return a - b & self.mask

    def mul(self, a: int, b: int) -> int:
        return a * b & self.mask

    def udiv(self, a: int, b: int) -> int:
        return a // (b or 1)

    def urem(self, a: int, b: int) -> int:
        return a % (b or 1)

    def sdiv(self, a: int, b: int) -> int:
        a, b = self._signed(a), self._signed(b or 1)
        return self.const(abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1))

    def srem(self, a: int, b: int) -> int:
        return self.sub(a, self.sdiv(a, b) * (b or 1))

    def and_(self, a: int, b: int) -> int:
        return a & b

    def or_(self, a: int, b: int) -> int:
        return a | b

    def xor(self, a: int, b: int) -> int:
        return a ^ b

    def shl(self, a: int, b: int) -> int:
        return a << min(b, self.bits) & self.mask

    def lshr(self, a: int, b: int) -> int:
        return a >> min(b, self.bits)

    def ashr(self, a: int, b: int) -> int:
        return self._signed(a) >> min(b, self.bits) & self.mask

    def eq(self, a: int, b: int) -> bool:
        return a == b

    def ult(self, a: int, b: int) -> bool:
        return a < b

    def slt(self, a: int, b: int) -> bool:
        return self._signed(a) < self._signed(b)

    def mul_overflows(self, a: int, b: int, signed: bool) -> bool:
        if signed:
            return self._signed(a) * self._signed(b) != self._signed(self.mul(a, b))
        return a * b > self.mask

    def count_ones(self, a: int) -> int:
        return a.bit_count()

    def resize(self, a: int, bits: int, signed: bool = False) -> int:
        return (self._signed(a) if signed else a) & (1 << bits) - 1


_integers = cache(Integers)


class Concrete:
    """One execution, in which every free choice is zero."""

    def __init__(self, big_endian: bool = False, signalling_wins: bool = False) -> None:
        self.big_endian, self.signalling_wins = big_endian, signalling_wins

    def words(self, bits: int) -> Integers:
        return _integers(bits)

    def truth(self, value: bool) -> bool:
        return value

    def not_(self, a: bool) -> bool:
        return not a

    def pick(self, condition: bool, a: Any, b: Any) -> Any:
        return a if condition else b

    def choose(self, bits: int, part: object = None) -> int:
        return 0

    def relax(self, flags: int, type: Type, a: int) -> int:
        return a

    def float_op(self, name: str, type: Type, *operands: int) -> int:
        return softfloat.compute(name, type, *operands)

    def float_to_float(self, source: Type, target: Type, a: int) -> int:
        return softfloat.convert(source, target, a)

    def int_to_float(self, bits: int, signed: bool, target: Type, a: int) -> int:
        return softfloat.encode(target, Fraction(a - (a >> bits - 1 << bits) if signed else a))

    def float_to_int(self, source: Type, bits: int, signed: bool, a: int) -> tuple[int, bool]:
        value = softfloat.decode(source, a)
        if value is None:
            return 0, False
        whole, lowest = math.trunc(value), -(1 << bits - 1) if signed else 0
        return whole & (1 << bits) - 1, lowest <= whole < lowest + (1 << bits)


def fold(term: Term, big_endian: bool = False) -> Term:
    """The constant that refines one operation on constants; any other term comes back as it is."""
    if not term.args or any(arg.op != "const" for arg in term.args):
        return term
    d = Concrete(big_endian)
    operands = [step(d, arg, ()) for arg in term.args]
    if traps(d, term, operands):
        return term
    lanes = step(d, term, operands)
    if term.op in SEE_SIGNALLING and lanes != step(Concrete(big_endian, True), term, operands):
        return term
    return constant_lanes(term.type, ["poison" if lane.poison else lane.word for lane in lanes])
