"""IEEE arithmetic on bit patterns of any format, by way of exact fractions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction

from eqsel.ir.types import Type

_EXACT: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rem": lambda a, b: a - b * math.trunc(a / b),
    "fma": lambda a, b, c: a * b + c,
}
_ROUNDING: dict[str, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "roundeven": round,
    "round": lambda a: math.trunc(a + Fraction(1 if a > 0 else -1, 2)),
}


def _bias(type: Type) -> int:
    return (1 << type.exponent_bits - 1) - 1


def decode(type: Type, word: int) -> Fraction | None:
    """The exact value, or None for an infinity or a NaN."""
    size = word & type.sign_bit - 1
    if size >= type.infinity:
        return None
    exponent, fraction = divmod(size, 1 << type.fraction_bits)
    significand = fraction + (1 << type.fraction_bits if exponent else 0)
    value = significand * Fraction(2) ** (max(exponent, 1) - _bias(type) - type.fraction_bits)
    return -value if word & type.sign_bit else value


def encode(type: Type, value: Fraction, negative_zero: bool = False) -> int:
    """Round to nearest, ties to even."""
    if not value:
        return type.sign_bit if negative_zero else 0
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), 1 - _bias(type))
    significand = round(size / Fraction(2) ** (exponent - type.fraction_bits))
    word = (exponent + _bias(type) - 1 << type.fraction_bits) + significand
    return min(word, type.infinity) | (type.sign_bit if value < 0 else 0)


def convert(source: Type, target: Type, word: int) -> int:
    """Change format, keeping as much of a NaN's payload as fits."""
    negative, value = bool(word & source.sign_bit), decode(source, word)
    if value is not None:
        return encode(target, value, negative)
    fraction = word & 2 * source.quiet_bit - 1
    payload = fraction << target.fraction_bits >> source.fraction_bits
    payload = payload or (target.quiet_bit if fraction else 0)
    return target.infinity | payload | (target.sign_bit if negative else 0)


def _stand_in(type: Type, word: int) -> float:
    """A Python float of the same class and sign, to settle infinities, NaNs and zeros."""
    size = word & type.sign_bit - 1
    value = math.nan if size > type.infinity else math.inf if size == type.infinity else bool(size)
    return math.copysign(value, -1.0 if word & type.sign_bit else 1.0)


def _special(name: str, a: float, b: float, c: float = 0.0) -> float:
    if name == "div" and b == 0:
        return a * math.copysign(math.inf, b)
    return {"add": a + b, "sub": a - b, "mul": a * b, "fma": a * b + c}.get(name, a / (b or 1))


def compute(name: str, type: Type, *words: int) -> int:
    nan = type.infinity | type.quiet_bit
    values = [decode(type, word) for word in words]
    first, negative = values[0], bool(words[0] & type.sign_bit)
    if name == "sqrt":
        if first is None or first <= 0:
            return nan if negative and first != 0 else words[0]
        scale = 2 * type.bits + _bias(type)
        root = math.isqrt(int(first * 4**scale))
        inexact = root * root != first * 4**scale
        return encode(type, Fraction(2 * root + inexact, 2 << scale))
    if name in _ROUNDING:
        return (
            words[0] if first is None else encode(type, Fraction(_ROUNDING[name](first)), negative)
        )
    rough = [_stand_in(type, word) for word in words]
    if name == "rem":
        if first is None or values[1] == 0 or math.isnan(rough[1]):
            return nan
        return words[0] if values[1] is None else encode(type, _EXACT[name](*values), negative)
    estimate = _special(name, *rough)
    negative = math.copysign(1, estimate) < 0
    if None in values or (name == "div" and values[1] == 0):
        size = nan if math.isnan(estimate) else type.infinity if estimate else 0
        return size | (type.sign_bit if negative else 0)
    return encode(type, _EXACT[name](*values), negative and estimate == 0)
