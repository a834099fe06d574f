"""Sort the terms that a snapshot holds into kinds, so that each operation has one fixed price.

An e-node has no price of its own: a machine fuses an operation with some operands and not with
others. Two terms are of one *kind* when they may stand for the same classes and look alike to a
user's price. A *recipe* makes a term of one kind from operands of given kinds.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.egraph.snapshot import ENode
from eqsel.extract.greedy import Greedy
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.terms import Term, postorder
from eqsel.targets.words import COMPARISONS, operand_words

MOST_TERMS = 20_000

Value = frozenset[int] | Term


@dataclass(eq=False)
class Kind:
    example: Term
    classes: frozenset[int]
    height: float  # no term of this kind costs less: it counts the dearest chain of operands only
    recipes: list[Recipe] = field(default_factory=list)

    @property
    def value(self) -> Value:
        """Kinds with the same value are rivals: a program computes only one of them."""
        return self.classes if self.recipes[0].operands else self.example


class Recipe(NamedTuple):
    example: Term
    weight: float  # the least that it adds: some operations cost nothing as a root
    operands: tuple[Kind, ...]  # none for a term that is already there

    @property
    def height(self) -> float:
        return round(self.weight + max((kind.height for kind in self.operands), default=0), 7)


class Kinds:
    """The kinds below `roots` that may cost under `limit`, in the same order on every run."""

    def __init__(self, greedy: Greedy, roots: Iterable[int], limit: float) -> None:
        self.all: list[Kind] = []
        self.is_complete = True
        self._greedy, self._weights, self._limit = greedy, greedy.weights, limit
        self._users: dict[int, list[tuple[int, ENode]]] = defaultdict(list)
        self._stands_for: dict[int, list[int]] = defaultdict(list)  # the edges, backwards
        self._of_class: dict[int, list[Kind]] = defaultdict(list)
        self._of_example: dict[Term, Kind] = {}
        self._homes: dict[Term, set[int]] = defaultdict(set)  # the classes where a term was found
        self._queue: list[tuple[float, int, int, Recipe]] = []
        self._serial = itertools.count()
        self._index(roots)
        self._grow()

    def _index(self, roots: Iterable[int]) -> None:
        snapshot, reached = self._greedy.snapshot, set(roots)
        pending = list(reached)
        while pending:
            class_id = pending.pop()
            members = snapshot.classes[class_id]
            # Greedy extraction knows the constants that appear once edges are followed.
            folded = [self._greedy.best[class_id].term] if class_id in self._greedy.best else []
            for leaf in (*members.leaves, *(term for term in folded if not term.args)):
                self._homes[leaf].add(class_id)
            below = set(members.refinements)
            for refinement in below:
                self._stands_for[refinement].append(class_id)
            for node in members.nodes:
                below.update(node.args)
                for arg in set(node.args):
                    self._users[arg].append((class_id, node))
            pending += below - reached
            reached |= below
        for term, class_id in snapshot.class_of.items():
            if term in self._weights.free and class_id in reached:
                self._homes[term].add(class_id)

    def _grow(self) -> None:
        """Lowest first, so that a kind's first recipe gives its height."""
        known: dict[Hashable, Kind] = {}
        there = sorted({*self._homes, *self._weights.free}, key=lambda term: term.rank)
        for recipe in itertools.chain(
            (Recipe(term, 0, ()) for term in postorder(there) if term in self._homes), self._drain()
        ):
            term = recipe.example
            key = self._classes_of(term), self._look(term)
            if key not in known:
                if len(self._homes) > MOST_TERMS:
                    self.is_complete = False
                    continue
                known[key] = Kind(term, key[0], recipe.height)
                self._add(known[key])
            known[key].recipes.append(recipe)

    def _drain(self) -> Iterator[Recipe]:
        while self._queue:
            yield heapq.heappop(self._queue)[-1]

    def _classes_of(self, term: Term) -> frozenset[int]:
        classes = list(self._homes[term])
        for class_id in classes:
            classes += [other for other in self._stands_for[class_id] if other not in classes]
        return frozenset(classes)

    def _look(self, term: Term) -> Hashable:
        weights = self._weights
        if not term.args or term in weights.existing:
            return term
        if weights.model.is_canonical:
            return weights.as_root(term)
        compared = term.args[0].type if term.op in COMPARISONS else None
        return operand_words(term), weights.as_root(term), compared

    def _add(self, kind: Kind) -> None:
        """Offer each operation that has this kind, and earlier ones, as operands."""
        self.all.append(kind)
        self._of_example[kind.example] = kind
        for class_id in kind.classes:
            self._of_class[class_id].append(kind)
        for class_id in kind.classes:
            for user, node in self._users[class_id]:
                for place in (i for i, arg in enumerate(node.args) if arg == class_id):
                    choices = [self._of_class[arg] for arg in node.args]
                    choices[place] = [kind]
                    for operands in itertools.product(*choices):
                        self._offer(user, node, operands)

    def _offer(self, class_id: int, node: ENode, operands: Sequence[Kind]) -> None:
        args = tuple([kind.example for kind in operands])
        term = self._weights.spelled(Term(node.op, node.type, args, node.flags, node.detail))
        is_new = term not in self._homes and term not in self._weights.free
        self._homes[term].add(class_id)
        if is_new and fold(term, self._greedy.big_endian) is term:
            kinds = tuple([self._of_example[arg] for arg in term.args])
            weight = self._weights.of(term) + min(0, self._weights.as_root(term))
            recipe = Recipe(term, weight, kinds)
            if (height := recipe.height) < self._limit:
                heapq.heappush(self._queue, (height, term.rank, next(self._serial), recipe))


def useful_recipes(tops: dict[Kind, float], limit: float) -> dict[Kind, list[Recipe]]:
    """The recipes on a chain that costs under `limit`, given what each top kind costs as a root."""
    useful: dict[Kind, list[Recipe]] = {}
    serial = itertools.count()
    queue = sorted((above, next(serial), kind) for kind, above in tops.items())
    while queue:
        above, _, kind = heapq.heappop(queue)
        if kind not in useful and above + kind.height < limit:
            useful[kind] = [
                recipe
                for recipe in kind.recipes
                if above + recipe.height < limit
                and all(operand.value != kind.value for operand in recipe.operands)
            ]
            for recipe in useful[kind]:
                for operand in recipe.operands:
                    heapq.heappush(queue, (above + recipe.weight, next(serial), operand))
    return useful
