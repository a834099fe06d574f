"""Run a rule set over slices, to saturation or to a bound."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from eqsel.egraph.compiler import compile_rule
from eqsel.egraph.loader import Loader, Problem
from eqsel.egraph.native import Egglog
from eqsel.egraph.schema import PREAMBLE, Table, engine_rules, prune_rule, table_of
from eqsel.egraph.snapshot import Snapshot
from eqsel.rules.pattern import Rule

_BATCH = 96
_SETTLE = "(repeat 12 (run settle))"
_INFER = "(repeat 3 (run infer-rules))"
# Facts join `true` late, once rules have found the other ways of saying them.
_ASSUME_AFTER = 2


@dataclass(frozen=True)
class Limits:
    iterations: int = 6
    # A batch stops growing once it has this many rows for each loaded term, plus the allowance.
    growth: int = 80
    allowance: int = 3000


@dataclass
class Statistics:
    """By position in the rule list."""

    matches: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)


class Engine:
    """An egglog database that holds the rules, and is emptied after each batch of slices."""

    def __init__(self, rules: Sequence[Rule], statistics: Statistics | None = None) -> None:
        self._egglog = Egglog()
        self._egglog.run(PREAMBLE)
        self._rules, self._statistics = rules, statistics
        self._waiting = dict(enumerate(map(compile_rule, rules)))
        self._tables: set[Table] = set()
        self._tracks_poison = any("-poison" in rule.query for rule in self._waiting.values())

    def saturate(self, problems: Sequence[Problem], limits: Limits) -> Iterator[Snapshot]:
        for start in range(0, len(problems), _BATCH):
            yield from self._run(
                Loader(problems[start : start + _BATCH], self._tracks_poison), limits
            )

    def _declare(self, tables: Iterable[Table]) -> None:
        """Add these operators and the rules that they wake; the others could never match."""
        commands: list[str] = []
        fresh = set(tables) - self._tables
        while fresh:
            self._tables |= fresh
            for table in sorted(fresh):
                is_view = table.name.startswith("view.")
                commands.insert(0, table.declaration)
                commands += [prune_rule(table)] if is_view else engine_rules(table.name[3:])
            woken = [index for index, rule in self._waiting.items() if rule.reads <= self._tables]
            fresh = set()
            for index in woken:
                rule = self._waiting.pop(index)
                fresh |= rule.writes - self._tables
                ruleset = "infer-rules" if self._rules[index].infers else "rewrite-rules"
                commands.append(
                    f'(rule ({rule.query}) ({rule.action}) :ruleset {ruleset} :name "#{index}")'
                )
        if commands:
            self._egglog.run(commands)

    def _step(self, schedule: str) -> list[int]:
        """Run a schedule; returns the size of each table."""
        ran, sizes = self._egglog.run([f"(run-schedule {schedule})", "(print-size)"])
        if self._statistics is not None:
            report, seconds = ran.report, self._statistics.seconds
            times = report.search_and_apply_time_per_rule
            for name, count in report.num_matches_per_rule.items():
                if re.fullmatch(r"#\d+", name):
                    index = int(name[1:])
                    self._statistics.matches[index] += count
                    seconds[index] = seconds.get(index, 0) + times[name].total_seconds()
        return [size for _, size in sizes.sizes]

    def _run(self, loader: Loader, limits: Limits) -> list[Snapshot]:
        self._declare(map(table_of, loader.ops))
        loading = [f"(rule () ({' '.join(actions)}) :ruleset load)" for actions in loader.actions]
        self._egglog.run(["(push)", "(ruleset load)", *loading, "(run load 1)"])
        try:
            sizes = self._step(f"{_SETTLE} {_INFER}")
            stop, iteration = "iteration limit", 0
            while iteration < limits.iterations:
                iteration += 1
                assume = "(run assume)" if iteration == _ASSUME_AFTER else ""
                before = sizes
                sizes = self._step(f"(run rewrite-rules) {assume} {_SETTLE} {_INFER}")
                if sizes == before and iteration > _ASSUME_AFTER:
                    stop = "saturated"
                    break
                if sum(sizes) > limits.growth * loader.size + limits.allowance:
                    stop = "size limit"
                    break
            snapshots = loader.snapshots(self._egglog.graph)
        finally:
            self._egglog.run(["(pop)"])
        for snapshot in snapshots:
            snapshot.iterations, snapshot.stop = iteration, stop
        return snapshots
