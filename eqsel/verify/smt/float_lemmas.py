"""The classes, signs and order of float results.

`Symbolic` takes the signs out of all but sums, so the others meet magnitudes here. Those are in
the order of their bits, with NaNs above infinity.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from eqsel.ir.meaning.floats import Floats
from eqsel.ir.meaning.integers import is_negative
from eqsel.ir.types import Type
from eqsel.verify.smt.formulas import Node, compute
from eqsel.verify.smt.symbolic import ROUNDINGS, Symbolic

OPERATIONS = ("float_op", "float_to_float", "int_to_float")
_MOST_LANDMARKS = 6


def of_one(node: Node, constants: Sequence[Node]) -> Iterator[Node]:
    f = Floats(Symbolic(node.formulas), node.detail[-1])
    name = node.detail[0] if node.op == "float_op" else ""
    if _is_monotone(node):
        yield from _thresholds(f, node, constants)
    if name in _OF_ARITHMETIC:
        yield from _OF_ARITHMETIC[name](f, node, *node.args)


def of_two(a: Node, b: Node) -> Iterator[Node]:
    """It is called with each pair in both orders."""
    d = Symbolic(a.formulas)
    f, g = Floats(d, a.detail[-1]), Floats(d, b.detail[-1])
    x, y = a.args[0], b.args[0]
    if a.op == b.op and _is_monotone(a) and f.type is g.type and a.args[1:] == b.args[1:]:
        if a.op == "int_to_float":
            bits = max(x.bits, y.bits)
            x, y = (d.words(each.bits).resize(each, bits) for each in (x, y))
        if a.op == "int_to_float" or a.detail == b.detail:
            less = d.words(x.bits).ult(x, y)
            yield less | ~f.n.ult(a, b)
            yield ~(less & _is_exact(b)) | f.n.ult(a, b)
        if a.detail[0] in ROUNDINGS and b.detail[0] in ROUNDINGS:  # a whole number stays as it is
            yield ~f.n.eq(x, b) | f.n.eq(a, b)
    if a.op == b.op == "float_to_float" and a.detail == b.detail[::-1] and _widens(a):
        # Narrowing gives back what was widened, and keeps other values on their side of it.
        yield g.is_nan(x) | f.n.ult(a, y) | ~g.n.ult(x, b)
        yield g.is_nan(x) | f.n.ult(y, a) | ~g.n.ult(b, x)
    if a.op == b.op and _has_room_for(f.type, g.type):
        yield from _of_narrowing(f, a, g, b)


def _is_monotone(node: Node) -> bool:
    """Whether it never falls as its first operand rises, and any other is a constant."""
    if len(node.args) == 1:
        return True
    factor, (name, type) = node.args[1], node.detail
    return name in ("mul", "div") and factor.op == "const" and 0 < factor.detail < type.infinity


def _widens(node: Node) -> bool:
    source, target = node.detail
    return bool(
        source.exponent_bits <= target.exponent_bits
        and source.fraction_bits <= target.fraction_bits
    )


def _is_exact(node: Node) -> Node:
    """Whether a conversion is exact for its operand and all below it."""
    d, a = Symbolic(node.formulas), node.args[0]
    if node.op == "float_to_float" and _widens(node):
        return d.not_(Floats(d, node.detail[0]).is_nan(a))
    if node.op != "int_to_float":
        return d.truth(False)
    type, n = node.detail[-1], d.words(a.bits)
    bits = min(type.fraction_bits + 1, (1 << type.exponent_bits - 1) - 1)
    return d.truth(True) if a.bits <= bits else ~n.ult(n.const(1 << bits), a)


def _thresholds(f: Floats, node: Node, constants: Sequence[Node]) -> Iterator[Node]:
    """Where the result crosses zero, infinity, and each constant that it may be compared with."""
    a, type = node.args[0], f.type
    n, others = f.d.words(a.bits), tuple(arg.detail for arg in node.args[1:])
    end = 1 << a.bits - (node.op != "int_to_float")

    def landmarks(bits: int, mask: int) -> list[int]:
        return [each.detail & mask for each in constants if each.bits == bits]

    results = landmarks(node.bits, type.sign_bit - 1)
    operands = landmarks(a.bits, end - 1)
    if node.op == "int_to_float":  # a signed operand has lost its sign
        operands += [-each % end for each in operands]
    results += [compute(node.op, node.bits, a.bits, node.detail, [x, *others]) for x in operands]
    finite = [each for each in dict.fromkeys(results) if 0 < each < type.infinity]
    yield ~f.n.ult(f.n.const(type.infinity | type.quiet_bit), node)
    for landmark in (0, type.infinity, *finite[:_MOST_LANDMARKS]):
        for level in range(max(landmark, 1), landmark + 2):
            least = _least_reaching(level, end, node.op, node.bits, a.bits, node.detail, others)
            below = f.d.truth(True) if least == end else n.ult(a, n.const(least))
            yield ~below ^ f.n.ult(node, f.n.const(level))


@lru_cache(maxsize=1 << 12)
def _least_reaching(
    level: int, end: int, op: str, bits: int, operand_bits: int, detail: Any, rest: tuple[int, ...]
) -> int:
    low, high = 0, end  # these can be too large for the bisect module
    while low < high:
        middle = (low + high) // 2
        reaches = compute(op, bits, operand_bits, detail, [middle, *rest]) >= level
        low, high = (low, middle) if reaches else (middle + 1, high)
    return low


def _of_sum(f: Floats, node: Node, a: Node, b: Node) -> Iterator[Node]:
    n = f.n
    opposed = is_negative(n, a) ^ is_negative(n, b)
    cancels = opposed & n.eq(f.magnitude(a), f.magnitude(b))
    invalid = f.is_nan(a) | f.is_nan(b) | cancels & f.is_infinite(a)
    yield ~invalid ^ f.is_nan(node)
    yield invalid | ~cancels | n.eq(node, n.const(0))
    yield ~f.is_zero(node) | n.eq(f.magnitude(a), f.magnitude(b)) & (opposed | f.is_zero(a))
    for x, y in ((a, b), (b, a)):
        size, sum_size = f.magnitude(x), f.magnitude(node)
        leads = ~invalid & ~cancels & ~n.ult(size, f.magnitude(y))
        yield ~leads | ~(is_negative(n, node) ^ is_negative(n, x))
        yield ~leads | ~f.d.pick(opposed, n.ult(size, sum_size), n.ult(sum_size, size))
        yield ~leads | ~(f.is_zero(y) | f.is_infinite(x)) | n.eq(node, x)


def _of_product(f: Floats, node: Node, a: Node, b: Node) -> Iterator[Node]:
    n, one = f.n, f.one
    invalid = f.is_nan(a) | f.is_nan(b)
    invalid |= f.is_zero(a) & f.is_infinite(b) | f.is_infinite(a) & f.is_zero(b)
    yield ~invalid ^ f.is_nan(node)
    for x, y in ((a, b), (b, a)):
        yield invalid | ~(f.is_zero(x) | f.is_infinite(x)) | n.eq(node, x)
        yield invalid | n.ult(one, y) | ~n.ult(x, node)
        yield invalid | n.ult(y, one) | ~n.ult(node, x)


def _of_quotient(f: Floats, node: Node, a: Node, b: Node) -> Iterator[Node]:
    n, one = f.n, f.one
    is_extreme = f.is_zero(a) | f.is_infinite(a)
    invalid = f.is_nan(a) | f.is_nan(b) | is_extreme & n.eq(a, b)
    yield ~invalid ^ f.is_nan(node)
    yield invalid | ~(is_extreme | n.eq(b, one)) | n.eq(node, a)
    yield invalid | ~f.is_zero(b) | f.is_infinite(node)
    yield invalid | ~f.is_infinite(b) | f.is_zero(node)
    yield invalid | n.ult(a, b) | ~n.ult(node, one)
    yield invalid | n.ult(b, a) | ~n.ult(one, node)


def _of_remainder(f: Floats, node: Node, a: Node, b: Node) -> Iterator[Node]:
    is_valid = f.n.ult(a, f.n.const(f.type.infinity)) & ~f.is_nan(b) & ~f.is_zero(b)
    yield ~is_valid | f.n.ult(node, b)


def _of_fused(f: Floats, node: Node, a: Node, b: Node, c: Node) -> Iterator[Node]:
    n, formulas = f.n, node.formulas
    has_nan = formulas.any(map(f.is_nan, node.args))
    yield ~has_nan | f.is_nan(node)
    yield ~f.is_nan(node) | has_nan | f.is_infinite(a) | f.is_infinite(b)
    opposed = is_negative(n, a) ^ is_negative(n, b) ^ is_negative(n, c)
    yield opposed | f.is_nan(node) | ~(is_negative(n, node) ^ is_negative(n, c))
    rises = ~(is_negative(n, a) ^ is_negative(n, b))
    yield f.is_nan(node) | ~f.d.pick(rises, f.less(node, c), f.less(c, node))


_OF_ARITHMETIC: dict[str, Any] = {
    "floor": lambda f, node, a: [f.is_nan(a) | ~f.n.ult(a, node)],
    "ceil": lambda f, node, a: [f.is_nan(a) | ~f.n.ult(node, a)],
    "add": _of_sum,
    "mul": _of_product,
    "div": _of_quotient,
    "rem": _of_remainder,
    "fma": _of_fused,
}


def _has_room_for(wide: Type, narrow: Type) -> bool:
    """Whether rounding to `wide` and then to `narrow` is as good as rounding once."""
    has_range = wide.exponent_bits >= narrow.exponent_bits + 2
    return has_range and wide.fraction_bits + 1 >= 2 * (narrow.fraction_bits + 1) + 2


def _of_narrowing(f: Floats, wide: Node, g: Floats, narrow: Node) -> Iterator[Node]:
    """The same operation on the same numbers, in two formats."""
    d, formulas = f.d, wide.formulas
    if wide.op == "int_to_float":
        if wide.args[0].bits == narrow.args[0].bits:
            same = d.words(wide.args[0].bits).eq(wide.args[0], narrow.args[0]) & _is_exact(narrow)
            yield ~same | f.n.eq(wide, d.float_to_float(g.type, f.type, narrow))
            yield ~same | g.n.eq(narrow, d.float_to_float(f.type, g.type, wide))
    elif wide.op == "float_op" and wide.detail[0] == narrow.detail[0] not in ("fma", "rem"):
        operands = [d.float_to_float(g.type, f.type, arg) for arg in narrow.args]
        agrees = g.n.eq(narrow, d.float_to_float(f.type, g.type, wide))
        if wide.detail[0] in ROUNDINGS:
            agrees &= f.n.eq(wide, d.float_to_float(g.type, f.type, narrow))
        for order in (operands, operands[::-1])[: 1 + (wide.detail[0] in ("add", "mul"))]:
            yield ~formulas.all(map(f.n.eq, wide.args, order)) | agrees
