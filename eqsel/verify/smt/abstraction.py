"""Weaker formulas that are quicker to solve. When one has no model, neither has the original."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

from eqsel.verify.smt.formulas import Model, Node, is_commutative, is_hard, reachable
from eqsel.verify.smt.lemmas import lemmas
from eqsel.verify.verdict import Undecided

_ORDER_ONLY = ("const", "var", "pick", "eq", "ult", "slt")
_NARROW_ENOUGH = 7
_MOST_PAIRS = 1000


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
