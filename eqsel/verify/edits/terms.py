"""Read a value of the source, and what replaces it, as terms over the same unknowns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values, has_ieee_floats
from eqsel.ir.flow.views import library_operation, offset_operation
from eqsel.ir.instructions import (
    Address,
    Alloca,
    Call,
    Effects,
    Load,
    Operand,
    Operation,
    Store,
    effects_of,
    marker_of,
)
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.terms import Term, variable
from eqsel.ir.text.constants import parse_constant, parse_constant_cast
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.spelling import is_hold, shown
from eqsel.ir.types import Type, int_type
from eqsel.verify.attributes import HARMLESS_METADATA
from eqsel.verify.traces.run import is_pure
from eqsel.verify.verdict import Undecided

_DEEPEST = 48
# These make a wrong access undefined. They never change a value.
_OF_AN_ACCESS = {"tbaa", "noundef", "alias.scope", "noalias"}
Read = Callable[[Operand], Term]


def whole_bytes(type: Type) -> int:
    """The size of a number or a vector with no padding in any lane, and otherwise 0."""
    is_whole = type.kind in ("int", "float") and not type.fields and type.bits % 8 == 0
    return type.bits // 8 * (type.lanes or 1) if is_whole else 0


def _as(type: Type, value: Term) -> Term:
    return value if value.type is type else Term("bitcast", type, (value,))


class Memory:
    def __init__(self, source: Values, addresses: Addresses) -> None:
        self._source, self._addresses = source, addresses

    def loaded(self, instruction: Instruction, read: Read, sees_selects: bool) -> Term | None:
        load, source = instruction.parsed, self._source
        assert isinstance(load, Load)
        if not whole_bytes(load.type) and load.type.text != "ptr":
            return None
        block = source.blocks[source.block_of[instruction.name]].instructions
        place, maker = block.index(instruction), source.instructions.get(load.address[1])
        if not sees_selects or not maker or not maker.operation or maker.opcode != "select":
            return self._content(load.address[1], load.type, block, place, read)
        condition, *arms = maker.operation.operands
        yes, no = (self._content(pointer, load.type, block, place, read) for _, pointer in arms)
        return Term("select", load.type, (read(condition), yes, no))

    def _content(
        self, pointer: str, type: Type, block: list[Instruction], place: int, read: Read
    ) -> Term:
        if known := self._addresses.constant_at(pointer, type):
            return read(known)
        addresses, size = self._addresses, self._addresses.layout.store_size(type)
        location = addresses.locate(pointer)

        def is_alike(other: Type) -> bool:
            return other is type or whole_bytes(other) == whole_bytes(type) != 0

        def fits(other: Type, address: Operand) -> bool:
            return is_alike(other) and addresses.locate(address[1]) == location

        def may_write(each: Instruction) -> bool:
            if not isinstance(store := each.parsed, Store):
                return bool(effects_of(each.parsed) & Effects.WRITES)
            written = store.address[1], addresses.layout.store_size(store.value[0])
            return not addresses.are_apart((pointer, size), written)

        start = next((i for i in reversed(range(place)) if may_write(block[i])), -1)
        last = block[start].parsed if start >= 0 else None
        if isinstance(last, Store) and fits(last.value[0], last.address):
            return _as(type, read(last.value))
        loads = [(each, load) for each in block if isinstance(load := each.parsed, Load)]
        # Each byte may be poison on its own, and a load spreads that over its lane.
        is_mixed = any(load.type is not type and is_alike(load.type) for _, load in loads)
        held = int_type(8, size or 0) if is_mixed else type
        run = block[start + 1 : place + 1]
        first = next((e for e, load in loads if e in run and fits(load.type, load.address)), None)
        is_defined = bool(first and "noundef" in first.attachments)
        home = self._source.block_at[block[0]]
        return _as(type, variable(f"{location} after {home} {start}", held, is_defined))


def has_promises(instruction: Instruction) -> bool:
    """Whether it can be poison, or undefined, where its term is not."""
    parsed = instruction.parsed
    harmless = {*HARMLESS_METADATA, *(_OF_AN_ACCESS if isinstance(parsed, Load) else ())}
    flags = parsed.flags if isinstance(parsed, Address) else ()
    attributes = parsed.attributes if isinstance(parsed, Operation) else ()
    return bool(flags or any(attributes) or instruction.attachments.keys() - harmless)


def is_value(source: Values, instruction: Instruction) -> bool:
    """Whether it does nothing but compute its result."""
    if isinstance(call := instruction.parsed, Call):
        return bool(library_operation(source.module, source.function, call))
    return is_pure(instruction)


def may_stop(source: Values, instruction: Instruction) -> bool:
    """Whether the next instruction might never run."""
    parsed = instruction.parsed
    is_quiet = isinstance(parsed, Alloca) or marker_of(parsed) or is_hold(instruction)
    return (
        Effects.PINNED in effects_of(parsed) and not is_quiet and not is_value(source, instruction)
    )


@dataclass
class Edited:
    source: Values
    new: Mapping[str, Instruction]  # the target's values in the blocks that changed
    homes: Mapping[str, str]  # and their blocks
    rewritten: Collection[str]
    proved: dict[str, str]  # what is known to refine each value

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.source.module, self.source.function, self.source.instructions.get)

    def is_gone(self, name: str) -> bool:
        return self.source.block_of[name] in self._changed and name not in self.new

    @cached_property
    def _changed(self) -> set[str]:
        return set(self.homes.values())


class Terms:
    """A term for the source may leave out promises, since it then only refines the source. A term
    for the target may not. A name that both have stands for the source's value in either, which
    the target's is known to refine.
    """

    def __init__(
        self,
        edited: Edited,
        point: Instruction,
        inputs: Collection[str],
        *,
        prefers_new: bool,
        prefers_heirs: bool,
    ) -> None:
        """The preferences say how to read a value that was itself replaced earlier."""
        self.edited, self.source, self._point, self._inputs = edited, edited.source, point, inputs
        self._prefers_new, self._prefers_heirs = prefers_new, prefers_heirs
        self.unknowns: dict[Term, str] = {}  # with the operand that each stands for
        self.computed: set[str] = set()  # the target's instructions that were read
        self.old: dict[str, Term] = {}  # the source's instructions that were read
        self._exact: dict[Operand, Term] = {}
        self._new: dict[str, Term] = {}
        self._closed: dict[str, bool] = {}
        self._memory = Memory(edited.source, edited.addresses)

    def pair(self, name: str, replacement: str | Operand) -> tuple[Term, Term]:
        """A replacement with a type of its own is stored in the place of `name`."""
        old = self.source.instructions[name]
        type = self._type_of(old)
        if isinstance(replacement, str):
            after = self._target((type, replacement), is_own=replacement == name)
        elif whole_bytes(type) == whole_bytes(replacement[0]) != 0:
            after = Term("bitcast", type, (self._target(replacement),))
        else:
            raise Undecided(f"{name} is stored as {replacement[0]}")
        before = self._exact.get((type, name)) or self._computed(old, is_exact=False)
        return before or self._unknown((type, name)), after

    def _type_of(self, instruction: Instruction) -> Type:
        parsed = instruction.parsed
        if isinstance(parsed, Address):
            return parsed.base[0]
        if not isinstance(parsed, Operation | Load | Call):
            raise Undecided(f"{shown(instruction)} is not modelled")
        return parsed.type

    def _target(self, operand: Operand, is_own: bool = False) -> Term:
        edited, name = self.edited, operand[1]
        if name in self._new:
            return self._new[name]
        if name in edited.new and not is_own and name in self.source.instructions:
            is_wanted = self._prefers_new and name in edited.rewritten and name not in self._inputs
            is_own = is_wanted or not self._is_earlier(name)
        if name not in edited.new or (name in self.source.instructions and not is_own):
            return self.read(operand, is_exact=True)
        instruction = edited.new[name]
        operation = self._operation(instruction)
        if not operation or has_promises(instruction) or isinstance(instruction.parsed, Call):
            raise Undecided(f"{shown(instruction)} is not modelled")
        self._new[name] = operation.term(tuple(map(self._target, operation.operands)))
        self.computed.add(name)
        return self._new[name]

    def _is_earlier(self, name: str) -> bool:
        """If not, that the target's value refines it may yet rest on this very proof."""
        source, point = self.source, self._point
        block = source.block_at[point]
        if source.block_of[name] != block:
            return source.dominators.dominates(source.block_of[name], block)
        instructions = source.blocks[block].instructions
        return instructions.index(source.instructions[name]) < instructions.index(point)

    def read(self, operand: Operand, is_exact: bool = False) -> Term:
        """A value of the source."""
        (type, name), edited = operand, self.edited
        if known := self._exact.get(operand) or (not is_exact and self.old.get(name)):
            return known
        if type.kind != "opaque" and (constant := parse_constant(type, name)):
            return constant
        if cast := parse_constant_cast(type, name):
            return fold(cast, self.source.module.big_endian)
        heir = edited.proved.get(name, name)
        if heir != name and not is_exact and (self._prefers_heirs or name in self._inputs):
            return self._target((type, heir))
        instruction = self.source.instructions.get(name)
        is_open = instruction and name not in self._inputs
        if instruction and isinstance(instruction.parsed, Load):
            is_open = self._is_beside_a_lost_load(name) and not (
                has_promises(instruction) and not edited.is_gone(name)
            )
        elif is_open:
            is_open = edited.is_gone(name) or name in edited.rewritten or self.is_closed(name)
        if not instruction or not is_open or (is_exact and has_promises(instruction)):
            return self._unknown(operand)
        if not (term := self._computed(instruction, is_exact)):
            return self._unknown(operand)
        if is_exact:
            self._exact[operand] = term
        return term

    def _unknown(self, operand: Operand) -> Term:
        type, name = operand
        term = self._exact[operand] = variable(name, type, self.source.is_noundef(name))
        self.unknowns[term] = name
        return term

    def _computed(self, instruction: Instruction, is_exact: bool) -> Term | None:
        def read(operand: Operand) -> Term:
            return self.read(operand, is_exact)

        term: Term | None = None
        if isinstance(instruction.parsed, Load):
            is_lost = instruction.name not in self._inputs and not is_exact
            term = self._memory.loaded(instruction, read, sees_selects=is_lost)
        elif (operation := self._operation(instruction)) and operation.op != "freeze":
            term = operation.term(tuple(map(read, operation.operands)))
        if term:
            self.old[instruction.name] = term
        return term

    def _operation(self, instruction: Instruction) -> Operation | None:
        module, function, parsed = self.source.module, self.source.function, instruction.parsed
        if isinstance(parsed, Address):
            return offset_operation(self.edited.addresses.layout, parsed)
        if isinstance(parsed, Call):
            return library_operation(module, function, parsed)
        if not isinstance(parsed, Operation):
            return None
        types = parsed.type, *(type for type, _ in parsed.operands)
        has_floats = any(type.kind == "float" for type in types)
        return parsed if not has_floats or has_ieee_floats(module, function) else None

    def _is_beside_a_lost_load(self, name: str) -> bool:
        """Only then does it matter what memory held."""
        block = self.source.blocks[self.source.block_of[name]]
        loads = (each.name for each in block.instructions if each.opcode == "load")
        edited = self.edited
        return any(edited.is_gone(each) or each in edited.rewritten for each in loads)

    def is_closed(self, name: str, depth: int = _DEEPEST) -> bool:
        """Whether it is computed from constants and the chosen unknowns alone."""
        if name[0] != "%" or name in self._inputs:
            return True
        if name not in self._closed:
            instruction = self.source.instructions.get(name)
            operation = self._operation(instruction) if instruction and depth else None
            self._closed[name] = bool(operation) and all(
                self.is_closed(text, depth - 1)
                for _, text in (operation.operands if operation else ())
            )
        return self._closed[name]

    def seen_elsewhere(self, name: str) -> list[Term]:
        """The source's terms that have a use besides `name`. Where one may have several results,
        such as a NaN's bits, the proof of `name` is not free to pick."""
        own = {name}
        for each in sorted(self.old, key=self.source.position.__getitem__, reverse=True):
            if all(user.name in own for user in self.source.users.get(each, ())):
                own.add(each)
        return [term for each, term in self.old.items() if each not in own]
