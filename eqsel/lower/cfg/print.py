"""A loop forest in the words of `opt -passes='print<loops>'`."""

from __future__ import annotations

from functools import cached_property

from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Call
from eqsel.ir.text.headers import parse_group
from eqsel.ir.text.module import Block, Function, Instruction, Module
from eqsel.ir.text.structure import (
    declared_groups,
    node_references,
    node_tag,
    unquoted,
)

_MEMORY_OPCODES = {"load", "store", "fence", "atomicrmw", "cmpxchg", "va_arg"}
_CALL_OPCODES = {"call", "invoke", "callbr"}


class LoopPrinter:
    def __init__(self, module: Module) -> None:
        self._module = module

    def describe(self, function: Function, flow: Values) -> str:
        """Blocks are named as they will be once the function is printed and numbered afresh."""
        labels = _printed_names(function)
        blocks = {block.name: block for block in function.blocks}
        rank = {block: index for index, block in enumerate(flow.cfg.order)}

        def in_order(loops: list[Loop]) -> list[Loop]:
            # LLVM orders loops by when its depth-first walk leaves their headers.
            return sorted(loops, key=lambda loop: rank[loop.header])

        lines = [f"Loop info for function '{unquoted(function.name)}':"]
        pending = in_order([loop for loop in flow.loops.loops if not loop.parent])
        while pending:
            loop = pending.pop()
            latches, exiting = set(loop.latches), {block for block, _ in loop.exits}
            members = ",".join(
                labels.get(block, block)
                + "<header>" * (block == loop.header)
                + "<latch>" * (block in latches)
                + "<exiting>" * (block in exiting)
                for block in sorted(loop.blocks, key=rank.__getitem__)
            )
            kind = "Parallel Loop" if self._is_parallel(loop, blocks) else "Loop"
            lines.append(
                f"{'    ' * (loop.depth - 1)}{kind} at depth {loop.depth} containing: {members}"
            )
            pending += reversed(in_order(loop.children))
        return "\n".join(lines) + "\n"

    def _is_parallel(self, loop: Loop, blocks: dict[str, Block]) -> bool:
        """Whether the loop has an identity, whose access groups cover all its uses of memory."""
        identities = {blocks[b].terminator.attachments.get("llvm.loop", "") for b in loop.latches}
        identity = identities.pop()
        if identities or self._operands(identity)[:1] != [identity]:
            return False
        groups = {
            group
            for option in self._operands(identity)
            if node_tag(self._module.metadata[option]) == "llvm.loop.parallel_accesses"
            for group in self._operands(option)
        }
        for block in loop.blocks:
            for instruction in filter(self._touches_memory, blocks[block].instructions):
                group = instruction.attachments.get("llvm.access.group", "")
                listed = instruction.attachments.get("llvm.mem.parallel_loop_access", "")
                covered = groups.intersection([group, *self._operands(group)])
                if not covered and identity not in self._operands(listed):
                    return False
        return True

    def _operands(self, node: str) -> list[str]:
        return node_references(self._module.metadata.get(node, ""))

    def _touches_memory(self, instruction: Instruction) -> bool:
        if instruction.opcode not in _CALL_OPCODES:
            return instruction.opcode in _MEMORY_OPCODES
        if not isinstance(call := instruction.parsed, Call):
            return instruction.operation is None
        groups = call.group, self._callee_groups.get(call.callee, "")
        texts = (self._module.attribute_groups.get(group, "") for group in groups)
        return all(("memory", "none") not in parse_group(text) for text in texts)

    @cached_property
    def _callee_groups(self) -> dict[str, str]:
        defined = {f"@{each.name}": each.attribute_group for each in self._module.functions}
        return declared_groups("".join(self._module.gaps)) | defined


def _printed_names(function: Function) -> dict[str, str]:
    names = [parameter.name for parameter in function.parameters]
    for block in function.blocks:
        names += [block.name, *(instruction.name for instruction in block.instructions)]
    numbered = [name for name in names if name[1:].isdigit()]
    return {name: f"%{number}" for number, name in enumerate(numbered)}
