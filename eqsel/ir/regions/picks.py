"""Instructions that choose between two values, and so could be a branch."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.instructions import Branch, Operand, Operation
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import I1

_EXTREMES = {"smin": "slt", "smax": "sgt", "umin": "ult", "umax": "ugt"}


class Pick(NamedTuple):
    """`yes` if the test holds, else `no`. The test is a condition, or compares two values."""

    tested: tuple[Operand, ...]
    predicate: int | None
    yes: str
    no: str


def pick_of(operation: Operation | None) -> Pick | None:
    """A select on one condition, an integer min or max, or a widened condition or sign bit."""
    if not operation or not operation.operands or operation.operands[0][0].lanes:
        return None
    op, (first, *rest) = operation.op, operation.operands
    ones = "1" if op in ("zext", "lshr") else "-1"
    if op == "select":
        return Pick((first,), None, rest[0][1], rest[1][1])
    if op in ("zext", "sext") and first[0] is I1:
        return Pick((first,), None, ones, "0")
    if op in ("lshr", "ashr") and rest[0][1] == str(first[0].bits - 1):
        return Pick((first, (first[0], "0")), F.ICMP["slt"], ones, "0")
    if op in _EXTREMES:
        return Pick((first, rest[0]), F.ICMP[_EXTREMES[op]], first[1], rest[0][1])
    return None


def logic_of(operation: Operation | None) -> tuple[bool, str, str] | None:
    """Of an and/or of two conditions: whether it is an `and`, and the two."""
    if not operation or operation.type is not I1:
        return None
    match (operation.op, *(value for _, value in operation.operands)):
        case ("and", first, second) | ("select", first, second, "false"):
            return True, first, second
        case ("or", first, second) | ("select", first, "true", second):
            return False, first, second
    return None


def condition_of(terminator: Instruction) -> str | None:
    return terminator.parsed.condition if isinstance(terminator.parsed, Branch) else None
