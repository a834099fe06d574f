"""What proofs most often need to know of an operation that they treat as an unknown function."""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.ir.meaning.floats import Floats
from eqsel.verify.smt.formulas import Node
from eqsel.verify.smt.symbolic import Symbolic


def lemmas(node: Node) -> Iterator[Node]:
    """Truths that hold for all values of the node's operands."""
    d = Symbolic(node.formulas)
    n, a, b = d.words(node.args[0].bits), node.args[0], node.args[-1]
    if node.op in ("udiv", "urem"):
        yield ~n.ult(a, node)
    if node.op == "urem":
        yield n.ult(node, b) | n.eq(b, n.const(0))
        low = n.sub(b, n.const(1))  # the mask, if b is a power of two
        has_one_bit = n.eq(n.and_(b, low), n.const(0)) & ~n.eq(b, n.const(0))
        yield ~has_one_bit | n.eq(node, n.and_(a, low))
    if node.op == "count_ones":
        yield ~n.ult(n.const(n.bits), node)
        yield n.eq(node, n.const(0)) ^ ~n.eq(a, n.const(0))
        yield n.ult(n.const(1), node) ^ n.eq(n.and_(a, n.sub(a, n.const(1))), n.const(0))
    if node.op == "float_op" and node.detail[0] in ("add", "mul", "div"):
        yield from _float_identities(Floats(d, node.detail[1]), node)


def _float_identities(f: Floats, node: Node) -> Iterator[Node]:
    n, name, type = f.n, node.detail[0], f.type
    neutral = n.const(type.infinity >> 1 & type.infinity)
    for a, b in (node.args, node.args[::-1])[: 1 if name == "div" else 2]:
        yield ~f.is_nan(a) | f.is_nan(node)
        if name == "add":
            result = f.d.pick(f.is_zero(a), n.and_(a, b), a)
            yield ~f.is_zero(b) | f.is_nan(a) | n.eq(node, result)
        else:
            yield ~n.eq(b, neutral) | f.is_nan(a) | n.eq(node, a)
        if name == "mul":
            result = f.d.pick(f.is_infinite(a) | f.is_nan(a), f.is_nan(node), f.is_zero(node))
            yield ~f.is_zero(b) | result
