"""The graph's tables, and the rules that the engine itself supplies.

Classes hold terms that are equal, poison included, whenever the slice's inputs are defined. A
refinement is a one-way `edge`; it becomes a union once its left side is known to be `defined`,
because a term that is never poison has no refinement but itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from eqsel.egraph.arithmetic import MAX, MIN, Arithmetic, Query, swapped
from eqsel.egraph.packing import LANES_MASK, LANES_SHIFT, WIDTH_MASK, WIDTH_SHIFT
from eqsel.ir.operators import OPERATORS
from eqsel.rules.expressions import COMPUTABLE, WITH_DETAIL
from eqsel.rules.pattern import TESTS

# Unsigned bounds are stored with the top bit flipped, so that signed min and max merge them.
BOUND_MERGES = {
    "known-zeros": "|",
    "known-ones": "|",
    "unsigned-min": "max",
    "unsigned-max": "min",
    "signed-min": "max",
    "signed-max": "min",
    "float-min": "max",
    "float-max": "min",
    "float-magnitude": "min",
}

# `poison` holds two bit sets of this many sources, and one bit for all others: above, those that
# may poison the class; below, those that surely do.
POISON_SOURCES = 30

_RULESETS = ("infer-rules", "answer", "basics", "assume", "retire", "retire-all")
_ROWS = (
    *(f"({name} a)" for name in ("defined", "constant", "leaf", "retiring", "asked", "holds")),
    *(f"({name} a)" for name in ("uses", "poison", *BOUND_MERGES)),
    *(f"({name} a b)" for name in ("Const", "Input", "Other", "assumed")),
    *(f"({name} a b c)" for name in ("edge", "key", "question")),
)

PREAMBLE = [
    "(sort E)",
    "(constructor Const (i64 i64) E)",
    "(constructor Input (i64 i64) E)",
    "(constructor Other (i64 i64) E)",  # a constant that is no single i64
    "(relation edge (E E i64))",  # the last column is 0 for an equality
    "(relation defined (E))",
    "(relation constant (E))",
    "(relation leaf (E))",
    "(relation assumed (E E))",
    "(relation retiring (i64))",  # packed types
    # A rule with a guard on values first notes its question, under a key made of what it matched.
    "(constructor key (i64 E E) E)",
    "(relation question (E i64 E))",
    "(relation asked (E))",
    "(relation holds (E))",  # a test that is true or poison
    "(function uses (E) i64 :merge (max old new))",  # 1, or 2 for more
    "(function poison (E) i64 :merge (min old new))",
    *(f"(function {b} (E) i64 :merge ({merge} old new))" for b, merge in BOUND_MERGES.items()),
    *(f"(ruleset {name})" for name in _RULESETS),
    "(rule ((edge a b 0)) ((union a b) (delete (edge a b 0))) :ruleset basics)",
    "(rule ((edge a b k) (defined a)) ((union a b) (delete (edge a b k))) :ruleset basics)",
    "(rule ((= c (Const t v))) ((defined c) (constant c) (leaf c)) :ruleset basics)",
    "(rule ((= c (Const t v))) ((set (poison c) 0)) :ruleset basics)",
    "(rule ((= c (Input t v))) ((defined c) (leaf c)) :ruleset basics)",
    "(rule ((= c (Other t v))) ((constant c) (leaf c)) :ruleset basics)",
    "(rule ((assumed a b)) ((edge a b 1)) :ruleset assume)",
    *(f"(rule ((= v {row})) ((delete {row})) :ruleset retire-all)" for row in _ROWS),
]
# Declared with the first rule that asks.
ANSWERS = [
    "(rule ((assumed a b)) ((holds a)) :ruleset answer)",
    "(rule ((asked a) (= a (Const t -1))) ((holds a)) :ruleset answer)",
    "(rule ((asked a) (edge a b k) (= b (Const t -1))) ((holds a)) :ruleset answer)",
]


class CompiledRule(NamedTuple):
    text: str  # its query and its actions
    infers: str  # as in `Rule`
    asks_about_poison: bool
    reads: Sequence[str]  # tables, as `table_named` knows them
    writes: Sequence[str]
    needs: Sequence[str]  # see `census`
    question: str  # a rule that sets up what its guards on values and on uses look at
    counts_uses: bool


def stored_bound(bound: str, value: str) -> str:
    if bound.startswith("float"):  # negative floats run backwards
        return f"(^ {value} (& (>> {value} 63) {MAX}))"
    return f"(^ {value} {MIN})" if bound.startswith("unsigned") else value


class Table(NamedTuple):
    """An operator's columns: its type, then those of these it needs, then its operands."""

    name: str
    arity: int
    operand_type: bool
    flags: bool
    detail: bool

    def row(self, type: str, operand_type: str, flags: str, detail: str, *args: str) -> str:
        columns = [type]
        columns += (
            [operand_type] * self.operand_type + [flags] * self.flags + [detail] * self.detail
        )
        return f"({self.name} {' '.join(columns)} {' '.join(args)})"

    @property
    def declaration(self) -> str:
        numbers = 1 + self.operand_type + self.flags + self.detail
        return f"(constructor {self.name} ({'i64 ' * numbers}{'E ' * self.arity}) E)"


@cache
def table_of(op: str) -> Table:
    operator = OPERATORS["bitcast" if op == "reshape" else op]
    detail = op in WITH_DETAIL or op == "insertvalue"
    return Table(f"op.{op}", operator.arity, operator.shape != "same", bool(operator.flags), detail)


@cache
def table_named(name: str) -> Table:
    """`op.NAME`, or `view.NAME/ARITY`."""
    if name.startswith("op."):
        return table_of(name[3:])
    view, _, arity = name.rpartition("/")
    return Table(view, int(arity), True, False, False)


def table_commands(table: Table) -> list[str]:
    """Its own rules settle in a rule set that is named after it.

    The nodes of a retired slice are hidden, as are those of a class that holds a constant or an
    input. Such a class needs no other node, and would become a hub that matches nearly everything.
    """
    node = table.row("t", "s", "f", "d", *(f"a{index}" for index in range(table.arity)))
    own = _engine_rules(table.name[3:]) if table.name.startswith("op.") else ()
    settling = (_settle(f"(= r {node}) (leaf r)", f"(subsume {node})"), *own)
    return [
        table.declaration,
        f"(ruleset settle.{table.name})",
        *(f"(rule {rule} :ruleset settle.{table.name})" for rule in settling),
        f"(rule ((= r {node}) (retiring t)) ((subsume {node})) :ruleset retire)",
        f"(rule ((= r {node})) ((delete {node})) :ruleset retire-all)",
    ]


def _settle(query: str, action: str) -> str:
    return f"({query}) ({action})"


def _engine_rules(op: str) -> Iterator[str]:
    """Commutation, definedness and folding for one operator."""
    table, operator = table_of(op), OPERATORS["bitcast" if op == "reshape" else op]
    args = "abc"[: table.arity]
    node, plain = (table.row("t", "s", flags, "d", *args) for flags in "f0")
    if operator.commutative or op in ("icmp", "fcmp"):
        turned = table.row("t", "s", "f", swapped("d"), "b", "a")
        yield _settle(f"(= r {node})", f"(union r {turned})")
    if op == "freeze":
        yield _settle(f"(= r {node})", "(defined r)")
    if (safe := _safety(op, args[-1])) is not None:
        operands = " ".join(f"(defined {arg})" for arg in args)
        yield _settle(f"(= r {plain}) {operands} {safe}", "(defined r)")
    # What the primitives cannot fold is folded when the snapshot is read.
    yield _settle(f"(= r {node}) " + " ".join(f"(constant {a})" for a in args), "(constant r)")
    if op in COMPUTABLE:
        yield from _folding(op, table)


def _safety(op: str, last: str) -> str | None:
    """The facts under which a flagless `op` on defined operands is defined."""
    operator = OPERATORS["bitcast" if op == "reshape" else op]
    amount = f"(= {last} (Const u v))"
    if operator.traps:
        return f"{amount} (!= v 0) (!= v -1)"
    if operator.hazard == "shift":
        return f"{amount} (>= v 0) (< v (>> (& t {WIDTH_MASK}) {WIDTH_SHIFT}))"
    if operator.hazard == "lane" and op != "shufflevector":
        return f"{amount} (>= v 0) (< v (>> (& s {LANES_MASK}) {LANES_SHIFT}))"
    return None if operator.hazard else ""


def _folding(op: str, table: Table) -> Iterator[str]:
    args = "ab"[: table.arity]
    query = Query()
    query.require(f"(= r {table.row('t', 's', 'f', 'd', *args)})")
    for arg in args:
        query.require(f"(= {arg} (Const t{arg} v{arg}))")
    exact = "f" if table.flags else "0"
    source, target = Arithmetic(query, "ta"), Arithmetic(query, "t")
    if op in TESTS:
        test = source.test(op, "d", "va", "vb")
        for guard, value in ((test, -1), (f"(not {test})", 0)):
            yield _settle(f"{query.text()} (guard {guard})", f"(edge r (Const t {value}) {exact})")
        return
    if table.operand_type:
        result = target.convert(op, source, "va")
    else:
        result = target.apply(op, *(f"v{arg}" for arg in args))
    yield _settle(query.text(), f"(edge r (Const t {result}) {exact})")
