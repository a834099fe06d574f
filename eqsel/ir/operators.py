"""The operator table: syntax, typing, flags, hazards and meaning, one row for each operator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from eqsel.ir import flags as F
from eqsel.ir.meaning import floats, lanes
from eqsel.ir.meaning import integers as ints
from eqsel.ir.meaning.lanes import ValueMeaning, lanewise
from eqsel.ir.terms import Term, compare

# How the result's type follows from the operands'.
Shape = Literal[
    "same",  # operands and result share one type
    "test",  # operands share a type; the result is a bool for each lane
    "convert",  # operands share a type; the result has its own scalar type and as many lanes
    "select",
    "reduce",  # the result is one lane of the last operand
    "other",  # lane and aggregate operations
]


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    shape: Shape
    meaning: ValueMeaning
    operand_kind: str = "int"  # "int", "float" or "any"
    result_kind: str = ""  # of a conversion
    flags: int = 0  # those it may carry
    intrinsic: str = ""  # its name after `llvm.`, unless it is an instruction
    commutative: bool = False
    traps: bool = False
    # With no flags and defined operands, it may still give poison, or one of several results.
    hazard: Literal["", "shift", "lane", "poison", "choice"] = ""

    @property
    def is_strict(self) -> bool:
        """Whether each result lane is poison whenever that lane of any operand is."""
        is_lanewise = self.shape in ("same", "test", "convert") or self.name == "ptradd"
        return is_lanewise and self.name != "freeze"


ASSOCIATIVE = ("add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax")
OPERATORS: dict[str, Operator] = {}


def _define(name: str, arity: int, shape: Shape, meaning: ValueMeaning, **rest: object) -> None:
    OPERATORS[name] = Operator(name, arity, shape, meaning, **rest)  # type: ignore[arg-type]


def _integer(name: str, arity: int, meaning: ints.Meaning, **rest: object) -> None:
    _define(name, arity, "same", lanewise(meaning), **rest)


def _float(name: str, arity: int, meaning: ints.Meaning, **rest: object) -> None:
    options = {"operand_kind": "float", "flags": F.FAST, "hazard": "choice", **rest}
    _define(name, arity, "same", lanewise(meaning), **options)


def _cast(name: str, source: str, target: str, meaning: ints.Meaning, **rest: object) -> None:
    _define(name, 1, "convert", lanewise(meaning), operand_kind=source, result_kind=target, **rest)


def _reduce(name: str, step: ints.Meaning, arity: int = 1, **rest: object) -> None:
    name = f"reduce.{name}"
    _define(name, arity, "reduce", lanes.reduction(step), intrinsic=f"vector.{name}", **rest)


def _define_integer_operators() -> None:
    wraps = F.NUW | F.NSW
    for op in ("add", "sub", "mul"):
        _integer(op, 2, ints.wrapping(op), flags=wraps, commutative=op != "sub")
    _integer("shl", 2, ints.wrapping("shl"), flags=wraps, hazard="shift")
    for op in ("lshr", "ashr"):
        _integer(op, 2, ints.shift_right(op), flags=F.EXACT, hazard="shift")
    for op in ("udiv", "sdiv", "urem", "srem"):
        _integer(op, 2, ints.division(op), flags=F.EXACT if "div" in op else 0, traps=True)
    _integer("and", 2, ints.bitwise("and_"), commutative=True)
    _integer("or", 2, ints.bitwise("or_"), commutative=True, flags=F.DISJOINT)
    _integer("xor", 2, ints.bitwise("xor"), commutative=True)
    _define("icmp", 2, "test", lanewise(ints.icmp), flags=F.SAMESIGN)
    _integer("abs", 1, ints.absolute, intrinsic="abs", flags=F.EDGE)
    _integer("ctpop", 1, ints.ctpop, intrinsic="ctpop")
    _integer("ctlz", 1, ints.count_zeros(leading=True), intrinsic="ctlz", flags=F.EDGE)
    _integer("cttz", 1, ints.count_zeros(leading=False), intrinsic="cttz", flags=F.EDGE)
    _integer("bswap", 1, ints.reverse(8), intrinsic="bswap")
    _integer("bitreverse", 1, ints.reverse(1), intrinsic="bitreverse")
    _integer("fshl", 3, ints.funnel(left=True), intrinsic="fshl")
    _integer("fshr", 3, ints.funnel(left=False), intrinsic="fshr")
    for op in ("add", "mul"):
        _reduce(op, ints.wrapping(op))
    for op, method in (("and", "and_"), ("or", "or_"), ("xor", "xor")):
        _reduce(op, ints.bitwise(method))


def _define_signed_pair(prefix: str) -> None:
    signed = prefix == "s"
    for op in ("min", "max"):
        name, meaning = prefix + op, ints.extreme(signed, least=op == "min")
        _integer(name, 2, meaning, intrinsic=name, commutative=True)
        _reduce(name, meaning)
    for op in ("add", "sub", "shl"):
        name, hazard = f"{prefix}{op}.sat", "shift" if op == "shl" else ""
        meaning = ints.saturating(op, signed)
        _integer(name, 2, meaning, intrinsic=name, commutative=op == "add", hazard=hazard)
    for op in ("add", "sub", "mul"):
        name = f"{prefix}{op}.with.overflow"
        _define(name, 2, "other", lanes.with_overflow(op, signed), intrinsic=name)
        # The second field alone, so that rules and costs need no structs.
        bit = lanewise(ints.overflow_bit(op, signed))
        _define(f"{prefix}{op}.overflow", 2, "test", bit, commutative=op != "sub")
    name, order = f"{prefix}cmp", lanewise(ints.three_way(signed))
    _define(name, 2, "convert", order, result_kind="int", intrinsic=name)
    nonnegative = 0 if signed else F.NNEG
    _cast("sext" if signed else "zext", "int", "int", ints.extend(signed), flags=nonnegative)
    _cast(f"{prefix}itofp", "int", "float", floats.from_int(signed), flags=nonnegative)
    _cast(f"fpto{prefix}i", "float", "int", floats.to_int(signed, False), hazard="poison")
    name = f"fpto{prefix}i.sat"
    _cast(name, "float", "int", floats.to_int(signed, True), intrinsic=name)


def _define_float_operators() -> None:
    for op in ("add", "sub", "mul", "div", "rem"):
        _float(f"f{op}", 2, floats.arithmetic(op), commutative=op in ("add", "mul"))
    _float("fneg", 1, floats.fneg, hazard="")
    _float("fabs", 1, floats.fabs, intrinsic="fabs", hazard="")
    _float("copysign", 2, floats.copysign, intrinsic="copysign", hazard="")
    _float("fma", 3, floats.arithmetic("fma"), intrinsic="fma")
    _float("fmuladd", 3, floats.fmuladd, intrinsic="fmuladd")
    _float("canonicalize", 1, floats.canonicalize, intrinsic="canonicalize")
    for op in ("sqrt", "floor", "ceil", "round", "roundeven"):
        _float(op, 1, floats.arithmetic(op), intrinsic=op)
    for op in ("rint", "nearbyint"):
        _float(op, 1, floats.arithmetic("roundeven"), intrinsic=op)
    _float("ftrunc", 1, floats.arithmetic("trunc"), intrinsic="trunc")
    loose = {"operand_kind": "float", "flags": F.FAST, "hazard": "choice"}
    for op in ("min", "max"):
        for suffix in ("num", "imum", "imumnum"):
            meaning = floats.extreme(op == "min", suffix != "num", nan_wins=suffix == "imum")
            _float(op + suffix, 2, meaning, intrinsic=op + suffix, commutative=True)
            if suffix != "imumnum":
                _reduce(f"f{op}{suffix.removeprefix('num')}", meaning, 1, **loose)
    for op in ("add", "mul"):
        _reduce(f"f{op}", floats.arithmetic(op), 2, **loose)
    for op in ("fpext", "fptrunc"):
        _cast(op, "float", "float", floats.convert, flags=F.FAST, hazard="choice")
    _define("fcmp", 2, "test", lanewise(floats.fcmp), operand_kind="float", flags=F.FAST)
    classify = lanewise(floats.is_fpclass)
    _define("is.fpclass", 1, "test", classify, operand_kind="float", intrinsic="is.fpclass")


_define_integer_operators()
_define_signed_pair("s")
_define_signed_pair("u")
_define_float_operators()
_cast("trunc", "int", "int", ints.trunc, flags=F.NUW | F.NSW)
_define("select", 3, "select", lanes.select, operand_kind="any", flags=F.FAST)
_define("freeze", 1, "same", lanes.freeze, operand_kind="any", hazard="choice")
_define("ptradd", 2, "other", lanewise(ints.wrapping("add")), operand_kind="any")
_define("bitcast", 1, "other", lanes.bitcast, operand_kind="any")
_define("extractelement", 2, "other", lanes.extractelement, operand_kind="any", hazard="lane")
_define("insertelement", 3, "other", lanes.insertelement, operand_kind="any", hazard="lane")
_define("shufflevector", 2, "other", lanes.shufflevector, operand_kind="any", hazard="lane")
_define("extractvalue", 1, "other", lanes.extractvalue, operand_kind="any")
_define("insertvalue", 2, "other", lanes.insertvalue, operand_kind="any")

INTRINSICS = {op.intrinsic: op for op in OPERATORS.values() if op.intrinsic}
CASTS = {"bitcast"} | {
    op.name for op in OPERATORS.values() if op.shape == "convert" and not op.intrinsic
}


def commuted(term: Term) -> Term | None:
    """The same operation with its two operands exchanged, if it can be written that way."""
    if term.op in F.PREDICATES:
        return compare(term.op, F.swapped(term.detail), term.args[1], term.args[0], term.flags)
    return term.with_args(term.args[::-1]) if OPERATORS[term.op].commutative else None


def can_trap(term: Term) -> bool:
    """Whether executing this one operation can be undefined behaviour."""
    if not term.args or not OPERATORS[term.op].traps:
        return False
    unsafe = (0, term.type.mask) if term.op[0] == "s" else (0,)
    divisor = term.args[1]
    return divisor.op != "const" or any(
        not isinstance(lane, int) or lane in unsafe for lane in divisor.detail
    )


def can_make_poison(term: Term) -> bool:
    """Whether this one operation can give poison or undef from defined operands."""
    if term.op == "input":
        return not term.detail.noundef
    if term.op == "const":
        return not all(isinstance(lane, int) for lane in term.detail)
    if term.flags & ~(F.NSZ | F.RELAXED):
        return True
    hazard = OPERATORS[term.op].hazard
    if term.op == "shufflevector":
        return -1 in term.detail
    if hazard in ("shift", "lane"):
        limit = term.type.bits if hazard == "shift" else term.args[0].type.lanes
        amount = term.args[-1]
        return amount.op != "const" or not all(
            isinstance(lane, int) and lane < limit for lane in amount.detail
        )
    return hazard == "poison"
