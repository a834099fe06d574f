"""Compile edited functions, or slices alone, in batches and each only once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from eqsel.ir.slices import Program, Site
from eqsel.ir.text.module import Function, Module
from eqsel.lower.rewrite import rewritten
from eqsel.rewrite.work import Work
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement
    from eqsel.profile.heat import Heat

Edits = tuple[tuple[Site, Program], ...]


class Variant(NamedTuple):
    """A body of the function with some edits made."""

    work: Work
    function: Function
    edits: Edits = ()
    alone: bool = False  # whether only the first edit's program is compiled

    @property
    def key(self) -> object:
        model = self.work.model
        if self.alone:
            site, program = self.edits[0]
            return model, self.function.attribute_group, site.slice, program
        return model, self.work.is_timed, self.function, self.edits


class Bench:
    def __init__(self, module: Module, checks: bool) -> None:
        """With `checks` off, it compiles nothing."""
        self.module, self.checks = module, checks
        self._code: dict[object, Measurement | None] = {}
        self._bodies: dict[object, Function] = {}

    def compiles(self, work: Work) -> bool:
        return self.checks and not work.model.is_canonical

    def code(self, variant: Variant) -> Measurement | None:
        return self._code.get(variant.key)

    def body(self, variant: Variant) -> Function:
        _, function, edits, _ = variant
        if edits and (function, edits) not in self._bodies:
            self._bodies[function, edits] = rewritten(self.module, function, edits)
        return self._bodies[function, edits] if edits else function

    def measure(self, variants: Iterable[Variant]) -> None:
        batches: dict[object, dict[object, Variant]] = {}
        for each in variants:
            work, key = each.work, each.key
            if key in self._code or not self.compiles(work):
                continue
            if work.heat and work.is_timed and not each.alone:
                self._code[key] = measure_hot(self.module, self.body(each), work.model, work.heat)
            else:
                group = each.function.attribute_group if each.alone else None
                batches.setdefault((work.model, group), {})[key] = each
        for batch in batches.values():
            self._code.update(zip(batch, self._compile([*batch.values()]), strict=True))

    def _compile(self, batch: list[Variant]) -> list[Measurement | None]:
        from eqsel.backend.measure import measure_terms, measure_variants

        work, function, _, alone = batch[0]
        if not alone:
            return measure_variants(self.module, list(map(self.body, batch)), work.model)
        edits = (each.edits[0] for each in batch)
        programs = [(*program, *site.slice.staying) for site, program in edits]
        return measure_terms(programs, work.model, self.module.attributes(function), self.module)


def measure_hot(
    module: Module, function: Function, model: CpuModel, heat: Heat
) -> Measurement | None:
    """The code, with the cycles that it would take over the profiled run."""
    from eqsel.backend.machine_loops import time_run
    from eqsel.backend.syntax.read import is_comment
    from eqsel.backend.tracing import trace

    if not (traced := trace(module, function, model)):
        return None
    code, origins = traced
    block_at = {each: block.name for block in function.blocks for each in block.instructions}
    pairs = zip(code.assembly, origins, strict=True)
    blocks = [block_at[each] if each else None for line, each in pairs if not is_comment(line)]
    code.running = time_run(code.listing, blocks, function, heat.runs, heat.mispredicts, model)
    return code
