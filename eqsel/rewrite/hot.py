"""Judge a change to hot code by the cycles of the profiled run, whatever its length."""

from __future__ import annotations

from eqsel.backend.measure import Measurement
from eqsel.backend.running import time_run
from eqsel.backend.syntax.read import is_comment
from eqsel.backend.tracing import trace
from eqsel.ir.text.module import Function, Module
from eqsel.profile.heat import Heat
from eqsel.targets.model import CpuModel


def measure_hot(
    module: Module, function: Function, model: CpuModel, heat: Heat
) -> Measurement | None:
    if not (traced := trace(module, function, model)):
        return None
    code, origins = traced
    block_at = {each: block.name for block in function.blocks for each in block.instructions}
    pairs = zip(code.assembly, origins, strict=True)
    blocks = [block_at[each] if each else None for line, each in pairs if not is_comment(line)]
    code.running = time_run(code.listing, blocks, function, heat.runs, heat.mispredicts, model)
    return code
