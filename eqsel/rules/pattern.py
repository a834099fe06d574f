"""What a parsed rule is made of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from eqsel.rules.sexpr import Place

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
FLOAT_LITERALS = ("0.0", "-0.0", "1.0", "-1.0", "inf", "-inf")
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
    place: Place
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
    place: Place
    text: str  # with macros and family written out
    left: Node
    right: Node
    guards: tuple[Node, ...]
    infers: str = ""  # for an `infer` rule, the bound of `left` that `right` gives, or HOLDS
    digest: str = ""
    converts: bool = False  # whether its sides are code, as in `conversions`
    # Settled by the prover: an equality joins classes, a refinement adds a one-way edge.
    kind: Literal["equality", "refinement", "unproved"] = "unproved"

    @property
    def label(self) -> str:
        return f"{self.name}[{self.variant}]" if self.variant else self.name

    def nodes(self) -> Iterator[Node]:
        for root in (self.left, self.right, *self.guards):
            yield from root.walk()
