"""The `Domain` whose values are formulas, so that the operator table gives proofs their meaning."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir.meaning.floats import Floats
from eqsel.ir.types import Type
from eqsel.verify.smt.formulas import Formulas, Node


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

    def choose(self, bits: int) -> Node:
        return self.formulas.variable(bits)

    def relax(self, flags: int, type: Type, a: Node) -> Node:
        return self.formulas.apply("relax", type.bits, (a,), (flags, type))

    def float_op(self, name: str, type: Type, *operands: Node) -> Node:
        """Signs are taken out of the operation, so that moving one needs no float reasoning."""
        n = self.words(type.bits)
        sign = n.const(type.sign_bit)
        if name == "sub":
            name, operands = "add", (operands[0], n.xor(operands[1], sign))
        if name == "add" and sign in operands:
            return operands[operands[0] is sign]
        if name in ("mul", "div"):
            a, b = (n.and_(operand, n.const(type.sign_bit - 1)) for operand in operands)
            one = n.const(type.infinity >> 1 & type.infinity)
            size = a if b is one else self.formulas.apply("float_op", n.bits, (a, b), (name, type))
            return n.xor(size, n.and_(n.xor(*operands), sign))
        if name == "rem":
            f = Floats(self, type)
            a, b = map(f.magnitude, operands)
            size = self.formulas.apply("float_op", n.bits, (a, b), (name, type))
            invalid = ~n.ult(a, n.const(type.infinity)) | f.is_nan(b) | f.is_zero(b)
            size = self.pick(invalid, n.const(type.sign_bit - 1), self.pick(n.ult(a, b), a, size))
            return n.xor(size, n.and_(operands[0], sign))
        if name == "fma":
            operands = (*sorted(operands[:2], key=lambda node: node.index), operands[2])
        return self.formulas.apply("float_op", type.bits, operands, (name, type))

    def float_to_float(self, source: Type, target: Type, a: Node) -> Node:
        return self.formulas.apply("float_to_float", target.bits, (a,), (source, target))

    def int_to_float(self, bits: int, signed: bool, target: Type, a: Node) -> Node:
        return self.formulas.apply("int_to_float", target.bits, (a,), (bits, signed, target))

    def float_to_int(self, source: Type, bits: int, signed: bool, a: Node) -> tuple[Node, Node]:
        detail = (source, bits, signed)
        word = self.formulas.apply("float_to_int", bits, (a,), detail)
        return word, self.formulas.apply("float_fits", 0, (a,), detail)
