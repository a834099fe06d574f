"""The `Domain` whose values are formulas, so that the operator table gives proofs their meaning."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir.meaning.floats import Floats
from eqsel.ir.meaning.integers import is_negative
from eqsel.ir.types import Type
from eqsel.verify.smt.formulas import Formulas, Node

ROUNDINGS = ("floor", "ceil", "round", "roundeven")
# What becomes of the magnitude of a positive number, and of a negative one.
_ON_EACH_SIDE = {"floor": ("floor", "ceil"), "ceil": ("ceil", "floor"), "trunc": ("floor", "floor")}


def _binary(op: str, is_test: bool = False) -> Callable[[SymbolicWords, Node, Node], Node]:
    return lambda self, a, b: self.formulas.apply(op, 0 if is_test else self.bits, (a, b))


class SymbolicWords:
    def __init__(self, formulas: Formulas, bits: int) -> None:
        self.formulas, self.bits = formulas, bits

    add, sub, mul = _binary("add"), _binary("sub"), _binary("mul")
    udiv, urem, sdiv, srem = _binary("udiv"), _binary("urem"), _binary("sdiv"), _binary("srem")
    and_, or_, xor = _binary("and_"), _binary("or_"), _binary("xor")
    shl, lshr, ashr = _binary("shl"), _binary("lshr"), _binary("ashr")
    eq, ult, slt = _binary("eq", True), _binary("ult", True), _binary("slt", True)

    def const(self, value: int) -> Node:
        return self.formulas.const(self.bits, value)

    def mul_overflows(self, a: Node, b: Node, signed: bool) -> Node:
        return self.formulas.apply("mul_overflows", 0, (a, b), signed)

    def count_ones(self, a: Node) -> Node:
        return self.formulas.apply("count_ones", self.bits, (a,))

    def resize(self, a: Node, bits: int, signed: bool = False) -> Node:
        return self.formulas.apply("resize", bits, (a,), signed)


class Symbolic:
    """Each free choice is a new variable, and each relaxed result an unknown function."""

    signalling_wins = False

    def __init__(self, formulas: Formulas, big_endian: bool = False) -> None:
        self.formulas, self.big_endian = formulas, big_endian

    def words(self, bits: int) -> SymbolicWords:
        return SymbolicWords(self.formulas, bits)

    def truth(self, value: bool) -> Node:
        return self.formulas.true if value else self.formulas.false

    def not_(self, a: Node) -> Node:
        return self.formulas.not_(a)

    def pick(self, condition: Node, a: Node, b: Node) -> Node:
        return self.formulas.pick(condition, a, b)

    def choose(self, bits: int, part: object = None) -> Node:
        return self.formulas.variable(bits)

    def relax(self, flags: int, type: Type, a: Node) -> Node:
        return self.formulas.apply("relax", type.bits, (a,), (flags, type))

    def float_op(self, name: str, type: Type, *operands: Node) -> Node:
        """Signs are taken out of the operation, so that moving one needs no float reasoning."""
        f = Floats(self, type)
        n = self.words(type.bits)
        sign = n.const(type.sign_bit)

        def on(name: str, *args: Node) -> Node:
            return self.formulas.apply("float_op", type.bits, args, (name, type))

        if name == "sub":
            name, operands = "add", (operands[0], f.negate(operands[1]))
        if name == "add":
            return operands[operands[0] is sign] if sign in operands else on(name, *operands)
        if name == "fma":
            return on(name, *sorted(operands[:2], key=lambda node: node.index), operands[2])
        first, nan = operands[0], n.const(type.sign_bit - 1)
        a, b = f.magnitude(first), f.magnitude(operands[-1])
        if name in ("mul", "div"):
            size = a if b is f.one else f.magnitude(on(name, a, b))
            return n.xor(size, f.sign(n.xor(*operands)))
        if name == "rem":
            invalid = ~n.ult(a, n.const(type.infinity)) | f.is_nan(b) | f.is_zero(b)
            size = self.pick(invalid, nan, self.pick(n.ult(a, b), a, on(name, a, b)))
        elif name == "sqrt":
            size = self.pick(is_negative(n, first) & ~f.is_zero(a), nan, on(name, a))
        else:
            upward, downward = (on(each, a) for each in _ON_EACH_SIDE.get(name, (name, name)))
            size = self.pick(is_negative(n, first), downward, upward)
        return n.xor(f.magnitude(size), f.sign(first))

    def float_to_float(self, source: Type, target: Type, a: Node) -> Node:
        if source is target:
            return a
        f = Floats(self, source)
        detail = (source, target)
        size = self.formulas.apply("float_to_float", target.bits, (f.magnitude(a),), detail)
        return self._signed(target, size, is_negative(f.n, a))

    def int_to_float(self, bits: int, signed: bool, target: Type, a: Node) -> Node:
        n = self.words(bits)
        negative = is_negative(n, a) if signed else self.formulas.false
        whole = self.pick(negative, n.sub(n.const(0), a), a)
        size = self.formulas.apply("int_to_float", target.bits, (whole,), (bits, False, target))
        return self._signed(target, size, negative)

    def _signed(self, type: Type, size: Node, negative: Node) -> Node:
        f, n = Floats(self, type), self.words(type.bits)
        sign = self.pick(negative, n.const(type.sign_bit), n.const(0))
        return n.xor(f.magnitude(size), sign)

    def float_to_int(self, source: Type, bits: int, signed: bool, a: Node) -> tuple[Node, Node]:
        detail = (source, bits, signed)
        word = self.formulas.apply("float_to_int", bits, (a,), detail)
        return word, self.formulas.apply("float_fits", 0, (a,), detail)
