"""Addresses, loads and library calls, as operations that slices can hold.

A load or a call is a bitcast of the value that it is known to give, so a rule can do without it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from eqsel.ir import flags as F
from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values, has_ieee_floats
from eqsel.ir.instructions import (
    Address,
    Attributes,
    Call,
    Effects,
    Load,
    Operand,
    Operation,
    Store,
    effects_of,
)
from eqsel.ir.layout import Layout
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, constant
from eqsel.ir.text.headers import memory_access, parse_group, plain_declaration
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.types import Type, int_type

_OFFSET = int_type(64)
_FARTHEST = 32  # instructions before a load
# Other metadata can make the earlier load poison where the later one is not.
_HARMLESS_METADATA = {"dbg", "tbaa", "noundef", "alias.scope", "noalias"}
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


@dataclass(frozen=True)
class _Offset(Operation):
    """A base and its variable indices. `detail` has their strides, then the constant part."""

    def term(self, args: tuple[Term, ...]) -> Term:
        *strides, fixed = self.detail
        parts = [_scaled(index, stride) for index, stride in zip(args[1:], strides, strict=True)]
        offset, *rest = parts + [constant(_OFFSET, fixed)] * bool(fixed or not parts)
        for part in rest:
            offset = apply("add", offset, part)
        return Term("ptradd", self.type, (args[0], offset))


def offset_operation(layout: Layout, address: Address) -> Operation | None:
    """A `getelementptr` as the sum that it computes, without its flags."""
    if address.base[1][0] not in "%@":
        return None
    if layout.index_bits != 64 or any(type.bits > 64 for type, _ in address.indices):
        return None
    varying = [place for place, (_, text) in enumerate(address.indices) if text[0] == "%"]
    texts = ["0" if text[0] == "%" else text for _, text in address.indices]
    if not all(text.removeprefix("-").isdigit() for text in texts):
        return None
    numbers = list(map(int, texts))
    if (fixed := layout.offset(address.element, numbers)) is None:
        return None
    steps = (
        layout.offset(address.element, [*numbers[:place], 1, *numbers[place + 1 :]])
        for place in varying
    )
    strides = [step - fixed for step in steps if step is not None]
    operands = address.base, *(address.indices[place] for place in varying)
    return _Offset("ptradd", address.base[0], operands, detail=(*strides, fixed))


def _scaled(index: Term, stride: int) -> Term:
    index = index if index.type is _OFFSET else Term("sext", _OFFSET, (index,))
    if stride.bit_count() != 1:
        return apply("mul", index, constant(_OFFSET, stride))
    return index if stride == 1 else apply("shl", index, constant(_OFFSET, stride.bit_length() - 1))


@dataclass(frozen=True)
class _Reload(Operation):
    """A load of one of two known values."""

    def term(self, args: tuple[Term, ...]) -> Term:
        return Term("bitcast", self.type, (Term("select", args[1].type, args),))


@dataclass(frozen=True)
class _LibraryCall(Operation):
    def term(self, args: tuple[Term, ...]) -> Term:
        return Term("bitcast", self.type, (super().term(args),))


class SliceValues(Values):
    models_pointers = True

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.module, self.function, self.instructions.get)

    def is_annotated(self, name: str) -> bool:
        """A term has neither `inbounds` nor the promises of a load or a call."""
        parsed = self.instructions[name].parsed
        is_promise = isinstance(parsed, Load | Call) or (
            isinstance(parsed, Address) and parsed.flags
        )
        return bool(is_promise) or super().is_annotated(name)

    def _model(self, instruction: Instruction) -> Operation | None:
        call = instruction.opcode == "call" and instruction.parsed
        if isinstance(call, Call) and (
            known := library_operation(self.module, self.function, call)
        ):
            return _LibraryCall(known.op, known.type, known.operands, known.flags)
        if not self.models_pointers:
            return super()._model(instruction)
        if instruction.opcode == "getelementptr" and self._is_beside_select(instruction):
            address, layout = instruction.parsed, self.addresses.layout
            return offset_operation(layout, address) if isinstance(address, Address) else None
        if instruction.opcode == "load" and any(map(self._select, instruction.uses)):
            return self._reload(instruction)
        return super()._model(instruction)

    def _select(self, name: str) -> Operation | None:
        source = self.instructions.get(name)
        return source.operation if source and source.opcode == "select" else None

    def _is_beside_select(self, instruction: Instruction) -> bool:
        users = self.users.get(instruction.name, ())
        return any(user.opcode == "select" for user in users) or any(
            map(self._select, instruction.uses)
        )

    def _reload(self, instruction: Instruction) -> Operation | None:
        load = instruction.parsed
        if not isinstance(load, Load) or not (choice := self._select(load.address[1])):
            return None
        block = self.blocks[self.block_of[instruction.name]].instructions
        earlier = block[: block.index(instruction)][-_FARTHEST:]
        yes, no = (self._content(arm, load, earlier) for _, arm in choice.operands[1:])
        if not yes or not no or yes[0] is not no[0]:
            return None
        return _Reload("bitcast", load.type, (choice.operands[0], yes, no))

    def _content(self, pointer: str, load: Load, earlier: list[Instruction]) -> Operand | None:
        """What `load` would give at `pointer`, if that has just been loaded or stored."""
        size = self._size(load.type)
        if not size or self.addresses.is_sanitized:
            return None
        for each in reversed(earlier):
            access = each.parsed
            if not isinstance(access, Load | Store):
                if effects_of(access) & Effects.WRITES:
                    break
                continue
            value = access.value if isinstance(access, Store) else (access.type, each.name)
            other = access.address[1]
            if self.addresses.locate(other) == self.addresses.locate(pointer):
                is_plain = isinstance(access, Store) or {*each.attachments} <= _HARMLESS_METADATA
                is_pointer = "ptr" in (value[0].kind, load.type.kind)
                fits = value[0] is load.type or (not is_pointer and self._size(value[0]) == size)
                # One poison byte spoils all of the lane that it is loaded into.
                is_coarser = isinstance(access, Load) and load.type.bits % (value[0].bits or 1)
                return value if is_plain and fits and not is_coarser else None
            if isinstance(access, Store) and not self.addresses.are_apart(
                (pointer, size), (other, self.addresses.layout.store_size(value[0]))
            ):
                break
        return self.addresses.constant_at(pointer, load.type)

    def _size(self, type: Type) -> int | None:
        """Of a modelled type with no padding."""
        is_whole = not type.fields and type.kind != "opaque" and type.bits % 8 == 0
        return type.bits // 8 * (type.lanes or 1) if is_whole and self._allows(type) else None
