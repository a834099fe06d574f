"""The cycles that one instruction takes where it stands."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.backend.timer import CALL, simple_work
from eqsel.ir.flags import EQUAL
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Copy,
    Load,
    Operand,
    Operation,
    Phi,
    Store,
    marker_of,
)
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, compare, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import I1, int_type
from eqsel.targets.model import CpuModel

_VECTOR_LOAD_DELAY = 2  # into a floating-point or vector register
_CROSSING = 3  # at least, to bring flags or bits between the float and the integer registers
_BYPASS_SIZE = 6  # so long a divide is x86's choice of a 32-bit and a 64-bit one; only one runs
_COPIED_AT_ONCE = 16
_ANY_TEST = compare("icmp", EQUAL, variable("a", int_type(64)), variable("b", int_type(64)))


class Price(NamedTuple):
    latency: float
    work: float  # cycles for which it occupies the CPU
    test: float = 0  # the part of a select's latency that only its condition has to go through


FREE = Price(0, 0)


class Prices:
    def __init__(self, values: Values, model: CpuModel) -> None:
        self._values, self.model = values, model
        self.simple = simple_work(model)
        self._known: dict[Instruction, Price] = {}

    def of(self, instruction: Instruction) -> Price:
        if instruction not in self._known:
            self._known[instruction] = self._price(instruction)
        return self._known[instruction]

    def _price(self, instruction: Instruction) -> Price:
        match instruction.parsed:
            case Phi() | AddressCast():
                return FREE
            case Address(indices=indices):
                users = [user.parsed for user in self._values.users.get(instruction.name, ())]
                pointer = instruction.name
                is_folded = len(indices) <= 2 and all(
                    isinstance(user, Load | Copy | Address)
                    or (isinstance(user, Store) and user.value[1] != pointer)
                    for user in users
                )
                return FREE if is_folded else Price(1, self.simple)
            case Load(type):
                delay = _VECTOR_LOAD_DELAY * (type.kind == "float" or bool(type.lanes))
                return Price(self.model.load_latency + delay, self.simple)
            case Store():
                return Price(0, 1.5 * self.simple)
            case Copy(size=size):
                moves = -(-size // _COPIED_AT_ONCE)
                return Price(self.model.load_latency, 2.5 * self.simple * moves)
            case Operation() as operation:
                return self._operation(operation)
        if marker_of(instruction.parsed):
            return FREE
        is_call = instruction.opcode in ("call", "invoke")
        return Price(CALL, CALL) if is_call else Price(1, self.simple)

    def _operation(self, operation: Operation) -> Price:
        source = self._values.instructions.get(operation.operands[0][1])
        if operation.op in ("zext", "sext") and source and source.opcode == "load":
            return FREE
        term = operation.term(tuple(map(self._operand, operation.operands)))
        return self._through_integers(term) if self._needs_integers(term) else self._term(term)

    def _needs_integers(self, term: Term) -> bool:
        """x86 has no conditional move for floats. Its models price the jump that stands in."""
        is_scalar = term.op == "select" and term.type.kind == "float" and not term.type.lanes
        return is_scalar and term.args[0].op != "fcmp" and self.model.architecture == "x86_64"

    def _through_integers(self, choice: Term) -> Price:
        bits = int_type(choice.type.bits)
        inward = self._term(Term("bitcast", bits, (variable("arm", choice.type),)))
        move = self._term(apply("select", choice.args[0], variable("a", bits), variable("b", bits)))
        outward = self._term(Term("bitcast", choice.type, (variable("moved", bits),)))
        latency = inward.latency + move.latency + outward.latency
        return Price(latency, 2 * inward.work + move.work + outward.work, move.test)

    def _term(self, term: Term) -> Price:
        size, latency, throughput = self.model.price(term)
        if OPERATORS[term.op].traps and term.args[1].op != "const" and size >= _BYPASS_SIZE:
            latency, throughput = latency / 2, throughput / 2
        if term.op == "mul" and term.type.bits <= 64 and _is_shift_and_add(term.args[1].splat):
            size, latency = max(size, 2), min(latency, 2)
        crosses = term.op == "bitcast" and size and term.type.kind != term.args[0].type.kind
        latency = max(latency, _CROSSING if crosses or term.op == "fcmp" else min(size, 1))
        # Quick instructions spread over many pipes, so only slow ones are bound by their own.
        work = throughput if throughput > 2 * size else size * self.simple
        if term.op == "select" and term.args[0].op == "input" and term.args[0].type is I1:
            # The condition has to be brought into the flags, while the arms go straight in.
            fused = self.model.price(apply("select", _ANY_TEST, *term.args[1:])).latency
            return Price(latency, work, max(0, latency - max(fused, 1)))
        return Price(latency, work)

    def _operand(self, operand: Operand, depth: int = 2) -> Term:
        """A comparison is spelled out, as it fuses with what uses it."""
        type, text = operand
        source = self._values.instructions.get(text) if type is I1 and depth else None
        if source and (test := source.operation):
            if test.op == "freeze":
                return self._operand(test.operands[0], depth - 1)
            if test.op in ("icmp", "fcmp"):
                return test.term(tuple(self._operand(each, 0) for each in test.operands))
        return parse_constant(type, text) or variable(text, type)


def _is_shift_and_add(factor: int | None) -> bool:
    """A model has one price for all small factors, but back ends make two steps of these."""
    return bool(factor and (factor.bit_count() == 2 or (factor + 1).bit_count() == 1 < factor))
