"""The forms that calibration measures, and the types at which it measures each."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS, Operator
from eqsel.ir.types import int_type, vector_type
from eqsel.targets.rows import Signature, parse_signature
from eqsel.targets.words import ALWAYS_FREE, COMPARISONS, CONSTANT_WORDS, OVERWRITING, VARIANTS


def _types(names: str) -> list[Signature]:
    return [parse_signature(name) for name in names.split()]


WORDS = _types("i8 i16 i32 i64")
COMMON_INTS = WORDS + _types("v2i8 v16i8 v8i16 v4i32 v2i64")
INTS = COMMON_INTS + _types("i24 i128 v2i32 v32i8 v16i16 v8i32 v4i64")
BOOLS = _types("i1 v2i1 v4i1 v8i1 v16i1")
COMMON_FLOATS = _types("f32 f64 v4f32 v2f64")
FLOATS = COMMON_FLOATS + _types("f16 f128 v2f16 v2f32 v8f32 v4f64")
COMMON_VECTORS = [signature for signature in COMMON_INTS if signature[0].lanes]
VECTORS = [signature for signature in INTS + BOOLS + FLOATS if signature[0].lanes]

_ANY_SIZE = "small big bigrun lanes"


def _forms(heads: str, *operands: str) -> list[str]:
    return [" ".join(words) for words in product(heads.split(), *map(str.split, operands))]


def _conversions(operator: Operator) -> list[Signature]:
    scalars = {"int": _types("i1 i8 i16 i24 i32 i64 i128"), "float": _types("f16 f32 f64")}
    pairs: list[Signature] = []
    for (source,), (target,) in product(
        scalars[operator.operand_kind], scalars[operator.result_kind]
    ):
        widths = {source.bits, target.bits}
        if operator.name in ("scmp", "ucmp"):
            valid = target.bits in (8, 32) and source.bits > 1
        elif source.kind == target.kind:
            valid = len(widths) == 2 and (source.bits < target.bits) == ("ext" in operator.name)
        else:
            valid = not widths & {24, 128}
        if valid:
            rare = widths & {24, 128} or "half" in (source.text, target.text)
            filling = {128 // bits for bits in widths if bits > 1}
            lanes = [] if rare else sorted(n for n in {2, *filling} if n * max(widths) <= 512)
            pairs += [(vector_type(source, n), vector_type(target, n)) for n in (0, *lanes)]
    return pairs


def _mask_conversions(sources: list[Signature]) -> list[Signature]:
    return [
        (source, int_type(bits, source.lanes))
        for (source,), bits in product(sources, (8, 16, 32, 64))
        if bits * source.lanes <= 512
    ]


def comparison_forms() -> Iterator[tuple[str, list[Signature]]]:
    for predicate in F.ICMP:
        head = f"icmp.{predicate}"
        yield f"{head} x x", INTS + BOOLS
        yield from ((form, INTS) for form in _forms(head, "x", "0 small"))
        yield from ((form, COMMON_INTS) for form in _forms(head, "x", "1 -1 big bigrun"))
        yield f"{head} x tiny", COMMON_VECTORS
        yield from (
            (form, WORDS) for form in _forms(head, "computed bitwise select zext sext", "x small")
        )
        yield from ((form, WORDS) for form in _forms(head, "x computed", "computed zext sext"))
        yield from ((form, WORDS) for form in _forms(head, "x bitwise", "bitwise"))
        yield from ((f"{head} {cast} {cast}", COMMON_INTS) for cast in ("zext", "sext"))
        if predicate in ("eq", "ne", "slt"):
            yield from ((form, COMMON_INTS) for form in _forms(head, "and sub add", "0"))
        if predicate in ("eq", "ne"):
            yield f"{head} masked 0", COMMON_INTS
    for predicate in list(F.FCMP)[1:-1]:
        yield f"fcmp.{predicate} x x", FLOATS
        yield f"fcmp.{predicate} x 0", COMMON_FLOATS


def _plain_forms() -> Iterator[tuple[str, list[Signature]]]:
    for name, operator in OPERATORS.items():
        if name in (*ALWAYS_FREE, *COMPARISONS, "bitcast", "select"):
            continue
        types = {"int": INTS, "float": FLOATS, "any": VECTORS}[operator.operand_kind]
        if operator.shape == "convert":
            types = _conversions(operator)
        elif operator.shape == "reduce":
            types = [t for t in types + (BOOLS if types is INTS else []) if t[0].lanes]
        elif name in ("and", "or", "xor", "add", "sub", "mul"):
            types = INTS + BOOLS
        elif name == "bswap":
            types = [t for t in INTS if t[0].bits % 16 == 0]
        elif operator.traps or "mul." in name or "shl." in name:
            types = [t for t in types if t[0].lanes <= 8]  # long, and alike but for the lane count
        cases = () if name == "sub" else VARIANTS.get(name, ())  # those need other prices first
        for head in (name, *(f"{name}.{case}" for case in cases)):
            yield " ".join([head, *["x"] * operator.arity]), types
    yield (
        "bitcast x",
        _types(
            "i16>f16 f16>i16 i32>f32 f32>i32 i64>f64 f64>i64 v4i32>v4f32 v4f32>v4i32 v4i32>v2i64"
            " v4f32>v2f64 v2i32>i64 i64>v2i32 v2f32>i64 i64>v2f32 v2i32>f64 f64>v2i32 v2f32>f64"
            " f64>v2f32 v4i8>i32 i32>v4i8 v4i32>i128 i128>v4i32 v4i1>i4 v16i1>i16 i4>v4i1 i16>v16i1"
        ),
    )


def _constant_forms() -> Iterator[tuple[list[str], list[Signature]]]:
    yield _forms("add", "x", f"1 -1 {_ANY_SIZE}") + _forms("sub", "0 small big", "x"), INTS
    yield _forms("sub", "x", "small big"), COMMON_INTS
    yield _forms("add and or xor", "x", "tiny") + _forms("sub", "tiny", "x"), COMMON_VECTORS
    yield _forms("and or xor", "x", f"pow2 mask run hugerun {_ANY_SIZE}"), COMMON_INTS
    yield _forms("and or xor", "x", "-1"), INTS + BOOLS
    yield _forms("shl lshr ashr", "x", "1 c lanes") + _forms("shl lshr", "1 -1", "x"), INTS
    yield _forms("mul", "x", "-1 pow2 small big"), COMMON_INTS
    yield _forms("udiv sdiv urem srem", "x", "pow2 c"), COMMON_INTS
    yield _forms("smin smax umin umax", "x", "0 1 -1 small big"), COMMON_INTS
    yield _forms("uadd.sat usub.sat sadd.sat ssub.sat", "x", "1 small"), COMMON_INTS
    yield _forms("fshl fshr fshl.rotate fshr.rotate", "x", "x", "c"), COMMON_INTS
    yield _forms("fadd fsub fmul fdiv minnum maxnum copysign", "x", "c"), FLOATS
    yield _forms("copysign", "c", "x"), FLOATS
    yield _forms("extractelement", "x", "0 c") + _forms("insertelement", "x", "x", "0 c"), VECTORS


def _select_forms() -> Iterator[tuple[list[str], list[Signature]]]:
    yield _forms("select", "x icmp", "x", "x"), INTS + BOOLS + FLOATS
    yield _forms("select", "fcmp", "x", "x"), COMMON_INTS + FLOATS
    yield _forms("select.whole", "x icmp", "x", "x"), VECTORS
    yield _forms("select.minmax", "icmp", "x", "x"), INTS
    yield _forms("select.minmax", "fcmp", "x", "x c 0"), FLOATS
    yield _forms("select.minmax", "fcmp", "c 0", "x"), FLOATS
    conditions = "x icmp fcmp"
    yield _forms("select", conditions, "x icmp fcmp", "0 -1"), BOOLS
    yield _forms("select", conditions, "0 -1", "x icmp fcmp"), BOOLS
    yield _forms("select", "x icmp", "x 0 1 -1 small", "x 0 1 -1 small")[1:], COMMON_INTS
    yield _forms("select", "x icmp", "pow2", "0") + _forms("select", "x icmp", "0", "pow2"), WORDS
    yield _forms("select.step", "x icmp", "small", "small"), COMMON_INTS
    yield _forms("select", conditions, "x 0 c", "x 0 c"), COMMON_FLOATS
    for conditions, arms, others, types in (
        ("x icmp", "tiny", "x 0 tiny", COMMON_VECTORS),
        ("x icmp", "big bigrun lanes", "x", COMMON_INTS),
        ("icmp", "inc neg not", "x", COMMON_INTS),
        ("x icmp", "computed", "x computed", COMMON_INTS + COMMON_FLOATS),
        ("sign zero nonzero below equal unequal", "0 -1", "x 0 1 -1 small", COMMON_INTS),
    ):
        pairs = _forms("select", conditions, arms, others) + _forms(
            "select", conditions, others, arms
        )
        yield list(dict.fromkeys(pairs)), types
    yield _forms("select", "icmps fcmps not carry", "x", "x"), COMMON_INTS


def _fused_forms() -> Iterator[tuple[list[str], list[Signature]]]:
    yield _forms("zext sext", "icmp"), _mask_conversions(COMMON_INTS + _types("v8i32 v4i64"))
    yield (
        _forms("zext sext", "sign zero nonzero below equal unequal"),
        _mask_conversions(COMMON_INTS),
    )
    yield _forms("zext sext", "icmps fcmps"), _mask_conversions(BOOLS)
    widenings = _types("i8>i32 i16>i32 i8>i64 i16>i64 i32>i64 v8i8>v8i16 v4i16>v4i32 v2i32>v2i64")
    yield _forms("zext sext", "computed bitwise select"), widenings
    yield _forms("trunc", "computed select"), [pair[::-1] for pair in widenings]
    yield _forms("zext sext", "fcmp"), _mask_conversions(COMMON_FLOATS)
    yield [f"{op} {test} {test}" for op in ("and", "or", "xor") for test in COMPARISONS], BOOLS
    yield _forms("xor", "icmp fcmp unequal", "-1"), BOOLS
    alike = ("zero", "nonzero", "sign", "unequal")
    yield [f"{op} {test} {test}" for op in ("and", "or") for test in alike], BOOLS
    yield _forms("and or", "unequal", "icmp"), BOOLS
    yield _forms("sub.abs sub.distance", "x", "x"), COMMON_INTS
    yield _forms("smin smax", "neg", "x"), COMMON_INTS
    yield _forms("and or xor", "x", "not"), COMMON_INTS + BOOLS
    yield _forms("add sub and or xor", "x", "scaled shl lshr ashr bit smear differs"), COMMON_INTS
    yield _forms("add sub", "x", "mul zext sext neg borrow borrows"), COMMON_INTS
    yield _forms("smin smax umin umax", "computed zext sext", "x computed small zext sext"), WORDS
    yield _forms("add", "add scaled bit smear", "small") + _forms("add", "x", "offset"), WORDS
    yield _forms("and", "lshr ashr shl zext", "mask") + _forms("lshr ashr", "shl", "c"), WORDS
    yield _forms("shl", "zext sext masked bit", "c") + _forms("sub", "0", "bit mul"), WORDS
    yield _forms("mul", "zext", "zext") + _forms("mul", "sext", "sext"), COMMON_INTS
    yield _forms("fadd fmul", "x", "fneg"), COMMON_FLOATS


def operation_forms() -> Iterator[tuple[str, list[Signature]]]:
    """All forms but the comparisons, each after those that its operands need."""
    yield from _plain_forms()
    for forms, signatures in (*_constant_forms(), *_select_forms(), *_fused_forms()):
        yield from ((form, signatures) for form in forms)


def overwriting_forms() -> Iterator[tuple[str, list[Signature]]]:
    for op in OVERWRITING:
        types = COMMON_FLOATS if op[0] == "f" else COMMON_INTS
        if op == "select":
            yield "select icmp x x", COMMON_INTS + COMMON_FLOATS
        else:
            yield from (
                (form, types) for form in _forms("icmp.sgt" if op == "icmp" else op, "x", "x c")
            )


def constant_forms() -> Iterator[tuple[str, list[Signature]]]:
    yield from ((f"const {word}", INTS + BOOLS + FLOATS) for word in CONSTANT_WORDS)
