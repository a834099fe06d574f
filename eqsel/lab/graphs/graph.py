"""The public face of an e-graph, which is the same for a slice and for a region."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, ClassVar, Literal, NamedTuple

from eqsel.errors import InputError
from eqsel.lab.graphs.drawing import Drawing, to_dot, to_svg
from eqsel.lab.graphs.nodes import Form, Iteration, Node
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model

Choice = Mapping[int, Node] | Iterable[Node]


class Contents(NamedTuple):
    classes: dict[int, tuple[Node, ...]]
    roots: tuple[int, ...]
    origins: dict[Node, Any]  # what each node is inside eqsel
    loaded: Sequence[Sequence[Node]]  # of each program that it started from, the input first
    stop: str
    iterations: int
    matches: Counter[str]  # in all of them


class EGraph(ABC):
    """The forms that the rules give one slice or region. It is saturated when first looked at."""

    kind: ClassVar[Literal["slice", "region"]]

    def __init__(self, function: str, name: str, model: CpuModel) -> None:
        self.function, self.name, self._model = function, name, model

    @abstractmethod
    def _saturated(self, iterations: int | None = None) -> Contents: ...

    @abstractmethod
    def _forms(self, k: int, model: CpuModel) -> list[Form]: ...

    @abstractmethod
    def to_egglog(self) -> str:
        """A program that builds the same graph in egglog, and extracts its roots."""

    @cached_property
    def _contents(self) -> Contents:
        return self._saturated()

    @property
    def classes(self) -> Mapping[int, tuple[Node, ...]]:
        return self._contents.classes

    @property
    def nodes(self) -> list[Node]:
        return [node for nodes in self.classes.values() for node in nodes]

    @property
    def roots(self) -> tuple[int, ...]:
        return self._contents.roots

    @property
    def stop(self) -> str:
        """Why it grew no further: "saturated", "iteration limit" or "size limit"."""
        return self._contents.stop

    @cached_property
    def history(self) -> list[Iteration]:
        """The graph as it was loaded, and then after each iteration."""
        stages = [*map(self._saturated, range(self._contents.iterations)), self._contents]
        earlier = [Counter[str](), *(stage.matches for stage in stages)]
        return [
            Iteration(len(stage.classes), len(stage.origins), dict(stage.matches - before))
            for stage, before in zip(stages, earlier, strict=False)
        ]

    def best(self, k: int = 1, cpu: str | os.PathLike[str] | None = None) -> list[Form]:
        """Up to `k` forms, the cheapest first. They are not yet proved for poison or undef."""
        if k < 1:
            raise InputError("k must be at least 1")
        return self._forms(k, self._model if cpu is None else load_model(os.fspath(cpu)))

    def cheapest(self) -> dict[int, Node]:
        """For each class, the node that makes the cheapest tree. It is a valid choice."""
        chosen: dict[int, Node] = {}
        costs: dict[int, float] = {}
        is_settled = False
        while not is_settled:
            is_settled = True
            for node in reversed(self.nodes):
                if all(each in costs for each in node.operands):
                    cost = node.cost + sum(costs[each] for each in node.operands)
                    if cost < costs.get(node.eclass, float("inf")):
                        costs[node.eclass], chosen[node.eclass], is_settled = cost, node, False
        return chosen

    def needed(self, choice: Choice) -> list[Node]:
        """The chosen nodes that the roots need, operands first. A bad choice is an InputError."""
        pairs = list(_pairs(choice))
        for class_id, node in pairs:
            if node not in self.classes.get(class_id, ()):
                raise self._bad_choice(f"{node} is not a node of class {class_id} of this graph")
        if len(chosen := dict(pairs)) < len(set(pairs)):
            raise self._bad_choice("it has two nodes for one class")
        reached = dict.fromkeys(self.roots, "is a root")
        for class_id in (pending := list(reached)):
            if class_id not in chosen:
                cause = f"it is partial: class {class_id} {reached[class_id]}, and has no node"
                raise self._bad_choice(cause)
            for operand in (each for each in chosen[class_id].operands if each not in reached):
                reached[operand] = f"is an operand of `{chosen[class_id]}` in class {class_id}"
                pending.append(operand)
        try:
            order = TopologicalSorter({each: chosen[each].operands for each in reached})
            return [chosen[each] for each in order.static_order()]
        except CycleError as error:
            path = " -> ".join(f"{each} (`{chosen[each]}`)" for each in reversed(error.args[1]))
            raise self._bad_choice(f"it has a cycle, through the classes {path}") from None

    def _bad_choice(self, cause: str) -> InputError:
        return InputError(f"the choice of nodes for {self.title} cannot be used: {cause}")

    @property
    def title(self) -> str:
        return f"{f'@{self.function}' if self.function else 'the'} {self.kind} {self.name}"

    def to_json(self) -> str:
        """In the format of egraph-serialize, where any node of a class stands for it as a child."""
        nodes = {
            f"{class_id}.{index}": {
                "op": str(node),
                "children": [f"{operand}.0" for operand in node.operands],
                "eclass": str(class_id),
                "cost": node.cost,
            }
            for class_id, members in self.classes.items()
            for index, node in enumerate(members)
        }
        types = {str(each): {"type": members[0].type} for each, members in self.classes.items()}
        roots = list(map(str, dict.fromkeys(self.roots)))
        return json.dumps({"nodes": nodes, "root_eclasses": roots, "class_data": types}, indent=1)

    def to_dot(self, choice: Choice | None = None) -> str:
        """For Graphviz, with `choice`, or else the cheapest nodes, in green."""
        return to_dot([self._drawing(self.needed(self.cheapest() if choice is None else choice))])

    def _drawing(self, chosen: Sequence[Node]) -> Drawing:
        return Drawing(self.title, self.classes, self.cheapest(), self._contents.loaded[0], chosen)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A drawing for a notebook, or without Graphviz a list of the classes."""
        with suppress(InputError):
            return {"image/svg+xml": to_svg(self.to_dot()).decode(), "text/plain": repr(self)}
        rows = (
            f"{each}: " + ", ".join(f"{n}{list(n.operands) or ''}" for n in members)
            for each, members in self.classes.items()
        )
        return {"text/plain": "\n".join([repr(self), *rows])}

    def _repr_svg_(self) -> str | None:
        return self._repr_mimebundle_().get("image/svg+xml")

    def __repr__(self) -> str:
        return f"<e-graph of {self.title}>"


def _pairs(choice: Choice) -> Iterator[tuple[int, Node]]:
    if isinstance(choice, Mapping):
        yield from choice.items()
        return
    for node in choice if isinstance(choice, Iterable) else [choice]:
        if not isinstance(node, Node):
            raise InputError(f"a choice is nodes, or a mapping from classes to nodes, not {node!r}")
        yield node.eclass, node
