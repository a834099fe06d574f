"""The pieces of instruction text that CFG edits share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from eqsel.ir.module import Block, Instruction, Module
from eqsel.ir.text.lexing import join_attachments
from eqsel.ir.types import Type
from eqsel.lower.cfg.body import Body, phi_prefix, phis

Incoming = list[tuple[str, str]]

# It emits no instruction and needs no assembler, yet no back end speculates past it.
BARRIER = 'fence syncscope("singlethread") acquire'


def located(name: str, text: str, origin: Instruction, *kinds: str) -> Instruction:
    """A new instruction with the debug location of `origin`, and its attachments of `kinds`."""
    kept = {kind: node for kind, node in origin.attachments.items() if kind in ("dbg", *kinds)}
    return Instruction(name, join_attachments(text, kept))


def attached(instruction: Instruction, **nodes: str) -> Instruction:
    return instruction.with_attachments(instruction.attachments | nodes)


def branch_weights(module: Module, bias: float) -> str:
    true = min(max(round(bias * 10_000), 1), 9_999)
    return module.add_metadata(f'!{{!"branch_weights", i32 {true}, i32 {10_000 - true}}}')


def defined(
    body: Body, type: Type, value: str, origin: Instruction, into: list[Instruction]
) -> str:
    """`value`, or a freeze of it that is appended to `into`."""
    if body.is_defined(type, value):
        return value
    name = body.function.fresh_name(f"{value}.frozen")
    into.append(located(name, f"freeze {type} {value}", origin))
    return name


def with_records(instruction: Instruction, records: Iterable[str]) -> Instruction:
    return Instruction(instruction.name, instruction.text, tuple(records))


def leaving_records(original: list[Instruction], staying: list[Instruction]) -> list[Instruction]:
    """`staying`, a subsequence of `original`, with the debug records of those that left."""
    kept, result = set(map(id, staying)), []
    waiting: tuple[str, ...] = ()
    for instruction in original:
        waiting += instruction.records
        if id(instruction) in kept:
            same = waiting == instruction.records
            result.append(instruction if same else with_records(instruction, waiting))
            waiting = ()
    return result


def rewired(block: Block, change: Callable[[Instruction], Incoming]) -> Block:
    """Just the phis of `block`, each with the incoming pairs that `change` gives it."""
    changed = []
    for phi in phis(block):
        pairs = ", ".join(f"[ {value}, {source} ]" for value, source in change(phi))
        changed.append(
            phi.with_text(join_attachments(f"{phi_prefix(phi)} {pairs}", phi.attachments))
        )
    return Block(block.name, changed)


def relabelled(body: Body, block: str, labels: Mapping[str, str]) -> list[Block]:
    """The phis of the successors of `block`, with other names for their predecessors."""
    return [
        Block(name, [phi.renamed(labels) for phi in phis(body.blocks[name])])
        for name in body.flow.cfg.successors[block]
    ]
