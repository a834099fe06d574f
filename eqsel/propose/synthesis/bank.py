"""The blocks that synthesis builds with, which are a program's values and one operation on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.meaning.domain import Lane
from eqsel.ir.meaning.evaluate import step
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, constant, constant_lanes, postorder, variable
from eqsel.ir.types import Type, int_type, signed
from eqsel.propose.synthesis.rows import ROWS, U64, Truths, Words
from eqsel.propose.synthesis.simulation import Simulation, fits_rows, is_simulated

PROBE = 64  # the rows that blocks are computed on, so that a set of rows fits one word
_MOST_VALUES, _MOST_CONSTANTS, _MOST_FUNNELLED = 9, 14, 3
_HASH = np.random.default_rng(3).integers(1, 1 << 63, PROBE, dtype=U64) * U64(2) + U64(1)

_BINARY = {
    "bool": ("and", "or", "xor"),
    "int": (
        "add",
        "sub",
        "and",
        "or",
        "xor",
        "shl",
        "lshr",
        "ashr",
        "smin",
        "smax",
        "umin",
        "umax",
        "usub.sat",
        "uadd.sat",
    ),
    "float": ("copysign",),
    "ptr": (),
}
# Tried only where the program already has the operator, or one of these relatives.
_OCCASIONAL = {
    "mul": ("mul", "shl"),
    "sadd.sat": ("sadd.sat", "sadd.overflow", "add"),
    "ssub.sat": ("ssub.sat", "ssub.overflow", "sub"),
    **{op: (op,) for op in ("fadd", "fsub", "fmul")},
    **dict.fromkeys(("minnum", "maxnum"), ("minnum", "maxnum", "select")),
    **dict.fromkeys(("minimum", "maximum"), ("minimum", "maximum")),
    **dict.fromkeys(("ctlz", "cttz"), ("ctpop", "ctlz", "cttz")),
}
_OVERFLOW_CHECKS = {
    "sadd.overflow": ("add",),
    "ssub.overflow": ("sub",),
    "umul.overflow": ("mul", "udiv"),
    "smul.overflow": ("mul", "sdiv"),
}
UNARY = {"bool": (), "int": ("abs", "ctpop"), "float": ("fneg", "fabs"), "ptr": ()}
_ROW_BITS = U64(1) << np.arange(PROBE, dtype=U64)


def family(type: Type) -> str:
    return "bool" if type.is_bool else type.kind


class Shape(NamedTuple):
    """An operation without its operands."""

    op: str
    type: Type
    operand_type: Type
    detail: Any = None

    def on(self, *args: Term) -> Term:
        return Term(self.op, self.type, args, 0, self.detail)

    def compute(self, *operands: Any) -> Any:
        lanes = [[Lane(words, np.False_)] for words in operands]
        return step(ROWS, _model(self, len(operands)), lanes)[0].word


@lru_cache(maxsize=1 << 12)
def _model(shape: Shape, arity: int) -> Term:
    return shape.on(*[variable("", shape.operand_type)] * arity)


def hashes(words: Words) -> Words:
    """One word for each column."""
    return np.asarray(_HASH[: len(words)] @ (words ^ words >> U64(29)))


class Operands(NamedTuple):
    """Tuples of leaves, gathered once for all the shapes that are applied to them."""

    source: Blocks
    columns: Sequence[np.ndarray]
    words: Sequence[Words]
    cones: Words


class Blocks:
    """The blocks of one type. `words` has a row for each probe row and a column for each block."""

    def __init__(self, leaves: list[Term], words: Words, cones: Words) -> None:
        self.leaves = leaves  # the first columns: values, then constants
        self.value_count = sum(leaf.op != "const" for leaf in leaves)
        self.words, self.cones = words, cones
        self._parts: list[tuple[Words, Words]] = [(words, cones)]
        self._starts: list[int] = []
        self._recipes: list[tuple[Shape, Blocks, Sequence[np.ndarray]]] = []
        self._count = len(leaves)

    def operands(self, *columns: np.ndarray) -> Operands:
        cones = np.bitwise_or.reduce([self.cones[each] for each in columns])
        return Operands(self, columns, [self.words.take(each, axis=1) for each in columns], cones)

    def add(self, shape: Shape, operands: Operands) -> None:
        if count := len(operands.cones):
            self._parts.append((shape.compute(*operands.words), operands.cones))
            self._starts.append(self._count)
            self._recipes.append((shape, operands.source, operands.columns))
            self._count += count

    def finish(self) -> None:
        self.words = np.concatenate([words for words, _ in self._parts], axis=1)
        self.cones = np.concatenate([cones for _, cones in self._parts])
        self.is_new = np.arange(self._count) >= len(self.leaves)
        self.hashes = hashes(self.words)

    def term(self, index: int) -> Term:
        if index < len(self.leaves):
            return self.leaves[index]
        part = int(np.searchsorted(self._starts, index, "right")) - 1
        shape, source, operands = self._recipes[part]
        return shape.on(*(source.leaves[each[index - self._starts[part]]] for each in operands))

    def pairs(self, ordered: bool, constant_first: bool = False) -> tuple[np.ndarray, np.ndarray]:
        left, right = np.divmod(np.arange(len(self.leaves) ** 2), len(self.leaves))
        values = self.value_count
        keep = (left < values) & ((left != right) if ordered else (left < right))
        keep |= constant_first & (left >= values) & (right < values)
        return left[keep], right[keep]


class Bank:
    def __init__(self, simulation: Simulation, values: Sequence[Term]) -> None:
        terms = [term for term in postorder(values) if fits_rows(term.type)]
        self.operations = [term for term in terms if term.args][-64:]
        self.rows = min(simulation.count, PROBE)
        self._present = {term.op for term in terms}
        bit = {term: 1 << index for index, term in enumerate(self.operations)}
        cones: dict[Term, int] = {}
        for term in postorder(values):
            cones[term] = bit.get(term, 0)
            for arg in term.args:
                cones[term] |= cones[arg]
        self.blocks: dict[Type, Blocks] = {}
        types = dict.fromkeys(
            t for term in terms for t in (term.type, int_type(1, term.type.lanes))
        )
        for type in types:
            own = [term for term in terms if term.type is type and term.op != "const"]
            own = sorted(own, key=lambda term: cones[term].bit_count())[
                : _MOST_VALUES + 3 * type.is_bool
            ]
            leaves = own + _constants(type, simulation.constants)
            words = np.stack([simulation.word(leaf)[:PROBE] for leaf in leaves], axis=1)
            self.blocks[type] = Blocks(
                leaves, words, np.array([cones.get(t, 0) for t in leaves], U64)
            )
        self._conversions = list(dict.fromkeys(self._find_conversions(terms)))
        for type, blocks in self.blocks.items():
            self._add_operations(type, blocks)
        for blocks in self.blocks.values():
            blocks.finish()

    def _find_conversions(self, terms: Sequence[Term]) -> Iterator[Shape]:
        for term in terms:
            if len(term.args) == 1 and is_simulated(term) and term.type is not term.args[0].type:
                yield Shape(term.op, term.type, term.args[0].type, term.detail)
        for source in self.blocks:
            for target in self.blocks:
                if source.lanes == target.lanes and source.kind == target.kind == "int":
                    ops = ("zext", "sext") if source.bits < target.bits else ("trunc",)
                    yield from (Shape(op, target, source) for op in ops if source is not target)

    def unary_shapes(self, type: Type) -> list[Shape]:
        ops = [*UNARY[family(type)], *self._occasional(type, 1)]
        return [
            *(Shape(op, type, type) for op in ops),
            *(s for s in self._conversions if s.type is type),
        ]

    def binary_shapes(self, type: Type) -> list[Shape]:
        return [
            Shape(op, type, type) for op in (*_BINARY[family(type)], *self._occasional(type, 2))
        ]

    def _occasional(self, type: Type, arity: int) -> list[str]:
        return [
            op
            for op, relatives in _OCCASIONAL.items()
            if (OPERATORS[op].arity, OPERATORS[op].operand_kind) == (arity, family(type))
            and not self._present.isdisjoint(relatives)
        ]

    def _add_operations(self, type: Type, blocks: Blocks) -> None:
        for shape in self.unary_shapes(type):
            source = self.blocks[shape.operand_type]
            blocks.add(shape, source.operands(np.arange(source.value_count)))
        left, right = blocks.pairs(True, constant_first=True)
        fits = (right < blocks.value_count) | (blocks.words[0, right] < type.bits)
        unordered, ordered = blocks.operands(*blocks.pairs(False)), blocks.operands(left, right)
        shifts = blocks.operands(left[fits], right[fits])
        for shape in self.binary_shapes(type):
            operator = OPERATORS[shape.op]
            directed = shifts if operator.hazard == "shift" else ordered
            blocks.add(shape, unordered if operator.commutative else directed)
        if type.is_bool:
            return
        tests = self.blocks[int_type(1, type.lanes)]
        op = "fcmp" if type.kind == "float" else "icmp"
        for predicate in F.PREDICATES[op].values():
            if predicate not in (0, 15):
                tests.add(Shape(op, int_type(1, type.lanes), type, predicate), unordered)
        if type.kind == "int":
            self._add_idioms(type, blocks)

    def _add_idioms(self, type: Type, blocks: Blocks) -> None:
        """What programs tend to spell out: three-way compares, overflow checks and rotates."""
        left, right = blocks.pairs(True)
        pairs = blocks.operands(left[right < blocks.value_count], right[right < blocks.value_count])
        for other, target in self.blocks.items():
            if family(other) == "int" and other.lanes == type.lanes and "select" in self._present:
                target.add(Shape("scmp", other, type), pairs)
                target.add(Shape("ucmp", other, type), pairs)
        test = int_type(1, type.lanes)
        for op, relatives in _OVERFLOW_CHECKS.items():
            if not self._present.isdisjoint(relatives):
                self.blocks[test].add(Shape(op, test, type), pairs)
        if self._present.issuperset(("shl", "lshr")):
            few = min(blocks.value_count, _MOST_FUNNELLED)
            triples = blocks.operands(*np.indices((few, few, len(blocks.leaves))).reshape(3, -1))
            blocks.add(Shape("fshl", type, type), triples)
            blocks.add(Shape("fshr", type, type), triples)


def _constants(type: Type, present: Sequence[Term]) -> list[Term]:
    """The program's own constants of this type, then near relatives and the usual ones."""
    own = [c for c in present if c.type is type and all(isinstance(lane, int) for lane in c.detail)]
    if type.kind == "ptr":
        return [constant(type, 0)]
    if type.is_bool:
        return list(dict.fromkeys([constant(type, 1), constant(type, 0), *own]))
    if type.kind == "float":
        infinity = constant(type, type.infinity)
        turned = [fold(apply("fneg", each)) for each in own]
        return list(dict.fromkeys([constant(type, 0), *own, *turned, infinity]))[:_MOST_CONSTANTS]
    usual = [constant(type, value) for value in (0, -1, 1, type.bits - 1)]
    resized = [
        constant(type, signed(value, each.type.bits))
        for each in present
        if family(each.type) == "int" and (value := each.splat) is not None
    ]
    resized += [
        constant_lanes(type, [signed(lane, each.type.bits) & type.mask for lane in each.detail])
        for each in present
        if family(each.type) == "int"
        and each.type.lanes == type.lanes
        and all(isinstance(lane, int) for lane in each.detail)
    ]
    relatives = [
        fold(apply(op, each, constant(type, value)))
        for op, value in (("xor", -1), ("mul", -1), ("add", 1), ("add", -1))
        for each in own
    ]
    logs = [
        constant(type, v.bit_length() - 1)
        for each in own
        if (v := each.splat) and v.bit_count() == 1
    ]
    gaps = {
        a - b for a in (c.splat for c in own) for b in (c.splat for c in own) if a and b and a > b
    }
    masks = [constant(type, ~gap) for gap in sorted(gaps) if gap > 1 and gap.bit_count() == 1][:1]
    found = dict.fromkeys([*usual, *own, *resized, *logs, *masks, *relatives])
    return list(found)[:_MOST_CONSTANTS]


class Goal(NamedTuple):
    """Equal `want` on the rows in `care`, in the bits of `mask`."""

    type: Type
    want: Words
    care: Truths
    mask: int

    def differs(self, words: Any, want: Any) -> Any:
        return (
            words != want if self.mask == self.type.mask else (words ^ want) & U64(self.mask) != 0
        )

    def probe_rows(self, count: int) -> Any:
        """The probe rows that count, with those first that rule out the most."""
        rows = np.flatnonzero(self.care[:count])
        want = self.want[rows] & U64(self.mask)
        if self.type.is_bool:
            turn = np.where(want == 1, np.cumsum(want == 1), np.cumsum(want == 0))
            return rows[np.argsort(turn, kind="stable")]
        repeats = (want[:, None] == want).sum(1)
        return rows[
            np.argsort(repeats * 64 - np.bitwise_count(want ^ want >> U64(1)), kind="stable")
        ]


class Pool:
    """Distinct blocks of one type, cheapest first."""

    def __init__(self, blocks: Blocks, paid: int, budget: int, banned: int) -> None:
        self.blocks = blocks
        costs = np.bitwise_count(blocks.cones & U64(paid)).astype(np.int64) + blocks.is_new
        usable = np.flatnonzero((costs <= budget) & (blocks.cones & U64(banned) == 0))
        depth = np.bitwise_count(blocks.cones[usable])
        usable = usable[np.lexsort((depth, blocks.is_new[usable], costs[usable]))]
        _, first = np.unique(blocks.hashes[usable], return_index=True)
        # Blocks that agree on the probe rows may still differ, so every leaf is kept.
        keep = ~blocks.is_new[usable]
        keep[first] = True
        self.indices = usable[keep]
        self.costs = costs[self.indices]
        self.words = blocks.words.take(self.indices, axis=1)
        self.leaves = np.flatnonzero(~blocks.is_new[self.indices])

    def within(self, budget: int) -> int:
        """How many of the first blocks cost at most `budget`."""
        return int(np.searchsorted(self.costs, budget, "right"))

    def term(self, position: Any) -> Term:
        return self.blocks.term(int(self.indices[position]))


def row_sets(truths: Truths) -> Words:
    """For each column, the rows that are true, as a bit set."""
    return np.asarray(_ROW_BITS[: len(truths)] @ truths.astype(U64))
