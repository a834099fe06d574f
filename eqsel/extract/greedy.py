"""Greedy extraction: settle classes cheapest first, counting shared operations once.

A class is settled only from classes settled before it, so the result has no cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.extract.weights import Weights
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.slices import Program
from eqsel.ir.terms import Term, postorder, substitute

_NOTHING: frozenset[Term] = frozenset()
_FIRST = -(1 << 64)  # below any rank
_TRIED_FOR_EACH_ROOT = 4


class Cheapest(NamedTuple):
    cost: float
    term: Term
    operations: frozenset[Term]  # those that are paid for


class Greedy:
    """The cheapest term of each class that has one within `limit`."""

    def __init__(
        self,
        snapshot: Snapshot,
        weights: Weights,
        big_endian: bool = False,
        limit: float = float("inf"),
        given: Iterable[Term] = (),
    ) -> None:
        self.snapshot, self.weights, self.big_endian = snapshot, weights, big_endian
        self.best: dict[int, Cheapest] = {}
        self._options: dict[int, list[Term]] = {}
        # Where the critical path is most of the cost, a sum of weights cannot tell a chain from a
        # tree. Each term then gets its true cost, which takes longer.
        self._overlaps = weights.objective == "latency" and not weights.model.is_canonical
        self._settle(limit, {*weights.free, *given})

    def _settle(self, limit: float, free: set[Term]) -> None:
        best, serial = self.best, itertools.count()
        queue: list[tuple[float, int, int, int, Cheapest | None, Any]] = []

        def offer(class_id: int, choice: Cheapest) -> None:
            term = choice.term
            priority = choice.cost if term.args else -2 if term.op == "const" else -1
            heappush(queue, (priority, term.rank, next(serial), class_id, choice, None))

        for class_id, found in self.snapshot.classes.items():
            for leaf in found.leaves:
                offer(class_id, Cheapest(0, leaf, _NOTHING))
        for term, class_id in self.snapshot.class_of.items():
            if term in free and term.args:
                offer(class_id, Cheapest(0, term, _NOTHING))
        users, is_settled = self.snapshot.users, best.__contains__
        while queue:
            _, _, _, class_id, choice, unpriced = heappop(queue)
            if class_id in best:
                continue
            if choice is None:
                if (made := self._priced(*unpriced)).cost <= limit:
                    offer(class_id, made)
                continue
            best[class_id] = choice
            for user, node in users.get(class_id, ()):
                if user in best:
                    continue
                if node is None:
                    offer(user, choice)
                elif all(map(is_settled, node.args)):
                    # Pricing is slow, so it waits until the operands alone are not too dear.
                    cost, operations = self._operands(node)
                    if cost <= limit:
                        unpriced = node, cost, operations
                        heappush(queue, (cost or -3, _FIRST, next(serial), user, None, unpriced))

    def _operands(self, node: ENode) -> tuple[float, frozenset[Term]]:
        """The operations of the best operands, and what they cost at least."""
        cost, operations = 0.0, _NOTHING
        for arg in node.args:
            own_cost, _, own = self.best[arg]
            if not operations:
                cost, operations = own_cost, own
            elif own and self._overlaps:
                cost, operations = max(cost, own_cost), operations | own
            elif own:
                shared = operations & own
                cost = round(cost + own_cost - (self.weights.sum(shared) if shared else 0), 7)
                operations |= own
        return cost, operations

    def _priced(self, node: ENode, cost: float, operations: frozenset[Term]) -> Cheapest:
        best, weights = self.best, self.weights
        op, type, classes, flags, detail = node
        term = Term(op, type, tuple([best[arg].term for arg in classes]), flags, detail)
        if term.args[0].op == "const" and not (term := fold(term, self.big_endian)).args:
            return Cheapest(0, term, _NOTHING)
        term = weights.spelled(term)
        if self._overlaps:
            cost = max(cost, weights.total([term]) - weights.as_root(term))
        else:
            cost += weights.of(term)
        return Cheapest(round(cost, 7), term, operations | {term})

    def order(self, roots: Sequence[Term]) -> tuple[float, ...]:
        """Like `Weights.order`, but by the guess wherever that is close enough."""
        if self._overlaps:
            return self.weights.order(roots)
        return self.weights.guess(roots), *(root.rank for root in roots)

    def build(self, node: ENode) -> Cheapest | None:
        """`node` on the best operands, if they are all settled."""
        is_ready = all(map(self.best.__contains__, node.args))
        return self._priced(node, *self._operands(node)) if is_ready else None

    def options(self, class_id: int) -> list[Term]:
        """Each node that may stand for the class, on its best operands; cheapest first."""
        if class_id not in self._options:
            self._options[class_id] = self._find_options(class_id)
        return self._options[class_id]

    def _find_options(self, class_id: int) -> list[Term]:
        reached, found = [class_id], {}
        for each in reached:
            members = self.snapshot.classes[each]
            reached += [other for other in members.refinements if other not in reached]
            # A node that has its own class as an operand, such as x + 0, only adds to it.
            made = [
                self.best.get(each),
                *(self.build(n) for n in members.nodes if each not in n.args),
            ]
            found.update({c.term: c.cost + self.weights.as_root(c.term) for c in made if c})
        return sorted(found, key=lambda term: (round(found[term], 7), term.rank))

    def neighbours(self, program: Program) -> Iterator[Program]:
        """The programs that differ from `program` in the choice for one class."""
        terms = {term for term in postorder(program) if term.args and term not in self.weights.free}
        for class_id, choice in self.best.items():
            if choice.term in terms:
                for option in self.options(class_id):
                    yield tuple(substitute(program, {choice.term: option}))


def extract(greedy: Greedy, spellings: Sequence[Program]) -> Program:
    """The cheapest program found for roots that were loaded in each of these `spellings`."""
    # The weights are only a guess, so what they prefer may really cost more.
    best, total = _lightest(greedy, spellings), greedy.weights.total
    return best if total(best) <= total(spellings[0]) else spellings[0]


def _lightest(greedy: Greedy, spellings: Sequence[Program]) -> Program:
    snapshot, weights, start = greedy.snapshot, greedy.weights, spellings[0]

    def options(source: Greedy, index: int) -> list[Term]:
        classes = dict.fromkeys(snapshot.class_of[roots[index]] for roots in spellings)
        return [t for each in classes for t in source.options(each)[:_TRIED_FOR_EACH_ROOT]]

    alone = [options(greedy, index) or [root] for index, root in enumerate(start)]
    together = tuple(min(terms, key=lambda term: greedy.order([term])) for terms in alone)
    best = min([start, together], key=greedy.order)
    if len(start) == 1:
        return best
    # What one root needs anyway is free to the others.
    cones = [set(postorder([root])) for root in best]
    shared = {
        term for index, cone in enumerate(cones) for other in cones[:index] for term in cone & other
    }
    helped = Greedy(snapshot, weights, greedy.big_endian, weights.guess(start), [*shared, *best])
    for index in reversed(range(len(start))):
        for option in (*alone[index], *options(helped, index)):
            tried = [best, (*best[:index], option, *best[index + 1 :])]
            # A term that came over an edge may stand for other classes in later roots.
            if best[index] is start[index] and start[index].args:
                later = substitute(best[index + 1 :], {best[index]: option})
                tried.append((*best[:index], option, *later))
            best = min(tried, key=greedy.order)
    return best
