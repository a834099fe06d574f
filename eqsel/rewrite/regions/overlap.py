"""Whether one run of a short loop has to wait for the run before it."""

from __future__ import annotations

from collections.abc import Container, Iterable
from functools import lru_cache

from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Call
from eqsel.ir.text.module import Instruction, Module

_MOST_FOLLOWED = 400  # instructions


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
