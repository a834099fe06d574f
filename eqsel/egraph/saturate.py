"""Run a rule set over slices, to saturation or to a bound, and read back a snapshot of each.

All slices of a module share one database but no node. Each is retired when it reaches its own
bound, so what is found for a slice never depends on its neighbours. Only the reason
given for stopping does: the graph is saturated when egglog reports no change in any slice.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from eqsel.egraph.census import Census, Needs
from eqsel.egraph.loader import NUMERIC_DETAILS, Loader, Problem
from eqsel.egraph.native import Egglog
from eqsel.egraph.packing import SLICE_SHIFT
from eqsel.egraph.schema import (
    ANSWERS,
    PREAMBLE,
    CompiledRule,
    Table,
    table_commands,
    table_named,
    table_of,
)
from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, constant, postorder
from eqsel.rules.pattern import HOLDS

_MOST_SLICES = 2000  # in the database at one time
_MOST_RETIRED = 15_000  # nodes; what is left of them slows every later iteration a little
_SETTLE = "(repeat 12 {0}) (repeat 3 (run infer-rules))"
_ANSWER = "(repeat 10 (run answer) (repeat 4 {0}))"
# Nothing but these, and what rules make of them, asks for the bounds of a float.
_FLOAT_TESTS = {
    f"op.{op}" for op in ["fcmp", "is.fpclass", "fabs", "minnum", "maxnum", "minimum", "maximum"]
}
# Facts join `true` late, once rules have found the other ways of saying them.
_ASSUME_IN = 2


@dataclass
class Statistics:
    """By position in the rule list."""

    matches: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)


class Engine:
    """An egglog database that learns each rule when it is first needed, and then keeps it."""

    def __init__(
        self,
        rules: Sequence[CompiledRule],
        statistics: Statistics | None = None,
        egglog: Egglog | None = None,
    ) -> None:
        self._egglog = egglog or Egglog()
        self._egglog.run([*PREAMBLE, "(push)"])
        self._rules, self._statistics = rules, statistics
        self._tracks_poison = any(rule.asks_about_poison for rule in rules)
        self._needs = Needs({i: rule.needs for i, rule in enumerate(rules) if not rule.infers})
        self._inferred = {table_named(t).name for rule in rules if rule.infers for t in rule.writes}
        self._counts_uses = any(rule.counts_uses for rule in rules)
        self._asks = False  # whether a rule with a question has been declared
        self._tables: dict[str, Table] = {}
        self._declared: set[int] = set()
        self._declared_since_push: list[str] = []
        self._serial = count()
        self._slices = self._nodes = 0  # since the database was last empty

    def clear(self) -> None:
        """Forget all slices."""
        if self._slices:
            self._egglog.run(["(pop)", *self._declared_since_push, "(push)"])
            self._slices, self._nodes, self._declared_since_push = 0, 0, []

    def saturate(self, problems: Sequence[Problem]) -> list[Snapshot]:
        snapshots: dict[Problem, Snapshot] = {}
        for iterations in sorted({problem.iterations for problem in problems}, reverse=True):
            alike = [problem for problem in problems if problem.iterations == iterations]
            for start in range(0, len(alike), _MOST_SLICES):
                batch = alike[start : start + _MOST_SLICES]
                self._make_room(len(batch))
                self._declare((), [f"op.{op}" for op in Loader.operators(batch)])
                loader = Loader(batch, self._slices, self._tracks_poison, self._counts_uses)
                snapshots.update(zip(batch, self._run(loader, iterations), strict=True))
        return [snapshots[problem] for problem in problems]

    def _make_room(self, slices: int) -> None:
        """Delete the last batch. Its subsumed nodes stay, but starting afresh costs much more."""
        if self._slices + slices > _MOST_SLICES or self._nodes > _MOST_RETIRED:
            self.clear()
        elif self._slices:
            self._egglog.run(["(run retire-all 1)"])

    def _retire(self, types: Sequence[int]) -> None:
        if types:
            self._act([" ".join(f"(retiring {each})" for each in types)])
            self._egglog.run(["(run retire 1)"])

    def _declare(self, rewrites: Iterable[int], tables: Iterable[str] = ()) -> None:
        """Add these rules and tables, and the `infer` rules that the new tables can feed."""
        rules = [index for index in rewrites if index not in self._declared]
        written = (name for index in rules for name in self._rules[index].writes)
        commands: list[str] = []
        if not self._asks and any(self._rules[index].question for index in rules):
            self._asks, commands = True, list(ANSWERS)
        for name in sorted({*tables, *written}):
            if (table := table_named(name)).name not in self._tables:
                self._tables[table.name] = table
                commands += table_commands(table)
        for index in rules:
            rule = self._rules[index]
            ruleset = {"": f"rule-{index}", HOLDS: "answer"}.get(rule.infers, "infer-rules")
            commands += [] if rule.infers else [f"(ruleset {ruleset})"]
            commands.append(f'(rule {rule.text} :ruleset {ruleset} :name "#{index}")')
            commands += [f"(rule {rule.question} :ruleset {ruleset})"] * bool(rule.question)
        self._declared.update(rules)
        self._declared_since_push += commands
        if commands:
            self._egglog.run(commands)
            self._declare(i for i, rule in enumerate(self._rules) if self._is_fed(rule))

    def _is_fed(self, rule: CompiledRule) -> bool:
        is_wanted = self._asks if rule.infers == HOLDS else bool(rule.infers)
        if rule.infers.startswith("float"):
            is_wanted = not _FLOAT_TESTS.isdisjoint(self._tables)
        return is_wanted and all(table_named(name).name in self._tables for name in rule.reads)

    def _combined(self, rulesets: Iterable[str]) -> str:
        name = f"combined-{next(self._serial)}"
        self._egglog.run([f"(unstable-combined-ruleset {name} {' '.join(rulesets)})"])
        return f"(run {name})"

    def _rewriting(self, awake: Sequence[int]) -> str:
        """A schedule that runs these rules all at once."""
        self._declare(awake)
        return self._combined(f"rule-{each}" for each in awake) if awake else ""

    def _settling(self, tables: Iterable[str]) -> str:
        """A rule costs time in every iteration, so those of empty tables are left out."""
        used = {*tables, *self._inferred} & self._tables.keys()
        return self._combined(["basics", *(f"settle.{table}" for table in sorted(used))])

    def _step(self, schedule: str) -> bool:
        """Whether the database changed."""
        (ran,) = self._egglog.run([f"(run-schedule {schedule})"])
        if self._statistics is not None:
            report, seconds = ran.report, self._statistics.seconds
            times = report.search_and_apply_time_per_rule
            for name, matches in report.num_matches_per_rule.items():
                if re.fullmatch(r"#\d+", name):
                    index = int(name[1:])
                    self._statistics.matches[index] += matches
                    seconds[index] = seconds.get(index, 0) + times[name].total_seconds()
        return bool(ran.report.updated)

    def _act(self, actions: Iterable[str]) -> None:
        name = f"act-{next(self._serial)}"
        rules = [f"(rule () ({each}) :ruleset {name})" for each in actions]
        self._egglog.run([f"(ruleset {name})", *rules, f"(run {name} 1)"])

    def _run(self, loader: Loader, iterations: int) -> list[Snapshot]:
        graph, first = self._egglog.graph, self._slices
        self._slices += len(loader.problems)
        self._act(loader.actions)
        loaded = [f"op.{op}" for op in Loader.operators(loader.problems)]
        self._step(_SETTLE.format(self._settling(loaded)))
        active = dict(enumerate(loader.problems, first))
        stops: dict[int, tuple[int, str]] = {}
        census = Census(graph, self._tables)
        for iteration in range(1, iterations + 1):
            assume = "(run assume)" if iteration == _ASSUME_IN else ""
            awake = self._needs.met_in(census)
            rewriting = self._rewriting(awake)
            written = {table_named(t).name for each in awake for t in self._rules[each].writes}
            settle = _SETTLE.format(run := self._settling(written | census.tables))
            changed = self._step(
                f"{rewriting} {assume} {settle} {_ANSWER.format(run) * self._asks}"
            )
            if not changed and iteration >= _ASSUME_IN:
                stops |= dict.fromkeys(active, (iteration, "saturated"))
                break
            if iteration == iterations:
                break
            census = Census(graph, self._tables)
            sizes = census.sizes()
            full = [index for index, problem in active.items() if sizes[index] > problem.nodes]
            stops |= dict.fromkeys(full, (iteration, "size limit"))
            if not (active := {i: problem for i, problem in active.items() if i not in stops}):
                break
            self._retire(census.types_in(full))
        snapshots = read_snapshots(graph, loader)
        for index, snapshot in enumerate(snapshots, first):
            snapshot.iterations, snapshot.stop = stops.get(index, (iterations, "iteration limit"))
            self._nodes += snapshot.size
        return snapshots


def read_snapshots(graph: Any, loader: Loader) -> list[Snapshot]:
    snapshots = [Snapshot() for _ in loader.problems]
    functions, number = graph.freeze().functions, graph.value_to_i64
    classes: dict[Any, int] = {}
    owner: dict[int, Snapshot] = {}
    places: dict[Any, Any] = {}
    # To find the loaded terms again.
    leaves: dict[tuple[int, Term], int] = {}
    nodes: dict[ENode, int] = {}

    def place(value: Any) -> Any:
        """The snapshot and the type, or None for a slice of an earlier batch."""
        code = number(value)
        index = (code >> SLICE_SHIFT) - loader.first
        places[value] = (snapshots[index], loader.types.unpack(code)) if index >= 0 else ()
        return places[value]

    for name in ("Const", "Input", "Other"):
        for row in functions[name].rows:
            code, value = row.inputs
            if found := places[code] if code in places else place(code):
                snapshot, type = found
                leaf = (
                    constant(type, number(value))
                    if name == "Const"
                    else loader.interned[number(value)]
                )
                class_id = leaves[id(snapshot), leaf] = classes.setdefault(row.output, len(classes))
                snapshot.at(class_id).leaves.append(leaf)
                owner[class_id] = snapshot
    leaf_count = len(classes)
    for name in (name for name in functions if name.startswith("op.")):
        op, table = "bitcast" if name == "op.reshape" else name[3:], table_of(name[3:])
        turns, first = OPERATORS[op].commutative or op in F.PREDICATES, -table.arity
        for row in functions[name].rows:
            columns = row.inputs
            if not (found := places[columns[0]] if columns[0] in places else place(columns[0])):
                continue
            args = tuple([classes.setdefault(arg, len(classes)) for arg in columns[first:]])
            flags = number(columns[1 + table.operand_type]) if table.flags else 0
            detail = number(columns[first - 1]) if table.detail else None
            if detail is not None and op not in NUMERIC_DETAILS:
                detail = loader.interned[detail]
            node = ENode(op, found[1], args, flags, detail)
            class_id = nodes[node] = classes.setdefault(row.output, len(classes))
            if class_id >= leaf_count and not (turns and args[0] < args[1]):
                found[0].at(class_id).nodes.append(node)
                owner[class_id] = found[0]
    for row in functions["edge"].rows:
        source, target, _ = row.inputs
        source, target = classes.get(source), classes.get(target)
        if source in owner and target in owner and source != target:
            owner[source].at(source).refinements.append(target)
    for snapshot, problem in zip(snapshots, loader.problems, strict=True):
        known = snapshot.class_of
        for term in postorder(problem.roots):
            if (id(snapshot), term) in leaves:
                known[term] = leaves[id(snapshot), term]
            else:
                args = tuple([known[arg] for arg in term.args])
                known[term] = nodes[ENode(term.op, term.type, args, term.flags, term.detail)]
    return snapshots
