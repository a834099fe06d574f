"""Sizes, alignments and field offsets in bytes, from a module's data layout and named types."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from eqsel.ir.instructions import Address
from eqsel.ir.text.declarations import (
    Global,
    fields_of,
    global_definitions,
    named_types,
    parse_global,
    sequence_of,
)
from eqsel.ir.text.module import Module
from eqsel.ir.types import Type, parse_type

_DEFAULTS = "i8:8-i16:16-i32:32-i64:32-f16:16-f32:32-f64:64-f128:128-v64:64-v128:128-p:64:64-a:0"
_ODD_FLOAT_BITS = {"x86_fp80": 80, "ppc_fp128": 128}


class _Shape(NamedTuple):
    size: int  # what a store writes
    align: int
    fields: tuple[tuple[int, str], ...] = ()  # a struct's offsets and types

    @property
    def stride(self) -> int:
        return _round_up(self.size, self.align)


def _round_up(size: int, align: int) -> int:
    return -(-size // align) * align


class Layout:
    """Each answer is None for a type without a fixed size, or with a pointer of another space."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._shapes: dict[str, _Shape | None] = {}

    @staticmethod
    @lru_cache(maxsize=2)
    def of(module: Module) -> Layout:
        """One that is shared, so that a module's declarations are read once."""
        return Layout(module)

    @cached_property
    def _entries(self) -> dict[str, list[int]]:
        entries = {}
        for entry in f"{_DEFAULTS}-{self._module.data_layout}".split("-"):
            key, *numbers = entry.split(":")
            if numbers and all(map(str.isdigit, numbers)):
                entries[{"p0": "p", "a0": "a"}.get(key, key)] = list(map(int, numbers))
        return entries

    @cached_property
    def _types(self) -> dict[str, str]:
        return named_types(self._module.gaps[0])

    @cached_property
    def _globals(self) -> dict[str, str]:
        return global_definitions(self._module.gaps[0])

    @property
    def index_bits(self) -> int:
        """The width at which `getelementptr` computes."""
        pointer = self._entries["p"]
        return pointer[3] if len(pointer) > 3 else pointer[0]

    @property
    def stack_alignment(self) -> int:
        """Every architecture that eqsel has a model of keeps 16 bytes by default."""
        found = re.search(r"(?:^|-)S([1-9]\d*)", self._module.data_layout)
        return int(found[1]) // 8 if found else 16

    def store_size(self, type: Type) -> int | None:
        shape = self._shape(type.text)
        return shape.size if shape else None

    def allocation_size(self, type: Type) -> int | None:
        """With the padding that separates the elements of an array."""
        shape = self._shape(type.text)
        return shape.stride if shape else None

    def alignment(self, type: Type) -> int | None:
        shape = self._shape(type.text)
        return shape.align if shape else None

    def variable(self, name: str) -> Global | None:
        return parse_global(self._globals[name]) if name in self._globals else None

    def offset(self, element: Type, indices: Sequence[int]) -> int | None:
        """What a `getelementptr` adds, before it wraps."""
        total, text = 0, f"[0 x {element.text}]"
        for index in indices:
            text = self._types.get(text, text)
            sequence = sequence_of(text)
            if not (shape := self._shape(sequence[1] if sequence else text)) or (
                sequence and text[0] == "<"
            ):
                return None
            step, text = (index * shape.stride, sequence[1]) if sequence else shape.fields[index]
            total += step
        return total

    def plain_offset(self, address: Address, indices: Sequence[int]) -> int | None:
        """The offset, if one step of so many bytes with the same flags is poison just as often."""
        offset = self.offset(address.element, indices)
        turns = min(indices, default=0) < 0 and (len(indices) > 1 or "nuw" in address.flags)
        limit = 1 << min(self.index_bits - 6, 40)
        return (
            None
            if offset is None or turns or max(map(abs, [offset, *indices])) >= limit
            else offset
        )

    def _shape(self, text: str) -> _Shape | None:
        if text not in self._shapes:
            self._shapes[text] = self._measure(self._types.get(text, text))
        return self._shapes[text]

    def _measure(self, text: str) -> _Shape | None:
        if struct := fields_of(text):
            return self._struct(*struct)
        if text[0] == "[" and (array := sequence_of(text)):
            element = self._shape(array[1])
            return element and _Shape(array[0] * element.stride, element.align)
        type, pointer = parse_type(text), self._entries["p"]
        bits = pointer[0] if type.kind == "ptr" else _ODD_FLOAT_BITS.get(text, type.bits)
        bits *= type.lanes or 1
        if not bits:
            return None
        size = _round_up(bits, 8) // 8
        if text == "ptr":
            return _Shape(size, pointer[1] // 8)
        if type.kind == "int" and not type.lanes:
            widths = sorted(int(key[1:]) for key in self._entries if key[0] == "i")
            bits = next((width for width in widths if width >= bits), widths[-1])
        entry = self._entries.get(f"{'v' if type.lanes else 'i' if text[0] == 'i' else 'f'}{bits}")
        return _Shape(size, entry[0] // 8 if entry else 1 << (size - 1).bit_length())

    def _struct(self, types: list[str], packed: bool) -> _Shape | None:
        fields, end, align = [], 0, 1
        for text in types:
            if not (field := self._shape(text)):
                return None
            start = end if packed else _round_up(end, field.align)
            fields.append((start, text))
            end, align = start + field.stride, 1 if packed else max(align, field.align)
        least = 1 if packed else self._entries["a"][0] // 8
        return _Shape(_round_up(end, align), max(align, least), tuple(fields))
