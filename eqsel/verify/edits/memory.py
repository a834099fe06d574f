"""What a load gives, in terms of the stores before it and of what memory held before those."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Effects, Load, Operand, Store, effects_of
from eqsel.ir.terms import Term, variable
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import Type, int_type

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
