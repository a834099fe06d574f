"""Run the optimizer's stages again and again, on one module under different rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from eqsel.egraph.loader import Problem
from eqsel.egraph.regions import RegionGraph, RegionProblem
from eqsel.egraph.rulebook import Rulebook
from eqsel.egraph.saturate import Engine, Statistics
from eqsel.egraph.snapshot import Snapshot
from eqsel.ir.slices import Program, Slice
from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Function, Module
from eqsel.options import Options
from eqsel.pipeline import passes
from eqsel.pipeline.run import Run
from eqsel.profile.heat import Heat
from eqsel.rewrite.expressions import rewrite_expressions, work_for
from eqsel.rewrite.results import FunctionResult
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work
from eqsel.rules.catalog import RuleSet, load_rules
from eqsel.rules.pattern import Rule
from eqsel.verify.prover import Prover


class ValueLocation(NamedTuple):
    function: str
    value: str = ""
    file: str | None = None
    line: int | None = None


def location_of(module: Module, function: Function, values: Sequence[str]) -> ValueLocation:
    """Of the first value. If that has no line, the next one that has lends it."""
    defined = {each.name: each for each in function.instructions() if each.name in values}
    lines = (source_line(module, defined[name]) for name in values)
    return ValueLocation(function.name, values[0], *next(filter(all, lines), (None, None)))


class CountingTools(Tools):
    """Tools that count matches. Proofs and searches need no rules, so `shared` keeps them."""

    def __init__(self, rules: RuleSet, shared: Tools) -> None:
        super().__init__(Rulebook.of(rules), shared.options, shared.big_endian)
        self.rules, self.shared, self.statistics = rules, shared, Statistics()
        self.problems: list[Problem] = []  # all that were saturated, in order
        self.regions: list[tuple[RegionProblem, RegionGraph]] = []

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.rulebook.rules, self.statistics)

    @cached_property
    def prover(self) -> Prover:
        return self.shared.prover

    def search(self, piece: Slice, start: Program) -> list[Program]:
        return self.shared.search(piece, start)

    def saturate(self, problems: Iterable[Problem]) -> dict[Problem, Snapshot]:
        snapshots = super().saturate(problems)
        self.problems += snapshots
        return snapshots

    def saturate_region(self, problem: RegionProblem) -> RegionGraph:
        self.regions.append((problem, graph := super().saturate_region(problem)))
        return graph

    def fired(self) -> list[Rule]:
        matches = self.statistics.matches
        return [rule for index, rule in enumerate(self.rules.rules) if matches[index]]


class RewrittenFunction(NamedTuple):
    function: Function  # as rewritten
    gain: int  # machine instructions saved; IR instructions where nothing was compiled


class Replay:
    """A module as the rules meet it in `eqsel opt`: after the choice between branch and select."""

    def __init__(self, source: Module, options: Options, rules: RuleSet | None = None) -> None:
        self.module = module = Module(source.text(), source.name)
        self.options, self._shared = options, Tools(Rulebook(), options, module.big_endian)
        self.start = run = Run(module, options)
        run.tools = tools = self.tools(rules or load_rules(options.rules))
        run.rulebook = tools.rulebook
        passes.attach_profile(run)
        passes.convert_regions(run)
        # A function is converted again if the back end undoes a choice.
        distinct = {
            (each.function, each.region.code): (each, graph) for each, graph in tools.regions
        }
        self.regions: dict[str, list[tuple[RegionProblem, RegionGraph]]] = {}  # by function
        for problem, graph in distinct.values():
            self.regions.setdefault(problem.function, []).append((problem, graph))
        self.model_of = run.model_of
        self._heats = {module.functions[i]: heat for i, heat in run.worth_slicing().items()}
        self.functions = list(self._heats)

    def tools(self, rules: RuleSet) -> CountingTools:
        return CountingTools(rules, self._shared)

    def cycles_saved(self) -> dict[str, float]:
        """By the choices between branch and select: over the profiled run, or else in one pass."""
        return {
            self.module.functions[index].name: sum(
                each.gain * (each.odds.runs if each.is_measured else 1)
                for each in converted.decisions
                if each.changed
            )
            for index, converted in self.start.converted.items()
        }

    def work(self, function: Function) -> Work:
        model = self.model_of(function)
        result = FunctionResult(function.name, model.name)
        heat = self._heats[function] if function in self._heats else self._nowhere_hot(function)
        return work_for(self.module, function, result, model, self.options, heat)

    def _nowhere_hot(self, function: Function) -> Heat | None:
        counts = self.start.counts.get(self.module.functions.index(function))
        return Heat({}, {}, 1) if counts and counts.complete else None

    def run(self, tools: Tools, functions: Sequence[Function]) -> dict[Function, RewrittenFunction]:
        works = list(map(self.work, functions))
        has_rules = tools.rulebook.rules or tools.rulebook.mechanisms
        changed = rewrite_expressions(self.module, works, tools) if has_rules else {}
        return {
            w.function: RewrittenFunction(changed.get(w, w.function), _gain(w.result))
            for w in works
        }


def _gain(result: FunctionResult) -> int:
    if result.machine_before is None or result.machine_after is None:
        return result.ir_before - result.ir_after
    return result.machine_before - result.machine_after
