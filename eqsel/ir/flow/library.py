"""Calls of the C library's functions that mean the same as an intrinsic."""

from __future__ import annotations

import re

from eqsel.ir import flags as F
from eqsel.ir.flow.values import has_ieee_floats
from eqsel.ir.instructions import Attributes, Call, Operation
from eqsel.ir.operators import OPERATORS
from eqsel.ir.text.headers import memory_access, parse_group, plain_declaration
from eqsel.ir.text.module import Function, Module

_SAME_NAME = ("fabs", "copysign", "floor", "ceil", "round", "roundeven", "rint", "nearbyint")
# These may set errno, or treat a signalling NaN in their own way. Once they are known to touch no
# memory, LLVM's back end takes them for the intrinsic too.
_UNLESS_IMPURE = {"sqrt": "sqrt", "fmin": "minnum", "fmax": "maxnum"}
_FLOATS = {**{name: name for name in _SAME_NAME}, "trunc": "ftrunc", **_UNLESS_IMPURE}
_SUFFIXES = {"f": ("float",), "": ("double",), "l": ("double", "fp128")}
# Each function's operator, and the types that it has on some target.
_LIBRARY: dict[str, tuple[str, tuple[str, ...]]] = {
    **{n + end: (op, types) for n, op in _FLOATS.items() for end, types in _SUFFIXES.items()},
    "abs": ("abs", ("i32",)),
    "labs": ("abs", ("i32", "i64")),
    "llabs": ("abs", ("i64",)),
}
_HARMLESS = {"noundef", "signext"}
_NO_LIBRARY = re.compile("amdgcn|r600|nvptx|bpf|spir|dxil")


def library_operation(module: Module, caller: Function, call: Call) -> Operation | None:
    """It needs no proof: LLVM defines each of these intrinsics as the library's function."""
    name = call.callee[1:]
    op, types = _LIBRARY.get(name, ("", ())) if call.callee[0] == "@" else ("", ())
    operands = tuple(argument.value for argument in call.arguments)
    if call.type.text not in types or [t for t, _ in operands] != [call.type] * OPERATORS[op].arity:
        return None
    # In the library itself, an intrinsic might be compiled to a call of this very function.
    if caller.name in _LIBRARY or _NO_LIBRARY.match(module.triple):
        return None
    if call.tail == "musttail" or call.convention or call.signature or call.bundles or call.targets:
        return None
    if not _are_harmless(call.attributes, *(argument.attributes for argument in call.arguments)):
        return None
    if (group := _declared_group(module, call)) is None:
        return None
    groups = (module.attribute_groups.get(each, "") for each in (group, call.group))
    own = [attribute for text in groups for attribute in parse_group(text)]
    words = {attribute.name for attribute in own} | {*module.attributes(caller)}
    if {"nobuiltin", "strictfp", "no-builtins", f"no-builtin-{name}"} & {
        w.strip('"') for w in words
    }:
        return None
    if op == "abs":
        return Operation(op, call.type, operands, F.EDGE)
    is_pure = any(key == "memory" and _touches_nothing(value) for key, value in own)
    if (op in _UNLESS_IMPURE.values() and not is_pure) or not has_ieee_floats(module, caller):
        return None
    return Operation(op, call.type, operands, call.flags)


def _are_harmless(*groups: Attributes) -> bool:
    return all(attribute.name in _HARMLESS for group in groups for attribute in group)


def _touches_nothing(memory: str) -> bool:
    return all(memory_access(memory, place) == "none" for place in ("", "errnomem"))


def _declared_group(module: Module, call: Call) -> str | None:
    """The callee's attribute group, if it is only declared, and with the type of the call."""
    if not (declared := plain_declaration(module.gaps, call.callee)):
        return None
    types, group = declared
    return group if types == [call.type.text] * (1 + len(call.arguments)) else None
