"""The text of one instruction, as LLVM prints it, to what it does."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Alloca,
    Branch,
    Call,
    Copy,
    Load,
    Opaque,
    Operand,
    Operation,
    Parsed,
    Phi,
    Return,
    Store,
    Switch,
    Unreachable,
    argument_of,
)
from eqsel.ir.operators import CASTS, INTRINSICS, OPERATORS, Operator
from eqsel.ir.text.calls import Unrecognized, parse_call, take_flags
from eqsel.ir.text.constants import parse_constant, split_typed
from eqsel.ir.text.lexing import NAME, split_attachments, split_commas, split_words
from eqsel.ir.types import int_type, parse_type, vector_type

_BRANCH = re.compile(rf"(?:i1 (.*), label (%{NAME}), )?label (%{NAME})")
_SWITCH = re.compile(rf"(.*), label (%{NAME}) \[((?:\n    .*)*)\n  \]")
_CASE = re.compile(rf"\n    i\d+ (\S+), label (%{NAME})")
_ADDRESS_FLAGS = ("inbounds", "nusw", "nuw")
PLAIN_OPCODES = {op.name for op in OPERATORS.values() if not op.intrinsic}
_TYPE_SUFFIX = re.compile(r"(\.(v\d+)?(i\d+|b?f\d+))+$")
_VALUE_ATTRIBUTES = {"noundef", "zeroext", "signext", "range", "nofpclass"}


def parse_instruction(name: str, text: str) -> Parsed:
    parsed = _parse(split_attachments(text)[0])
    if isinstance(parsed, Operation) and parsed.op == "freeze":
        return replace(parsed, detail=name)
    return parsed


@lru_cache(maxsize=1 << 16)
def _parse(text: str) -> Parsed:
    opcode, _, rest = text.partition(" ")
    try:
        if opcode == "bitcast" and rest.startswith("ptr %") and rest.endswith(" to ptr"):
            return Address(parse_type("i8"), split_typed(rest.removesuffix(" to ptr")), ())
        if opcode in PLAIN_OPCODES:
            return parse_operation(text) or Opaque()
        if opcode in ("call", "invoke", "tail", "musttail", "notail"):
            call = parse_call(text)
            return intrinsic_operation(call) or _copy(call) or call
        if opcode in ("ptrtoint", "inttoptr"):
            source, _, target = rest.rpartition(" to ")
            return AddressCast(opcode, parse_type(target), split_typed(source))
        return _PARSERS[opcode](rest)
    except (ValueError, LookupError):
        return Opaque()


def _align(text: str) -> int:
    word, number = text.split(" ")
    if word != "align":
        raise Unrecognized
    return int(number)


def _plain_parts(text: str) -> list[str]:
    if text.startswith(("atomic ", "volatile ", "inalloca ", "swifterror ")):
        raise Unrecognized
    return split_commas(text)


def _load(text: str) -> Load:
    type, address, align = _plain_parts(text)
    return Load(parse_type(type), split_typed(address), _align(align))


def _store(text: str) -> Store:
    value, address, align = _plain_parts(text)
    return Store(split_typed(value), split_typed(address), _align(align))


def _alloca(text: str) -> Alloca:
    element, *count, align = _plain_parts(text)
    return Alloca(parse_type(element), _align(align), split_typed(count[0]) if count else None)


def _address(text: str) -> Address:
    flags: tuple[str, ...] = ()
    while (word := text.partition(" ")[0]) in _ADDRESS_FLAGS:
        flags, text = (*flags, word), text[len(word) + 1 :]
    element, *parts = split_commas(text)
    base, *indices = map(split_typed, parts)
    if base[0].text != "ptr" or any(type.kind != "int" or type.lanes for type, _ in indices):
        raise Unrecognized
    return Address(parse_type(element), base, tuple(indices), flags)


def parse_address_constant(text: str) -> Address | None:
    """The constant expression `getelementptr (...)`."""
    head, _, operands = text.partition("(")
    parsed = _parse(head + operands[:-1]) if head.startswith("getelementptr ") else None
    return parsed if isinstance(parsed, Address) else None


def _copy(call: Call) -> Copy | None:
    if not re.fullmatch(r"memcpy\.p0\.p0\.i\d+", call.intrinsic) or call.bundles or call.targets:
        return None
    destination, source, size, volatile = call.arguments
    if volatile.value[1] != "false" or not size.value[1].isdigit():
        return None
    to, of = (int(argument_of(each.attributes, "align") or 1) for each in (destination, source))
    return Copy(destination.value, source.value, int(size.value[1]), (to, of), call)


def _phi(text: str) -> Phi:
    flags, text = take_flags(text)
    type, text = split_typed(text)
    pairs = [split_commas(split_words(part)[0][2:-2]) for part in split_commas(text)]
    return Phi(type, tuple((value, block) for value, block in pairs), flags)


def _branch(text: str) -> Branch:
    if not (match := _BRANCH.fullmatch(text)):
        raise Unrecognized
    return Branch((match[2], match[3]), match[1]) if match[1] else Branch((match[3],))


def _switch(text: str) -> Switch:
    match = _SWITCH.fullmatch(text)
    if not match or len(cases := _CASE.findall(match[3])) != match[3].count("\n"):
        raise Unrecognized
    return Switch(split_typed(match[1]), match[2], tuple(cases))


_PARSERS: dict[str, Callable[[str], Parsed]] = {
    "load": _load,
    "store": _store,
    "alloca": _alloca,
    "getelementptr": _address,
    "phi": _phi,
    "br": _branch,
    "switch": _switch,
    "ret": lambda text: Return(None if text == "void" else split_typed(text)),
    "unreachable": lambda _: Unreachable(),
}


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
