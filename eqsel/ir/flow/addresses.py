"""Where pointers point, and which may be read where the program does not read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from eqsel.ir.instructions import (
    Address,
    Alloca,
    Call,
    Copy,
    Load,
    Opaque,
    Operand,
    Parsed,
    Store,
    argument_of,
    marker_of,
)
from eqsel.ir.layout import Layout
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.text.parse import parse_address_constant
from eqsel.ir.types import Type, parse_type

_MOST_STEPS = 16  # of `getelementptr`
_MOST_EARLIER = 64
_UNSIZED_LINKAGE = {"extern_weak", "weak", "linkonce", "common", "appending"}


def _may_free(parsed: Parsed) -> bool:
    """Synchronizing counts, since another thread may then free."""
    if isinstance(parsed, Call):
        return marker_of(parsed) in ("", "lifetime.end")
    return isinstance(parsed, Opaque)


def _calls(instruction: Instruction, intrinsic: str) -> bool:
    """True too of a call that was not recognized, which might be that one."""
    if instruction.opcode != "call":
        return False
    call = instruction.parsed
    return call.intrinsic.startswith(intrinsic) if isinstance(call, Call) else call == Opaque()


class Addresses:
    def __init__(
        self, module: Module, function: Function, definition: Callable[[str], Instruction | None]
    ) -> None:
        self.layout = Layout.of(module)
        self._function, self._definition = function, definition
        self._attributes = module.attributes(function)
        self.is_sanitized = any(name.startswith("sanitize_") for name in self._attributes)

    def locate(self, pointer: str) -> tuple[str, int]:
        """The operand that `pointer` is a constant number of bytes from, and that number."""
        return self._bases(pointer)[-1]

    def are_apart(self, first: tuple[str, int | None], second: tuple[str, int | None]) -> bool:
        """Whether accesses of these sizes at these pointers surely share no byte."""
        (base, start), (other_base, other_start) = self.locate(first[0]), self.locate(second[0])
        if base != other_base:
            slots = [bool(self._allocation(each)) for each in (base, other_base)]
            outer = [each[0] == "@" or not self._definition(each) for each in (base, other_base)]
            return all(slots) or (any(slots) and any(outer) and "(" not in base + other_base)
        if first[1] is None or second[1] is None:
            return False
        return start + first[1] <= other_start or other_start + second[1] <= start

    def dereferenced(self, parsed: Parsed) -> str:
        """The address of a load or a store of at least one byte, or ""."""
        accesses = self._accesses(parsed) if isinstance(parsed, Load | Store) else ()
        return next((address for address, size, _ in accesses if size), "")

    def is_object(self, pointer: str) -> bool:
        """Whether it is a stack slot whose address no other has while the function runs."""
        return bool((extent := self._allocation(pointer)) and extent[0]) and (
            pointer not in self._marked
        )

    def constant_at(self, pointer: str, type: Type) -> Operand | None:
        """The value of a constant global that the linker cannot replace."""
        variable = self.layout.variable(pointer)
        if not variable or variable.type != type.text or "constant" not in variable.qualifiers:
            return None
        is_final = {"private", "internal", "dso_local"} & {*variable.qualifiers}
        is_open = {*_UNSIZED_LINKAGE, "externally_initialized"} & {*variable.qualifiers}
        value = variable.initializer
        is_known = value and is_final and not is_open and parse_constant(type, value)
        return (type, value) if is_known else None

    def is_readable(
        self, pointer: str, size: int, align: int, earlier: Sequence[Instruction] = ()
    ) -> bool:
        """Whether a load is defined just after `earlier`, the start of its block."""
        if self.is_sanitized:
            return False
        bases = self._bases(pointer)
        base, offset = bases[-1]
        # An `inbounds` step that leaves the object is poison, even if the next one comes back.
        ascends = bases == sorted(bases, key=lambda each: each[1])

        def covers(start: int, length: int, known_align: int) -> bool:
            inside = start <= offset and offset + size <= start + length
            is_aligned = known_align >= align and (offset - start) % align == 0
            return inside and is_aligned

        extent = self.extent(base)
        if extent and ascends and covers(0, *extent):
            return True
        for instruction in reversed(earlier[-_MOST_EARLIER:]):
            parsed = instruction.parsed
            if _may_free(parsed):
                return False
            if marker_of(parsed) == "lifetime.start" and base in instruction.uses:
                extent = self._allocation(base)  # its lifetime has just started
                if extent and ascends and covers(0, *extent):
                    return True
            for address, length, known_align in self._accesses(parsed):
                other, start = self.locate(address)
                is_covered = length and other == base and covers(start, length, known_align)
                if is_covered and self._is_within(bases, address, length):
                    return True
        return False

    def _is_within(self, bases: list[tuple[str, int]], accessed: str, length: int) -> bool:
        """Whether the steps to a pointer are as defined as those to an address that was used."""
        theirs = self._bases(accessed)
        for index, (name, distance) in enumerate(bases):
            if name == accessed:
                distances = [each for _, each in bases[: index + 1]]
                return distances == sorted(distances) and distance <= length
        if len(bases) != 2 or len(theirs) != 2:
            return len(bases) == 1
        mine, other = self._step(bases[0][0]), self._step(accessed)
        assert mine and other
        return min(bases[1][1], theirs[1][1]) >= 0 and (not mine.flags or "inbounds" in other.flags)

    def _accesses(self, parsed: Parsed) -> list[tuple[str, int, int]]:
        if isinstance(parsed, Copy):
            ends = (parsed.destination, parsed.source)
            return [(end[1], parsed.size, a) for end, a in zip(ends, parsed.aligns, strict=True)]
        if not isinstance(parsed, Load | Store):
            return []
        size = self.layout.store_size(parsed.type if isinstance(parsed, Load) else parsed.value[0])
        return [(parsed.address[1], size or 0, parsed.align)]

    def _step(self, pointer: str) -> Address | None:
        instruction = self._definition(pointer) if pointer[0] == "%" else None
        parsed = instruction.parsed if instruction else parse_address_constant(pointer)
        return parsed if isinstance(parsed, Address) else None

    def _bases(self, pointer: str) -> list[tuple[str, int]]:
        """`pointer` and each operand it is derived from, with its distance from that one."""
        bases = [(pointer, 0)]
        while len(bases) < _MOST_STEPS and (address := self._step(bases[-1][0])):
            texts = [text for _, text in address.indices]
            if not all(text.lstrip("-").isdigit() and len(text) < 20 for text in texts):
                break
            step = self.layout.plain_offset(address, list(map(int, texts)))
            if step is None:
                break
            bases.append((address.base[1], bases[-1][1] + step))
        return bases

    def extent(self, base: str) -> tuple[int, int] | None:
        """The size and alignment of what is readable at `base` all through the function."""
        if base[0] == "@":
            return self._global(base)
        for parameter in self._function.parameters:
            if parameter.name == base:
                align = int(argument_of(parameter.attributes, "align") or 1)
                if copied := argument_of(parameter.attributes, "byval"):
                    return self.layout.store_size(parse_type(copied)) or 0, align
                size = argument_of(parameter.attributes, "dereferenceable")
                return (int(size), align) if size and self._frees_nothing else None
        extent = self._allocation(base)
        return extent if extent and base not in self._marked else None

    def _global(self, name: str) -> tuple[int, int] | None:
        variable = self.layout.variable(name)
        if not variable or _UNSIZED_LINKAGE.intersection(variable.qualifiers):
            return None
        type = parse_type(variable.type)
        return self.layout.store_size(type) or 0, variable.align or self.layout.alignment(type) or 1

    def _allocation(self, name: str) -> tuple[int, int] | None:
        instruction = self._definition(name) if name[0] == "%" else None
        if not instruction or not isinstance(alloca := instruction.parsed, Alloca):
            return None
        count = alloca.count[1] if alloca.count else "1"
        if not count.isdigit() or name not in self._static:
            return None
        return int(count) * (self.layout.allocation_size(alloca.element) or 0), alloca.align

    @cached_property
    def _static(self) -> set[str]:
        """The entry block's allocas, short of any that `llvm.stackrestore` could release."""
        names = set()
        for instruction in self._function.blocks[0].instructions:
            if _calls(instruction, "stacksave"):
                break
            names.add(instruction.name)
        return names

    @cached_property
    def _marked(self) -> set[str]:
        calls = (each for each in self._function.instructions() if _calls(each, "lifetime."))
        return {name for call in calls for name in call.uses}

    @cached_property
    def _frees_nothing(self) -> bool:
        if "nofree" in self._attributes and "nosync" in self._attributes:
            return True
        parsed = (each.parsed for each in self._function.instructions())
        return not any(_may_free(each) and not marker_of(each) for each in parsed)
