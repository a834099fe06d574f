"""The text of one instruction, as LLVM prints it, to what it does."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Alloca,
    Branch,
    Call,
    Copy,
    Load,
    Opaque,
    Operation,
    Parsed,
    Phi,
    Return,
    Store,
    Switch,
    Unreachable,
    argument_of,
)
from eqsel.ir.text.calls import Unrecognized, parse_call, take_flags
from eqsel.ir.text.constants import split_typed
from eqsel.ir.text.lexing import NAME, split_attachments, split_commas, split_words
from eqsel.ir.text.operations import PLAIN_OPCODES, intrinsic_operation, parse_operation
from eqsel.ir.types import parse_type

_BRANCH = re.compile(rf"(?:i1 (.*), label (%{NAME}), )?label (%{NAME})")
_SWITCH = re.compile(rf"(.*), label (%{NAME}) \[((?:\n    .*)*)\n  \]")
_CASE = re.compile(rf"\n    i\d+ (\S+), label (%{NAME})")
_ADDRESS_FLAGS = ("inbounds", "nusw", "nuw")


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
