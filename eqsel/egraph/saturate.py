"""Run a rule set over slices, to saturation or to a bound.

All slices of a module share one database but no node. Each is retired when it reaches its own
bound, so what is found for a slice never depends on its neighbours.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from eqsel.egraph.compiler import compile_rule, tables_of
from eqsel.egraph.loader import Loader, Problem
from eqsel.egraph.native import Egglog
from eqsel.egraph.reader import count_nodes, read_snapshots
from eqsel.egraph.schema import PREAMBLE, Table, engine_rules, housekeeping_rules, table_of
from eqsel.egraph.snapshot import Snapshot
from eqsel.rules.pattern import Rule

_MOST_SLICES = 2000  # in the database at one time
_CHEAP_TO_RETIRE = 4000  # nodes
_SETTLE = "(repeat 12 (run settle)) (repeat 3 (run infer-rules))"
# Facts join `true` late, once rules have found the other ways of saying them.
_ASSUME_IN = 2


@dataclass
class Statistics:
    """By position in the rule list."""

    matches: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)


class Engine:
    """An egglog database that keeps its rules from one module to the next."""

    def __init__(self, rules: Sequence[Rule], statistics: Statistics | None = None) -> None:
        self._egglog = Egglog()
        self._egglog.run(PREAMBLE)
        self._rules, self._statistics = rules, statistics
        self._waiting = dict(enumerate(map(tables_of, rules)))
        self._tables: set[Table] = set()
        self._tracks_poison = any("poison" in g.name for rule in rules for g in rule.guards)
        self._slices = self._nodes = 0  # since the database was last empty
        self._growing: list[int] = []

    def clear(self) -> None:
        """Forget all slices."""
        if self._slices:
            self._egglog.run(["(pop)"])
            self._slices, self._nodes, self._growing = 0, 0, []

    def saturate(self, problems: Sequence[Problem]) -> list[Snapshot]:
        self._declare(map(table_of, Loader.operators(problems)))
        snapshots: dict[Problem, Snapshot] = {}
        for iterations in sorted({problem.iterations for problem in problems}, reverse=True):
            alike = [problem for problem in problems if problem.iterations == iterations]
            for start in range(0, len(alike), _MOST_SLICES):
                batch = alike[start : start + _MOST_SLICES]
                self._make_room(len(batch))
                loader = Loader(batch, self._slices, self._tracks_poison)
                snapshots.update(zip(batch, self._run(loader, iterations), strict=True))
        return [snapshots[problem] for problem in problems]

    def _make_room(self, count: int) -> None:
        """Stop the last batch. Starting afresh has a fixed cost, and retiring one for each node."""
        if self._slices + count > _MOST_SLICES or self._nodes > _CHEAP_TO_RETIRE:
            self.clear()
        self._retire(self._growing)

    def _retire(self, slices: Sequence[int]) -> None:
        if slices:
            self._act(f"retire-{slices[0]}", [" ".join(f"(retiring {each})" for each in slices)])
            self._egglog.run(["(run retire 1)"])

    def _declare(self, tables: Iterable[Table]) -> None:
        """Add these operators and the rules that they wake; the others could never match."""
        commands: list[str] = []
        fresh = set(tables) - self._tables
        while fresh:
            self._tables |= fresh
            for table in sorted(fresh):
                commands.insert(0, table.declaration)
                commands += housekeeping_rules(table)
                commands += engine_rules(table.name[3:]) if table.name.startswith("op.") else ()
            fresh = set()
            for index, (reads, writes) in list(self._waiting.items()):
                if reads <= self._tables:
                    del self._waiting[index]
                    fresh |= writes - self._tables
                    commands.append(compile_rule(self._rules[index], f"#{index}"))
        if commands:
            self.clear()
            self._egglog.run(commands)

    def _step(self, schedule: str) -> None:
        (ran,) = self._egglog.run([f"(run-schedule {schedule})"])
        if self._statistics is not None:
            report, seconds = ran.report, self._statistics.seconds
            times = report.search_and_apply_time_per_rule
            for name, count in report.num_matches_per_rule.items():
                if re.fullmatch(r"#\d+", name):
                    index = int(name[1:])
                    self._statistics.matches[index] += count
                    seconds[index] = seconds.get(index, 0) + times[name].total_seconds()

    def _act(self, name: str, actions: Iterable[str]) -> None:
        rules = [f"(rule () ({each}) :ruleset {name})" for each in actions]
        self._egglog.run([f"(ruleset {name})", *rules, f"(run {name} 1)"])

    def _run(self, loader: Loader, iterations: int) -> list[Snapshot]:
        graph, first = self._egglog.graph, self._slices
        if not first:
            self._egglog.run(["(push)"])
        self._slices += len(loader.problems)
        self._act(f"load-{first}", loader.actions)
        self._step(_SETTLE)
        active = dict(enumerate(loader.problems, first))
        stops: dict[int, tuple[int, str]] = {}
        sizes: Counter[int] = Counter()
        for iteration in range(1, iterations + 1):
            assume = "(run assume)" if iteration == _ASSUME_IN else ""
            self._step(f"(run rewrite-rules) {assume} {_SETTLE}")
            if iteration == iterations:
                continue
            before, sizes = sizes, count_nodes(graph)
            full = [index for index, problem in active.items() if sizes[index] > problem.nodes]
            stops |= {i: (iteration, "saturated") for i in active if before.get(i, 0) == sizes[i]}
            stops |= dict.fromkeys(full, (iteration, "size limit"))
            self._retire([index for index in active if index in stops and sizes[index]])
            if not (active := {i: problem for i, problem in active.items() if i not in stops}):
                break
        self._growing, self._nodes = list(active), self._nodes + sum(sizes.values())
        snapshots = read_snapshots(graph, loader)
        for index, snapshot in enumerate(snapshots, first):
            snapshot.iterations, snapshot.stop = stops.get(index, (iterations, "iteration limit"))
        return snapshots
