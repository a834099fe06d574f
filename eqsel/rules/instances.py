"""A generic rule at concrete types and predicates, as terms that can be proved."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir import softfloat
from eqsel.ir.terms import FALSE, Term, apply, compare, constant, variable
from eqsel.ir.types import Type, int_type, parse_type, struct_type, vector_type
from eqsel.rules.pattern import FLOAT_LITERALS, Detail, Node, Rule
from eqsel.rules.scope import is_computed
from eqsel.rules.types import Relation, Shape, Slot, Typing

_FLOATS = {16: "half", 32: "float", 64: "double"}
_INT_WIDTHS = (4, 1, 8, 3, 32, 16, 64)
_MOST_TYPINGS = 9
_MOST_TRIED = 20_000
_CLASS_MASKS = (3, 96, 516, 60, 960, 504, 1)

Assignment = Mapping[Slot, Any]  # a Type for each scalar slot, a count for each lanes slot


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


def _holds(relation: Relation, assignment: Assignment) -> bool:
    (a, a_lanes), (b, b_lanes) = (
        (assignment[shape.scalar.find()], assignment[shape.lanes.find()])
        for shape in (relation.first, relation.second)
    )
    same_total = a.bits * (a_lanes or 1) == b.bits * (b_lanes or 1)
    return bool(
        {
            "narrower": a.bits < b.bits,
            "bitcast": a.bits == b.bits,
            "reshape": same_total and a_lanes != b_lanes,
            "selects": a_lanes in (0, b_lanes),
            "vector": a_lanes > 0,
            "mask": b_lanes > 0,
            "field": a.fields and a.fields[0] is b and not b_lanes,
            "unit": a.bits % 16 == 0,
        }[relation.name]
    )


def _scalar_choices(slot: Slot, only_ints: bool) -> list[Type]:
    if slot.kind == "struct":
        return [struct_type(int_type(8), int_type(1))]
    ints = [int_type(bits) for bits in ([slot.size] if slot.size else _INT_WIDTHS)]
    floats = [parse_type(name) for bits, name in _FLOATS.items() if slot.size in (None, bits)]
    if slot.kind or only_ints:
        return floats if slot.kind == "float" else ints
    return [*ints[:2], *floats[:1], *ints[2:], *floats[1:]]


def type_assignments(rule: Rule, typing: Typing) -> list[Assignment]:
    """A spread of typings that the rule can match, narrow ones first."""
    relations = typing.given + typing.needed
    shapes = [*typing.shapes.values(), *(relation.first for relation in relations)]
    scalars = list(dict.fromkeys(shape.scalar.find() for shape in shapes))
    lanes = list(dict.fromkeys(shape.lanes.find() for shape in shapes))
    compared = {
        typing.shapes[node.args[0]].scalar.find()
        for node in rule.nodes()
        if node.name == "icmp" and node.args
    }
    # What holds lane by lane holds for any vector, so only lane operations need vectors.
    moves_lanes = any(relation.name in ("reshape", "vector") for relation in relations)
    choices: list[list[Any]] = [_scalar_choices(slot, slot in compared) for slot in scalars]
    for slot in lanes:
        choices.append([slot.size] if slot.size is not None else [0, 2, 4] if moves_lanes else [0])
    ranked = sorted(
        itertools.islice(itertools.product(*(range(len(c)) for c in choices)), _MOST_TRIED), key=sum
    )
    chosen: list[Assignment] = []
    seen: set[tuple[int, int]] = set()
    for picks in ranked:
        # Keep a typing only if it tries some slot at a new type.
        if seen.issuperset(enumerate(picks)):
            continue
        values = [options[pick] for options, pick in zip(choices, picks, strict=True)]
        assignment = dict(zip(scalars + lanes, values, strict=True))
        if all(_holds(relation, assignment) for relation in relations):
            seen.update(enumerate(picks))
            chosen.append(assignment)
    if len(chosen) > _MOST_TYPINGS:
        chosen = chosen[: _MOST_TYPINGS - 3] + chosen[-3:]
    return chosen


def detail_assignments(rule: Rule) -> list[dict[str, int]]:
    """Every value of the rule's predicate variables; a few for masks."""
    choices: dict[str, list[int]] = {}
    for node in rule.nodes():
        for name in node.detail.variables() if node.detail else ():
            values = F.PREDICATES[node.name].values() if node.name in F.PREDICATES else (0, 1, 2)
            choices[name] = list(_CLASS_MASKS if node.name == "is.fpclass" else values)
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
    if name in FLOAT_LITERALS:
        return softfloat.encode(type, Fraction(name), name[0] == "-")
    special = {"true": 1, "false": 0, "INT_MIN": type.sign_bit, "INT_MAX": type.sign_bit - 1}
    return special[name] if name in special else int(name)


def bound_holds(bound: str, value: Term, limit: Term) -> Term:
    """The test that `limit` is a true `bound` of `value`."""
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
        return (0,) if node.name == "extractvalue" else value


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
    if rule.infers:
        # The bound must hold wherever the term is not poison.
        source, target = (
            compare("icmp", F.ICMP["eq"], source, source),
            bound_holds(rule.infers, source, target),
        )
    # The matcher gives up on a computed constant that would be poison.
    implications += [(term, FALSE) for term in builder.computed]
    free = tuple(t for slot, t in types.items() if isinstance(t, Type) and slot.size is None)
    return Instance(source, target, free or (source.type,), builder.facts, implications, executed)


def instances(rule: Rule, typing: Typing) -> Iterator[list[Instance]]:
    """For each typing, the rule at its predicates: all of them at first, then a rotating part."""
    details = detail_assignments(rule)
    stride = len(details) // 5 + 1
    for index, types in enumerate(type_assignments(rule, typing)):
        tried = details if index < 2 else details[index % stride :: stride]
        made = (instantiate(rule, typing, types, values) for values in tried)
        if group := [instance for instance in made if instance]:
            yield group
