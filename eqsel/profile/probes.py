"""The conditions that a profile watches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from eqsel.ir.instructions import Branch, Operation, Switch
from eqsel.ir.text.module import Function, Instruction
from eqsel.ir.text.operations import select_condition
from eqsel.ir.types import I1, Type
from eqsel.profile.counts import Place

_EXTREMES = {"smin": "slt", "smax": "sgt", "umin": "ult", "umax": "ugt"}


class Comparison(NamedTuple):
    """An `icmp` that an instruction makes within itself."""

    predicate: str
    type: Type
    left: str
    right: str


class Probe(NamedTuple):
    place: Place
    kind: str  # as in `Condition`
    origin: Instruction  # whose source location it has
    test: str | Comparison = ""  # its condition, unless it is a jump
    only_if: tuple[str, bool] | None = None  # a value, and what it is when the condition counts
    outcomes: int = 2


def find_probes(function: Function) -> Iterator[Probe]:
    """In the order in which they are decided."""
    definitions = {each.name: each for each in function.instructions() if each.name}
    for index, instruction in enumerate(function.instructions()):
        parsed = instruction.parsed
        if isinstance(parsed, Switch):
            yield Probe(Place(index), "switch", instruction, outcomes=len(parsed.targets))
        elif isinstance(parsed, Branch) and parsed.condition:
            yield from _parts(index, instruction, parsed.condition, definitions)
            yield Probe(Place(index), "branch", instruction)
        elif instruction.opcode == "select":
            type, condition = select_condition(instruction.text)
            if type is I1:
                yield Probe(Place(index), "select", instruction, condition)
        elif isinstance(parsed, Operation) and (test := _test_of(parsed)):
            yield Probe(Place(index), "select", instruction, test)


def _test_of(choice: Operation) -> str | Comparison:
    """When a min or max, or a widened condition or sign bit takes its first value."""
    if not choice.operands or choice.operands[0][0].lanes:
        return ""
    (type, first), *rest = choice.operands
    if choice.op in ("zext", "sext") and type is I1:
        return first
    if choice.op in ("lshr", "ashr") and rest[0][1] == str(type.bits - 1):
        return Comparison("slt", type, first, "0")
    if choice.op in _EXTREMES:
        return Comparison(_EXTREMES[choice.op], type, first, rest[0][1])
    return ""


def _parts(
    index: int, branch: Instruction, condition: str, definitions: dict[str, Instruction]
) -> Iterator[Probe]:
    """The two tests of an and/or, as if each had a branch of its own."""
    logic = definitions[condition].operation if condition in definitions else None
    match logic and (logic.op, *(value for _, value in logic.operands)):
        case ("and", first, second) | ("select", first, second, "false"):
            undecided = first, True
        case ("or", first, second) | ("select", first, "true", second):
            undecided = first, False
        case _:
            return
    for part, (test, only_if) in enumerate(((first, None), (second, undecided)), 1):
        maker = definitions.get(test)
        origin = maker if maker and "dbg" in maker.attachments else branch
        yield Probe(Place(index, part), "part", origin, test, only_if)
