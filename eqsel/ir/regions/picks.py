"""Instructions that choose between two values, and the groups that one branch could decide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values, is_speculatable
from eqsel.ir.instructions import Branch, Effects, Operand, Operation, effects_of
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import I1

_EXTREMES = {"smin": "slt", "smax": "sgt", "umin": "ult", "umax": "ugt"}
_FARTHEST_PICK = 64


class Pick(NamedTuple):
    """`yes` if the test holds, else `no`. The test is a condition, or compares two values."""

    tested: tuple[Operand, ...]
    predicate: int | None
    yes: str
    no: str


def pick_of(operation: Operation | None) -> Pick | None:
    """A select on one condition, an integer min or max, or a widened condition or sign bit."""
    if not operation or not operation.operands or operation.operands[0][0].lanes:
        return None
    op, (first, *rest) = operation.op, operation.operands
    ones = "1" if op in ("zext", "lshr") else "-1"
    if op == "select":
        return Pick((first,), None, rest[0][1], rest[1][1])
    if op in ("zext", "sext") and first[0] is I1:
        return Pick((first,), None, ones, "0")
    if op in ("lshr", "ashr") and rest[0][1] == str(first[0].bits - 1):
        return Pick((first, (first[0], "0")), F.ICMP["slt"], ones, "0")
    if op in _EXTREMES:
        return Pick((first, rest[0]), F.ICMP[_EXTREMES[op]], first[1], rest[0][1])
    return None


def logic_of(operation: Operation | None) -> tuple[bool, str, str] | None:
    """Of an and/or of two conditions: whether it is an `and`, and the two."""
    if not operation or operation.type is not I1:
        return None
    match (operation.op, *(value for _, value in operation.operands)):
        case ("and", first, second) | ("select", first, second, "false"):
            return True, first, second
        case ("or", first, second) | ("select", first, "true", second):
            return False, first, second
    return None


def condition_of(terminator: Instruction) -> str | None:
    return terminator.parsed.condition if isinstance(terminator.parsed, Branch) else None


class PickGroup(NamedTuple):
    """Instructions of one block that a single branch could decide."""

    names: tuple[str, ...]
    are_negated: tuple[bool, ...]  # whether each takes its second value when `test` holds
    test: Pick
    leader: str  # the one whose test that is


def pick_groups(values: Values, block: str) -> Iterator[PickGroup]:
    instructions = values.blocks[block].instructions
    picks = {
        index: pick
        for index, each in enumerate(instructions)
        if each.opcode in ("select", "zext", "sext", "lshr", "ashr", "call")
        and (pick := pick_of(operation := values.operation(each.name)))
        and operation
        and not operation.type.is_bool
        and pick.tested[0][1].startswith("%")
    }
    grouped: set[int] = set()
    for first in (index for index in picks if index not in grouped):
        members, test, leader = [first], picks[first], first
        for index in range(first + 1, first + _FARTHEST_PICK):
            if index in picks and index not in grouped:
                is_condition = picks[index].predicate is None
                wider = picks[index] if is_condition and test.predicate is not None else test
                trial = [*members, index]
                agree = all(_negation(values, picks[each], wider) is not None for each in trial)
                names = [instructions[each].name for each in trial]
                if agree and needed_first(instructions, names) is not None:
                    members, leader, test = trial, leader if wider is test else index, wider
        grouped.update(members)
        are_negated = tuple(bool(_negation(values, picks[index], test)) for index in members)
        if any(picks[index].predicate is not None for index in members):
            test = _as_comparison(values, test) or test
        names = [instructions[index].name for index in members]
        yield PickGroup(tuple(names), are_negated, test, instructions[leader].name)


def _as_comparison(values: Values, pick: Pick) -> Pick | None:
    if pick.predicate is not None:
        return pick
    test = values.operation(pick.tested[0][1])
    is_compare = test and test.op == "icmp"
    return (
        pick._replace(tested=test.operands, predicate=test.detail) if test and is_compare else None
    )


def _negation(values: Values, pick: Pick, test: Pick) -> bool | None:
    """Whether `pick` takes its second value when `test` holds; None if that does not settle it."""
    if (pick.tested, pick.predicate) == (test.tested, test.predicate):
        return False
    other, operands = _as_comparison(values, test), [text for _, text in pick.tested]
    # On a tie, either operand is the min or max. Nothing else has that freedom.
    if not other or pick.predicate is None or operands != [pick.yes, pick.no]:
        return None
    predicate = other.predicate or 0
    if other.tested == pick.tested[::-1]:
        predicate = F.swapped(predicate)
    elif other.tested != pick.tested:
        return None
    strict = predicate & ~F.EQUAL
    return {pick.predicate: False, F.swapped(pick.predicate): True}.get(strict)


def needed_first(instructions: list[Instruction], names: Sequence[str]) -> list[Instruction] | None:
    """The start of a block, if it were to end with the picks `names`; None if it cannot."""
    members = set(names)
    places = [index for index, each in enumerate(instructions) if each.name in members]
    wanted: set[str] = set()
    late: list[Instruction] = []
    stretch = instructions[places[0] : places[-1] + 1]
    exits = (index for index, e in enumerate(stretch) if effects_of(e.parsed) & Effects.PINNED)
    conditional = set(stretch[next(exits, len(stretch)) :])  # a call before these may not return
    for each in reversed(stretch):
        if each.name in wanted and each.name not in members:
            if effects_of(each.parsed) or not members.isdisjoint(each.uses):
                return None
            late.append(each)
        if each.name in wanted or each.name in members:
            if each in conditional and not is_speculatable(each):
                return None
            wanted.update(each.uses)
    return [*instructions[: places[0]], *late[::-1], *(instructions[index] for index in places)]
