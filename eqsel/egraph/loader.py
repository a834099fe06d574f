"""Terms into egglog commands, and egglog's rows back into snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eqsel.egraph.packing import SLICE_SHIFT, TypeCodes
from eqsel.egraph.schema import Table, stored_bound, table_of
from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS, can_make_poison
from eqsel.ir.terms import Term, constant, postorder
from eqsel.ir.types import signed

_NUMERIC_DETAILS = ("icmp", "fcmp", "is.fpclass")
_SOURCE_BITS = 62


@dataclass(frozen=True)
class Problem:
    """One slice: the terms to rewrite, and conditions known to be true or poison."""

    roots: tuple[Term, ...]
    facts: tuple[Term, ...] = ()


def graph_op(term: Term) -> str:
    reshapes = term.op == "bitcast" and term.type.lanes != term.args[0].type.lanes
    return "reshape" if reshapes else term.op


def _small(term: Term) -> int | None:
    """A constant's value if it is uniform and fits an i64."""
    if (value := term.splat) is None:
        return None
    value = signed(value, term.type.bits)
    return value if -(1 << 63) <= value < 1 << 63 else None


class Loader:
    """Holds the numbering of one batch of slices."""

    def __init__(self, problems: Sequence[Problem], tracks_poison: bool) -> None:
        self.types = TypeCodes()
        self.ops: dict[str, None] = {}
        self._loaded: list[tuple[int, Term]] = []
        self._interned: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._count = len(problems)
        self._tracks_poison = tracks_poison
        self.actions = [self._load(index, problem) for index, problem in enumerate(problems)]

    @property
    def size(self) -> int:
        return len(self._loaded)

    def _intern(self, value: Any) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._interned)
            self._interned.append(value)
        return self._numbers[value]

    def _load(self, index: int, problem: Problem) -> list[str]:
        """Actions that add one slice. They name its terms by `let`, so none nests deeply."""
        names: dict[Term, str] = {}
        actions: list[str] = []
        defined: set[Term] = set()
        base = index << SLICE_SHIFT
        terms = postorder([*problem.roots, *problem.facts])
        for term in terms:
            name = names[term] = f"x{len(self._loaded)}"
            type = base | self.types.pack(term.type)
            if (value := _small(term)) is not None:
                actions.append(f"(let {name} (Const {type} {value}))")
            elif not term.args or term.op == "freeze":
                actions.append(f"(let {name} (Opaque {type} {self._intern(term)})) (leaf {name})")
                if term.op == "const":
                    actions.append(f"(constant {name})")
            else:
                op = graph_op(term)
                self.ops[op] = None
                detail = term.detail if op in _NUMERIC_DETAILS else self._intern(term.detail)
                columns = (type, base | self.types.pack(term.args[0].type), term.flags, detail)
                row = table_of(op).row(*map(str, columns), *(names[arg] for arg in term.args))
                actions.append(f"(let {name} {row})")
            if _is_defined(term, defined):
                defined.add(term)
                actions.append(f"(defined {name})")
            actions.append(f"(set (loaded {len(self._loaded)}) {name})")
            self._loaded.append((index, term))
        for fact in problem.facts:
            actions.append(
                f"(assumed {names[fact]} (Const {base | self.types.pack(fact.type)} -1))"
            )
            actions += _bounds(fact, names)
        if self._tracks_poison:
            actions += _poison_sources(terms, names)
        return actions

    def snapshots(self, graph: Any) -> list[Snapshot]:
        snapshots = [Snapshot() for _ in range(self._count)]
        functions, number = graph.freeze().functions, graph.value_to_i64
        classes: dict[Any, int] = {}
        owner: dict[int, Snapshot] = {}
        types: dict[Any, tuple[Snapshot, Any]] = {}

        def place(value: Any) -> tuple[Snapshot, Any]:
            code = number(value)
            types[value] = snapshots[code >> SLICE_SHIFT], self.types.unpack(code)
            return types[value]

        for name in ("Const", "Opaque"):
            for row in functions[name].rows:
                code, value = row.inputs
                snapshot, type = types.get(code) or place(code)
                leaf = (
                    constant(type, number(value))
                    if name == "Const"
                    else self._interned[number(value)]
                )
                class_id = classes.setdefault(row.output, len(classes))
                snapshot.at(class_id).leaves.append(leaf)
                owner[class_id] = snapshot
        for name in sorted(name for name in functions if name.startswith("op.")):
            op = "bitcast" if name == "op.reshape" else name[3:]
            table: Table = table_of(name[3:])
            turns = OPERATORS[op].commutative or op in F.PREDICATES
            first = -table.arity
            for row in functions[name].rows:
                if row.subsumed:
                    continue
                columns = row.inputs
                args = tuple([classes.setdefault(arg, len(classes)) for arg in columns[first:]])
                if turns and args[0] < args[1]:
                    continue
                snapshot, type = types.get(columns[0]) or place(columns[0])
                flags = number(columns[1 + table.operand_type]) if table.flags else 0
                detail = number(columns[first - 1]) if table.detail else None
                if table.detail and op not in _NUMERIC_DETAILS:
                    detail = self._interned[detail]  # type: ignore[index]
                class_id = classes.setdefault(row.output, len(classes))
                snapshot.at(class_id).nodes.append(ENode(op, type, args, flags, detail))
                owner[class_id] = snapshot
        for row in functions["edge"].rows:
            source, target = (classes.get(value) for value in row.inputs[:2])
            if source in owner and target in owner and source != target:
                owner[source].at(source).refinements.append(target)
        for row in functions["loaded"].rows:
            index, term = self._loaded[number(row.inputs[0])]
            snapshots[index].class_of[term] = classes[row.output]
        return snapshots


def _is_defined(term: Term, defined: set[Term]) -> bool:
    """What the graph cannot see for itself. A loaded divide has run, so it did not trap."""
    if term.op in ("input", "freeze"):
        return True
    if term.args and (term.flags or OPERATORS[term.op].hazard == "choice"):
        return False
    return not can_make_poison(term) and defined.issuperset(term.args)


def _bounds(fact: Term, names: dict[Term, str]) -> list[str]:
    """What a comparison with a constant says of the value compared."""
    if fact.op != "icmp" or fact.flags or fact.args[0].type.kind != "int":
        return []
    value, limit = fact.args
    if (number := _small(limit)) is None or value.type.bits > 64:
        return []
    bounds = {}
    for family in ("signed", "unsigned"):
        if fact.detail == F.EQUAL or (family == "signed") == bool(fact.detail & F.SIGNED):
            step = 0 if fact.detail & F.EQUAL else 1
            if not fact.detail & F.GREATER:
                bounds[f"{family}-max"] = number - step
            if not fact.detail & F.LESS:
                bounds[f"{family}-min"] = number + step
    bits, mask = value.type.bits, value.type.mask
    return [
        f"(set ({bound} {names[value]}) {stored_bound(bound, str(signed(each & mask, bits)))})"
        for bound, each in bounds.items()
    ]


def _poison_sources(terms: list[Term], names: dict[Term, str]) -> list[str]:
    """For each term, as bit sets: the sources that may poison it, and those that surely do."""
    may: dict[Term, int] = {}
    must: dict[Term, int] = {}
    count = 0
    for term in terms:
        may[term] = must[term] = 0
        if can_make_poison(term):
            may[term] = 1 << min(count, _SOURCE_BITS)
            must[term] = may[term] if count < _SOURCE_BITS else 0
            count += 1
        for position, arg in enumerate(() if term.op == "freeze" else term.args):
            lanewise = OPERATORS[term.op].is_strict or term.op == "select"
            may[term] |= may[arg] if lanewise or not may[arg] else 1 << _SOURCE_BITS
            if lanewise and (term.op != "select" or position == 0):
                must[term] |= must[arg]
    return [
        f"(set (may-poison {names[term]}) {may[term]}) (set (must-poison {names[term]}) {must[term]})"
        for term in terms
    ]
