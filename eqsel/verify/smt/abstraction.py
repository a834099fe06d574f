"""Weaker formulas that are quicker to solve. When one has no model, neither has the original."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, pairwise, permutations, product
from typing import Any

from eqsel.verify.smt import float_lemmas
from eqsel.verify.smt.formulas import Model, Node, is_commutative, is_hard, reachable
from eqsel.verify.smt.symbolic import Symbolic, SymbolicWords
from eqsel.verify.verdict import Undecided

_ORDER_ONLY = ("const", "var", "pick", "eq", "ult", "slt")
_NARROW_ENOUGH = 7
_MOST_PAIRS = 1000
_MOST_PAIRED = 12


class _Scale:
    """Maps one width's values to a few bits, keeping signed and unsigned order.

    Between two constants it leaves room for all `unknowns` to differ, or as much as there was.
    """

    def __init__(self, bits: int, constants: Collection[int], unknowns: int) -> None:
        top = 1 << bits - 1
        self.wide = sorted({0, top - 1, top, 2 * top - 1, *constants})
        split = self.wide.index(top)
        halves = (self.wide[:split], self.wide[split:])
        steps = [[min(b - a, unknowns + 1) for a, b in pairwise(half)] for half in halves]
        self.bits = max(map(sum, steps)).bit_length() + 1
        self.narrow: list[int] = []
        for start, half, rises in zip((0, 1 << self.bits - 1), halves, steps, strict=True):
            widest = max(range(len(rises)), key=lambda index: half[index + 1] - half[index])
            rises[widest] += (1 << self.bits - 1) - 1 - sum(rises)
            self.narrow.append(start)
            for rise in rises:
                self.narrow.append(self.narrow[-1] + rise)

    def shrink(self, constant: int) -> int:
        return self.narrow[bisect_right(self.wide, constant) - 1]

    def widen(self, value: int) -> int:
        index = bisect_right(self.narrow, value) - 1
        return self.wide[index] + value - self.narrow[index]


class Abstraction:
    """The last node of `order`, knowing of `opaque` nodes only that they are functions."""

    def __init__(
        self, order: Sequence[Node], opaque: Collection[Node], scales: Mapping[int, _Scale] = {}
    ) -> None:
        self.formulas = formulas = order[-1].formulas
        self.scales, self.variables = scales, [node for node in order if node.op == "var"]
        self.new: dict[Node, Node] = {}
        for node in order:
            scale = scales.get(node.bits)
            if node in opaque or (scale and node.op == "var"):
                self.new[node] = formulas.variable(scale.bits if scale else node.bits)
            elif scale and node.op == "const":
                self.new[node] = formulas.const(scale.bits, scale.shrink(node.detail))
            else:
                self.new[node] = formulas.with_args(node, tuple([self.new[a] for a in node.args]))
        functions = [node for node in order if node in opaque]
        self.claim = self.new[order[-1]] & formulas.all(self._congruences(functions))

    def _congruences(self, functions: Sequence[Node]) -> Iterator[Node]:
        groups: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
        for node in functions:
            groups[node.op, node.bits, node.args[0].bits, node.detail].append(node)
        if sum(len(group) ** 2 for group in groups.values()) > 2 * _MOST_PAIRS:
            raise Undecided("the code is too large")
        for group in groups.values():
            for a, b in combinations(group, 2):
                # The factors of a fused multiply-add commute too.
                swaps = is_commutative(a.op, a.detail) or len(a.args) == 3
                if (
                    swaps
                    and "const" in (a.args[1].op, b.args[1].op)
                    and a.args[1].op == b.args[1].op
                ):
                    swaps = False
                for args in (b.args, (*b.args[1::-1], *b.args[2:]))[: 1 + swaps]:
                    same = self.formulas.all(map(self._equal, a.args[::-1], args[::-1]))
                    if same.op != "const" or same.detail:
                        yield ~same | self._equal(a, b)

    def _equal(self, a: Node, b: Node) -> Node:
        a, b = self.new[a], self.new[b]
        return self.formulas.apply("eq", 0, (a, b)) if a.bits else ~(a ^ b)

    def restore(self, model: Model) -> Model:
        """Values for the original's variables, which may or may not satisfy it."""
        restored = {}
        for node in self.variables:
            value, scale = model.get(self.new[node], 0), self.scales.get(node.bits)
            restored[node] = scale.widen(value) & (1 << node.bits) - 1 if scale else value
        return restored


def by_functions(order: Sequence[Node], hard: Sequence[Node], informed: bool) -> Abstraction:
    """Keep all but the `hard` operations, and if `informed`, the lemmas about those."""
    if informed:
        claim, constants = order[-1], [node for node in order if node.op == "const"]
        order = reachable([claim & claim.formulas.all(lemmas(hard, constants))])
    return Abstraction(order, set(filter(is_hard, order)))


def by_order(order: Sequence[Node]) -> Abstraction | None:
    """Keep only how wide words compare, which a few bits can express. None if none is wide."""
    widths = {node.bits for node in order if node.bits > _NARROW_ENOUGH}
    if not widths:
        return None
    opaque = {
        node
        for node in order
        if node.op not in _ORDER_ONLY
        and (node.bits in widths or node.args[0].bits in widths or is_hard(node))
    }
    unknowns = Counter(node.bits for node in order if node.op == "var" or node in opaque)
    constants: dict[int, list[int]] = defaultdict(list)
    for node in order:
        if node.op == "const":
            constants[node.bits].append(node.detail)
    scales = {bits: _Scale(bits, constants[bits], unknowns[bits]) for bits in widths}
    return Abstraction(order, opaque, {bits: s for bits, s in scales.items() if s.bits < bits})


def lemmas(hard: Sequence[Node], constants: Sequence[Node]) -> Iterator[Node]:
    """Truths that hold for all values of these nodes' operands. `constants` are those nearby."""
    floats = [node for node in hard if node.op in float_lemmas.OPERATIONS]
    for node in hard:
        yield from float_lemmas.of_one(node, constants) if node in floats else _of_integers(node)
    for first, second in permutations(floats[:_MOST_PAIRED], 2):
        yield from float_lemmas.of_two(first, second)
    scaling = [node for node in hard if node.op in ("mul", "udiv", "sdiv")]
    for first, second in permutations(scaling[:_MOST_PAIRED], 2):
        if first.op == second.op:
            yield from _of_scaling(first, second)


def _of_scaling(a: Node, b: Node) -> Iterator[Node]:
    """Multiplying or dividing two numbers by a third keeps their order, unless it overflows."""
    n, turns = Symbolic(a.formulas).words(a.bits), (1, -1) if a.op == "mul" else (1,)
    for (x, scale), (y, other) in product(*([e.args[::turn] for turn in turns] for e in (a, b))):
        for signed in {"mul": (False, True), "udiv": (False,), "sdiv": (True,)}[a.op]:
            if scale is other:
                less = n.slt if signed else n.ult
                is_plain = less(n.const(0), scale)
                for each in (x, y) if a.op == "mul" else ():
                    is_plain &= ~n.mul_overflows(each, scale, signed)
                yield ~is_plain | less(x, y) | ~less(a, b)


def _of_overflow(n: SymbolicWords, node: Node) -> Iterator[Node]:
    """With a constant factor, it is a test of range."""
    a, factor, top = node.args[0], node.args[1].detail, 1 << n.bits - 1
    if factor and not node.detail:
        yield ~node ^ n.ult(n.const((2 * top - 1) // factor), a)
    elif 0 < factor < top:
        yield ~node ^ (n.slt(n.const((top - 1) // factor), a) | n.slt(a, n.const(-(top // factor))))


def _of_integers(node: Node) -> Iterator[Node]:
    d = Symbolic(node.formulas)
    n, a, b = d.words(node.args[0].bits), node.args[0], node.args[-1]
    if node.op in ("udiv", "urem"):
        yield ~n.ult(a, node)
    if node.op == "urem":
        rest, by_zero = n.sub(a, b), n.eq(b, n.const(0))
        yield n.ult(node, b) | by_zero
        yield by_zero | d.pick(n.ult(a, b), n.eq(node, a), ~n.ult(rest, b) | n.eq(node, rest))
        low = n.sub(b, n.const(1))  # the mask, if b is a power of two
        yield by_zero | ~n.eq(n.and_(b, low), n.const(0)) | n.eq(node, n.and_(a, low))
    if node.op == "udiv":
        yield d.pick(
            n.ult(a, b), n.eq(node, n.const(0)), ~n.ult(n.sub(a, b), b) | n.eq(node, n.const(1))
        )
    if node.op == "udiv" and any(each.op == "shl" for each in reachable([b])):
        for place in range(n.bits):
            yield ~n.eq(b, n.const(1 << place)) | n.eq(node, n.lshr(a, n.const(place)))
    for x, y in ((a, b), (b, a)) if node.op == "mul" and b.op != "const" else ():
        yield ~n.ult(x, n.const(2)) | n.eq(node, d.pick(n.eq(x, n.const(0)), x, y))
    if node.op == "sdiv":
        yield ~n.eq(a, b) | n.eq(a, n.const(0)) | n.eq(node, n.const(1))
        yield ~n.eq(n.add(a, b), n.const(0)) | n.eq(a, b) | n.eq(node, n.const(-1))
    if node.op == "mul_overflows" and b.op == "const":
        yield from _of_overflow(n, node)
    if node.op == "count_ones":
        is_zero = n.eq(a, n.const(0))
        yield ~n.ult(n.const(n.bits), node)
        yield n.eq(node, n.const(0)) ^ ~is_zero
        yield n.ult(n.const(1), node) ^ n.eq(n.and_(a, n.sub(a, n.const(1))), n.const(0))
        yield n.eq(node, n.const(n.bits)) ^ ~n.eq(a, n.const(-1))
