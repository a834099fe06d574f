"""A saturated slice as plain data, which is all that extraction sees."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from eqsel.ir.terms import Term
from eqsel.ir.types import Type


class ENode(NamedTuple):
    """A `Term` whose operands are classes."""

    op: str
    type: Type
    args: tuple[int, ...]
    flags: int
    detail: Any


@dataclass
class EClass:
    nodes: list[ENode] = field(default_factory=list)  # one order of each commutative pair
    leaves: list[Term] = field(default_factory=list)  # inputs, freezes and constants
    refinements: list[int] = field(default_factory=list)  # classes that may stand in for this one


@dataclass
class Snapshot:
    classes: dict[int, EClass] = field(default_factory=dict)
    class_of: dict[Term, int] = field(default_factory=dict)  # for each loaded term
    iterations: int = 0
    stop: str = "saturated"  # or "iteration limit", or "size limit"

    @property
    def size(self) -> int:
        return sum(len(found.nodes) for found in self.classes.values())

    @cached_property
    def users(self) -> dict[int, list[tuple[int, ENode | None]]]:
        """For each class, the classes that can be made from it: by a node, or as it is."""
        users: dict[int, list[tuple[int, ENode | None]]] = defaultdict(list)
        for class_id, found in self.classes.items():
            for node in found.nodes:
                for arg in set(node.args):
                    users[arg].append((class_id, node))
            for refinement in found.refinements:
                users[refinement].append((class_id, None))
        return users

    def at(self, class_id: int) -> EClass:
        found = self.classes.get(class_id)
        if found is None:
            found = self.classes[class_id] = EClass()
        return found
