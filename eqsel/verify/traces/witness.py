"""Look for an input, and contents of memory, on which one function does not refine another.

Traces can differ where behaviour does not, so only such an input counts as a refutation.
"""

from __future__ import annotations

from contextlib import suppress
from random import Random

from eqsel.ir.instructions import Operand, Switch, argument_of
from eqsel.ir.terms import Term, constant
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.headers import memory_access, parse_header
from eqsel.ir.text.module import Function, Module, Parameter
from eqsel.ir.types import parse_type
from eqsel.verify.attributes import PASSING, group_of
from eqsel.verify.traces.machine import Machine, Pointer, UndefinedBehaviour, Unsure, Value, World
from eqsel.verify.verdict import Verdict, show_value

_SAMPLES = 400
_STEPS = 60_000  # instructions, over all samples
_LIMITS = {"readnone": "none", "readonly": "read", "writeonly": "write"}
_OF_POINTERS = ("align", "captures", "dereferenceable", "noalias", "nofree", "nonnull", *_LIMITS)
_UNDERSTOOD = (*PASSING, "noundef", *_OF_POINTERS)


def find_witness(old: Module, before: Function, new: Module, after: Function) -> Verdict | None:
    group = group_of(old, before.attribute_group)
    names = {each.name for parameter in before.parameters for each in parameter.attributes}
    results = {each.name for each in parse_header(before.header).attributes}
    if names - {*_UNDERSTOOD} or results - {*PASSING, "noundef"}:
        return None
    if argument_of(group, "noreturn") is not None:
        return None
    random, numbers = Random(0), _numbers(before) + _numbers(after)
    for _ in range(min(_SAMPLES, _STEPS // len([*before.instructions()]))):
        world = World(random, numbers, argument_of(group, "memory"))
        with suppress(Unsure, UndefinedBehaviour):
            arguments = _arguments(world, before.parameters, argument_of(group, "memory"))
            source, target = Machine(old, world, True), Machine(new, world, False)
            result = source.run(before, arguments)
            if "noundef" in results and isinstance(result, Term) and "poison" in result.detail:
                continue
            try:
                reason = _difference(source, result, target, target.run(after, arguments))
            except UndefinedBehaviour as cause:
                reason = f"the target has undefined behaviour where the source has none: {cause}"
            if reason:
                return Verdict("refuted", reason, example=_example(before, arguments, world))
    return None


def _numbers(function: Function) -> list[int]:
    """Values at which its behaviour is likely to change."""
    operands: list[Operand] = []
    for each in function.instructions():
        if each.operation:
            operands += each.operation.operands
        elif isinstance(each.parsed, Switch):
            operands += [(each.parsed.value[0], case) for case, _ in each.parsed.cases]
    constants = [parse_constant(*operand) for operand in operands]
    found = [each.splat for each in constants if each and each.splat is not None]
    return [number + step for number in (0, 1 << 31, *found) for step in (-1, 0, 1)]


def _arguments(world: World, parameters: list[Parameter], memory: str | None) -> list[Value]:
    arguments: list[Value] = []
    shareable: list[Pointer] = []
    for parameter in parameters:
        type, attributes = parse_type(parameter.type), parameter.attributes
        value = world.any_value(type, parameter.name)
        if isinstance(value, Pointer):
            held = value.object
            held.address += -held.address % int(argument_of(attributes, "align") or 1)
            held.reached += [0, int(argument_of(attributes, "dereferenceable") or 0)]
            held.allowed = memory_access(memory, "argmem")
            held.may_escape = not parameter.has("captures")
            for name in filter(parameter.has, _LIMITS):
                held.allowed = _LIMITS[name] if _LIMITS[name] in held.allowed else "none"
            if not any(map(parameter.has, _OF_POINTERS)):
                shareable.append(value)
                value = world.random.choice([value, *shareable])
        elif not parameter.has("noundef") and world.random.random() < 0.05:
            value = constant(type, "poison")
        arguments.append(value)
    return arguments


def _difference(source: Machine, old: Value | None, target: Machine, new: Value | None) -> str:
    if old and new and not _refines(old, new):
        return f"the target returns {_show(new)} where the source returns {_show(old)}"
    for place in target.memory:
        if place not in source.memory and place.object.size is None:
            return f"the target writes to {place}, and the source does not"
    for place, type in source.stores.items():
        if place.object.size is None:
            old, new = source.load(place, type), target.load(place, type)
            if not _refines(old, new):
                return f"the target leaves {_show(new)} at {place}, and the source {_show(old)}"
    for place, byte in source.memory.items():
        other = target.memory.get(place, place)
        if isinstance(byte, Pointer) and isinstance(other, Pointer) and byte != other:
            is_free = byte not in source.world.bytes_read
            if is_free and place.object.size is None and byte.object.size is None:
                return f"the target leaves the byte from {other} at {place}, not that from {byte}"
    return ""


def _refines(old: Value, new: Value) -> bool:
    if isinstance(old, Term) and isinstance(new, Term):
        return all(a in ("poison", b) for a, b in zip(old.detail, new.detail, strict=True))
    return old == new or (isinstance(old, Term) and old.splat is None)


def _show(value: Value) -> str:
    return show_value(value) if isinstance(value, Term) else str(value)


def _example(function: Function, arguments: list[Value], world: World) -> tuple[str, ...]:
    lines = []
    for parameter, value in zip(function.parameters, arguments, strict=True):
        text = _show(value)
        if isinstance(value, Pointer) and text == parameter.name:
            held = value.object
            text = (
                f"{held.address:#x}, in an object of size {max(held.reached) - min(held.reached)}"
            )
        lines.append(f"{parameter.type} {parameter.name} = {text}")
    for place, (type, value) in world.contents.items():
        if isinstance(value, Term):
            lines.append(f"{type} at {place} = {_show(value)}")
    return tuple(lines)
