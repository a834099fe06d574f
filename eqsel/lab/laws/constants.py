"""Turn the constants of one true rewrite into names, formulas and the weakest guard.

The rewrite is run at a few bits for all values of the named constants, which shows where it
holds. A guard must be true of the example, false wherever the rewrite fails, and true as often as
possible. All this only proposes; the rule prover decides.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from eqsel.ir import flags as F
from eqsel.ir.meaning.domain import Lane
from eqsel.ir.meaning.evaluate import lane_refines, step
from eqsel.ir.terms import (
    Term,
    apply,
    compare,
    constant,
    inputs_of,
    postorder,
    substitute,
    variable,
)
from eqsel.ir.types import I1, Type, int_type, signed
from eqsel.lab.laws.reduce import Rewrite
from eqsel.propose.synthesis.rows import ROWS, U64, Truths, Words

SYMBOLS = "ABCD"
_MOST_CONSTANT_ROWS, _MOST_INPUT_ROWS = 4096, 256
_MOST_FORMULAS, _MOST_RIGHT_SIDES, _MOST_GUARDED = 6, 16, 3
_MOST_ATOMS = 500
_WORTH_A_TEST = 1.03  # how much more a guard must admit for each test that it adds


def landmarks(type: Type, names: Mapping[Type, str]) -> dict[int, Term]:
    """The values that mean the same at every width, and how a rule writes each."""
    found = {value & type.mask: constant(type, value) for value in (0, 1, -1)}
    texts = {type.sign_bit: "INT_MIN", type.sign_bit - 1: "INT_MAX"}
    if type in names and type.bits > 4:
        texts |= {type.bits - 1: f"(top-bit {names[type]})", type.bits: f"(width {names[type]})"}
    return {value: variable(text, type, True) for value, text in texts.items()} | found


class _World:
    """Values of terms, with each integer type stood in for by another."""

    def __init__(self, types: Mapping[Type, Type], columns: Mapping[Term, Words]) -> None:
        self.types = types
        self._lanes = {term: Lane(column, np.False_) for term, column in columns.items()}

    def lane(self, term: Term) -> Lane:
        if term not in self._lanes:
            type = self.types[term.type]
            if term.args:
                args = tuple(variable("", self.types[arg.type]) for arg in term.args)
                model = Term(term.op, type, args, term.flags, term.detail)
                self._lanes[term] = step(ROWS, model, [[self.lane(a)] for a in term.args])[0]
            else:
                self._lanes[term] = Lane(U64(self._number(term, type) & type.mask), np.False_)
        return self._lanes[term]

    @staticmethod
    def _number(term: Term, type: Type) -> int:
        if term.op == "const":
            return signed(term.detail[0], term.type.bits)
        head = term.detail.name.split()[0]
        sizes = {"INT_MIN": type.sign_bit, "INT_MAX": type.sign_bit - 1, "(width": type.bits}
        return sizes.get(head, type.bits - 1)

    def truth(self, term: Term) -> Truths:
        word, poison = self.lane(term)
        return np.asarray((word == 1) & ~poison)


def _grid(terms: Sequence[Term], types: Mapping[Type, Type], most: int) -> list[Words]:
    """Every combination of values if there are few enough, or else a sample."""
    sizes = [1 << types[term.type].bits for term in terms]
    if math.prod(sizes) <= most:
        return [axis.ravel().astype(U64) for axis in np.indices(sizes)]
    random = np.random.default_rng(0)
    return [random.integers(0, size, most, dtype=U64) for size in sizes]


class Generalizer:
    """`symbols` gives each named constant in `left` the value that it had in the example."""

    def __init__(
        self, left: Term, right: Term, symbols: Mapping[Term, int], names: Mapping[Type, str]
    ) -> None:
        self.left, self.right, self.symbols, self.names = left, right, list(symbols), names
        real = sorted({t.type for t in postorder([left, right])} - {I1}, key=lambda t: t.bits)
        first = 5 if len(real) == 1 and len(symbols) < 3 else 4
        narrow = {I1: I1} | {type: int_type(first + 2 * n) for n, type in enumerate(real)}
        inputs = [term for term in inputs_of([left]) if term.detail.name[0].islower()]
        rows = _grid(self.symbols, narrow, _MOST_CONSTANT_ROWS)
        columns = {term: row[:, None] for term, row in zip(symbols, rows, strict=True)}
        columns |= zip(inputs, _grid(inputs, narrow, _MOST_INPUT_ROWS), strict=True)
        self.world, self.count = _World(narrow, columns), len(rows[0]) if rows else 1
        values = {term: np.array([value], U64) for term, value in symbols.items()}
        self.example = _World({type: type for type in narrow}, values)
        self.formulas = {type: self._distinct(self._formulas(type)) for type in real}

    def _column(self, words: np.ndarray | np.bool_) -> np.ndarray:
        return np.broadcast_to(words, (self.count, 1))[:, 0]

    def _distinct(self, terms: Iterator[Term]) -> list[Term]:
        found: dict[object, Term] = {}
        for term in terms:
            word, poison = self.example.lane(term)
            if not poison.any():
                trace = self._column(self.world.lane(term).word).tobytes()
                found.setdefault((trace, int(word.item())), term)
        return list(found.values())

    def _basics(self, type: Type) -> list[Term]:
        """The named constants, brought to this type."""
        basics = [symbol for symbol in self.symbols if symbol.type is type]
        for symbol in (s for s in self.symbols if s.type is not type):
            casts = ("trunc",) if symbol.type.bits > type.bits else ("sext", "zext")
            basics += [Term(cast, type, (symbol,)) for cast in casts]
        return basics

    def _formulas(self, type: Type) -> Iterator[Term]:
        """Simplest first."""
        basics, marks = self._basics(type), landmarks(type, self.names)
        zero, one, ones = (constant(type, value) for value in (0, 1, -1))
        yield from (*basics, zero, one, ones, *marks.values())
        for a in basics:
            yield from (apply("xor", a, ones), apply("sub", zero, a))
            yield from (apply("add", a, one), apply("sub", a, one), apply("cttz", a))
        for op in ("add", "sub", "xor", "and", "or", "umin", "umax", "smin", "smax", "shl", "lshr"):
            yield from (apply(op, a, b) for a, b in itertools.permutations(basics, 2))
        for a in basics:
            yield from (apply("shl", one, a), apply("shl", ones, a), apply("lshr", ones, a))
            yield from (apply("sub", mark, a) for mark in marks.values())
        for a, b in itertools.permutations(basics, 2):
            yield from (apply(op, apply("sub", a, b), one) for op in ("add", "sub"))
            yield apply("sub", apply("cttz", a), apply("cttz", b))
            yield apply("and", a, apply("xor", b, ones))
            yield apply("mul", a, b)
        for other in (t for t in self.names if t.kind == "int" and 1 < t.bits < type.bits):
            for mark in landmarks(other, {}).values():
                yield from (Term(cast, type, (mark,)) for cast in ("sext", "zext"))

    def _tests(self) -> Iterator[Term]:
        for type, formulas in self.formulas.items():
            own = [symbol for symbol in self.symbols if symbol.type is type]
            simple = [*own, *landmarks(type, self.names).values()]
            zero, one = constant(type, 0), constant(type, 1)
            narrower = [t for t in self.names if t.kind == "int" and 1 < t.bits < type.bits]
            for a, other, cast in itertools.product(own, narrower, ("sext", "zext")):
                yield _test("eq", Term(cast, type, (Term("trunc", other, (a,)),)), a)
            for formula in formulas if own else ():
                for name in F.ICMP:
                    yield from (_test(name, formula, a) for a in simple if a is not formula)
                apart = _test("eq", apply("and", formula, apply("sub", formula, one)), zero)
                yield apply("and", _test("ne", formula, zero), apart)

    def _atoms(self) -> tuple[list[Term], Truths]:
        """The distinct tests that the example passes, and the rows on which each is true."""
        found: dict[bytes, tuple[Term, Truths]] = {}
        for test in self._tests():
            if len(found) < _MOST_ATOMS and self.example.truth(test).all():
                rows = self._column(self.world.truth(test))
                if rows.any() and not rows.all():
                    found.setdefault(rows.tobytes(), (test, rows))
        table = np.array([rows for _, rows in found.values()], bool).reshape(-1, self.count)
        return [test for test, _ in found.values()], table

    def _right_sides(self) -> Iterator[tuple[Term, list[Term]]]:
        numbers = [t for t in postorder([self.right]) if t.op == "const" and t.type is not I1]
        options = [
            [f for f in self.formulas[n.type] if self.example.lane(f).word.item() == n.detail[0]]
            for n in numbers
        ]
        picks = itertools.product(*(range(len(each[:_MOST_FORMULAS])) for each in options))
        for pick in sorted(picks, key=sum)[:_MOST_RIGHT_SIDES]:
            chosen = [each[index] for each, index in zip(options, pick, strict=True)]
            yield substitute([self.right], dict(zip(numbers, chosen, strict=True)))[0], chosen

    def _outcomes(self, right: Term, formulas: list[Term]) -> tuple[Truths, Truths]:
        """The rows of constants on which the rewrite is useful, and those on which it is wrong."""
        old, new = self.world.lane(self.left), self.world.lane(right)
        fine = np.atleast_2d(lane_refines(ROWS, self.world.types[right.type], old, new))
        matches = self._column(~np.atleast_2d(old.poison).all(1, keepdims=True))
        for formula in formulas:
            matches = matches & ~self._column(self.world.lane(formula).poison)
        holds = self._column(fine.all(1, keepdims=True))
        return matches & holds, matches & ~holds

    def drafts(self) -> list[Rewrite]:
        """Their facts are guards. The most general first. None holds a name to one value."""
        sides = [(right, *self._outcomes(right, used)) for right, used in self._right_sides()]
        sides = sorted(sides, key=lambda side: -side[1].sum())[:_MOST_GUARDED]
        atoms, table = self._atoms() if any(wrong.any() for *_, wrong in sides) else ([], None)
        ranked = []
        for right, useful, wrong in sides:
            for chosen in _covers(table, useful, wrong) if table is not None else [()]:
                rows = useful & table[list(chosen)].all(0) if table is not None else useful
                values = (self._column(self.world.lane(s).word)[rows] for s in self.symbols)
                if rows.any() and all(len(np.unique(each)) > 2 for each in values):
                    draft = Rewrite(self.left, right, tuple(atoms[index] for index in chosen))
                    ranked.append((rows.sum() / _WORTH_A_TEST ** len(chosen), draft))
        return [draft for _, draft in sorted(ranked, key=lambda each: -each[0])]


def _test(name: str, a: Term, b: Term) -> Term:
    return compare("icmp", F.ICMP[name], a, b)


def _covers(table: Truths, useful: Truths, wrong: Truths) -> Iterator[tuple[int, ...]]:
    """Sets of up to four tests that admit no wrong row and many useful ones."""
    if not wrong.any():
        yield ()
        return
    prefix: tuple[int, ...] = ()
    for _ in range(3 if len(table) else 0):
        good, bad = (table[:, rows].astype(np.float32) for rows in (useful, wrong))
        admitted = np.where(bad @ bad.T == 0, good @ good.T, 0)
        if (single := admitted.diagonal()).any():
            yield (*prefix, int(single.argmax()))
        i, j = divmod(int(admitted.argmax()), len(table))
        if admitted[i, j] > single.max():
            yield (*prefix, i, j)
        if admitted[i, j] == useful.sum():
            return
        # Commit to the test that keeps the most useful rows and, of those, the fewest wrong ones.
        helps = bad.sum(1) < wrong.sum()
        best = int(np.lexsort((bad.sum(1), -good.sum(1), ~helps))[0])
        prefix, useful, wrong = (*prefix, best), useful & table[best], wrong & table[best]
