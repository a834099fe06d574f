"""Builds formulas, sharing equal nodes and simplifying as it goes.

Many proofs end here, without a solver: the formula for "they differ" folds to false.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from eqsel.ir.meaning.concrete import Concrete

_COMMUTATIVE = {"add", "mul", "and_", "or_", "xor", "eq", "mul_overflows"}
_ZERO_IS_NEUTRAL = {"add", "or_", "xor", "shl", "lshr", "ashr"}
_LIFTED = {"add", "sub", "mul", "and_", "or_", "xor", "shl", "lshr", "ashr", "eq", "ult", "slt"}
TESTS = ("eq", "ult", "slt", "mul_overflows")
FLOAT_OPS = ("float_op", "float_to_float", "int_to_float", "float_to_int", "float_fits")
DIVISIONS = ("udiv", "urem", "sdiv", "srem")

_CONCRETE = Concrete()


def compute(op: str, bits: int, operand_bits: int, detail: Any, values: Sequence[int]) -> int:
    """One operation on words. Relaxed results are exact, and each NaN is the preferred one."""
    if op == "relax":
        return values[0]
    if op == "resize":
        return _CONCRETE.words(operand_bits).resize(values[0], bits, detail)
    if op not in FLOAT_OPS:
        extra = () if detail is None else (detail,)
        return int(getattr(_CONCRETE.words(operand_bits), op)(*values, *extra))
    if op in ("float_to_int", "float_fits"):
        word, fits = _CONCRETE.float_to_int(*detail, values[0])  # type: ignore[call-arg]
        return int(fits) if op == "float_fits" else word * fits
    word, type = getattr(_CONCRETE, op)(*detail, *values), detail[-1]
    return int(type.infinity | type.quiet_bit if word & ~type.sign_bit > type.infinity else word)


class Node:
    """A word, or a truth when `bits` is 0. `op` is const, var, not, all (of two truths), pick,
    or the name of a method of `Words` or `Domain`; `detail` holds what else that method takes."""

    __slots__ = ("args", "bits", "detail", "formulas", "index", "op")

    def __init__(
        self, formulas: Formulas, op: str, bits: int, args: tuple[Node, ...], detail: Any
    ) -> None:
        self.formulas, self.op, self.bits, self.args, self.detail = formulas, op, bits, args, detail
        self.index = len(formulas.table)  # above those of its operands

    def __and__(self, other: Node) -> Node:
        return self.formulas.both(self, other)

    def __or__(self, other: Node) -> Node:
        return ~self.formulas.both(~self, ~other)

    def __xor__(self, other: Node) -> Node:
        return self.formulas.pick(self, ~other, other)

    def __invert__(self) -> Node:
        return self.formulas.not_(self)


_BITWISE = {"and_": Node.__and__, "or_": Node.__or__, "xor": Node.__xor__}
Model = dict[Node, int]  # a variable that is left out is zero


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Each node under `roots` once, operands first."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=attrgetter("index"))


def run(order: Sequence[Node], model: Mapping[Node, int]) -> Model:
    """The value of each node of `order`, which lists operands first."""
    values: Model = {}
    for node in order:
        op, args = node.op, node.args
        if op == "all":
            value = values[args[0]] & values[args[1]]
        elif op == "not":
            value = values[args[0]] ^ 1
        elif op == "pick":
            value = values[args[1] if values[args[0]] else args[2]]
        elif op == "const":
            value = node.detail
        elif op == "var":
            value = model.get(node, 0)
        else:
            value = compute(op, node.bits, args[0].bits, node.detail, [values[a] for a in args])
        values[node] = value
    return values


def is_commutative(op: str, detail: Any) -> bool:
    return op in _COMMUTATIVE or (op == "float_op" and detail[0] in ("add", "mul"))


class Formulas:
    def __init__(self) -> None:
        self.table: dict[tuple[Any, ...], Node] = {}
        self.false, self.true = self.const(0, 0), self.const(0, 1)

    def _node(self, op: str, bits: int, args: tuple[Node, ...], detail: Any = None) -> Node:
        key = (op, bits, args, detail)
        node = self.table.get(key)
        if node is None:
            node = self.table[key] = Node(self, op, bits, args, detail)
        return node

    def const(self, bits: int, value: int) -> Node:
        return self._node("const", bits, (), value & (1 << (bits or 1)) - 1)

    def variable(self, bits: int) -> Node:
        return self._node("var", bits, (), len(self.table))

    def not_(self, a: Node) -> Node:
        if a.op == "not":
            return a.args[0]
        if a.op == "const":
            return self.false if a.detail else self.true
        return self._node("not", 0, (a,))

    def both(self, a: Node, b: Node) -> Node:
        if a.index > b.index:
            a, b = b, a
        if a.op == "const":
            return b if a.detail else a
        if a is b or (b.op == "all" and a in b.args):
            return b
        if b.op == "not" and b.args[0] is a:
            return self.false
        return self._node("all", 0, (a, b))

    def all(self, truths: Iterable[Node]) -> Node:
        result = self.true
        for truth in truths:
            result = self.both(result, truth)
        return result

    def any(self, truths: Iterable[Node]) -> Node:
        return ~self.all(~truth for truth in truths)

    def pick(self, condition: Node, a: Node, b: Node) -> Node:
        if condition.op == "const":
            return a if condition.detail else b
        if condition.op == "not":
            condition, a, b = condition.args[0], b, a
        if a.op == "pick" and a.args[0] is condition:
            a = a.args[1]
        if b.op == "pick" and b.args[0] is condition:
            b = b.args[2]
        if a is b:
            return a
        if not a.bits:
            if a.op == "const":
                return condition | b if a.detail else ~condition & b
            if b.op == "const":
                return ~condition | a if b.detail else condition & a
        return self._node("pick", a.bits, (condition, a, b))

    def apply(self, op: str, bits: int, args: tuple[Node, ...], detail: Any = None) -> Node:
        """An operation on words, whose result has `bits` bits or is a truth."""
        a, b = args[0], args[-1]
        if a.op == "const":
            if op != "relax" and all(arg.op == "const" for arg in args):
                values = [arg.detail for arg in args]
                return self.const(bits, compute(op, bits, a.bits, detail, values))
            if is_commutative(op, detail):
                a, b = args = b, a
        elif a.index > b.index and b.op != "const" and is_commutative(op, detail):
            a, b = args = b, a
        if bits == 1 and op in _BITWISE:
            return self.as_bit(_BITWISE[op](self.is_set(a), self.is_set(b)))
        if (simpler := self._lift(op, bits, args, detail)) is not None:
            return simpler
        if len(args) == 2 and (simpler := self._binary(op, a, b)) is not None:
            return simpler
        if op == "resize":
            if bits == a.bits:
                return a
            detail = detail and bits > a.bits
            if a.op == "resize" and self._resizes_merge(a, bits, detail):
                return self.apply(op, bits, a.args, a.detail)
        return self._node(op, bits, args, detail)

    @staticmethod
    def _resizes_merge(inner: Node, bits: int, signed: bool) -> bool:
        widened = inner.bits > inner.args[0].bits
        return bits < inner.bits or (widened and (signed or not inner.detail))

    def is_set(self, bit: Node) -> Node:
        return self.apply("eq", 0, (bit, self.const(1, 1)))

    def as_bit(self, truth: Node) -> Node:
        return self.pick(truth, self.const(1, 1), self.const(1, 0))

    def _lift(self, op: str, bits: int, args: tuple[Node, ...], detail: Any) -> Node | None:
        """Do an operation in each arm of a pick between constants, where it can fold."""
        for picked in args:
            if picked.op == "pick" and picked.args[1].op == picked.args[2].op == "const":
                break
        else:
            return None
        if op not in _LIFTED and any(arg.op != "const" and arg is not picked for arg in args):
            return None
        a, b = (
            self.apply(op, bits, tuple([arm if arg is picked else arg for arg in args]), detail)
            for arm in picked.args[1:]
        )
        return self.pick(picked.args[0], a, b)

    def _binary(self, op: str, a: Node, b: Node) -> Node | None:
        bits = a.bits
        if a is b:
            if op in ("eq", "ult", "slt"):
                return self.true if op == "eq" else self.false
            if op in ("and_", "or_", "sub", "xor"):
                return a if op.endswith("_") else self.const(bits, 0)
        if op in ("eq", "ult", "slt") and (narrower := self._compare_unextended(op, a, b)):
            return narrower
        if op in ("ult", "slt") and a.op == "add" and a.args[0] is b and a.args[1].op == "const":
            # The sum is the lesser exactly when b is past this limit.
            step, top = a.args[1].detail, 1 << bits - 1 if op == "slt" else 0
            return self.apply(op, 0, (self.const(bits, top - 1 - step), b))
        if b.op != "const":
            for flipped, other in ((a, b), (b, a)) if op == "xor" else ():
                if flipped.op == "xor" and flipped.args[1].op == "const":
                    inner = self.apply(op, bits, (flipped.args[0], other))
                    return self.apply(op, bits, (inner, flipped.args[1]))
            return None
        value, ones = b.detail, (1 << bits) - 1
        if op == "sub":
            return self.apply("add", bits, (a, self.const(bits, -value)))
        if value == 0:
            if op in _ZERO_IS_NEUTRAL:
                return a
            if op in ("mul", "and_"):
                return b
            if op in ("ult", "mul_overflows"):
                return self.false
            if op == "eq" and bits == 1:
                return ~self.is_set(a)
        elif value == ones and op in ("and_", "or_"):
            return a if op == "and_" else b
        elif value & value - 1 == 0 and op in ("mul", "udiv", "urem"):
            if op == "urem":
                return self.apply("and_", bits, (a, self.const(bits, value - 1)))
            amount = self.const(bits, value.bit_length() - 1)
            return self.apply("shl" if op == "mul" else "lshr", bits, (a, amount))
        if op == "and_" and a.op in ("or_", "xor"):
            for kept, masked in (a.args, a.args[::-1]):
                mask = masked.args[1] if masked.op == "and_" else masked
                if mask.op == "const" and not mask.detail & value:
                    return self.apply(op, bits, (kept, b))
        if op == a.op and op in ("add", "and_", "or_", "xor") and a.args[1].op == "const":
            return self.apply(op, bits, (a.args[0], self.apply(op, bits, (a.args[1], b))))
        return None

    def _compare_unextended(self, op: str, a: Node, b: Node) -> Node | None:
        """Compare two extended words, or one and a constant in its range, as they were before."""
        wide = a if a.op == "resize" else b
        if wide.op != "resize" or wide.bits < wide.args[0].bits:
            return None
        bits, signed, narrow = wide.args[0].bits, wide.detail, []
        for side in (a, b):
            short = (
                self.apply("resize", bits, (side,), False)
                if side.op in ("const", "resize")
                else None
            )
            if not short or self.apply("resize", wide.bits, (short,), signed) is not side:
                return None
            narrow.append(short)
        return self.apply("ult" if op == "slt" and not signed else op, 0, tuple(narrow))

    def substitute(self, root: Node, replacements: Mapping[Node, Node]) -> Node:
        return self.rebuild(reachable([root]), replacements)

    def rebuild(self, order: Sequence[Node], replacements: Mapping[Node, Node]) -> Node:
        """The last node of `order` with these nodes replaced, simplified afresh."""
        new = dict(replacements)
        for node in order:
            if node in new or new.keys().isdisjoint(node.args):
                continue
            new[node] = self.with_args(node, tuple([new.get(arg, arg) for arg in node.args]))
        return new.get(order[-1], order[-1])

    def with_args(self, node: Node, args: tuple[Node, ...]) -> Node:
        if args == node.args:
            return node
        if node.op == "all":
            return self.both(*args)
        if node.op == "not":
            return self.not_(*args)
        if node.op == "pick":
            return self.pick(*args)
        return self.apply(node.op, node.bits, args, node.detail)


def is_hard(node: Node) -> bool:
    """Whether a solver does better to know nothing of this operation but that it is a function."""
    if node.op in ("mul", "mul_overflows"):
        factor = node.args[1]
        simple = factor.op == "const" and min(factor.detail, -factor.detail % 2**factor.bits) < 16
        return factor.bits > 4 and not simple
    if node.op in DIVISIONS or node.op == "count_ones":
        return node.bits > 4
    if node.op in ("shl", "lshr", "ashr"):
        return node.bits > 64 and node.args[1].op != "const"
    return "float" in node.op or node.op == "relax"
