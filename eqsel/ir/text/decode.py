"""Instruction text to the operation it performs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir.module import Instruction
from eqsel.ir.operators import CASTS, INTRINSICS, OPERATORS, Operator
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import parse_constant, split_typed
from eqsel.ir.text.lexing import split_attachments, split_commas, split_words
from eqsel.ir.types import Type, int_type, parse_type, vector_type

Operand = tuple[Type, str]

_FLAG_WORDS = {**F.FLAGS, "fast": F.FAST}
_CALL = re.compile(r"(?:tail |notail )?call (.*?) @llvm\.([\w.]+)\((.*)\)(?: #\d+)?")
_ATTRIBUTE = re.compile(r"(noundef|zeroext|signext|range\([^)]*\)|nofpclass\([^)]*\)) ")
_TYPE_SUFFIX = re.compile(r"(\.(v\d+)?(i\d+|b?f\d+))+$")
_PLAIN_OPCODES = {op.name for op in OPERATORS.values() if not op.intrinsic}


@dataclass(frozen=True)
class Operation:
    """A pure instruction that the operator table describes."""

    op: str
    type: Type
    operands: tuple[Operand, ...]
    flags: int = 0
    detail: Any = None
    # Call-site promises such as `range(i8 0, 9)` or `noundef`: the result's, then each operand's.
    # A term leaves them out, so it may be more defined than its instruction.
    attributes: tuple[tuple[str, ...], ...] = ()

    def term(self, args: tuple[Term, ...]) -> Term:
        return Term(self.op, self.type, args, self.flags, self.detail)


def decode(instruction: Instruction) -> Operation | None:
    """None for whatever eqsel does not model."""
    if instruction.opcode == "freeze":
        operand = split_typed(split_attachments(instruction.text)[0][7:])
        return _checked(Operation("freeze", operand[0], (operand,), 0, instruction.name))
    if instruction.opcode in _PLAIN_OPCODES:
        return _decode_instruction(split_attachments(instruction.text)[0])
    if instruction.opcode == "call" and "@llvm." in instruction.text:
        return _decode_call(split_attachments(instruction.text)[0])
    return None


def _checked(operation: Operation) -> Operation | None:
    types = [operation.type, *(type for type, _ in operation.operands)]
    if any(type.kind == "opaque" for type in types):
        return None
    pointers = any(type.kind == "ptr" for type in types)
    return None if pointers and operation.op == "bitcast" else operation


def take_flags(text: str) -> tuple[int, str]:
    flags = 0
    while (word := text.partition(" ")[0]) in _FLAG_WORDS:
        flags, text = flags | _FLAG_WORDS[word], text[len(word) + 1 :]
    return flags, text


@lru_cache(maxsize=1 << 16)
def _decode_instruction(text: str) -> Operation | None:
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


def take_attributes(text: str) -> tuple[tuple[str, ...], str]:
    """The value attributes at the start of `text`, and the rest."""
    attributes = []
    while match := _ATTRIBUTE.match(text):
        attributes.append(match[1])
        text = text[match.end() :]
    return tuple(attributes), text


@lru_cache(maxsize=1 << 14)
def _decode_call(text: str) -> Operation | None:
    call = _CALL.fullmatch(text)
    operator = call and INTRINSICS.get(_TYPE_SUFFIX.sub("", call[2]))
    if not call or not operator:
        return None
    flags, head = take_flags(call[1])
    result_attributes, head = take_attributes(head)
    attributes, operands = [result_attributes], []
    for part in split_commas(call[3]):
        type, value = split_typed(part)
        promised, value = take_attributes(value)
        if len(split_words(value)) > 1 and not value.startswith("splat ("):
            return None  # an attribute that is not understood, or a constant expression
        attributes.append(promised)
        operands.append((type, value))
    flags, detail = _immediate(operator, flags, operands)
    kept = tuple(attributes) if any(attributes) else ()
    operation = Operation(
        operator.name, parse_type(head), tuple(operands[: operator.arity]), flags, detail, kept
    )
    # Reassociating a reduction frees the order of its lanes, which the table does not model.
    return None if operator.shape == "reduce" and flags & F.REASSOC else _checked(operation)


def _immediate(operator: Operator, flags: int, operands: list[Operand]) -> tuple[int, Any]:
    if operator.flags == F.EDGE:
        return (F.EDGE if operands[1][1] == "true" else 0), None
    return flags, int(operands[1][1]) if operator.name == "is.fpclass" else None
