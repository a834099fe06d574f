"""Read the instructions and intrinsic calls that the operator table describes."""

from __future__ import annotations

import re
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir.instructions import Call, Operand, Operation
from eqsel.ir.operators import CASTS, INTRINSICS, OPERATORS, Operator
from eqsel.ir.text.calls import take_flags
from eqsel.ir.text.constants import parse_constant, split_typed
from eqsel.ir.text.lexing import split_commas
from eqsel.ir.types import int_type, parse_type, vector_type

PLAIN_OPCODES = {op.name for op in OPERATORS.values() if not op.intrinsic}
_TYPE_SUFFIX = re.compile(r"(\.(v\d+)?(i\d+|b?f\d+))+$")
_VALUE_ATTRIBUTES = {"noundef", "zeroext", "signext", "range", "nofpclass"}


def _checked(operation: Operation) -> Operation | None:
    types = [operation.type, *(type for type, _ in operation.operands)]
    if any(type.kind == "opaque" for type in types):
        return None
    pointers = any(type.kind == "ptr" for type in types)
    return None if pointers and operation.op == "bitcast" else operation


def select_condition(text: str) -> Operand:
    """The condition of a select, even one of a type that is not modelled."""
    return split_typed(split_commas(take_flags(text.partition(" ")[2])[1])[0])


def parse_operation(text: str) -> Operation | None:
    op, _, text = text.partition(" ")
    flags, text = take_flags(text)
    detail: Any = None
    if op in F.PREDICATES:
        predicate, _, text = text.partition(" ")
        detail = F.PREDICATES[op][predicate]
    if op in CASTS:
        source, _, target = text.rpartition(" to ")
        return _checked(Operation(op, parse_type(target), (split_typed(source),), flags))
    operator, parts = OPERATORS[op], split_commas(text)
    type, first = split_typed(parts[0])
    if type.kind == "opaque":
        return None
    if operator.shape in ("same", "test"):
        result = int_type(1, type.lanes) if operator.shape == "test" else type
        operands = tuple((type, value) for value in (first, *parts[1:]))
        return _checked(Operation(op, result, operands, flags, detail))
    operands = tuple(map(split_typed, parts[: operator.arity]))
    if op == "select":
        type = operands[1][0]
    elif op == "extractelement":
        type = type.scalar
    elif op == "shufflevector":
        if not (mask := parse_constant(*split_typed(parts[2]))):
            return None
        detail = tuple(lane if isinstance(lane, int) else -1 for lane in mask.detail)
        type = vector_type(type.scalar, len(detail))
    elif op in ("extractvalue", "insertvalue"):
        detail = tuple(map(int, parts[operator.arity :]))
        for index in detail if op == "extractvalue" else ():
            type = type.fields[index]
    return _checked(Operation(op, type, operands, flags, detail))


def intrinsic_operation(call: Call) -> Operation | None:
    operator = INTRINSICS.get(_TYPE_SUFFIX.sub("", call.intrinsic))
    if not operator or call.tail == "musttail" or call.convention or call.bundles or call.targets:
        return None
    attributes = (call.attributes, *(argument.attributes for argument in call.arguments))
    if any(each.name not in _VALUE_ATTRIBUTES for group in attributes for each in group):
        return None
    operands = [argument.value for argument in call.arguments]
    if any("(" in text and not text.startswith(("%", "splat (")) for _, text in operands):
        return None  # a constant expression
    flags, detail = _immediate(operator, call.flags, operands)
    kept = attributes if any(attributes) else ()
    operation = Operation(
        operator.name, call.type, tuple(operands[: operator.arity]), flags, detail, kept
    )
    # Reassociating a reduction frees the order of its lanes, which the table does not model.
    return None if operator.shape == "reduce" and flags & F.REASSOC else _checked(operation)


def _immediate(operator: Operator, flags: int, operands: list[Operand]) -> tuple[int, Any]:
    if operator.flags == F.EDGE:
        return (F.EDGE if operands[1][1] == "true" else 0), None
    return flags, int(operands[1][1]) if operator.name == "is.fpclass" else None
