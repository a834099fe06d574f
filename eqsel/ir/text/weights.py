"""Hints to the back end: branch weights, `!unpredictable`, and the barrier that holds a branch."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eqsel.ir.text.module import Function, Instruction, Module

_WHOLE = 10_000
_WEIGHED = re.compile(r"(?: = select | @llvm\.[su]m(?:in|ax)\.).*, !prof !")


def branch_weights(module: Module, instruction: Instruction) -> tuple[int, ...] | None:
    node = module.metadata.get(instruction.attachments.get("prof", ""), "")
    weights = tuple(int(weight) % 2**32 for weight in re.findall(r"i32 (-?\d+)", node))
    return weights if node.startswith('!{!"branch_weights"') and any(weights) else None


def weights_node(module: Module, shares: Sequence[float]) -> str:
    weights = "".join(f", i32 {max(round(share * _WHOLE), 1)}" for share in shares)
    return module.add_metadata(f'!{{!"branch_weights"{weights}}}')


def swapped_weights(module: Module, node: str) -> str:
    """For a select whose arms have changed places."""
    text = re.sub(r"(i32 -?\d+), (i32 -?\d+)\}$", r"\2, \1}", module.metadata[node])
    return module.add_metadata(text)


def empty_node(module: Module) -> str:
    return module.add_metadata("!{}")


def has_hints(function: Function) -> bool:
    """Whether it has `!unpredictable`, or weights on a value, without parsing the body.

    The weights of a branch say too little to change it.
    """
    source = function.source
    return ", !unpredictable !" in source or (
        ", !prof !" in source and bool(_WEIGHED.search(source))
    )


def barrier() -> Instruction:
    """It emits no instruction and needs no assembler, yet no back end speculates past it."""
    return Instruction("", 'fence syncscope("singlethread") acquire')
