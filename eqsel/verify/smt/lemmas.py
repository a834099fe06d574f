"""What proofs most often need to know of an operation that they treat as an unknown function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations, product

from eqsel.verify.smt import float_lemmas
from eqsel.verify.smt.formulas import Node, reachable
from eqsel.verify.smt.symbolic import Symbolic, SymbolicWords

_MOST_PAIRED = 12


def lemmas(hard: Sequence[Node], constants: Sequence[Node]) -> Iterator[Node]:
    """Truths that hold for all values of these nodes' operands. `constants` are those nearby."""
    floats = [node for node in hard if node.op in float_lemmas.OPERATIONS]
    for node in hard:
        yield from float_lemmas.of_one(node, constants) if node in floats else _of_integers(node)
    for first, second in permutations(floats[:_MOST_PAIRED], 2):
        yield from float_lemmas.of_two(first, second)
    scaling = [node for node in hard if node.op in ("mul", "udiv", "sdiv")]
    for first, second in permutations(scaling[:_MOST_PAIRED], 2):
        if first.op == second.op:
            yield from _of_scaling(first, second)


def _of_scaling(a: Node, b: Node) -> Iterator[Node]:
    """Multiplying or dividing two numbers by a third keeps their order, unless it overflows."""
    n, turns = Symbolic(a.formulas).words(a.bits), (1, -1) if a.op == "mul" else (1,)
    for (x, scale), (y, other) in product(*([e.args[::turn] for turn in turns] for e in (a, b))):
        for signed in {"mul": (False, True), "udiv": (False,), "sdiv": (True,)}[a.op]:
            if scale is other:
                less = n.slt if signed else n.ult
                is_plain = less(n.const(0), scale)
                for each in (x, y) if a.op == "mul" else ():
                    is_plain &= ~n.mul_overflows(each, scale, signed)
                yield ~is_plain | less(x, y) | ~less(a, b)


def _of_overflow(n: SymbolicWords, node: Node) -> Iterator[Node]:
    """With a constant factor, it is a test of range."""
    a, factor, top = node.args[0], node.args[1].detail, 1 << n.bits - 1
    if factor and not node.detail:
        yield ~node ^ n.ult(n.const((2 * top - 1) // factor), a)
    elif 0 < factor < top:
        yield ~node ^ (n.slt(n.const((top - 1) // factor), a) | n.slt(a, n.const(-(top // factor))))


def _of_integers(node: Node) -> Iterator[Node]:
    d = Symbolic(node.formulas)
    n, a, b = d.words(node.args[0].bits), node.args[0], node.args[-1]
    if node.op in ("udiv", "urem"):
        yield ~n.ult(a, node)
    if node.op == "urem":
        rest, by_zero = n.sub(a, b), n.eq(b, n.const(0))
        yield n.ult(node, b) | by_zero
        yield by_zero | d.pick(n.ult(a, b), n.eq(node, a), ~n.ult(rest, b) | n.eq(node, rest))
        low = n.sub(b, n.const(1))  # the mask, if b is a power of two
        yield by_zero | ~n.eq(n.and_(b, low), n.const(0)) | n.eq(node, n.and_(a, low))
    if node.op == "udiv":
        yield d.pick(
            n.ult(a, b), n.eq(node, n.const(0)), ~n.ult(n.sub(a, b), b) | n.eq(node, n.const(1))
        )
    if node.op == "udiv" and any(each.op == "shl" for each in reachable([b])):
        for place in range(n.bits):
            yield ~n.eq(b, n.const(1 << place)) | n.eq(node, n.lshr(a, n.const(place)))
    for x, y in ((a, b), (b, a)) if node.op == "mul" and b.op != "const" else ():
        yield ~n.ult(x, n.const(2)) | n.eq(node, d.pick(n.eq(x, n.const(0)), x, y))
    if node.op == "sdiv":
        yield ~n.eq(a, b) | n.eq(a, n.const(0)) | n.eq(node, n.const(1))
        yield ~n.eq(n.add(a, b), n.const(0)) | n.eq(a, b) | n.eq(node, n.const(-1))
    if node.op == "mul_overflows" and b.op == "const":
        yield from _of_overflow(n, node)
    if node.op == "count_ones":
        is_zero = n.eq(a, n.const(0))
        yield ~n.ult(n.const(n.bits), node)
        yield n.eq(node, n.const(0)) ^ ~is_zero
        yield n.ult(n.const(1), node) ^ n.eq(n.and_(a, n.sub(a, n.const(1))), n.const(0))
        yield n.eq(node, n.const(n.bits)) ^ ~n.eq(a, n.const(-1))
