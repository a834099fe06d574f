"""What is likely to wait for what, across a loop's turns and runs. These are guesses, for timing.

A CPU lets a load pass stores whose addresses are not yet known, until it has met one of them. From
then on it holds that load back. In the object that the stores go to, this is bound to happen.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Address, Call, Load, Operation, Phi
from eqsel.ir.regions.picks import condition_of
from eqsel.ir.text.module import Instruction, Module

_MOST_POINTERS, _DEEPEST = 48, 6  # that are followed from one address
_LINEAR = ("add", "sub", "or", "shl", "mul", "zext", "sext", "trunc", "getelementptr")
_MOST_FOLLOWED = 400  # instructions


class Aliases:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._objects: dict[Instruction | str, list[str]] = {}

    def waits_for(self, pointer: str, header: str) -> Sequence[str]:
        """The objects on whose stores a load may wait. A scan keeps ahead of what it stores,
        unless it ends by catching up with it, as the reader of a queue does."""
        loop = self._values.loops.loop_of(header)
        assert loop
        is_ahead = self._strides(pointer, loop) and not self._is_a_queue(loop)
        return () if is_ahead else self.objects(pointer)

    def objects(self, pointer: str) -> list[str]:
        """What it may point into. All pointers that are loaded from one object count as one."""
        values = self._values
        if (key := values.instructions.get(pointer, pointer)) not in self._objects:
            found, seen, pending = set[str](), {pointer}, [(pointer, "")]
            while pending and len(seen) < _MOST_POINTERS:
                name, loaded = pending.pop()
                maker = values.instructions.get(name)
                if (sources := _sources(maker)) is None:
                    # What is neither defined nor a parameter is a slot, or a constant.
                    is_object = maker or name in values.parameters or "@" in name
                    found.update([loaded + name] * bool(is_object))
                    continue
                loaded = "*" if maker and maker.opcode == "load" else loaded
                pending += [(each, loaded) for each in sources if each not in seen]
                seen.update(sources)
            self._objects[key] = sorted(found)
        return self._objects[key]

    def _strides(self, name: str, loop: Loop, depth: int = _DEEPEST) -> bool | None:
        """True if it moves by a fixed step each turn, False if it stays, and otherwise None."""
        values = self._values
        if values.block_of.get(name, "") not in loop:
            return False
        maker = values.instructions[name]
        if maker.opcode == "phi" and values.block_of[name] == loop.header:
            steps = [value for value, block in maker.incoming() if block in loop]
            return all(self._is_a_step(each, name, loop) for each in steps) or None
        if maker.opcode not in _LINEAR or not depth:
            return None
        parts = [self._strides(each, loop, depth - 1) for each in maker.uses]
        return None if None in parts else any(parts)

    def _is_a_step(self, name: str, phi: str, loop: Loop) -> bool:
        values = self._values
        maker = values.instructions.get(name)
        if not maker or maker.opcode not in ("add", "sub", "getelementptr"):
            return False
        return [each for each in maker.uses if values.block_of.get(each, "") in loop] == [phi]

    def _is_a_queue(self, loop: Loop) -> bool:
        """Whether it ends when a counter reaches a limit that moves."""
        for block in loop.latches:
            test = self._values.operation(condition_of(self._values.blocks[block].terminator) or "")
            if test and {self._strides(text, loop) for _, text in test.operands} == {True, None}:
                return True
        return False


def _sources(pointer: Instruction | None) -> list[str] | None:
    match parsed := pointer and pointer.parsed:
        case Address(base=(_, base)) | Load(address=(_, base)):
            return [base]
        case Phi(incoming=incoming):
            return [value for value, _ in incoming]
        case Operation(op="select"):
            return [text for _, text in parsed.operands[1:]]
    return None


def runs_are_chained(values: Values, loop: Loop, choice: Instruction) -> bool:
    """Whether `choice` is seen to feed itself in the loop's next run, by way of an outer loop or
    of each call in the module. If not, the runs may overlap."""
    inside = _fed_by(values, [choice], loop.blocks) | {choice}
    users = (user for each in inside for user in values.users.get(each.name, ()))
    outside = {user for user in users if values.block_at[user] not in loop}
    later = _fed_by(values, outside, values.blocks) | outside
    is_returned = not loop.parent and any(each.opcode == "ret" for each in later)
    return choice in later or (
        is_returned and _calls_are_chained(values.module, values.function.name)
    )


def _fed_by(
    values: Values, starts: Iterable[Instruction], blocks: Container[str]
) -> set[Instruction]:
    pending, found = list(starts), set[Instruction]()
    while pending and len(found) < _MOST_FOLLOWED:
        users = {
            u for u in values.users.get(pending.pop().name, ()) if values.block_at[u] in blocks
        }
        pending += sorted(users - found, key=lambda each: each.name)
        found |= users
    return found


@lru_cache(maxsize=64)
def _calls_are_chained(module: Module, name: str) -> bool:
    callers = (
        each for each in module.functions if each.source.count(f"@{name}(") > (each.name == name)
    )
    chained = [
        each in _fed_by(values, [each], values.blocks)
        for values in (Values(module, caller) for caller in callers)
        for each in values.function.instructions()
        if isinstance(each.parsed, Call) and each.parsed.callee == f"@{name}"
    ]
    return bool(chained) and all(chained)
