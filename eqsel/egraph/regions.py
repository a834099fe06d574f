"""Saturate one region with the conversions: its branches and its selects end up in one class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from eqsel.egraph.conversions import Conversion
from eqsel.egraph.native import Egglog
from eqsel.ir.flags import inverse
from eqsel.ir.operators import OPERATORS, commuted
from eqsel.ir.regions.forms import CODE, SLOT, STEPS, select, walk
from eqsel.ir.regions.region import Region
from eqsel.ir.terms import FALSE, TRUE, Term, compare, constant, negation
from eqsel.ir.types import I1, Type, signed
from eqsel.rules.code import ARITHMETIC

MOST_NODES, MOST_ITERATIONS, _MOST_BRANCHES_TO_REGROUP = 2000, 40, 120
_LARGEST_VALUE = 256  # written out in full. A user's rule can double one on every iteration.
_RARE = 0.05  # of the region's runs
_CODE_TABLES = ("If", "Goto", "Load", "Store", "Copy", "Divide")
_WORDS = {"true": TRUE, "false": FALSE, "slot": SLOT}
# The `side` of code is 0 if it always ends at the region's main exit, and 1 if it never does or
# is rare. Other code has none.
_SCHEMA = [
    "(datatype Value (Leaf i64) (Word String) (Select Value Value Value) (Not Value)"
    " (Both Value Value) (Apply String Value Value))",
    "(datatype Code (If Value Code Code) (Goto i64 Value) (Load i64 Value Value Code)"
    " (Store i64 Value Value Code) (Copy i64 Value Value Code)"
    " (Divide i64 Value Value Value Code))",
    "(relation root (Code))",
    "(relation computes (Value String Value Value))",
    "(relation defined (Value))",
    "(relation readable (Value))",
    "(relation exit-side (i64 i64))",
    "(function side (Code) i64 :merge (max old new))",
    "(ruleset convert)",
    "(ruleset regroup)",
    "(unstable-combined-ruleset both convert regroup)",
    "(ruleset sides)",
    *(
        f"(rule ({query}) ((set (side e) s)) :ruleset sides)"
        for query in (
            "(= e (Goto t x)) (exit-side t s)",
            "(= e (If c a b)) (= s (side a)) (= s (side b))",
            "(= e (Divide t x y u a)) (= s (side a))",
            *(f"(= e ({step} t x y a)) (= s (side a))" for step in ("Load", "Store", "Copy")),
        )
    ),
]


class CodeNode(NamedTuple):
    op: str
    detail: Any
    values: tuple[Term, ...]
    rest: tuple[int, ...]  # classes of code


class RegionProblem(NamedTuple):
    function: str
    region: Region
    conversions: Sequence[Conversion]
    readable: frozenset[Term]
    penalty: float  # of a mispredict, in instructions
    iterations: int = MOST_ITERATIONS
    nodes: int = MOST_NODES


@dataclass
class RegionGraph:
    root: int
    classes: dict[int, list[CodeNode]]
    stop: str = "saturated"  # or the limit that it met
    reports: Sequence[Any] = ()  # egglog's, of each iteration


def _declared(engine: Egglog, commands: tuple[str, ...]) -> Egglog:
    engine.run([*_SCHEMA, *commands])
    return engine


@lru_cache(maxsize=4)
def _engine(commands: tuple[str, ...]) -> Egglog:
    return _declared(Egglog(), commands)


def saturate_region(problem: RegionProblem, fresh: Egglog | None = None) -> RegionGraph:
    _, region, conversions, readable, *_ = problem
    # egglog refuses a rule that it already has.
    commands = tuple(dict.fromkeys(rule for each in conversions for rule in each.commands))
    engine = _declared(fresh, commands) if fresh else _engine(commands)
    loader = _Loader(region, readable, any(each.reads_values for each in conversions))
    actions = " ".join(loader.actions)
    engine.run(["(push)", "(ruleset load)", f"(rule () ({actions}) :ruleset load)", "(run load 1)"])
    try:
        nodes, branches = len(set(walk(region.code))), 0
        stop, reports = "iteration limit", []
        for _ in range(problem.iterations):
            rules = "both" if branches <= _MOST_BRANCHES_TO_REGROUP else "convert"
            schedule = f"(run-schedule (saturate (run sides)) (run {rules}))"
            ran, *tables = engine.run([schedule, *(f"(print-size {t})" for t in _CODE_TABLES)])
            before, nodes, branches = nodes, sum(table.size for table in tables), tables[0].size
            reports.append(ran.report)
            # Matching cannot be interrupted, so stop before an iteration that would go too far.
            if not ran.report.updated or nodes * nodes / before > problem.nodes:
                stop = "size limit" if ran.report.updated else "saturated"
                break
        return replace(_read(engine.graph, list(loader.numbers)), stop=stop, reports=reports)
    finally:
        engine.run(["(pop)"])


class _Loader:
    def __init__(self, region: Region, readable: Collection[Term], opens_values: bool) -> None:
        self.numbers: dict[Any, int] = {}  # of leaves and details
        self.actions: list[str] = []
        self._names: dict[Term, str] = {}
        self._defined, self._opens_values = region.defined, opens_values
        self.actions.append(f"(root {self._code(region.code)})")
        self.actions += [f"(defined {self._value(term)})" for term in region.defined]
        self.actions += [f"(readable {self._value(term)})" for term in readable]
        leaves = [code for code in walk(region.code) if code.op == "goto"]
        paths = Counter(code.detail for code in leaves)
        runs = sum(path.count for path in region.paths)
        is_rare = {code: count < _RARE * runs for code, count in region.counts.items()}
        common = {code.detail for code in leaves if not is_rare.get(code)} or set(paths)
        main = max((exit for exit in paths if exit in common), key=paths.__getitem__)
        self.actions += [f"(exit-side {self._number(e)} {int(e != main)})" for e in paths]
        rare = [name for code, name in self._names.items() if is_rare.get(code)]
        self.actions += [f"(set (side {name}) 1)" for name in rare]

    def _number(self, key: Any) -> int:
        return self.numbers.setdefault(key, len(self.numbers))

    def _value(self, term: Term) -> str:
        if term in (TRUE, FALSE):
            return f'(Word "{"true" if term is TRUE else "false"}")'
        if term.op != "select" or term.args[0] not in self._defined:
            return self._leaf(term)
        if term not in self._names:
            args = " ".join(map(self._value, term.args))
            self._names[term] = f"n{len(self._names)}"
            self.actions.append(f"(let {self._names[term]} (Select {args}))")
        return self._names[term]

    def _leaf(self, term: Term) -> str:
        if self._opens_values and _is_number(term.type) and term.splat is not None:
            return f'(Word "{signed(term.splat, term.type.bits)}")'
        is_new, leaf = term not in self.numbers, f"(Leaf {self._number(term)})"
        if self._opens_values and is_new and term.op in (*ARITHMETIC, "icmp"):
            self._describe(leaf, term)
            if term.op == "icmp":
                opposite = compare("icmp", inverse("icmp", term.detail), term.args[0], term.args[1])
                self._describe(f"(Not {leaf})", opposite)
        return leaf

    def _describe(self, value: str, term: Term) -> None:
        for each in filter(None, (term, commuted(term))):
            a, b = self._value(each.args[0]), self._value(each.args[-1])
            self.actions.append(f'(computes {value} "{each.op} {each.detail or ""}" {a} {b})')

    def _code(self, code: Term) -> str:
        if code not in self._names:
            args = [self._code(arg) if arg.type is CODE else self._value(arg) for arg in code.args]
            tag = "" if code.op == "if" else self._number(code.detail)
            name = self._names[code] = f"n{len(self._names)}"
            self.actions.append(f"(let {name} ({code.op.capitalize()} {tag} {' '.join(args)}))")
        return self._names[code]


def _is_number(type: Type | None) -> bool:
    return bool(type and type.kind == "int" and type.bits > 1 and not type.lanes)


class _IllTyped(Exception):
    """A rule has computed with a float or an address, or with integers of two widths."""


def _read(graph: Any, numbered: list[Any]) -> RegionGraph:
    functions = graph.freeze().functions
    definitions = {
        row.output: (table, row.inputs)
        for table in ("Leaf", "Word", "Select", "Not", "Both", "Apply")
        for row in functions[table].rows
    }

    @cache
    def size(id: Any) -> int:
        table, inputs = definitions[id]
        return 1 if table in ("Leaf", "Word") else 1 + sum(map(size, inputs[table == "Apply" :]))

    @cache
    def value(id: Any, type: Any = None, is_name: bool = False) -> Term:
        """`type` is for a number, or an extension, that has no operand to take one from."""
        table, inputs = definitions[id]
        if table == "Leaf":
            return numbered[graph.value_to_i64(inputs[0])]  # type: ignore[no-any-return]
        if table == "Word":
            if (word := graph.value_to_string(inputs[0])) not in _WORDS and not _is_number(type):
                raise _IllTyped
            return _WORDS.get(word) or constant(type, int(word))
        if table == "Apply":
            return computed(graph.value_to_string(inputs[0]), inputs[1:], type)
        args = [value(each, type, is_name) for each in inputs]
        if table == "Both":
            return Term("both", args[0].type, tuple(args)) if is_name else args[0]
        return select(*args) if table == "Select" else negation(args[0])

    def computed(head: str, operands: list[Any], type: Any) -> Term:
        op, predicate = head.split(" ")
        if op.endswith("ext"):
            if not _is_number(type) or (test := value(operands[0])).type is not I1:
                raise _IllTyped
            return Term(op, type, (test,))
        for operand in operands:
            with suppress(_IllTyped):
                type = value(operand).type
        args = tuple(value(each, type) for each in operands[: OPERATORS[op].arity])
        if type.kind != "int" or type.lanes or any(arg.type is not type for arg in args):
            raise _IllTyped
        return compare(op, int(predicate), args[0], args[1]) if predicate else Term(op, type, args)

    ids: dict[Any, int] = {}
    classes: dict[int, list[CodeNode]] = defaultdict(list)
    for table in _CODE_TABLES:
        op = table.lower()
        followers = 2 if op == "if" else int(op in STEPS)
        for row in functions[table].rows:
            inputs = list(row.inputs)
            detail = None if op == "if" else numbered[graph.value_to_i64(inputs.pop(0))]
            type = detail[op == "divide"] if detail and op in STEPS else None
            split = len(inputs) - followers
            if any(size(each) > _LARGEST_VALUE for each in inputs[:split]):
                continue
            name = split - 1 if op in ("load", "divide") else None
            try:
                values = tuple(
                    value(each, type, n == name) for n, each in enumerate(inputs[:split])
                )
            except _IllTyped:
                continue
            if op == "store" and values[1].type is not type:
                continue
            rest = tuple(ids.setdefault(each, len(ids)) for each in inputs[split:])
            node = CodeNode(op, detail, values, rest)
            classes[ids.setdefault(row.output, len(ids))].append(node)
    return RegionGraph(ids[functions["root"].rows[0].inputs[0]], classes)
