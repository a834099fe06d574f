"""Run a loop-free function on one input, with memory. Anything in doubt abandons the run."""

from __future__ import annotations

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.instructions import (
    Address,
    Alloca,
    Branch,
    Copy,
    Load,
    Operand,
    Operation,
    Phi,
    Return,
    Store,
    Switch,
    Unreachable,
)
from eqsel.ir.layout import Layout
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.terms import Term, compare, constant, constant_lanes
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.headers import memory_access
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.text.spelling import is_hold, shown
from eqsel.ir.types import I1, Type, int_type, signed
from eqsel.verify.attributes import HARMLESS_METADATA
from eqsel.verify.programs import makes_choices

_REACH = 1 << 20  # no pointer strays further from where its object starts


class Unsure(Exception):
    pass


class UndefinedBehaviour(Exception):
    pass


@dataclass(eq=False)
class Object:
    """The caller's objects are as small as the source allows: they grow as it touches them."""

    name: str
    address: int
    size: int | None = None  # of an alloca
    allowed: str = "readwrite"
    may_escape: bool = True
    reached: list[int] = field(default_factory=list)  # offsets that are inside it, or at its end


class Pointer(NamedTuple):
    object: Object
    offset: int

    def __str__(self) -> str:
        return self.object.name + (f" + {self.offset}" if self.offset else "")

    def plus(self, offset: int) -> Pointer:
        return Pointer(self.object, self.offset + offset)


Value = Term | Pointer
Byte = Pointer | tuple[Value, int]  # what was at that place on entry, or a part of a stored value


class World:
    """The memory on entry, made up as it is read."""

    def __init__(self, random: Random, numbers: list[int], memory: str | None) -> None:
        self._allowed = memory_access(memory, "")  # by the source's `memory` attribute
        self.random, self._numbers = random, numbers
        self.contents: dict[Pointer, tuple[Type, Value]] = {}
        self.bytes_read: set[Pointer] = set()
        self._objects = 0

    def new_object(self, name: str, align: int, size: int | None = None) -> Object:
        self._objects += 1
        return Object(
            name,
            self._objects * 4 * _REACH + align,
            size,
            self._allowed if size is None else "readwrite",
        )

    def any_value(self, type: Type, name: str) -> Value:
        if type.text == "ptr":
            return Pointer(self.new_object(name, self.random.choice([64, 64, 64, 8, 4, 2, 1])), 0)
        if type.kind not in ("int", "float"):
            raise Unsure
        draw = self.random
        lanes = [
            draw.choice(
                [draw.choice(self._numbers), draw.randrange(3), draw.getrandbits(type.bits)]
            )
            for _ in type.lane_types
        ]
        return constant_lanes(type, [lane & type.mask for lane in lanes])

    def read(self, place: Pointer, type: Type, size: int) -> Value:
        if place not in self.contents:
            span = set(map(place.plus, range(size)))
            if span & self.bytes_read or place.object.size is not None:
                raise Unsure
            self.bytes_read |= span
            self.contents[place] = type, self.any_value(type, f"*({place})")
        if self.contents[place][0] is not type:
            raise Unsure
        return self.contents[place][1]


class Machine:
    """A promise of the target's is passed over, since keeping it could only make it worse."""

    def __init__(self, module: Module, world: World, is_source: bool) -> None:
        self.module, self.layout = module, Layout.of(module)
        self.world, self.is_source = world, is_source
        self.memory: dict[Pointer, Byte] = {}
        self.stores: dict[Pointer, Type] = {}
        self._values: dict[str, Value] = {}
        self._tags: dict[Pointer, str | None] = {}

    def run(self, function: Function, arguments: list[Value]) -> Value | None:
        names = [parameter.name for parameter in function.parameters]
        self._values = dict(zip(names, arguments, strict=True))
        blocks = {block.name: block for block in function.blocks}
        before, block = "", function.blocks[0]
        while True:
            for instruction in block.instructions[:-1]:
                if (result := self._step(instruction, before)) is not None:
                    self._values[instruction.name] = result
            match block.terminator.parsed:
                case Return(value):
                    return self._leak(self._value(value)) if value else None
                case Branch(targets, test):
                    label = targets[1 - self._number((I1, test)) if test else 0]
                case Switch(value, default, cases):
                    labels = {self._number((value[0], case)): to for case, to in cases}
                    label = labels.get(self._number(value), default)
                case Unreachable():
                    raise UndefinedBehaviour("it reaches `unreachable`")
                case _:
                    raise Unsure
            before, block = block.name, blocks[label]

    def _value(self, operand: Operand) -> Value:
        type, text = operand
        value = self._values.get(text) or (type.kind != "opaque" and parse_constant(type, text))
        if not value or (isinstance(value, Term) and "undef" in value.detail):
            raise Unsure
        return value

    def _number(self, operand: Operand) -> int:
        value = self._value(operand)
        if not isinstance(value, Term) or value.splat is None:
            raise UndefinedBehaviour(f"it branches on {operand[1]}, which is poison")
        return value.splat

    def _leak(self, value: Value) -> Value:
        if isinstance(value, Pointer) and (
            value.object.size is not None or not value.object.may_escape
        ):
            raise Unsure
        return value

    def _step(self, instruction: Instruction, before: str) -> Value | None:
        if self.is_source and instruction.attachments.keys() - {*HARMLESS_METADATA, "tbaa"}:
            raise Unsure
        match parsed := instruction.parsed:
            case Operation() if not (self.is_source and parsed.attributes):
                return self._operation(instruction, parsed)
            case Phi(type, incoming, 0):
                return self._value((type, next(v for v, block in incoming if block == before)))
            case Address():
                return self._address(parsed)
            case Alloca(element, align, None) if size := self.layout.allocation_size(element):
                return Pointer(self.world.new_object(instruction.name, align, size), 0)
            case Load(type, address, align):
                span = self._touch(instruction, address, self._size(type), align, "read")
                if (
                    not self.is_source
                    and span[0].object.size
                    and self.memory.keys().isdisjoint(span)
                ):
                    return constant(type, 0)  # one of the values that undef may take
                return self.load(span[0], type)
            case Store(value, address, align):
                span = self._touch(instruction, address, self._size(value[0]), align, "write")
                stored = self._leak(self._value(value))
                self.memory.update((place, (stored, index)) for index, place in enumerate(span))
                self.stores[span[0]] = value[0]
            case Copy(destination, source, size, aligns, call) if call and 0 < size <= 256:
                names = {a.name for argument in call.arguments for a in argument.attributes}
                if self.is_source and (call.tail or names - {"align", "noundef", "nonnull"}):
                    raise Unsure
                origin = self._touch(instruction, source, size, aligns[1], "read")
                span = self._touch(instruction, destination, size, aligns[0], "write")
                if span != origin and {*span} & {*origin}:
                    raise UndefinedBehaviour(f"the two ends of {shown(instruction)} overlap")
                self.memory.update(zip(span, [self.memory.get(b, b) for b in origin], strict=True))
            case _ if self.is_source or not is_hold(instruction):
                raise Unsure
        return None

    def _operation(self, instruction: Instruction, operation: Operation) -> Value:
        args = list(map(self._value, operation.operands))
        terms = [arg for arg in args if isinstance(arg, Term)]
        if len(terms) == len(args):
            term = operation.term(tuple(terms))
            if (result := fold(term, self.module.big_endian)) is term:
                raise UndefinedBehaviour(f"{shown(instruction)} traps")
            if self.is_source and makes_choices(term) and not _is_forced(term, result):
                raise Unsure
            return result
        first = args[0]
        if operation.op == "freeze":
            return first
        if operation.op == "select" and isinstance(first, Term):
            return (
                constant(operation.type, "poison") if first.splat is None else args[2 - first.splat]
            )
        if operation.op != "icmp" or any(isinstance(a, Term) and a.splat is None for a in args):
            raise Unsure
        places = [
            a.object.address + a.offset if isinstance(a, Pointer) else 0
            for a in map(self._leak, args)
        ]
        left, right = (constant(int_type(64), place) for place in places)
        return fold(compare("icmp", operation.detail, left, right))

    def _address(self, address: Address) -> Value:
        base, *indices = map(self._value, (address.base, *address.indices))
        numbers = [
            signed(i.splat, i.type.bits)
            for i in indices
            if isinstance(i, Term) and i.splat is not None
        ]
        if not isinstance(base, Pointer) or len(numbers) < len(indices):
            raise Unsure
        offset = self.layout.plain_offset(address, numbers)
        if offset is None or abs(base.offset + offset) > _REACH:
            raise Unsure
        if self.is_source and address.flags:
            size, ends = base.object.size, [base.offset, base.offset + offset]
            if size is not None and not all(0 <= end <= size for end in ends):
                raise Unsure
            base.object.reached += ends
        return base.plus(offset)

    def _size(self, type: Type) -> int:
        size = self.layout.store_size(type)
        if not size or type.kind not in ("int", "float", "ptr") or type.bits % 8:
            raise Unsure
        return size

    def _touch(
        self, instruction: Instruction, address: Operand, size: int, align: int, access: str
    ) -> list[Pointer]:
        place = self._value(address)
        if not isinstance(place, Pointer):
            if place.splat is not None:
                raise Unsure  # null may be a valid address
            raise UndefinedBehaviour(f"the address of {shown(instruction)} is poison")
        span, held = list(map(place.plus, range(size))), place.object
        if self.is_source:
            tag = instruction.attachments.get("tbaa")
            if access not in held.allowed or any(
                self._tags.setdefault(b, tag) != tag for b in span
            ):
                raise Unsure
            held.reached += [place.offset, place.offset + size]
        limits = held.reached or [0] if held.size is None else [0, held.size]
        if not min(limits) <= place.offset <= max(limits) - size:
            raise UndefinedBehaviour(f"{shown(instruction)} is out of bounds")
        if (held.address + place.offset) % align:
            raise UndefinedBehaviour(f"{shown(instruction)} is misaligned")
        return span

    def load(self, place: Pointer, type: Type) -> Value:
        size = self._size(type)
        first, *rest = [self.memory.get(each, each) for each in map(place.plus, range(size))]
        if isinstance(first, Pointer):
            if rest == [first.plus(index) for index in range(1, size)]:
                return self.world.read(first, type, size)
        elif [first, *rest] == [(first[0], index) for index in range(size)]:
            stored = first[0]
            if (stored.type.text if isinstance(stored, Term) else "ptr") == type.text:
                return stored
        raise Unsure


def _is_forced(term: Term, result: Term) -> bool:
    """Whether an operation that may have several results has only this one here."""
    if term.op == "freeze":
        return term.args[0] is result
    if term.flags & (F.NSZ | F.RELAXED) or term.op not in ("fadd", "fsub", "fmul", "fdiv"):
        return False
    type = term.type
    return all(isinstance(n, str) or n & ~type.sign_bit <= type.infinity for n in result.detail)
