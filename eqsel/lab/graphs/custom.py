"""The optimizer under a user's cost function or extractor, and a module's e-graphs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any

from eqsel.egraph.regions import RegionGraph, RegionProblem
from eqsel.egraph.rulebook import Rulebook
from eqsel.errors import InputError
from eqsel.extract.weights import Weights
from eqsel.ir.slices import Slice
from eqsel.ir.slicing import Scope, find_sites
from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.module import Module
from eqsel.lab.graphs.graph import Choice, EGraph
from eqsel.lab.graphs.nodes import Operation, described
from eqsel.lab.graphs.regions import CodeGraph
from eqsel.lab.graphs.slices import SliceGraph
from eqsel.lab.replay import CountingTools, Replay
from eqsel.options import Options
from eqsel.pipeline.driver import run_passes
from eqsel.pipeline.run import Run
from eqsel.rewrite.budget import SEARCH
from eqsel.rewrite.explore import Exploration, problem_of
from eqsel.rewrite.results import ModuleResult
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import objective_of
from eqsel.rules.catalog import RuleSet, load_rules
from eqsel.targets.model import CpuModel
from eqsel.targets.select import model_for

CostFunction = Callable[[Operation], float]
Extractor = Callable[[EGraph], Choice]

_DECISIVE = 1000  # a gain that no threshold ignores


class _UsersWeights(Weights):
    """A program costs the sum of its operations, each counted once."""

    is_the_models = False

    def __init__(self, piece: Slice, model: CpuModel, objective: str, cost: CostFunction) -> None:
        super().__init__(piece, model, objective)
        self._function, self._operation = cost, cache(self._describe)
        self._prices: dict[Term, float] = {}

    def _describe(self, term: Term) -> Operation:
        cost = super().price(term) if term.args else 0
        return Operation(*described(term), cost, tuple(map(self._operation, term.args)))

    def price(self, term: Term) -> float:
        if term not in self._prices:
            price = self._function(operation := self._operation(term))
            if not isinstance(price, Real) or not 0 <= float(price) <= math.inf:
                raise InputError(f"the cost of `{operation}` must be 0 or more, not {price!r}")
            self._prices[term] = min(float(price), 1e6)  # sums are subtracted, so it stays finite
        return self._prices[term]

    def as_root(self, term: Term) -> float:
        return 0

    def cost(self, roots: Sequence[Term]) -> float:
        return sum(self.price(t) for t in postorder(roots) if t.args and t not in self.free)

    def total(self, roots: Sequence[Term]) -> float:
        return self.guess(roots)


class _AnyChange(Weights):
    """For a slice whose only other form has been chosen already."""

    is_the_models = False

    def cost(self, roots: Sequence[Term]) -> float:
        return _DECISIVE * (tuple(roots) == self.slice.roots)

    def total(self, roots: Sequence[Term]) -> float:
        return self.cost(roots)


class _UsersTools(CountingTools):
    def __init__(
        self, rules: RuleSet, run: Run, cost: CostFunction | None, extractor: Extractor | None
    ) -> None:
        super().__init__(rules, Tools(Rulebook(), run.options, run.module.big_endian))
        self._run, self._cost, self._extractor = run, cost, extractor
        self.explorer = self._ask_extractor if extractor else None

    def weights(self, piece: Slice, model: CpuModel, objective: str) -> Weights:
        if not self._cost:
            return super().weights(piece, model, objective)
        return _UsersWeights(piece, model, objective, self._cost)

    def _ask_extractor(self, explorations: Sequence[Exploration]) -> None:
        assert self._extractor
        for each in explorations:
            piece = each.slice
            problem = problem_of(piece, [piece.roots], each.budget)
            graph = SliceGraph("", None, each.weights, problem, self)
            each.add([piece.roots], "input")
            each.add([graph.program(self._extractor(graph))], "extractor")
            each.weights = _AnyChange(piece, each.model, each.objective)

    def saturate_region(self, problem: RegionProblem) -> RegionGraph:
        if not self._extractor:
            return super().saturate_region(problem)
        graph = CodeGraph(problem, _model_of(self._run, problem))
        return graph.only(self._extractor(graph))


def _model_of(run: Run, problem: RegionProblem) -> CpuModel:
    return next(run.model_of(f) for f in run.module.functions if f.name == problem.function)


def optimize_with(
    module: Module, options: Options, cost: CostFunction | None, extractor: Extractor | None
) -> ModuleResult:
    """An extractor has the last word, so no other source proposes forms beside it."""
    run, rules = Run(module, options), load_rules(options.rules)
    rules = replace(rules, mechanisms=frozenset()) if extractor else rules
    run.tools = _UsersTools(rules, run, cost, extractor)
    run.rulebook = run.tools.rulebook
    run.result.notes += rules.notes
    run_passes(run)
    return run.result


def graphs_of(
    module: Module, options: Options, iterations: int | None, nodes: int | None
) -> list[EGraph]:
    """For each function, its regions and then all its slices, however large it is."""
    run, rules = Run(module, options), load_rules(options.rules)
    tools = CountingTools(rules, Tools(Rulebook(), options, module.big_endian))
    given = {"iterations": iterations, "nodes": nodes}
    limits: dict[str, Any] = {name: limit for name, limit in given.items() if limit is not None}
    # A region is read only on evidence and for a machine.
    is_assumed = options.profile is None and options.mispredict_rate is None
    has_machine = not model_for(options.cpu, module.triple, {})[0].is_canonical
    replay = Replay(
        module,
        replace(
            options,
            cpu=options.cpu if has_machine else "x86-64",
            mispredict_rate=0.5 if is_assumed else options.mispredict_rate,
            backend_check=False,
        ),
    )
    graphs: list[EGraph] = []
    for function in dict(run.open_functions()).values():
        for region, _ in replay.regions.get(function.name, ()):
            if region.region.code.op == "if" or not is_assumed:
                region = region._replace(**limits)
                graphs.append(CodeGraph(region, _model_of(replay.start, region)))
        model, objective = run.model_of(function), objective_of(module, function, options)
        is_sliced = not module.shadows_a_type(function)
        for site in find_sites(module, function, Scope.ALL) if is_sliced else ():
            problem = replace(problem_of(site.slice, [site.slice.roots], SEARCH), **limits)
            weights = Weights(site.slice, model, objective)
            graphs.append(SliceGraph(function.name, site, weights, problem, tools))
    return graphs
