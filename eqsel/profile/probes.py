"""The conditions that a profile watches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.instructions import Branch, Switch
from eqsel.ir.regions.picks import Pick, condition_of, logic_of, pick_of
from eqsel.ir.text.module import Function, Instruction
from eqsel.ir.text.parse import select_condition
from eqsel.ir.types import I1, Type
from eqsel.profile.counts import Place

_WATCHED = {"br", "switch", "select", "call", "zext", "sext", "lshr", "ashr"}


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
    ties = _ties(function, definitions)
    for index, instruction in enumerate(function.instructions()):
        is_call = instruction.opcode == "call"
        if instruction.opcode not in _WATCHED or (is_call and "@llvm." not in instruction.text):
            continue  # unparsed, as most are
        parsed = instruction.parsed
        if isinstance(parsed, Switch):
            yield Probe(Place(index), "switch", instruction, outcomes=len(parsed.targets))
        elif isinstance(parsed, Branch) and parsed.condition:
            yield from _parts(index, instruction, parsed.condition, definitions)
            if instruction in ties:
                yield Probe(Place(index, 3), "part", instruction, ties[instruction])
            yield Probe(Place(index), "branch", instruction)
        elif instruction.opcode == "select":
            type, condition = select_condition(instruction.text)
            if type is I1:
                yield Probe(Place(index), "select", instruction, condition)
        elif pick := pick_of(instruction.operation):
            yield Probe(Place(index), "select", instruction, _test_of(pick))


def _test_of(pick: Pick) -> str | Comparison:
    if pick.predicate is None:
        return pick.tested[0][1]
    (type, left), (_, right) = pick.tested
    return Comparison(F.PREDICATE_NAMES["icmp"][pick.predicate], type, left, right)


def _ties(function: Function, definitions: dict[str, Instruction]) -> dict[Instruction, Comparison]:
    """The branches on `a < b` after which `a` and `b` are compared again."""
    tests = {
        block.name: test
        for block in function.blocks
        if (maker := definitions.get(condition_of(block.terminator) or ""))
        and (test := maker.operation)
        and test.op == "icmp"
    }
    found = {}
    for block in (block for block in function.blocks if block.name in tests):
        test, later = tests[block.name], (tests[to] for to in block.successors if to in tests)
        is_again = any(each is not test and {*each.operands} == {*test.operands} for each in later)
        if is_again and test.detail not in F.EQUALITIES:
            (type, left), (_, right) = test.operands
            found[block.terminator] = Comparison("eq", type, left, right)
    return found


def _parts(
    index: int, branch: Instruction, condition: str, definitions: dict[str, Instruction]
) -> Iterator[Probe]:
    """The two tests of an and/or, as if each had a branch of its own."""
    if not (logic := condition in definitions and logic_of(definitions[condition].operation)):
        return
    is_and, first, second = logic
    undecided = first, is_and
    for part, (test, only_if) in enumerate(((first, None), (second, undecided)), 1):
        maker = definitions.get(test)
        origin = maker if maker and "dbg" in maker.attachments else branch
        yield Probe(Place(index, part), "part", origin, test, only_if)
