"""Find small terms that meet a goal: blocks, one operation on them, or a step back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from eqsel.ir.terms import Term, apply, constant, postorder
from eqsel.ir.types import Type, int_type
from eqsel.propose.synthesis.bank import Bank, Goal, Pool, Shape, family, row_sets
from eqsel.propose.synthesis.pairs import (
    INTEGER_FITTERS,
    TEST_FITTERS,
    Fitter,
    compared_pairs,
    joined_pairs,
    tried_pairs,
)
from eqsel.propose.synthesis.rows import U64, Words
from eqsel.propose.synthesis.simulation import Simulation

MOST_OPERATIONS = 6
_TRIED, _KEPT = 8, 2  # for each way of building a term
_MOST_ARMS, _MOST_STEPS_BACK = 60, 5


class Solver:
    """Terms in `alive` cost nothing; any other operation costs one."""

    def __init__(
        self, simulation: Simulation, bank: Bank, alive: set[Term], target: Term, budget: int
    ) -> None:
        self.simulation, self.bank, self.alive, self.target = simulation, bank, alive, target
        self._paid = sum(1 << i for i, term in enumerate(bank.operations) if term not in alive)
        self._banned = sum(1 << i for i, term in enumerate(bank.operations) if term is target)
        self._budget = budget
        self._pools: dict[Type, Pool] = {}

    def pool(self, type: Type) -> Pool:
        if type not in self._pools:
            self._pools[type] = Pool(self.bank.blocks[type], self._paid, self._budget, self._banned)
        return self._pools[type]

    def cost(self, term: Term) -> int:
        return sum(bool(each.args) and each not in self.alive for each in postorder([term]))

    def meets(self, goal: Goal, term: Term) -> bool:
        word, poison = self.simulation.lane(term)
        return not ((((word ^ goal.want) & U64(goal.mask) != 0) | poison) & goal.care).any()

    def solve(self, goal: Goal, budget: int, depth: int) -> list[Term]:
        """Terms that meet the goal on every row, cheapest first, in `depth` steps back."""
        wanted = goal.want[goal.care] & U64(goal.mask)
        if not len(wanted) or (wanted == wanted[0]).all():
            value = int(wanted[0]) if len(wanted) else 0
            if goal.type.kind != "ptr" or not value:
                return [constant(goal.type, value)]
        rows = goal.probe_rows(self.bank.rows)
        if len(rows) < 2:
            return []
        found: dict[Term, int] = {}
        ways = [self._blocks, self._unary, self._fitted, self._pairs]
        ways += [self._selects, self._steps_back] if depth else []
        for way in ways:
            if way != self._blocks and budget < 1:
                break
            for group in way(goal, rows, budget, depth):
                good = (
                    t for t in islice(group, _TRIED) if t is not self.target and self.meets(goal, t)
                )
                found.update({term: self.cost(term) for term in islice(good, _KEPT)})
            cheapest = min(found.values(), default=budget + 1)
            budget = min(budget, cheapest - (depth < 2))
        return sorted(found, key=found.__getitem__)

    def _cheapest_pairs(
        self, shape: Shape, pool: Pool, i: Any, j: Any, budget: int
    ) -> Iterator[Term]:
        cones = pool.blocks.cones[pool.indices]
        shared = np.bitwise_count(cones[i] & cones[j] & U64(self._paid))
        costs = pool.costs[i] + pool.costs[j] - shared
        for each in np.argsort(costs, kind="stable")[:_TRIED]:
            if costs[each] < budget:
                yield shape.on(pool.term(i[each]), pool.term(j[each]))

    def _blocks(self, goal: Goal, rows: Any, budget: int, depth: int) -> Iterator[Iterable[Term]]:
        pool = self.pool(goal.type)
        words = pool.words[rows, : pool.within(budget)]
        yield map(pool.term, np.flatnonzero((~goal.differs(words, goal.want[rows, None])).all(0)))

    def _unary(self, goal: Goal, rows: Any, budget: int, depth: int) -> Iterator[Iterable[Term]]:
        for shape in self.bank.unary_shapes(goal.type) if budget > 1 else ():
            pool = self.pool(shape.operand_type)
            alive = np.arange(pool.within(budget - 1))
            for part in (rows[:3], rows[3:]):
                words = shape.compute(pool.words[part][:, alive])
                alive = alive[~goal.differs(words, goal.want[part, None]).any(0)]
            yield (shape.on(pool.term(each)) for each in alive)

    def _fitted(self, goal: Goal, rows: Any, budget: int, depth: int) -> Iterator[Iterable[Term]]:
        if goal.type.is_bool and goal.want[rows[0]] != goal.want[rows[1]]:
            types = [
                t for t in self.bank.blocks if family(t) == "int" and t.lanes == goal.type.lanes
            ]
            fitters = TEST_FITTERS
        else:
            types, fitters = [goal.type] * (family(goal.type) == "int"), INTEGER_FITTERS
        for type in types:
            pool = self.pool(type)
            words = pool.words[rows, : pool.within(budget - 1)]
            for added, fitter in fitters:
                alive = np.arange(pool.within(budget - added))
                if len(alive) > 40:
                    few = 12 if goal.type.is_bool else 4
                    alive = alive[
                        fitter(type, words[:few, : len(alive)], goal.want[rows[:few]], goal.mask)[0]
                    ]
                if len(alive):
                    alive = alive[fitter(type, words[:, alive], goal.want[rows], goal.mask)[0]]
                    yield self._refitted(goal, fitter, map(pool.term, alive[:_TRIED]))

    def _refitted(self, goal: Goal, fitter: Fitter, operands: Iterable[Term]) -> Iterator[Term]:
        """The probe rows only suggest; the constant comes from all the rows."""
        for operand in operands:
            words = self.simulation.word(operand)[goal.care, None]
            fits, build = fitter(operand.type, words, goal.want[goal.care], goal.mask)
            if fits[0]:
                yield build(0, operand)

    def _pairs(self, goal: Goal, rows: Any, budget: int, depth: int) -> Iterator[Iterable[Term]]:
        if budget < 2:
            return
        pool = self.pool(goal.type)
        matches = [joined_pairs(goal, rows, pool, budget)] if goal.type.kind == "int" else []
        if depth == 2 and goal.type.is_bool:
            types = [
                t
                for t in self.bank.blocks
                if t.lanes == goal.type.lanes and family(t) in ("int", "float")
            ]
            matches += [compared_pairs(goal, rows, self.pool(type), type, budget) for type in types]
        elif depth == 2:
            matches.append(
                tried_pairs(goal, rows, pool, self.bank.binary_shapes(goal.type), budget)
            )
        for shape, i, j in chain(*matches):
            yield self._cheapest_pairs(shape, self.pool(shape.operand_type), i, j, budget)

    def _selects(self, goal: Goal, rows: Any, budget: int, depth: int) -> Iterator[Iterable[Term]]:
        """Two arms that together match every row; the condition is the next goal."""
        pool = self.pool(goal.type)
        count = pool.within(0 if goal.type.is_bool else budget - 1)
        values, frequency = np.unique(goal.want[rows] & U64(goal.mask), return_counts=True)
        frequent = values[np.argsort(-frequency, kind="stable")[: 2 * (goal.type.kind != "ptr")]]
        words = np.concatenate(
            [np.broadcast_to(frequent, (len(rows), len(frequent))), pool.words[rows, :count]],
            axis=1,
        )
        costs = np.concatenate([np.zeros(len(frequent), np.int64), pool.costs[:count]])
        matched = row_sets(~goal.differs(words, goal.want[rows, None]))
        everywhere = U64((1 << len(rows)) - 1)
        _, distinct = np.unique(matched, return_index=True)
        arms = distinct[matched[distinct] != everywhere]
        arms = arms[
            np.argsort(costs[arms] * 16 - np.bitwise_count(matched[arms]), kind="stable")[
                :_MOST_ARMS
            ]
        ]
        i, j = np.nonzero(np.triu((matched[arms, None] | matched[arms]) == everywhere))
        spent = costs[arms[i]] + costs[arms[j]]
        for each in np.argsort(spent, kind="stable")[:_MOST_STEPS_BACK]:
            first, second = (
                constant(goal.type, int(frequent[k]))
                if k < len(frequent)
                else pool.term(k - len(frequent))
                for k in (arms[i[each]], arms[j[each]])
            )
            if spent[each] < budget and (depth == 2 or not spent[each]):
                yield self._choices(goal, first, second, budget - 1 - int(spent[each]), depth)

    def _choices(
        self, goal: Goal, first: Term, second: Term, budget: int, depth: int
    ) -> Iterator[Term]:
        a, b = (
            ~goal.differs(self.simulation.word(arm), goal.want) & ~self.simulation.lane(arm).poison
            for arm in (first, second)
        )
        if not (a | b | ~goal.care).all():
            return
        for type in dict.fromkeys([int_type(1), int_type(1, goal.type.lanes)]):
            for arms, holds in (((first, second), a), ((second, first), b)):
                if type in self.bank.blocks:
                    # Comparisons come in both senses, so only a ready one needs the other order.
                    allowed = budget if holds is a else min(budget, 0)
                    condition = Goal(type, holds.astype(U64), goal.care & (a != b), 1)
                    yield from (
                        apply("select", c, *arms)
                        for c in self.solve(condition, allowed, depth - 1)[:_KEPT]
                    )

    def _steps_back(
        self, goal: Goal, rows: Any, budget: int, depth: int
    ) -> Iterator[Iterable[Term]]:
        """Undo a cast, or an operation with a value at hand, and solve for what is left."""
        type, want, mask = goal.type, goal.want, U64(goal.mask)
        if type.kind != "int" or budget < 2:
            return
        for shape in self.bank.unary_shapes(type):
            inner = shape.operand_type
            if shape.op in ("zext", "sext"):
                narrow = want & U64(inner.mask)
                if not (goal.differs(shape.compute(narrow), want) & goal.care).any():
                    yield map(
                        shape.on,
                        self.solve(
                            Goal(inner, narrow, goal.care, inner.mask), budget - 1, depth - 1
                        ),
                    )
            elif shape.op == "trunc" and depth == 2 and not type.is_bool:
                yield map(shape.on, self.solve(goal._replace(type=inner), budget - 1, 0))
        if depth < 2:
            return
        pool = self.pool(type)
        values = [each for each in pool.leaves if pool.indices[each] < pool.blocks.value_count]
        for position in values[:_MOST_STEPS_BACK]:
            leaf, left = pool.term(position), budget - 1 - int(pool.costs[position])
            word = self.simulation.word(leaf)
            steps = [("xor", want ^ word, goal.care)]
            if type.is_bool:
                steps += [
                    (op, want, goal.care & (word != v))
                    for op, v in (("and", 0), ("or", 1))
                    if not ((word == v) & (want != v) & goal.care).any()
                ]
            else:
                steps += [("add", want - word, goal.care), ("sub", word - want, goal.care)]
            for op, rest, care in steps if left > 0 else ():
                if op in ("and", "or") or _is_simpler(rest[rows] & mask, want[rows] & mask, type):
                    solutions = self.solve(
                        Goal(type, rest & U64(type.mask), care, goal.mask), left, 1
                    )
                    yield [apply(op, leaf, each) for each in solutions]


def _is_simpler(rest: Words, want: Words, type: Type) -> bool:
    """Whether a step back seems to lead anywhere: it should leave fewer distinct values."""
    return type.is_bool or len(np.unique(rest)) < 0.8 * len(np.unique(want))
