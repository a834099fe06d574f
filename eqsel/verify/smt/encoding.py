"""Formulas as Z3 expressions, through Z3's C interface: its Python classes cost ten times more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import z3

from eqsel.ir.types import Type
from eqsel.verify.smt.formulas import DIVISIONS, FLOAT_OPS, Node

Ast = Any

_PLAIN = {
    "not": z3.Z3_mk_not,
    "pick": z3.Z3_mk_ite,
    "eq": z3.Z3_mk_eq,
    **{
        op: getattr(z3, f"Z3_mk_bv{op.rstrip('_')}")
        for op in ("add", "sub", "mul", "and_", "or_", "xor", "shl", "lshr", "ashr", "ult", "slt")
    },
}
_ROUNDING = {"floor": "rtn", "ceil": "rtp", "round": "rna", "roundeven": "rne"}


class Encoder:
    """Expressions live as long as the context, which counts no references."""

    def __init__(self, context: Any) -> None:
        self.context = context
        self._sorts: dict[int, Any] = {0: z3.Z3_mk_bool_sort(context)}
        self._numbers: dict[tuple[int, int], Ast] = {
            (0, 0): z3.Z3_mk_false(context),
            (0, 1): z3.Z3_mk_true(context),
        }

    def make(self, name: str, *args: Any) -> Ast:
        return getattr(z3, f"Z3_mk_{name}")(self.context, *args)

    def sort(self, bits: int) -> Any:
        if bits not in self._sorts:
            self._sorts[bits] = self.make("bv_sort", bits)
        return self._sorts[bits]

    def number(self, bits: int, value: int) -> Ast:
        if (bits, value) not in self._numbers:
            self._numbers[bits, value] = self.make("numeral", str(value), self.sort(bits))
        return self._numbers[bits, value]

    def variable(self, number: int, bits: int) -> Ast:
        return self.make("const", self.make("int_symbol", number), self.sort(bits))

    def all(self, truths: Sequence[Ast]) -> Ast:
        return z3.Z3_mk_and(self.context, len(truths), (z3.Ast * len(truths))(*truths))

    def operation(self, node: Node, args: Sequence[Ast]) -> Ast:
        """Has the value that `nodes.compute` gives, even where LLVM leaves it open."""
        op = node.op
        if op in _PLAIN:
            return _PLAIN[op](self.context, *args)
        if op == "all":
            return self.all(args)
        if op == "const":
            return self.number(node.bits, node.detail)
        if op in FLOAT_OPS:
            return self._float_operation(node, args)
        bits = node.args[0].bits
        if op == "resize":
            return self._resize(args[0], bits, node.bits, node.detail)
        if op in DIVISIONS:
            zero = self.number(bits, 0)
            by_zero = args[0] if "div" in op else zero
            result = self.make(f"bv{op}", *args)
            return self.make("ite", self.make("eq", args[1], zero), by_zero, result)
        if op == "count_ones":
            return self._resize(self._count(args[0], 0, bits), bits.bit_length(), bits)
        assert op == "mul_overflows", op
        if not node.detail:
            return self.make("not", self.make("bvmul_no_overflow", *args, False))
        fits = [self.make("bvmul_no_overflow", *args, True), self.make("bvmul_no_underflow", *args)]
        return self.make("not", self.all(fits))

    def _resize(self, a: Ast, bits: int, to: int, signed: bool = False) -> Ast:
        if to <= bits:
            return self.make("extract", to - 1, 0, a)
        return self.make("sign_ext" if signed else "zero_ext", to - bits, a)

    def _count(self, a: Ast, low: int, count: int) -> Ast:
        """The ones among `count` bits, by a tree of adders that are no wider than they need be."""
        if count == 1:
            return self.make("extract", low, low, a)
        halves = ((low, count // 2), (low + count // 2, count - count // 2))
        sums = [
            self._resize(self._count(a, start, size), size.bit_length(), count.bit_length())
            for start, size in halves
        ]
        return self.make("bvadd", *sums)

    def _float_sort(self, type: Type) -> Any:
        return self.make("fpa_sort", type.exponent_bits, type.fraction_bits + 1)

    def _as_float(self, type: Type, word: Ast) -> Ast:
        return self.make("fpa_to_fp_bv", word, self._float_sort(type))

    def _float_operation(self, node: Node, args: Sequence[Ast]) -> Ast:
        make, nearest, type = self.make, self.make("fpa_rne"), node.detail[-1]
        if node.op in ("float_to_int", "float_fits"):
            return self._to_integer(node, args[0])
        if node.op == "int_to_float":
            # Z3 mishandles the narrowest integers.
            bits = node.args[0].bits
            wide = self._resize(args[0], bits, max(bits + 1, 4))
            result = make("fpa_to_fp_unsigned", nearest, wide, self._float_sort(type))
        elif node.op == "float_to_float":
            value = self._as_float(node.detail[0], args[0])
            result = make("fpa_to_fp_float", nearest, value, self._float_sort(type))
        else:
            name, values = node.detail[0], [self._as_float(type, arg) for arg in args]
            if name in _ROUNDING:
                result = make("fpa_round_to_integral", make(f"fpa_{_ROUNDING[name]}"), *values)
            else:
                result = make(f"fpa_{name}", nearest, *values)
        nan = self.number(type.bits, type.infinity | type.quiet_bit)
        return make("ite", make("fpa_is_nan", result), nan, make("fpa_to_ieee_bv", result))

    def _to_integer(self, node: Node, word: Ast) -> Ast:
        """Shift the significand into place, which needs no theory of floats."""
        (type, bits, signed), make = node.detail, self.make
        point, bias = type.fraction_bits, (1 << type.exponent_bits - 1) - 1
        wide = max(bits + point + 2, type.exponent_bits + 1)
        field = make("extract", type.bits - 2, point, word)
        exponent = self._resize(field, type.exponent_bits, wide)
        significand = make("concat", self.number(1, 1), make("extract", point - 1, 0, word))
        shift = make("bvsub", exponent, self.number(wide, bias))
        scaled = make("bvshl", self._resize(significand, point + 1, wide), shift)
        size = make("extract", point + bits + 1, point, scaled)
        size = make(
            "ite", make("bvult", exponent, self.number(wide, bias)), self.number(bits + 2, 0), size
        )
        negative = make("bvslt", word, self.number(type.bits, 0))
        whole = make("ite", negative, make("bvneg", size), size)
        result = self._resize(whole, bits + 2, bits)
        small = make("bvult", exponent, self.number(wide, bias + min(bits, bias + 1)))
        fits = self.all([small, make("eq", self._resize(result, bits, bits + 2, signed), whole)])
        return fits if node.op == "float_fits" else make("ite", fits, result, self.number(bits, 0))


def has_encoding(node: Node) -> bool:
    """Z3's remainder is not C's, and takes gigabytes; a relaxed result has no one value."""
    return node.op != "relax" and (node.op != "float_op" or node.detail[0] != "rem")


def gate_estimate(node: Node) -> int:
    """Roughly how large a circuit the operation becomes."""
    bits = max(node.bits, node.args[0].bits) if node.args else 0
    if node.op == "float_op":
        return bits * bits * (12 if node.detail[0] in ("div", "sqrt", "fma") else 4)
    if node.op in FLOAT_OPS:
        return 40 * bits
    if node.op in DIVISIONS or node.op.startswith("mul"):
        factor = node.args[1]
        if node.op == "mul" and factor.op == "const":
            return bits * int(min(factor.detail, -factor.detail % 2**bits).bit_count() + 1)
        return bits * bits * (1 if node.op == "mul" else 2)
    if node.op in ("shl", "lshr", "ashr") and node.args[1].op != "const":
        return bits * bits.bit_length()
    return bits
