"""The nodes of a formula over bit vectors, and their values on concrete inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from eqsel.ir.meaning.concrete import Concrete

if TYPE_CHECKING:
    from eqsel.verify.smt.formulas import Formulas

TESTS = ("eq", "ult", "slt", "mul_overflows")
FLOAT_OPS = ("float_op", "float_to_float", "int_to_float", "float_to_int", "float_fits")
DIVISIONS = ("udiv", "urem", "sdiv", "srem")

_CONCRETE = Concrete()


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
