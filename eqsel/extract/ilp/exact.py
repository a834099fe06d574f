"""Exact extraction: choose at most one recipe for each value, at the least total weight.

Each root needs a kind that may stand for it, and each chosen recipe needs its operands' kinds.
Values that could need each other get levels, which must fall from user to operand.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from eqsel.extract.greedy import Greedy
from eqsel.extract.ilp.kinds import Kind, Kinds, Recipe, Value, useful_recipes
from eqsel.extract.weights import Weights
from eqsel.ir.slices import Program
from eqsel.ir.terms import Term

MOST_RECIPES = 3000
_LEAST_GAIN = 0.00005  # below the smallest tie-break, and above rounding
MOST_SEARCH_NODES = 200
_SCALE = 1000  # lifts the smallest tie-break well above the solver's tolerances
_SETTINGS: dict[str, bool | int | float] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.01,
    # The node bound does not count this work, which costs more than it saves on these programs.
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
}


class IntegerProgram:
    """Minimizes. Variables are numbered as they are added, and none is negative."""

    def __init__(self) -> None:
        self._costs: list[float] = []
        self._most: list[float] = []
        self._whole: list[bool] = []
        self._rows: list[tuple[float, float]] = []
        self._starts, self._columns = [0], list[int]()
        self._factors: list[float] = []

    def variable(self, cost: float = 0, most: float = 1, whole: bool = True) -> int:
        self._costs.append(cost * _SCALE)
        self._most.append(most)
        self._whole.append(whole)
        return len(self._costs) - 1

    def at_most(self, terms: Iterable[tuple[int, float]], bound: float) -> None:
        self._row(terms, float("-inf"), bound)

    def exactly(self, terms: Iterable[tuple[int, float]], value: float) -> None:
        self._row(terms, value, value)

    def _row(self, terms: Iterable[tuple[int, float]], low: float, high: float) -> None:
        for column, factor in terms:
            self._columns.append(column)
            self._factors.append(factor)
        self._starts.append(len(self._columns))
        self._rows.append((low, high))

    def solve(self, limit: float) -> tuple[set[int], bool]:
        """The variables that are set in the best solution found, if any, and whether the search
        finished. It does not look for solutions that cost more than `limit`.
        """
        import highspy

        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._costs), len(self._rows)
        model.col_cost_ = self._costs
        model.col_lower_, model.col_upper_ = [0.0] * len(self._costs), self._most
        model.row_lower_, model.row_upper_ = map(list, zip(*self._rows, strict=True))
        types = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [types[whole] for whole in self._whole]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._columns, self._factors
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        bounds = {"mip_max_nodes": MOST_SEARCH_NODES, "objective_bound": float(limit * _SCALE)}
        for name, value in (_SETTINGS | bounds).items():
            solver.setOptionValue(name, value)
        solver.passModel(model)
        solver.run()
        endings = highspy.HighsModelStatus
        finished = solver.getModelStatus() in (
            endings.kOptimal,
            endings.kInfeasible,
            endings.kObjectiveBound,
        )
        solution = solver.getSolution()
        values = solution.col_value if solution.value_valid else []
        return {column for column, value in enumerate(values) if value > 0.5}, finished


class Solution(NamedTuple):
    program: Program
    finished: bool  # no bound cut the search short


def extract_exactly(greedy: Greedy, spellings: Sequence[Program], fallback: Program) -> Program:
    """The cheapest program for roots that were loaded in these `spellings`, or else `fallback`."""
    return solve(greedy, spellings, fallback).program


def solve(greedy: Greedy, spellings: Sequence[Program], fallback: Program) -> Solution:
    weights, class_of = greedy.weights, greedy.snapshot.class_of
    limit = weights.guess(fallback) - _LEAST_GAIN
    roots = [{class_of[term] for term in root} for root in zip(*spellings, strict=True)]
    kinds = Kinds(greedy, set().union(*roots), limit)
    tops = [[kind for kind in kinds.all if not root.isdisjoint(kind.classes)] for root in roots]
    extras = {kind: max(0, weights.as_root(kind.example)) for top in tops for kind in top}
    recipes = useful_recipes(extras, limit)
    tops = [[kind for kind in top if kind in recipes] for top in tops]
    if not all(tops):
        return Solution(fallback, kinds.is_complete)
    if sum(map(len, recipes.values())) > MOST_RECIPES:
        return Solution(fallback, False)
    found, finished = _Choice(weights, recipes, tops).best(limit)
    is_cheaper = found and weights.guess(found) < limit
    return Solution(found if is_cheaper else fallback, finished and kinds.is_complete)


def _each(columns: Iterable[int], factor: float = 1) -> list[tuple[int, float]]:
    return [(column, factor) for column in columns]


class _Choice:
    def __init__(
        self, weights: Weights, recipes: dict[Kind, list[Recipe]], tops: list[list[Kind]]
    ) -> None:
        self.weights = weights
        self.program = program = IntegerProgram()
        self.made = {kind: program.variable() for kind in recipes}
        self.recipes: dict[int, tuple[Kind, Recipe]] = {}
        rivals: dict[Value, dict[Kind, list[Recipe]]] = defaultdict(dict)
        for kind, listed in recipes.items():
            rivals[kind.value][kind] = listed
        # For each value and each value that it may be made from, the recipes that would do so.
        self.needs: dict[Value, dict[Value, list[int]]] = {v: defaultdict(list) for v in rivals}
        self.computed = {v: [self.made[kind] for kind in kinds] for v, kinds in rivals.items()}
        for value, kinds in rivals.items():
            self._add_value(value, kinds)
        self._forbid_cycles()
        self.roots = [{program.variable(): kind for kind in top} for top in tops]
        self._add_roots()

    def _add_value(self, value: Value, kinds: dict[Kind, list[Recipe]]) -> None:
        program = self.program
        users: dict[Kind, list[int]] = defaultdict(list)
        for kind, recipes in kinds.items():
            columns = []
            for recipe in recipes:
                if all(operand in self.made for operand in recipe.operands):
                    weight = self.weights.of(recipe.example) if recipe.operands else 0
                    columns.append(column := program.variable(weight))
                    self.recipes[column] = kind, recipe
                    for operand in dict.fromkeys(recipe.operands):
                        users[operand].append(column)
                    for needed in dict.fromkeys(operand.value for operand in recipe.operands):
                        self.needs[value][needed].append(column)
            program.exactly([*_each(columns), (self.made[kind], -1)], 0)
        program.at_most(_each(self.computed[value]), 1)
        for operand, columns in users.items():
            program.at_most([*_each(columns), (self.made[operand], -1)], 0)

    def _add_roots(self) -> None:
        program = self.program
        kinds = dict.fromkeys(kind for root in self.roots for kind in root.values())
        in_register = {k: program.variable(self.weights.as_root(k.example)) for k in kinds}
        for kind, column in in_register.items():
            picks = (pick for root in self.roots for pick in root if root[pick] is kind)
            program.at_most([(column, 1), *_each(picks, -1)], 0)
            program.at_most([(column, 1), (self.made[kind], -1)], 0)
        for root in self.roots:
            program.exactly(_each(root), 1)
            for column, kind in root.items():
                program.at_most([(column, 1), (in_register[kind], -1)], 0)

    def _forbid_cycles(self) -> None:
        program, needs = self.program, self.needs
        for group in _cyclic_groups(needs):
            size = len(group)
            level = {value: program.variable(most=size - 1, whole=False) for value in group}
            for value in group:
                for operand in filter(level.__contains__, needs[value]):
                    users = needs[value][operand]
                    falls = [(level[operand], 1.0), (level[value], -1.0), *_each(users, size)]
                    program.at_most(falls, size - 1)
                    # Levels imply this, but hardly bind a fractional solution.
                    if value in needs[operand]:
                        both = _each([*users, *needs[operand][value]])
                        program.at_most([*both, *_each(self.computed[value], -1)], 0)

    def best(self, limit: float) -> tuple[Program, bool]:
        """An empty program if none was found."""
        columns, finished = self.program.solve(limit)
        chosen = dict(self.recipes[column] for column in self.recipes if column in columns)
        terms: dict[Kind, Term] = {}
        for kind in TopologicalSorter({k: r.operands for k, r in chosen.items()}).static_order():
            term, _, operands = chosen[kind]
            if operands:
                term = self.weights.spelled(term.with_args(terms[each] for each in operands))
            terms[kind] = term
        picked = (kind for root in self.roots for column, kind in root.items() if column in columns)
        return tuple(terms[kind] for kind in picked), finished


def _cyclic_groups(needs: dict[Value, dict[Value, list[int]]]) -> list[list[Value]]:
    """The strongly connected values: those on a cycle that reach the same values."""
    bit = {value: 1 << index for index, value in enumerate(needs)}
    reach = {value: sum(bit[operand] for operand in needs[value]) for value in needs}
    for via in needs:
        for value in needs:
            if reach[value] & bit[via]:
                reach[value] |= reach[via]
    groups: dict[int, list[Value]] = defaultdict(list)
    for value in needs:
        if reach[value] & bit[value]:
            groups[reach[value]].append(value)
    return list(groups.values())
