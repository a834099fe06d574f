"""Judge a change to hot code by the cycles of the profiled run, whatever its length."""

from __future__ import annotations

from eqsel.backend.measure import Measurement, Verdict
from eqsel.backend.running import Running, time_run
from eqsel.backend.syntax.read import is_comment
from eqsel.backend.tracing import trace
from eqsel.ir.text.module import Function, Module
from eqsel.profile.heat import Heat
from eqsel.targets.model import CpuModel

_LEAST_GAIN = 0.01  # of the cycles of the loops that changed
_CHAIN_SLACK = 0.25  # cycles a turn
_JUMP_SLACK = 0.01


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


def judge_run(before: Running, after: Running, same_jumps: bool, heat: Heat) -> Verdict:
    if before.loops.keys() != after.loops.keys():
        return "worse"
    # The same jumps run as often as before, unless a block has been taken for another.
    if same_jumps and abs(before.jumps - after.jumps) > _JUMP_SLACK * before.jumps:
        return "worse"
    changed = 0.0
    for header, old in before.loops.items():
        new = after.loops[header]
        is_hot = heat.runs.get(header, 0) >= heat.least
        # A wider CPU than the model's would have nothing but the chain to wait for.
        if is_hot and new.chain > old.chain + _CHAIN_SLACK:
            return "worse"
        changed += old.cycles * (abs(new.cycles - old.cycles) > 1e-3 * old.cycles)
    gain = before.cycles - after.cycles
    if abs(gain) <= max(_LEAST_GAIN * changed, heat.least / 4):
        return "same"
    return "better" if gain > 0 else "worse"
