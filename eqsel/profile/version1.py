"""Version 1 had one line for all the choices in a block that one branch could decide."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.text.module import Function, Instruction
from eqsel.profile.counts import Outcomes, Place
from eqsel.profile.probes import Comparison, Probe, find_probes


class _Choice(NamedTuple):
    probe: Probe
    orders: tuple[str, frozenset[str]] | None  # the signedness and operands that it compares
    least: str  # the operand that is the lesser when it is true


def spread(function: Function, at: Mapping[Place, Outcomes]) -> dict[Place, Outcomes]:
    """`at`, with an entry for each choice that a line stood for, as version 2 would have it."""
    definitions = {each.name: each for each in function.instructions() if each.name}
    homes = {each: block for block in function.blocks for each in block.instructions}
    groups: list[list[_Choice]] = []
    for probe in find_probes(function):
        if probe.kind != "select":
            continue
        choice = _choice(probe, definitions)
        if probe.place in at:
            groups.append([choice])
            continue
        for group in reversed(groups):
            if homes[group[0].probe.origin] is not homes[probe.origin]:
                break
            if _decides(_measured(group), choice):
                group.append(choice)
                break
    result = dict(at)
    for group in groups:
        seen, least = at[group[0].probe.place], _measured(group).least
        for choice in group:
            step = 1 if choice.least == least else -1
            result[choice.probe.place] = Outcomes(seen.counts[::step], seen.mispredicts[::step])
    return result


def _measured(group: list[_Choice]) -> _Choice:
    """The line counted a condition that the IR computes, if any of its choices has one."""
    return next((each for each in group if isinstance(each.probe.test, str)), group[0])


def _decides(measured: _Choice, other: _Choice) -> bool:
    tests = measured.probe.test, other.probe.test
    if tests[0] == tests[1] or all(isinstance(test, str) for test in tests):
        return tests[0] == tests[1]
    return other.orders is not None and measured.orders == other.orders


def _choice(probe: Probe, definitions: dict[str, Instruction]) -> _Choice:
    test = probe.test
    maker = definitions[test].operation if isinstance(test, str) and test in definitions else None
    if maker and maker.op == "icmp":
        (type, left), (_, right) = maker.operands
        test = Comparison(F.PREDICATE_NAMES["icmp"][maker.detail], type, left, right)
    if not isinstance(test, Comparison) or test.predicate in ("eq", "ne"):
        return _Choice(probe, None, "")
    orders = test.predicate[0], frozenset((test.left, test.right))
    return _Choice(probe, orders, test.left if test.predicate[1] == "l" else test.right)
