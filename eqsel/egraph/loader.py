"""Terms into egglog actions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eqsel.egraph.packing import SLICE_SHIFT, TypeCodes
from eqsel.egraph.schema import POISON_SOURCES, stored_bound, table_of
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS, can_make_poison, can_trap
from eqsel.ir.terms import Term, postorder
from eqsel.ir.types import signed

NUMERIC_DETAILS = ("icmp", "fcmp", "is.fpclass")
_CLASSES = {F.UNORDERED: 0b11, F.LESS: 0b111 << 2, F.GREATER: 0b111 << 7}  # in is.fpclass's mask


@dataclass(frozen=True)
class Problem:
    """One slice: the terms to rewrite, and conditions known to be true or poison."""

    roots: tuple[Term, ...]
    facts: tuple[Term, ...] = ()
    iterations: int = 6
    nodes: int = 600  # it stops growing once it has more
    shared: frozenset[Term] = frozenset()  # the operations that `one-use` does not hold for


def used_again(roots: Sequence[Term]) -> set[Term]:
    """The roots of one program, which have users outside it, and what it uses more than once."""
    uses = Counter(arg for term in postorder(roots) for arg in term.args)
    return {*roots, *(term for term, count in uses.items() if count > 1)}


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
    """Writes the actions that add a batch of slices, numbered from `first`."""

    def __init__(
        self, problems: Sequence[Problem], first: int, tracks_poison: bool, counts_uses: bool
    ) -> None:
        self.problems, self.first = problems, first
        self.types = TypeCodes()
        self.interned: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._tracks_poison, self._counts_uses = tracks_poison, counts_uses
        self.actions = [self._load(index, each) for index, each in enumerate(problems, first)]

    @staticmethod
    def operators(problems: Sequence[Problem]) -> set[str]:
        terms = postorder(term for each in problems for term in (*each.roots, *each.facts))
        return {graph_op(term) for term in terms if term.args and term.op != "freeze"}

    def _intern(self, value: Any) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self.interned)
            self.interned.append(value)
        return self._numbers[value]

    def _expression(self, term: Term, base: int, names: dict[Term, str]) -> str:
        type = base | self.types.pack(term.type)
        if (value := _small(term)) is not None:
            return f"(Const {type} {value})"
        if not term.args or term.op == "freeze":
            return f"({'Other' if term.op == 'const' else 'Input'} {type} {self._intern(term)})"
        op = graph_op(term)
        detail = term.detail if op in NUMERIC_DETAILS else self._intern(term.detail)
        columns = (type, base | self.types.pack(term.args[0].type), term.flags, detail)
        return table_of(op).row(*map(str, columns), *(names[arg] for arg in term.args))

    def _load(self, index: int, problem: Problem) -> str:
        names: dict[Term, str] = {}
        actions: list[str] = []
        defined: set[Term] = set()
        base = index << SLICE_SHIFT
        terms = postorder([*problem.roots, *problem.facts])
        for term in terms:
            name = f"x{len(names)}"
            actions.append(f"(let {name} {self._expression(term, base, names)})")
            names[term] = name
            if _is_defined(term, defined):
                defined.add(term)
                # The graph sees the rest for itself. A loaded divide has run, so it did not trap.
                if can_trap(term) or (
                    term.op in ("const", "shufflevector") and _small(term) is None
                ):
                    actions.append(f"(defined {name})")
        for fact in problem.facts:
            true = f"(Const {base | self.types.pack(fact.type)} -1)"
            actions += [f"(assumed {names[fact]} {true})", *_bounds(fact, names)]
        if self._tracks_poison:
            actions += _poison_sources(terms, names)
        if self._counts_uses:
            actions += [
                f"(set (uses {names[term]}) {1 if term.args and term not in problem.shared else 2})"
                for term in terms
            ]
        return " ".join(actions)


def _is_defined(term: Term, defined: set[Term]) -> bool:
    if term.op in ("input", "freeze"):
        return True
    if term.args and (term.flags or OPERATORS[term.op].hazard == "choice"):
        return False
    return not can_make_poison(term) and defined.issuperset(term.args)


def _bounds(fact: Term, names: dict[Term, str]) -> list[str]:
    """What a comparison with a constant says of the value compared."""
    if fact.op in ("fcmp", "is.fpclass"):
        value = fact.args[0]
        return [
            f"(set ({bound} {names[value]}) {stored_bound(bound, str(signed(w, value.type.bits)))})"
            for bound, w in (_float_bounds(fact) if value.type.bits <= 64 else {}).items()
        ]
    if fact.op != "icmp" or fact.flags or fact.args[0].type.kind != "int":
        return []
    value, limit = fact.args
    if (number := _small(limit)) is None or value.type.bits > 64:
        return []
    bounds = {}
    bits, mask = value.type.bits, value.type.mask
    for family in ("signed", "unsigned"):
        if fact.detail == F.EQUAL or (family == "signed") == bool(fact.detail & F.SIGNED):
            step = 0 if fact.detail & F.EQUAL else 1
            if not fact.detail & F.GREATER:
                bounds[value, f"{family}-max"] = number - step
            if not fact.detail & F.LESS:
                bounds[value, f"{family}-min"] = number + step
        # This is how a range that does not start at 0 is tested.
        if fact.detail == F.LESS and value.op == "add" and (offset := value.args[1].splat):
            low = signed(-offset & mask, bits) if family == "signed" else -offset & mask
            if (high := low + (number & mask) - 1) <= mask >> (family == "signed"):
                bounds[value.args[0], f"{family}-min"] = low
                bounds[value.args[0], f"{family}-max"] = high
    return [
        f"(set ({bound} {names[term]}) {stored_bound(bound, str(signed(each & mask, bits)))})"
        for (term, bound), each in bounds.items()
    ]


def _float_bounds(fact: Term) -> dict[str, int]:
    type, limit = fact.args[0].type, fact.args[-1].splat
    if fact.op == "is.fpclass":  # as a comparison with zero would see the classes that it allows
        outcomes = sum(outcome for outcome, classes in _CLASSES.items() if fact.detail & classes)
        limit = 0
    elif limit is None or limit & ~type.sign_bit > type.infinity:
        return {}
    else:
        outcomes = fact.detail
    bounds = {
        F.LESS: ("float-min", limit),
        F.GREATER: ("float-max", limit),
        F.UNORDERED: ("float-magnitude", type.infinity),
    }
    return dict(bound for outcome, bound in bounds.items() if not outcomes & outcome)


def _poison_sources(terms: list[Term], names: dict[Term, str]) -> list[str]:
    """For each term, as bit sets: the sources that may poison it, and those that surely do."""
    may: dict[Term, int] = {}
    must: dict[Term, int] = {}
    count = 0
    for term in terms:
        may[term] = must[term] = 0
        if can_make_poison(term):
            may[term] = 1 << min(count, POISON_SOURCES)
            must[term] = may[term] if count < POISON_SOURCES else 0
            count += 1
        for position, arg in enumerate(() if term.op == "freeze" else term.args):
            lanewise = OPERATORS[term.op].is_strict or term.op == "select"
            may[term] |= may[arg] if lanewise or not may[arg] else 1 << POISON_SOURCES
            if lanewise and (term.op != "select" or position == 0):
                must[term] |= must[arg]
    return [
        f"(set (poison {names[term]}) {may[term] << POISON_SOURCES + 1 | must[term]})"
        for term in terms
        if term.op != "const"
    ]
