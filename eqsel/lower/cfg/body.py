"""A function body, indexed for the questions that CFG edits ask about moving instructions."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import Literal

from eqsel.ir.instructions import Operation
from eqsel.ir.module import Block, Function, Instruction, Module
from eqsel.ir.operators import can_make_poison, can_trap
from eqsel.ir.terms import Term, variable
from eqsel.ir.text.constants import parse_constant, split_typed
from eqsel.ir.text.lexing import NAME, split_attachments, split_commas, split_words
from eqsel.ir.types import Type, parse_type
from eqsel.lower.cfg.flow import Flow

# "pure" may run anywhere. "checked" (a plain load, or a divide) may be skipped, but must not run
# more often or pass an "effect", which never moves.
Mobility = Literal["pure", "checked", "effect"]

_ADDRESS_OPCODES = {"getelementptr", "ptrtoint", "inttoptr"}
_CONDITIONAL = re.compile(rf"br i1 (%{NAME}), label (%{NAME}), label (%{NAME})")
_DEFINEDNESS_DEPTH = 6


def leaf(type: Type, text: str, noundef: bool = False) -> Term:
    """An operand as a constant, or else as an input."""
    return parse_constant(type, text) or variable(text, type, noundef)


def shallow_term(operation: Operation) -> Term:
    return operation.term(tuple(leaf(*operand) for operand in operation.operands))


def mobility(instruction: Instruction) -> Mobility:
    if instruction.opcode in _ADDRESS_OPCODES:
        return "pure"
    if instruction.opcode == "load":
        return (
            "effect" if instruction.text.startswith(("load atomic", "load volatile")) else "checked"
        )
    operation = instruction.operation
    if not operation or any(("noundef", "") in promised for promised in operation.attributes):
        return "effect"
    return "checked" if can_trap(shallow_term(operation)) else "pure"


def conditional(terminator: Instruction) -> tuple[str, str, str] | None:
    """The condition and both targets of a two-way branch on a local."""
    match = _CONDITIONAL.match(terminator.text)
    return (match[1], match[2], match[3]) if match and match[2] != match[3] else None


def phis(block: Block) -> list[Instruction]:
    return [instruction for instruction in block.instructions if instruction.opcode == "phi"]


def phi_prefix(phi: Instruction) -> str:
    """Its text up to the first incoming pair: `phi nsz double`."""
    first = split_commas(split_attachments(phi.text)[0])[0]
    return " ".join(split_words(first)[:-1])


def phi_type(phi: Instruction) -> Type:
    return parse_type(split_words(phi_prefix(phi))[-1])


def load_parts(load: Instruction) -> tuple[Type, str, int]:
    """The type, address and alignment of a plain load."""
    type, pointer, alignment = split_commas(split_attachments(load.text)[0][5:])
    return parse_type(type), split_typed(pointer)[1], int(alignment.removeprefix("align "))


class Body:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function = module, function
        self.blocks = {block.name: block for block in function.blocks}

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.function)

    @cached_property
    def definitions(self) -> dict[str, Instruction]:
        return {each.name: each for each in self.function.instructions() if each.name}

    @cached_property
    def homes(self) -> dict[str, str]:
        """The block of each named instruction."""
        blocks = self.function.blocks
        return {each.name: b.name for b in blocks for each in b.instructions if each.name}

    @cached_property
    def use_counts(self) -> Counter[str]:
        """Debug records do not count, so they never change a decision."""
        return Counter(use for each in self.function.instructions() for use in each.uses)

    def operation(self, name: str) -> Operation | None:
        definition = self.definitions.get(name)
        return definition.operation if definition else None

    def is_defined(self, type: Type, value: str, depth: int = _DEFINEDNESS_DEPTH) -> bool:
        """Whether an operand is sure to be neither undef nor poison."""
        if known := parse_constant(type, value):
            return not can_make_poison(known)
        definition = self.definitions.get(value)
        if not definition:
            parameters = self.function.parameters
            return any(p.name == value and p.has("noundef") for p in parameters)
        if definition.opcode == "freeze" or "noundef" in definition.attachments:
            return True
        operation = definition.operation
        if not operation or operation.attributes or not depth:
            return False
        return not can_make_poison(shallow_term(operation)) and all(
            self.is_defined(*operand, depth - 1) for operand in operation.operands
        )

    def harmless_operand(self, checked: Instruction) -> tuple[Type, str, str] | None:
        """The operand that can make this trap, with its type, and a value that cannot."""
        if checked.opcode != "load":
            operation = checked.operation
            assert operation, checked
            type, divisor = operation.operands[1]
            return None if type.lanes else (type, divisor, "1")
        type, address, alignment = load_parts(checked)
        base = address
        while (step := self.definitions.get(base)) and step.opcode == "getelementptr":
            base = split_typed(split_commas(step.text)[1])[1]
        if re.fullmatch(f"@{NAME}", base) and self._starts_with(base, type, alignment):
            return parse_type("ptr"), address, base
        return None

    def _starts_with(self, name: str, type: Type, alignment: int) -> bool:
        """Whether a global is sure to begin with an aligned scalar at least as wide as `type`."""
        found = re.search(
            rf"^{re.escape(name)} = (?!extern_weak)(?:\w+ )*(?:global|constant) "
            r"(?:\[[1-9]\d* x )*(\w+)[] ,].*?\balign (\d+)(?:, ![^\n]*)?$",
            self.module.gaps[0],
            re.M,
        )
        if not found or type.kind not in ("int", "float", "ptr") or type.lanes:
            return False
        first = parse_type(found[1])
        fits = first is type or ("ptr" not in (first.kind, type.kind) and first.bits >= type.bits)
        return fits and int(found[2]) >= alignment
