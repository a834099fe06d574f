"""Who defines and who uses each value of a function, and which values eqsel may model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from eqsel.ir.flow.cfg import Cfg, Dominators
from eqsel.ir.flow.loops import LoopInfo
from eqsel.ir.instructions import Attribute, Attributes, Call, Operation, effects_of
from eqsel.ir.operators import can_make_poison
from eqsel.ir.terms import variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Block, Function, Instruction, Module
from eqsel.ir.types import Type

WIDEST, MOST_LANES = 1024, 256
# These promise nothing. Any other kind may hold only where its instruction stands.
MOVABLE_METADATA = {"dbg", "prof", "unpredictable"}
# These speak of one loop, or hold within one of its turns, and LLVM reads them statically.
LOOP_PROMISES = (
    *("llvm.loop", "llvm.access.group", "llvm.mem.parallel_loop_access"),
    *("alias.scope", "noalias"),
)
_AT_WORST_POISON = {"range", "nofpclass", "fpmath", "annotation", "signext", "zeroext"}
_NOUNDEF_DEPTH = 6


def has_ieee_floats(module: Module, function: Function) -> bool:
    attributes = module.attributes(function)
    modes = [value for key, value in attributes.items() if key.startswith("denormal")]
    return "strictfp" not in attributes and all(set(m.split(",")) == {"ieee"} for m in modes)


def is_speculatable(instruction: Instruction) -> bool:
    """Whether it is free of effects and of undefined behaviour, promises included."""
    operation = instruction.operation
    promises = (
        {each.name for group in operation.attributes for each in group} if operation else set()
    )
    promises |= instruction.attachments.keys() - MOVABLE_METADATA
    return not effects_of(instruction.parsed) and promises <= _AT_WORST_POISON


class Values:
    """Only reachable code is indexed: elsewhere a value may be defined from itself."""

    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function = module, function
        self.cfg = Cfg(function)
        self.blocks = {block.name: block for block in function.blocks}
        self.parameters = {parameter.name: parameter for parameter in function.parameters}
        self.instructions: dict[str, Instruction] = {}
        self.block_of: dict[str, str] = {}
        self.position: dict[str, int] = {}  # in reverse postorder
        self.size = 0
        for block in self.cfg.order:
            for instruction in self.blocks[block].instructions:
                self.size += 1
                if name := instruction.name:
                    self.instructions[name] = instruction
                    self.block_of[name], self.position[name] = block, self.size
        self._floats = has_ieee_floats(module, function)
        self._operations: dict[str, Operation | None] = {}
        self._noundef: dict[tuple[str, int], bool] = {}

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        users: dict[str, list[Instruction]] = {}
        for instruction in self.function.instructions():
            for used in instruction.uses:
                users.setdefault(used, []).append(instruction)
        return users

    @cached_property
    def block_at(self) -> dict[Instruction, str]:
        return {each: block.name for block in self.blocks.values() for each in block.instructions}

    @cached_property
    def dominators(self) -> Dominators:
        return Dominators(self.cfg)

    @cached_property
    def loops(self) -> LoopInfo:
        return LoopInfo(self.cfg, self.dominators)

    def replace_blocks(
        self, changes: Mapping[str, list[Instruction]]
    ) -> dict[str, list[Instruction]]:
        """Give blocks other instructions, or none. Returns the change that undoes this.

        It costs what it touches, and does not keep `position`, `dominators` or `loops` current.
        """
        users, homes = self.users, self.block_at
        old = {n: self.blocks.pop(n).instructions if n in self.blocks else [] for n in changes}
        for name, instructions in old.items():
            for each in set(instructions).difference(changes[name]):
                del homes[each]
                for used in each.uses:
                    users[used].remove(each)
                for index in (self.instructions, self.block_of, self._operations):
                    index.pop(each.name, None)
        for name, instructions in changes.items():
            for each in (each for each in instructions if each not in homes):
                homes[each] = name
                for used in each.uses:
                    users.setdefault(used, []).append(each)
                if each.name:
                    self.instructions[each.name], self.block_of[each.name] = each, name
                    self._operations.pop(each.name, None)
            if instructions:
                self.blocks[name] = Block(name, instructions)
            self.cfg.connect(name, self.blocks[name].successors if instructions else ())
        return old

    def same_loop(self, first: str, second: str) -> bool:
        return first == second or self.loops.loop_of(first) is self.loops.loop_of(second)

    def home(self, user: Instruction) -> str | None:
        """The block in which an instruction reads its operands; None for a phi or dead code."""
        blocks = (name for name in self.cfg.order if user in self.blocks[name].instructions)
        return None if user.opcode == "phi" else next(blocks, None)

    def operation(self, name: str) -> Operation | None:
        """What the value `name` computes, if it is modelled. A freeze counts as an input."""
        if name not in self._operations:
            instruction = self.instructions.get(name)
            self._operations[name] = self._model(instruction) if instruction else None
        return self._operations[name]

    def is_live(self, name: str) -> bool:
        """Whether it is modelled, and something uses it."""
        return name in self.users and self.operation(name) is not None

    def _model(self, instruction: Instruction) -> Operation | None:
        operation = instruction.operation
        if not operation or operation.op == "freeze" or operation.op.endswith(".with.overflow"):
            return None
        if operation.op == "extractvalue" and (
            pair := self.instructions.get(operation.operands[0][1])
        ):
            call = pair.operation
            if call and call.op.endswith(".with.overflow") and not call.attributes:
                op = call.op.replace(".with", "") if operation.detail == (1,) else call.op[1:4]
                operation = replace(call, op=op, type=operation.type)
        types = [operation.type, *(type for type, _ in operation.operands)]
        return operation if all(map(self._allows, types)) else None

    def _allows(self, type: Type) -> bool:
        if type.fields:
            return len(type.fields) <= 8 and all(map(self._allows, type.fields))
        fits = type.bits <= WIDEST and type.lanes <= MOST_LANES
        return fits and (type.kind != "float" or (self._floats and "bfloat" not in type.text))

    def is_annotated(self, name: str) -> bool:
        """Whether a modelled instruction may promise more than its term says."""
        operation = self.operation(name)
        is_plain = self.instructions[name].attachments.keys() <= MOVABLE_METADATA
        return bool(operation and (operation.attributes or not is_plain))

    def result_attributes(self, name: str) -> Attributes:
        """Those of a parameter, or of a call's result."""
        if name in self.parameters:
            return self.parameters[name].attributes
        parsed = self.instructions[name].parsed if name in self.instructions else None
        if isinstance(parsed, Operation) and parsed.attributes:
            return parsed.attributes[0]
        return parsed.attributes if isinstance(parsed, Call) else ()

    def is_noundef(self, text: str, depth: int = _NOUNDEF_DEPTH) -> bool:
        """Whether this operand is surely neither undef nor poison."""
        if (text, depth) not in self._noundef:
            self._noundef[text, depth] = self._find_noundef(text, depth)
        return self._noundef[text, depth]

    def _find_noundef(self, text: str, depth: int) -> bool:
        if text.startswith("@") or Attribute("noundef") in self.result_attributes(text):
            return True
        if not (instruction := self.instructions.get(text)):
            return False
        if instruction.opcode in ("freeze", "alloca"):
            return True
        if instruction.opcode == "load":
            return "noundef" in instruction.attachments
        operation = self.operation(text)
        if not operation or not depth or self.is_annotated(text):
            return False
        args = tuple(
            parse_constant(type, name) or variable(name, type, self.is_noundef(name, depth - 1))
            for type, name in operation.operands
        )
        return not any(map(can_make_poison, (operation.term(args), *args)))
