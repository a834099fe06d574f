"""What @tgt gains on one CPU over what `opt -O2` makes of @src."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eqsel.backend.baseline import optimized
from eqsel.backend.measure import judge, measure_variants
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.reader import read_module
from eqsel.lab.mine.pair import Pair
from eqsel.pipeline.run import Run
from eqsel.targets.select import load_model
from eqsel.verify.functions import verify_functions

_CLEAR_CYCLES = 3


class Gain(NamedTuple):
    is_made: bool  # by `opt -O2`, in this form or one as short
    is_undone: bool  # `opt -O2` makes @tgt into what it makes of @src
    operations: tuple[int, int]  # in IR
    verdict: str = ""  # on the machine code, if there is any
    instructions: tuple[int, int] = (0, 0)
    cycles: tuple[int, int] = (0, 0)

    @property
    def is_clear(self) -> bool:
        """Whether it beats the error in cycles, and the move that a lone operation may need."""
        change = abs(self.instructions[0] - self.instructions[1])
        saves_cycles = self.cycles[0] - self.cycles[1] >= _CLEAR_CYCLES
        return self.verdict == "better" and (saves_cycles or change > (self.operations == (1, 1)))


def gains(pairs: Sequence[Pair], run: Run) -> list[Gain]:
    """For `canonical`, the baseline has no target, as when `opt` is given the pair's file."""
    model = load_model(run.options.cpu or "canonical")
    header = f'target triple = "{model.triple}"\n' * (not model.is_canonical)
    bodies = (text for pair in pairs for text in (pair.source, pair.target))
    named = (body.replace("@", f"@f{index}.", 1) for index, body in enumerate(bodies))
    given = read_module(header + "".join(named))
    baseline = Module(optimized(given.text(), model.triple, model.cpu))
    sources, targets = given.functions[::2], given.functions[1::2]
    old = measure_variants(baseline, baseline.functions[::2], model)
    new = measure_variants(given, targets, model)
    found = []
    for index, (before, after) in enumerate(zip(old, new, strict=True)):
        both = sources[index], targets[index], *baseline.functions[2 * index : 2 * index + 2]
        source, target, llvms, undone = map(_operations, both)
        is_made = llvms == target != source or llvms.total() <= target.total() < source.total()
        gain = Gain(is_made, undone == llvms != target, (llvms.total(), target.total()))
        if before and after:
            counts = before.instructions, after.instructions
            gain = Gain(*gain[:3], judge(before, after), counts, (before.cycles, after.cycles))
        found.append(gain)
    return found


def _operations(function: Function) -> Counter[str]:
    """Those that the result needs, which leaves out the assumptions."""
    needed, found = set(function.blocks[-1].terminator.uses), Counter[str]()
    for each in reversed(list(function.instructions())):
        if each.name in needed:
            needed.update(each.uses)
            found[each.operation.op if each.operation else each.opcode] += each.opcode != "freeze"
    return +found


def proofs(pairs: Sequence[Pair], run: Run) -> list[bool]:
    """Whether `eqsel verify` accepts each, from its text."""
    modules = (read_module(pair.text) for pair in pairs)
    return [verify_functions(m, m.functions[0], m, m.functions[1]).proved for m in modules]
