"""Words as bounded integers, where a solver sees at once that sums keep their order.

It would otherwise find that out anew for each bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import z3

from eqsel.verify.smt.encoding import Ast, Encoder
from eqsel.verify.smt.formulas import Node

_WIDE = 16


def suits_integers(order: Sequence[Node]) -> bool:
    """Whether it orders wide sums, and does nothing but what is linear."""
    wide = [node for node in order if node.args and max(node.bits, node.args[0].bits) > _WIDE]
    sums = sum(node.op in ("add", "sub") for node in wide)
    orders = sum(node.op in ("ult", "slt") for node in wide)
    return sums > 1 and orders > 2 and all(map(_is_linear, order))


def _is_linear(node: Node) -> bool:
    if not node.args or node.op in (
        "not",
        "all",
        "pick",
        "eq",
        "ult",
        "slt",
        "add",
        "sub",
        "resize",
    ):
        return True
    if len(node.args) != 2 or node.args[1].op != "const":
        return False
    value: int = node.args[1].detail
    if node.op in ("and_", "or_", "xor"):
        return (value ^ value >> 1).bit_count() <= 2  # one run of ones, or two at the ends
    return node.op in ("udiv", "urem", "shl", "lshr", "ashr") and value > 0


class LinearEncoder:
    """`bounds` gathers what must be asserted beside the formula."""

    def __init__(self, encoder: Encoder) -> None:
        self.make, self.all, self._plain = encoder.make, encoder.all, encoder
        self._sort = self.make("int_sort")
        self.bounds: list[Ast] = []

    def number(self, value: int) -> Ast:
        return self.make("numeral", str(value), self._sort)

    def variable(self, bits: int) -> Ast:
        word = self.make("fresh_const", "v", self._sort if bits else self._plain.sort(0))
        if bits:
            self.bounds += [self._at_least(word, 0), self.make("lt", word, self.number(1 << bits))]
        return word

    def operation(self, node: Node, args: Sequence[Ast]) -> Ast:
        op, make = node.op, self.make
        if op in ("not", "all", "pick", "eq") or (op == "const" and not node.bits):
            return self._plain.operation(node, args)
        if op == "const":
            return self.number(node.detail)
        if op == "var":
            return self.variable(node.bits)
        bits, a, b = node.args[0].bits, args[0], args[-1]
        if op in ("ult", "slt"):
            return make("lt", *(self._signed(x, bits) if op == "slt" else x for x in args))
        if op in ("add", "sub"):
            return self._wrapped(self._fold(op, a, b), bits)
        if op == "resize":
            if node.bits < bits:
                return self._low(a, node.bits, bits)
            return self._wrapped(self._signed(a, bits), node.bits) if node.detail else a
        return self._by_constant(op, a, node.args[1].detail, bits)

    def _by_constant(self, op: str, a: Ast, value: int, bits: int) -> Ast:
        make, number = self.make, self.number
        if op in ("udiv", "urem"):
            return make("div" if op == "udiv" else "mod", a, number(value))
        if op == "shl":
            kept = self._low(a, max(bits - value, 0), bits)
            return self._fold("mul", kept, number(1 << min(value, bits)))
        if op in ("lshr", "ashr"):
            whole = self._signed(a, bits) if op == "ashr" else a
            return self._wrapped(make("div", whole, number(1 << min(value, bits))), bits)
        # Each edge of a run of ones adds or takes off the bits below it.
        edges = [place for place in range(1, bits + 1) if (value >> place ^ value >> place - 1) & 1]
        both = number(0)
        for place in edges:
            sign = "add" if value >> place - 1 & 1 else "sub"
            both = self._fold(sign, both, self._low(a, place, bits))
        if op == "and_":
            return both
        twice = [both] * (1 + (op == "xor"))
        return self._fold("sub", self._fold("add", a, number(value)), *twice)

    def _fold(self, op: str, *args: Ast) -> Any:
        return self.make(op, len(args), (z3.Ast * len(args))(*args))

    def _at_least(self, a: Ast, value: int) -> Ast:
        return self.make("ge", a, self.number(value))

    def _less(self, a: Ast, amount: int, threshold: int) -> Ast:
        """`a`, less `amount` if it reaches `threshold`."""
        lowered = self._fold("sub", a, self.number(amount))
        return self.make("ite", self._at_least(a, threshold), lowered, a)

    def _signed(self, a: Ast, bits: int) -> Ast:
        return self._less(a, 1 << bits, 1 << bits - 1)

    def _low(self, a: Ast, count: int, bits: int) -> Ast:
        if count >= bits - 1:
            return a if count == bits else self._less(a, 1 << count, 1 << count)
        return self.make("mod", a, self.number(1 << count))

    def _wrapped(self, a: Ast, bits: int) -> Ast:
        """For a number that is less than one turn out of range."""
        raised = self._fold("add", a, self.number(1 << bits))
        return self.make("ite", self._at_least(a, 0), self._less(a, 1 << bits, 1 << bits), raised)
