"""Whether two bodies of a function jump on the same conditions, however those are computed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from eqsel.backend.tracing import jumps_of
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Operand
from eqsel.ir.regions.picks import condition_of
from eqsel.ir.terms import Term, negation, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.types import I1
from eqsel.targets.model import CpuModel
from eqsel.verify.prover import Prover

_DEEPEST = 8
_EFFORT = 0.25

Jump = tuple[str, Term | None]  # its block, and what it tests if that is known


def jump_alike(module: Module, model: CpuModel, old: Function, new: Function) -> bool:
    """Each jump of `new` must be proved to test what one of `old` does, or its opposite."""
    prover, left = Prover(module.big_endian), list(_jumps(module, model, old))

    def agree(first: Jump, second: Jump) -> bool:
        (block, before), (other, after) = first, second
        if block != other or not before or not after:
            return False
        ways = after, negation(after)
        return any(prover.refines(before, way, effort=_EFFORT).proved for way in ways)

    for jump in _jumps(module, model, new):
        if not (twin := next((each for each in left if agree(each, jump)), None)):
            return False
        left.remove(twin)
    return True


def _jumps(module: Module, model: CpuModel, function: Function) -> Iterator[Jump]:
    values = Values(module, function)

    @cache
    def term(operand: Operand, depth: int) -> Term:
        """Without flags, so that it says what the machine computes for any input."""
        type, text = operand
        maker = values.instructions.get(text)
        if maker and maker.operation and maker.opcode == "freeze":
            return term(maker.operation.operands[0], depth)
        if depth and (operation := values.operation(text)):
            args = tuple(term(each, depth - 1) for each in operation.operands)
            return operation.term(args).with_flags(0)
        return parse_constant(type, text) or variable(text, type, True)

    def tests(origin: Instruction) -> Term | None:
        operation = origin.operation
        tested: Operand | None = (I1, name) if (name := condition_of(origin)) else None
        if operation and operation.op == "select":
            tested = operation.operands[0]
        return term(tested, _DEEPEST) if tested and tested[0] is I1 else None

    jumps = jumps_of(module, function, model)
    if jumps is None:
        yield "", None
    for origin, count in (jumps or {}).items():
        # One condition that became two jumps shows its parts.
        is_known = count == 1 and origin in values.block_at
        yield from [(values.block_at[origin], tests(origin)) if is_known else ("", None)] * count
