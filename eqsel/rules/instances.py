"""A generic rule at concrete types and predicates, as terms that can be proved.

No solver covers every width, so the choice of types aims at where rules break: at one bit, at odd
widths, past 64 bits, and around each number that the rule itself mentions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir.meaning import softfloat
from eqsel.ir.terms import FALSE, Term, apply, compare, constant, variable
from eqsel.ir.types import FLOAT_FORMATS, Type, int_type, parse_type, struct_type, vector_type
from eqsel.rules.pattern import BOUNDS, FLOAT_LITERAL, Detail, Node, Rule, is_computed
from eqsel.rules.types import Relation, Shape, Slot, Typing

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


# A class test is an `or` over the bits of its mask.
_CLASS_MASKS = (*(1 << bit for bit in range(10)), 0, 3, 504, 1023)
_MOST_DETAILS = 4096


@dataclass
class Instance:
    source: Term
    target: Term
    types: tuple[Type, ...]  # of the rule's free types, for reports
    facts: list[Term] = field(default_factory=list)
    poison_implies: list[tuple[Term, Term]] = field(default_factory=list)
    executed: list[Term] = field(default_factory=list)


def _type_of(shape: Shape, assignment: Assignment) -> Type:
    return vector_type(assignment[shape.scalar.find()], assignment[shape.lanes.find()])


def detail_assignments(rule: Rule) -> list[dict[str, int]]:
    """Every value of the rule's predicate variables; a few for masks."""
    choices: dict[str, list[int]] = {}
    for node in rule.nodes():
        for name in node.detail.variables() if node.detail else ():
            values = F.PREDICATES[node.name].values() if node.name in F.PREDICATES else (0, 1, 2)
            choices[name] = list(_CLASS_MASKS if node.name == "is.fpclass" else values)
    if math.prod(map(len, choices.values())) > _MOST_DETAILS:
        raise rule.place.error(f"'{rule.label}' has too many predicate variables to be proved")
    return [
        dict(zip(choices, picks, strict=True)) for picks in itertools.product(*choices.values())
    ]


def detail_value(op: str, detail: Detail, values: Mapping[str, int]) -> int | None:
    """None where a predicate function has no result, so that the rule does not apply."""
    if not detail.args:
        return detail.head if isinstance(detail.head, int) else values[detail.head]
    args = [detail_value(op, arg, values) for arg in detail.args]
    p, q = args[0], args[-1]
    if p is None or q is None:
        return None
    ordering = [x for x in (p, q) if x not in (F.ICMP["eq"], F.ICMP["ne"])]
    if detail.head in ("inverse", "swapped"):
        return F.inverse(op, p) if detail.head == "inverse" else F.swapped(p)
    if detail.head in ("signed", "unsigned"):
        wanted = F.SIGNED if detail.head == "signed" else 0
        return p & 7 | wanted if op == "icmp" and ordering and p & F.SIGNED != wanted else None
    outcomes = p & q if detail.head == "both" else p | q if detail.head == "either" else p ^ q
    if op == "fcmp":
        return outcomes
    if len({x & F.SIGNED for x in ordering}) > 1 or outcomes & 7 in (0, 7):
        return None
    outcomes &= 7
    return outcomes if outcomes in (F.ICMP["eq"], F.ICMP["ne"]) else outcomes | (p | q) & F.SIGNED


def literal_value(name: str, type: Type) -> int:
    if name in ("inf", "-inf"):
        return type.infinity | (type.sign_bit if name[0] == "-" else 0)
    if FLOAT_LITERAL.fullmatch(name):
        return softfloat.encode(type, Fraction(name), name[0] == "-")
    special = {"true": 1, "false": 0, "INT_MIN": type.sign_bit, "INT_MAX": type.sign_bit - 1}
    return special[name] if name in special else int(name)


def bound_holds(bound: str, value: Term, limit: Term) -> Term:
    """The test that `limit` is a true `bound` of `value`."""
    if bound == "float-magnitude":
        return compare("fcmp", F.FCMP["ole"], apply("fabs", value), limit)
    if bound.startswith("float"):
        holds = compare("fcmp", F.FCMP["ule" if "max" in bound else "uge"], value, limit)
        return apply("and", holds, compare("fcmp", F.FCMP["ord"], limit, limit))
    if bound.startswith("known"):
        expected = limit if bound == "known-ones" else constant(limit.type, 0)
        return compare("icmp", F.ICMP["eq"], apply("and", value, limit), expected)
    return compare("icmp", F.ICMP[bound[0] + ("le" if "max" in bound else "ge")], value, limit)


class _NoPredicateError(Exception):
    pass


class _Builder:
    def __init__(
        self, rule: Rule, typing: Typing, types: Assignment, details: Mapping[str, int]
    ) -> None:
        self.typing, self.types, self.details = typing, types, details
        self.facts: list[Term] = []
        self.computed: list[Term] = []
        self.never_poison = {
            guard.args[0].name for guard in rule.guards if guard.name in ("defined", "never-poison")
        }

    def build(self, node: Node) -> Term:
        type = _type_of(self.typing.shapes[node], self.types)
        if node.kind in ("variable", "named"):
            return variable(node.name, type, node.kind == "named" or node.name in self.never_poison)
        if node.kind == "literal":
            return constant(type, literal_value(node.name, type))
        if node.meaning:
            return self.build(node.meaning)
        args = tuple(map(self.build, node.args))
        if node.name == "width":
            return constant(type, args[0].type.bits)
        if node.kind == "query":
            limit = variable(f"({node.name} {node.args[0].name})", type, True)
            self.facts.append(bound_holds(node.name, args[0], limit))
            return limit
        op = "bitcast" if node.name == "reshape" else node.name
        term = Term(op, type, args, node.flags, self._detail(node, args[0].type, type))
        if is_computed(node):
            self.computed.append(term)
        return term

    def _detail(self, node: Node, operand: Type, result: Type) -> Any:
        if node.detail is None:
            return None
        if (value := detail_value(node.name, node.detail, self.details)) is None:
            raise _NoPredicateError
        if node.name == "shufflevector":
            choices = [*range(2 * operand.lanes), -1]
            return tuple(
                choices[(3 * lane + 2 * value) % len(choices)] for lane in range(result.lanes)
            )
        return (value % 2,) if node.name == "extractvalue" else value


def instantiate(
    rule: Rule, typing: Typing, types: Assignment, details: Mapping[str, int]
) -> Instance | None:
    builder = _Builder(rule, typing, types, details)
    implications = []
    try:
        source, target = builder.build(rule.left), builder.build(rule.right)
        for guard in rule.guards:
            if guard.name == "implies-poison":
                implications.append((builder.build(guard.args[0]), builder.build(guard.args[1])))
            elif guard.kind != "property":
                builder.facts.append(builder.build(guard))
    except _NoPredicateError:
        return None
    executed = [source, *builder.computed]
    if rule.infers in BOUNDS:
        # The bound must hold wherever the term is not poison.
        source, target = (
            compare("fcmp", F.FCMP["true"], source, source)
            if source.type.kind == "float"
            else compare("icmp", F.ICMP["eq"], source, source),
            bound_holds(rule.infers, source, target),
        )
    # The matcher gives up on a computed constant that would be poison.
    implications += [(term, FALSE) for term in builder.computed]
    shapes = {shape.scalar.find(): shape for shape in reversed(typing.shapes.values())}
    free = tuple(_type_of(shapes[s], types) for s in types if s in shapes and s.size is None)
    return Instance(source, target, free or (source.type,), builder.facts, implications, executed)
