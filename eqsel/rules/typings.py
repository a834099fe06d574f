"""The concrete types at which a generic rule is proved.

No solver covers every width, so the choice aims at where rules break: at one bit, at odd widths,
past 64 bits, and around each number that the rule itself mentions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from eqsel.ir.types import FLOAT_FORMATS, Type, int_type, parse_type, struct_type
from eqsel.rules.pattern import Node, Rule
from eqsel.rules.types import Relation, Slot, Typing

Assignment = Mapping[Slot, Any]  # a Type for each scalar slot, a count for each lanes slot

_WIDTHS = (4, 1, 8, 3, 32, 16, 64, 2, 128)
_EVERY_WIDTH = range(1, 66)
_WIDTH_PAIRS = ((3, 4), (4, 8), (4, 32), (32, 64))  # on the two sides of a cast
_FLOATS = ("half", "float", "double", "bfloat", "fp128")
_FIELDS = ("i8", "i1", "i32", "float")
_LANES = (0, 2, 4, 1, 3)
_WIDEST, _MOST_LANES = 1025, 65
_ORDINARY = ("i8", "i16", "i32", "i64", "half", "float", "double")
_MOST_STEPS = 5000


def _holds(relation: Relation, assignment: Assignment) -> bool:
    (a, a_lanes), (b, b_lanes) = (
        (assignment[shape.scalar.find()], assignment[shape.lanes.find()])
        for shape in (relation.first, relation.second)
    )
    has_bits = {a.kind, b.kind} <= {"int", "float"}
    same_total = a.bits * (a_lanes or 1) == b.bits * (b_lanes or 1)
    return bool(
        {
            "narrower": a.bits < b.bits,
            "bitcast": has_bits and a.bits == b.bits,
            "reshape": has_bits and same_total and a_lanes != b_lanes,
            "selects": a_lanes in (0, b_lanes),
            "vector": a_lanes > 0,
            "mask": b_lanes > 0,
            "field": a.fields and a.fields[0] is b and not b_lanes,
            "unit": a.bits % 16 == 0,
        }[relation.name]
    )


def _numbers(rule: Rule) -> list[int]:
    words = [node.name for node in rule.nodes() if node.kind == "literal"]
    return sorted({abs(int(word)) for word in words if word.lstrip("-").isdigit()} - {0, 1})


def _computes_with_width(node: Node) -> bool:
    """Whether a guard does more with a width than compare it with a literal."""
    kinds = {"width" if arg.name == "width" else arg.kind for arg in node.args}
    if node.name == "icmp" and kinds == {"width", "literal"}:
        return False
    return node.name == "width" or any(map(_computes_with_width, node.args))


def _widths(rule: Rule, fixed: list[int]) -> list[int]:
    near = [w for n in _numbers(rule) for w in (n.bit_length(), n.bit_length() + 1, n, n + 1)]
    near += [n + 2 for n in _numbers(rule) if n + 1 >= max(_WIDTHS)]  # or none would be wider
    every = _EVERY_WIDTH if any(map(_computes_with_width, rule.guards)) else ()
    around = [bits + step for bits in fixed if bits > 1 for step in (0, -1, 1)]
    widths = dict.fromkeys([*_WIDTHS, *sorted([*near, *every, *around])])
    return [bits for bits in widths if bits <= _WIDEST]


def _scalar_choices(slot: Slot, widths: list[int], is_compared: bool) -> list[Type]:
    if slot.kind == "struct":
        return [struct_type(parse_type(field), parse_type(field)) for field in _FIELDS]
    if slot.kind == "ptr":
        return [parse_type("ptr")]
    ints = [int_type(bits) for bits in ([slot.size] if slot.size else widths)]
    floats = [parse_type(name) for name in _FLOATS if slot.size in (None, FLOAT_FORMATS[name][0])]
    if slot.kind:
        return ints if slot.kind == "int" else floats[:1] if slot.size else floats
    return [*ints, *([] if is_compared else floats), parse_type("ptr")]


def _choices(rule: Rule, typing: Typing, relations: list[Relation]) -> dict[Slot, list[Any]]:
    shapes = [*typing.shapes.values(), *(relation.first for relation in relations)]
    scalars = list(dict.fromkeys(shape.scalar.find() for shape in shapes))
    compared = {
        typing.shapes[node.args[0]].scalar.find()
        for node in typing.shapes
        if node.name == "icmp" and node.args
    }
    widths = _widths(rule, [slot.size for slot in scalars if slot.size])
    choices: dict[Slot, list[Any]] = {
        slot: _scalar_choices(slot, widths, slot in compared) for slot in scalars
    }
    # What holds lane by lane holds for any vector, so only lane operations need vectors.
    counts = [0]
    if any(relation.name in ("reshape", "vector") for relation in relations):
        near = [n + 1 for n in _numbers(rule) if n < _MOST_LANES]
        counts = list(dict.fromkeys([*_LANES, *near]))
    for slot in (shape.lanes.find() for shape in shapes):
        choices[slot] = counts if slot.size is None else [slot.size]
    return choices


def _complete(choices: dict[Slot, list[Any]], relations: list[Relation]) -> Assignment | None:
    """The first choice for each slot that satisfies the relations, by backtracking."""
    slots = sorted(choices, key=lambda slot: len(choices[slot]) > 1)
    due: dict[Slot, list[Relation]] = {slot: [] for slot in slots}
    for relation in relations:
        involved = (*relation.first.find(), *relation.second.find())
        due[max(involved, key=slots.index)].append(relation)
    assignment: dict[Slot, Any] = {}
    untried = [iter(choices[slots[0]])]
    for _ in range(_MOST_STEPS):
        slot = slots[len(untried) - 1]
        for assignment[slot] in untried[-1]:
            if all(_holds(relation, assignment) for relation in due[slot]):
                if len(untried) == len(slots):
                    return {slot: assignment[slot] for slot in choices}
                untried.append(iter(choices[slots[len(untried)]]))
                break
        else:
            untried.pop()
            if not untried:
                break
    return None


def ordinary_assignments(rule: Rule, typing: Typing, lanes: int = 0) -> Iterator[Assignment]:
    """First the typings that a person would write a test in, with `lanes` wherever it can be."""
    relations = typing.given + typing.needed
    choices = _choices(rule, typing, relations)
    for start in range(len(_ORDINARY)):
        types = list(map(parse_type, _ORDINARY[start:] + _ORDINARY[:start]))
        ordinary = {
            slot: [type for type in types if type in options] or options
            if isinstance(options[0], Type)
            else options
            if slot.size is not None
            else [lanes, *options]
            for slot, options in choices.items()
        }
        if found := _complete(ordinary, relations):
            yield found
    yield from type_assignments(rule, typing)


def type_assignments(rule: Rule, typing: Typing) -> Iterator[Assignment]:
    """Typings that try each slot at each of its types, an easy one first."""
    relations = typing.given + typing.needed
    choices = _choices(rule, typing, relations)
    wishes: list[dict[Slot, Any]] = [
        {slot: options[index]}
        for index in range(max(map(len, choices.values())))
        for slot, options in choices.items()
        if index < len(options)
    ]
    for relation in (each for each in relations if each.name == "narrower"):
        slots = relation.first.scalar.find(), relation.second.scalar.find()
        for pair in _WIDTH_PAIRS:
            wish = dict(zip(slots, map(int_type, pair), strict=True))
            wishes += [wish] * all(type in choices[slot] for slot, type in wish.items())
    made: list[Assignment] = []
    for wish in wishes:
        if any(wish.items() <= old.items() for old in made):
            continue
        fresh_first = {
            slot: sorted(options, key=[old[slot] for old in made].__contains__)
            for slot, options in choices.items()
        }
        if found := _complete(fresh_first | {s: [v] for s, v in wish.items()}, relations):
            made.append(found)
            yield found
    if not made:
        raise rule.place.error(f"no types fit both sides of '{rule.label}'")
