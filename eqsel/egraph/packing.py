"""Types as egglog integers.

A packed type also names its slice, so that no two slices share a node, not even a constant:
what is known in one slice cannot leak into another.
"""

from __future__ import annotations

from eqsel.ir.types import Type, int_type, parse_type, vector_type

# From the lowest bits: 64 minus the width (or 0), exponent bits, kind, width, lanes, slice.
SPARE_MASK = 63
EXPONENT_SHIFT, KIND_SHIFT, WIDTH_SHIFT, LANES_SHIFT, SLICE_SHIFT = 6, 10, 12, 36, 48
KINDS = {"int": 0, "float": 1, "ptr": 2, "struct": 3}
KIND_MASK = 3 << KIND_SHIFT
SCALAR_MASK = (1 << LANES_SHIFT) - 1
WIDTH_MASK = SCALAR_MASK >> WIDTH_SHIFT << WIDTH_SHIFT
LANES_MASK = (1 << SLICE_SHIFT) - 1 & ~SCALAR_MASK
SLICE_MASK = -1 << SLICE_SHIFT


def pack_scalar(kind: str, bits: int, exponent_bits: int = 0) -> int:
    spare = max(64 - bits, 0) & SPARE_MASK
    return spare | exponent_bits << EXPONENT_SHIFT | KINDS[kind] << KIND_SHIFT | bits << WIDTH_SHIFT


class TypeCodes:
    """Packs types, and remembers enough to unpack any that rules derive from them."""

    def __init__(self) -> None:
        self._codes: dict[Type, int] = {}
        self._types: dict[int, Type] = {}

    def pack(self, type: Type) -> int:
        code = self._codes.get(type)
        if code is None:
            # A struct has no width, so that field numbers it instead.
            bits = 1000 + len(self._codes) if type.fields else type.bits
            code = pack_scalar(type.kind, bits, type.exponent_bits) | type.lanes << LANES_SHIFT
            self._codes[type], self._types[code] = code, type
            self._types[code & SCALAR_MASK] = type.scalar
        return code

    def unpack(self, code: int) -> Type:
        code &= ~SLICE_MASK
        if code not in self._types:
            bits = (code & WIDTH_MASK) >> WIDTH_SHIFT
            scalar = self._types.get(code & SCALAR_MASK) or (
                parse_type({16: "half", 32: "float", 64: "double"}[bits])
                if code & KIND_MASK
                else int_type(bits)
            )
            self._types[code] = vector_type(scalar, code >> LANES_SHIFT)
        return self._types[code]
