"""See which IR instruction each machine instruction comes from.

Each instruction is given a source line of its own. The back end passes it on to its `.loc`
directives, and does not change the code for it.
"""

from __future__ import annotations

import re
from collections import Counter

from eqsel.backend.excerpt import excerpts_of
from eqsel.backend.measure import Measurement, assembly_of
from eqsel.ir.text.line_table import with_lines
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.targets.model import CpuModel

_NAME = "eqsel.traced"
_JUMPS = {
    "x86_64": r"j(?!mp)\w+",
    "aarch64": r"b\.\w+|[ct]bn?z",
    "riscv64": r"b(?:eq|ne|lt|le|gt|ge)[uz]?",
}


def jumps_of(module: Module, function: Function, model: CpuModel) -> Counter[Instruction] | None:
    """How many conditional jumps each instruction became, or None if it cannot be compiled."""
    if model.architecture not in _JUMPS or not (traced := trace(module, function, model)):
        return None
    # A jump that the back end merged with another comes from no instruction.
    merged, is_jump = (
        Instruction("", "unreachable"),
        re.compile(rf"\t({_JUMPS[model.architecture]})\t").match,
    )
    pairs = zip(traced[0].assembly, traced[1], strict=True)
    return Counter(origin or merged for line, origin in pairs if is_jump(line))


def trace(
    module: Module, function: Function, model: CpuModel
) -> tuple[Measurement, list[Instruction | None]] | None:
    """The code and the origin of each of its instructions, or None if it cannot be compiled."""
    excerpts = excerpts_of(module, model)
    assembly = assembly_of(with_lines(excerpts, function, _NAME), excerpts.machine(model))
    if assembly is None:
        return None
    listing = re.split(rf"^\S*{_NAME}:.*$", assembly, maxsplit=1, flags=re.M)[-1]
    listing = listing.partition("\n.Lfunc_end")[0]
    instructions, origins, line = [None, *function.instructions()], [], 0
    for new_line in re.findall(r"^\t(?:\.loc\t\d+ (\d+)|[^.\s])", listing, re.M):
        if new_line:
            line = int(new_line)
        else:
            origins.append(instructions[line])
    return Measurement(re.sub(r"\.?Ltmp\d+:\n", "", listing), model, function), origins
