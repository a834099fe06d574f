"""The cycles that one instruction takes where it stands."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.backend.timer import CALL, simple_work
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
from eqsel.ir.terms import Term, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import I1
from eqsel.targets.model import CpuModel

_VECTOR_LOAD_DELAY = 2  # into a floating-point or vector register
_FLOAT_COMPARE = 3  # at least, to bring its flags over to the integer side
_BYPASS_SIZE = 6  # so long a divide is x86's choice of a 32-bit and a 64-bit one; only one runs
_COPIED_AT_ONCE = 16


class Price(NamedTuple):
    latency: float
    work: float  # cycles for which it occupies the CPU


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
        size, latency, throughput = self.model.price(term)
        if OPERATORS[term.op].traps and term.args[1].op != "const" and size >= _BYPASS_SIZE:
            latency, throughput = latency / 2, throughput / 2
        latency = max(latency, _FLOAT_COMPARE if term.op == "fcmp" else min(size, 1))
        # Quick instructions spread over many pipes, so only slow ones are bound by their own.
        return Price(latency, throughput if throughput > 2 * size else size * self.simple)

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
