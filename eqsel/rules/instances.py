"""A generic rule at concrete types and predicates, as terms that can be proved."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from eqsel.ir import flags as F
from eqsel.ir.meaning import softfloat
from eqsel.ir.terms import FALSE, Term, apply, compare, constant, variable
from eqsel.ir.types import Type, vector_type
from eqsel.rules.pattern import BOUNDS, FLOAT_LITERALS, Detail, Node, Rule
from eqsel.rules.scope import is_computed
from eqsel.rules.types import Shape, Typing
from eqsel.rules.typings import Assignment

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
    if name in FLOAT_LITERALS:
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
