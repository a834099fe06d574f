"""What a parsed rule is made of, and where each construct may stand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from eqsel.rules.sexpr import Position

# What the analyses know of a term, each as a constant of the term's type.
BOUNDS = (
    "known-zeros",
    "known-ones",
    "unsigned-min",
    "unsigned-max",
    "signed-min",
    "signed-max",
    "float-min",  # these two say nothing of a NaN
    "float-max",
    "float-magnitude",  # at most; known only of what is never a NaN
)
HOLDS = "holds"  # what an `infer` rule gives when it shows that a guard on values is true
# Guards that are not tests, and how many terms each takes.
PROPERTIES = {
    "defined": 1,
    "never-poison": 1,
    "implies-poison": 2,
    "constant": 1,
    "one-use": 1,
    "scalar": 1,
    "vector": 1,
    "same-type": 2,
    "narrower": 2,
}
FLOAT_LITERAL = re.compile(r"-?(inf|\d+(\.\d+(e[-+]\d+)?|e[-+]\d+))", re.ASCII)  # as Python prints
# Functions of predicates, and how many each takes.
PREDICATE_FUNCTIONS = {
    "inverse": 1,
    "swapped": 1,
    "signed": 1,
    "unsigned": 1,
    "both": 2,
    "either": 2,
    "differ": 2,
}

NodeKind = Literal["variable", "named", "literal", "operator", "view", "query", "property"]


@dataclass(frozen=True)
class Detail:
    """A predicate or other immediate: a number, a variable, or a function of details."""

    head: int | str
    args: tuple[Detail, ...] = ()

    def variables(self) -> Iterator[str]:
        if isinstance(self.head, str) and not self.args:
            yield self.head
        for arg in self.args:
            yield from arg.variables()


@dataclass(eq=False, slots=True)
class Node:
    """Part of a pattern. A "named" node is a named constant; a "query" is `width` or a bound."""

    kind: NodeKind
    name: str
    place: Position
    args: tuple[Node, ...] = ()
    flags: int = 0
    detail: Detail | None = None
    pinned: str = ""  # the scalar type or kind given with `the`
    typed_like: Node | None = None  # the variable given with `like`
    type_name: str = ""  # the name that `typed` gives its type
    meaning: Node | None = None  # a view's definition, over the same `args`
    # Whether it is computed from constants alone, and so stands for one constant.
    is_constant: bool = False

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def outline(self) -> tuple[object, ...]:
        """Equal for nodes that are written alike, types aside."""
        return self.name, self.flags, self.detail, *(arg.outline for arg in self.args)


@dataclass(eq=False)
class Rule:
    """One direction of one member of a family."""

    name: str
    variant: str  # the family member, such as "smin slt", and "reversed" for a birewrite
    set_name: str
    place: Position
    text: str  # with macros and family written out
    left: Node
    right: Node
    guards: tuple[Node, ...]
    infers: str = ""  # for an `infer` rule, the bound of `left` that `right` gives, or HOLDS
    digest: str = ""
    converts: bool = False  # whether its sides are code, as in `conversions`
    as_values: tuple[str, ...] = ()  # upper-case names that are read as variables
    # Settled by the prover: an equality joins classes, a refinement adds a one-way edge.
    kind: Literal["equality", "refinement", "unproved"] = "unproved"

    @property
    def label(self) -> str:
        return f"{self.name}[{self.variant}]" if self.variant else self.name

    def nodes(self) -> Iterator[Node]:
        for root in (self.left, self.right, *self.guards):
            yield from root.walk()


TESTS = ("icmp", "fcmp", "uadd.overflow", "usub.overflow", "sadd.overflow", "ssub.overflow")


def is_computed(node: Node) -> bool:
    """Whether the matcher works `node` out as a number. Tests are folded in the graph instead."""
    return node.is_constant and not any(
        part.kind == "operator" and part.name in TESTS for part in node.walk()
    )


def matched_nodes(left: Node) -> Iterator[Node]:
    """The parts of a left side that meet a node of the graph."""
    yield left
    if not is_computed(left):
        for arg in left.args:
            yield from matched_nodes(arg)


def is_on_values(guard: Node) -> bool:
    """Whether it tests a variable, so that only the analyses can show it."""
    return guard.kind != "property" and any(n.kind == "variable" for n in matched_nodes(guard))


def check_scope(rule: Rule) -> None:
    if rule.left.kind not in ("operator", "view") and not (
        rule.infers and rule.left.kind == "named"
    ):
        raise rule.left.place.error("the left side must be an operation")
    matched = list(matched_nodes(rule.left))
    names = {node.name for node in matched if node.kind in ("variable", "named")}
    type_names = {node.type_name for node in matched}
    details: dict[str, str] = {}
    for node in matched:
        if node.name == "freeze" and node.args:
            raise node.place.error("a program's own freeze is an input, so it cannot be matched")
        if node.detail and isinstance(node.detail.head, str) and not node.detail.args:
            details.setdefault(node.detail.head, node.name)
    for node in rule.nodes():
        if node.kind in ("variable", "named") and node.name not in names:
            cause = f"'{node.name}' is not matched on the left side"
            if node.name.lower() in ("poison", "undef", "nan"):
                cause = f"rules have no word '{node.name}'; write a value that refines it"
            raise node.place.error(cause)
        for name in node.detail.variables() if node.detail else ():
            if details.get(name) != node.name:
                raise node.place.error(
                    f"'{name}' is not matched by any {node.name} on the left side"
                )
        if node.type_name and (node not in matched or node.type_name in names):
            raise node.place.error("'typed' gives a new name to the type of something matched")
        if node.typed_like and (node.typed_like.name not in names | type_names or node in matched):
            raise node.place.error("'like' needs a matched variable, and cannot itself be matched")
        if node.kind == "property" and node not in rule.guards:
            raise node.place.error(f"'{node.name}' can only be a whole guard")
    for guard in rule.guards:
        if is_on_values(guard):
            for node in guard.walk():
                if node.flags or (node.name == "freeze" and node.args):
                    raise node.place.error("a guard can have no flag and no freeze")
        elif guard.kind != "property":
            _check_test(guard)
    if rule.infers and not is_computed(rule.right):
        raise rule.right.place.error("a bound must be computed from constants and other bounds")


def _check_test(node: Node) -> None:
    if node.kind == "literal" and node.name in ("true", "false", "-1"):
        return
    if node.kind == "operator" and not node.flags:
        if node.name in ("and", "or", "xor"):
            for arg in node.args:
                _check_test(arg)
            return
        if node.name in TESTS and all(map(is_computed, node.args)):
            return
    raise node.place.error(
        "a guard must be a property such as (defined x), a test of a variable,"
        " or a test of constants that can be worked out while matching"
    )
