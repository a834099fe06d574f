"""The LLVM types that eqsel models. Types are interned, so `is` compares them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from eqsel.ir.text.lexing import split_commas

Kind = Literal["int", "float", "ptr", "struct", "opaque"]

_MOST_STRUCTS = 64  # in one type, since all that walks a type recurses

# Name: (width, exponent bits).
FLOAT_FORMATS = {
    "half": (16, 5),
    "bfloat": (16, 8),
    "float": (32, 8),
    "double": (64, 11),
    "fp128": (128, 15),
}


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """A scalar, a fixed vector of scalars, or a literal struct of those."""

    text: str
    kind: Kind
    bits: int = 0  # of one lane
    lanes: int = 0  # 0 for a scalar
    exponent_bits: int = 0
    fields: tuple[Type, ...] = ()

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_type, (self.text,)

    @property
    def scalar(self) -> Type:
        return parse_type(self.text[self.text.index(" x ") + 3 : -1]) if self.lanes else self

    @property
    def is_bool(self) -> bool:
        return self.kind == "int" and self.bits == 1

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def fraction_bits(self) -> int:
        return self.bits - self.exponent_bits - 1

    @property
    def infinity(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.fraction_bits

    @property
    def quiet_bit(self) -> int:
        return 1 << self.fraction_bits - 1

    @property
    def lane_types(self) -> list[Type]:
        """The scalars that make up a value, in order."""
        if self.fields:
            return [lane for field in self.fields for lane in field.lane_types]
        return [self.scalar] * (self.lanes or 1)

    def shaped(self, scalar: Type) -> Type:
        """`scalar` with as many lanes as this type."""
        return vector_type(scalar, self.lanes)


@cache
def parse_type(text: str) -> Type:
    """The type that LLVM prints as `text`; anything not modelled is of kind "opaque"."""
    if re.fullmatch(r"i\d+", text):
        return Type(text, "int", int(text[1:]))
    if text in FLOAT_FORMATS:
        bits, exponent_bits = FLOAT_FORMATS[text]
        return Type(text, "float", bits, 0, exponent_bits)
    if text == "ptr":
        return Type(text, "ptr", 64)
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", text):
        lane = parse_type(vector[2])
        if lane.kind != "opaque":
            return Type(text, lane.kind, lane.bits, int(vector[1]), lane.exponent_bits)
    if text.startswith("{ ") and text.endswith(" }") and text.count("{") <= _MOST_STRUCTS:
        fields = tuple(map(parse_type, split_commas(text[2:-2])))
        if all(field.kind != "opaque" for field in fields):
            return Type(text, "struct", fields=fields)
    return Type(text, "opaque")


def int_type(bits: int, lanes: int = 0) -> Type:
    return parse_type(f"<{lanes} x i{bits}>" if lanes else f"i{bits}")


def vector_type(scalar: Type, lanes: int) -> Type:
    return parse_type(f"<{lanes} x {scalar.text}>") if lanes else scalar


def struct_type(*fields: Type) -> Type:
    return parse_type("{ " + ", ".join(field.text for field in fields) + " }")


def signed(value: int, bits: int) -> int:
    """The two's complement reading of an unsigned value."""
    return value - (1 << bits) if value >> bits - 1 else value


I1 = int_type(1)
