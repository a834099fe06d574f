"""The operations of a formula over bit vectors, and their values on concrete words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsel.ir.meaning.concrete import Concrete

TESTS = ("eq", "ult", "slt", "mul_overflows")
FLOAT_OPS = ("float_op", "float_to_float", "int_to_float", "float_to_int", "float_fits")
DIVISIONS = ("udiv", "urem", "sdiv", "srem")

_CONCRETE = Concrete()


def compute(op: str, bits: int, operand_bits: int, detail: Any, values: Sequence[int]) -> int:
    """One operation on words. Relaxed results are exact, and each NaN is the preferred one."""
    if op == "relax":
        return values[0]
    if op == "resize":
        return _CONCRETE.words(operand_bits).resize(values[0], bits, detail)
    if op not in FLOAT_OPS:
        extra = () if detail is None else (detail,)
        return int(getattr(_CONCRETE.words(operand_bits), op)(*values, *extra))
    if op in ("float_to_int", "float_fits"):
        word, fits = _CONCRETE.float_to_int(*detail, values[0])  # type: ignore[call-arg]
        return int(fits) if op == "float_fits" else word * fits
    word, type = getattr(_CONCRETE, op)(*detail, *values), detail[-1]
    return int(type.infinity | type.quiet_bit if word & ~type.sign_bit > type.infinity else word)
