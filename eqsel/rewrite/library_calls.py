"""Write calls of `fabs`, `abs` and their kin as intrinsics, which slices can then see into."""

from __future__ import annotations

from eqsel.ir.library import library_operations
from eqsel.ir.text.module import Function, Module
from eqsel.rewrite.results import Rewrite
from eqsel.rewrite.tools import Tools


def use_intrinsics(module: Module, function: Function, _: Tools) -> tuple[Function, list[Rewrite]]:
    """It needs no proof: LLVM defines each of these intrinsics as the library's function."""
    if not (operations := library_operations(module, function)):
        return function, []
    function, rewrites = function.copy(), []
    for block in function.blocks:
        for index, old in enumerate(block.instructions):
            if old.name in operations:
                new = old.with_parsed(operations[old.name]).with_attachments(old.attached("dbg"))
                block.instructions[index] = new
                rewrites.append(Rewrite(old.name, old.spelling(), new.spelling()))
    return function, rewrites
