"""Build the small program that shows one form at one type."""

from __future__ import annotations

import struct
from itertools import count

from eqsel.ir import flags as F
from eqsel.ir.meaning import softfloat
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, compare, constant, constant_lanes, negation, variable
from eqsel.ir.types import Type, int_type, parse_type, struct_type
from eqsel.targets.rows import Signature
from eqsel.targets.words import (
    CONSTANT_WORDS,
    operand_words,
)

_SAMPLES = {
    **{
        "0": 0,
        "1": 1,
        "-1": -1,
        "pow2": 16,
        "mask": 63,
        "tiny": 11,
        "run": 28,
        "small": 42,
        "c": 5,
    },
    **{"bigrun": 0x3FFC0, "big": 0x12345, "hugerun": 0xFFF << 40, "huge": 0x123456789AB},
}
_TESTS = {
    "icmp": "sgt",
    "sign": "slt",
    "zero": "eq",
    "nonzero": "ne",
    "below": "ult",
    "equal": "eq",
    "unequal": "ne",
    "fcmp": "ogt",
}
_WIDENED_TESTS = {
    "bit": ("zext", "icmp"),
    "smear": ("sext", "icmp"),
    "differs": ("sext", "unequal"),
    "borrow": ("zext", "below"),
    "borrows": ("sext", "below"),
}
_WITH_CONSTANT = {
    "not": ("xor", -1),
    "inc": ("add", 1),
    "offset": ("add", 21),
    "masked": ("and", 60),
    "scaled": ("shl", 2),
    "shl": ("shl", 4),
    "lshr": ("lshr", 3),
    "ashr": ("ashr", 3),
}


class NoSuchProbe(Exception):
    """The form cannot occur at the type, as `big` cannot at i8."""


class ProbeBuilder:
    """Builds one probe, with inputs named in the order that it takes them."""

    def __init__(self) -> None:
        self._numbers = count()
        self._constants = 0

    def input(self, type: Type) -> Term:
        return variable(f"%{next(self._numbers)}", type)

    def build(self, form: str, signature: Signature) -> Term:
        head, *words = form.split()
        type = signature[0]
        if head == "const":
            return self.operand(words[0], type)
        op, _, case = (head, "", "") if head in OPERATORS else head.rpartition(".")
        shape = OPERATORS[op].shape
        if len(signature) == 2:
            args = [
                self._test(word, type) if word in _TESTS else self.operand(word, type)
                for word in words
            ]
            return Term(op, signature[1], tuple(args))
        if op == "select":
            return self._select(case, words, type)
        if op.endswith(("element", "vector")):
            return self._lane_operation(op, case, words, type)
        if shape == "reduce":
            start = [self.input(type.scalar) for _ in words[1:]]
            return Term(op, type.scalar, (*start, self.input(type)))
        args = [self.operand(word, type) for word in words]
        if case == "rotate":
            args[1] = args[0]
        elif case == "distance":
            args = [apply("umax", *args), apply("umin", *args)]
        elif case == "abs":
            sign = apply("ashr", args[0], constant(type, type.bits - 1))
            args = [apply("xor", args[0], sign), sign]
        bools = int_type(1, type.lanes)
        if shape == "test":
            detail = F.PREDICATES[op][case] if case else 0x207 if op == "is.fpclass" else None
            return Term(op, bools, tuple(args), 0, detail)
        result = struct_type(type, bools) if shape == "other" else type
        return Term(op, result, tuple(args), {"edge": F.EDGE, "nnan": F.NNAN}.get(case, 0))

    def _select(self, case: str, words: list[str], type: Type) -> Term:
        if case == "whole":
            condition = self._condition(words[0], int_type(32))
        elif case != "minmax":
            condition = self._condition(words[0], type)
        yes, no = (self.operand(word, type) for word in words[1:])
        if case == "minmax":
            less = F.LESS | (F.SIGNED if words[0] == "icmp" else 0)
            condition = compare(words[0], less, yes, no)
        elif case == "step":
            yes, no = constant(type, 43), constant(type, 42)
        if yes is no:
            raise NoSuchProbe
        return Term("select", type, (condition, yes, no))

    def _lane_operation(self, op: str, case: str, words: list[str], type: Type) -> Term:
        vector, lanes = self.input(type), range(type.lanes)
        if op == "shufflevector":
            mask = {
                "prefix": list(lanes),
                "splat": [0 for _ in lanes],
                "blend": [lane + lane % 2 * type.lanes for lane in lanes],
                "permute": [lane ^ 1 for lane in lanes],
                "": [(lane ^ 1) + lane % 2 * type.lanes for lane in lanes],
            }[case]
            return Term(op, type, (vector, self.input(type)), 0, tuple(mask))
        values = [self.input(type.scalar) for _ in words[2:]]
        word = int_type(64)
        index = self.input(word) if words[-1] == "x" else constant(word, words[-1] != "0")
        return Term(op, type if values else type.scalar, (vector, *values, index))

    def _test(self, word: str, type: Type) -> Term:
        op = "fcmp" if word == "fcmp" else "icmp"
        left = self.input(type)
        right = constant(type, 0) if word in ("sign", "zero", "nonzero") else self.input(type)
        return compare(op, F.PREDICATES[op][_TESTS[word]], left, right)

    def _condition(self, word: str, like: Type) -> Term:
        """A condition that compares values shaped like those it chooses between."""
        bits = (
            like.bits if like.bits > 1 and like.lanes else 128 // like.lanes if like.lanes else 64
        )
        if word in ("fcmp", "fcmps"):
            if like.kind != "float" and bits not in (32, 64):
                raise NoSuchProbe
            scalar = parse_type("float" if bits == 32 else "double")
            compared = like if like.kind == "float" else like.shaped(scalar)
        else:
            compared = int_type(bits, like.lanes)
        if word == "sign" and like.bits > 1:
            compared = like
        bools = int_type(1, like.lanes)
        if word in ("icmps", "fcmps"):
            return apply("and", self._test(word[:-1], compared), self._test(word[:-1], compared))
        if word == "carry":
            return Term("uadd.overflow", bools, (self.input(compared), self.input(compared)))
        if word == "not":
            return negation(self.input(bools))
        return self.input(bools) if word == "x" else self._test(word, compared)

    def operand(self, word: str, type: Type) -> Term:
        if word == "x":
            return self.input(type)
        if word in CONSTANT_WORDS:
            term = self._constant(word, type)
        elif word in (*_TESTS, "icmps", "fcmps"):
            term = self._condition(word, type)
        elif word in _WIDENED_TESTS:
            cast, test = _WIDENED_TESTS[word]
            term = Term(cast, type, (self._condition(test, type),))
        elif word in ("zext", "sext"):
            if type.bits < 16 or type.bits * (type.lanes or 2) < 32:
                raise NoSuchProbe
            term = Term(word, type, (self.input(int_type(type.bits // 2, type.lanes)),))
        elif word == "computed":
            term = apply(
                "fsub" if type.kind == "float" else "sub", self.input(type), self.input(type)
            )
        elif word == "bitwise":
            term = apply("xor", self.input(type), self.input(type))
        elif word == "select":
            term = self._select("", ["icmp", "x", "x"], type)
        elif word == "neg":
            term = apply("sub", constant(type, 0), self.input(type))
        elif word in _WITH_CONSTANT:
            op, value = _WITH_CONSTANT[word]
            term = apply(op, self.input(type), constant(type, value))
        else:
            term = apply(word, *(self.input(type) for _ in range(OPERATORS[word].arity)))
        if word not in operand_words(term):
            raise NoSuchProbe
        return term

    def _constant(self, word: str, type: Type) -> Term:
        if word == "lanes":
            lanes = [(1 + lane % 5) & type.mask for lane in range(type.lanes or 1)]
            return constant_lanes(type, lanes)
        value = _SAMPLES[word]
        if word == "tiny":
            value, self._constants = value - 6 * self._constants, self._constants + 1
        elif word in ("small", "c"):  # two constants in one probe must differ
            value, self._constants = value + 31 * self._constants, self._constants + 1
        if type.kind == "float":
            if word not in ("0", "c"):
                raise NoSuchProbe
            double = int.from_bytes(struct.pack(">d", value))
            return constant(type, softfloat.convert(parse_type("double"), type, double))
        return constant(type, value)
