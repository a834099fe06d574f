"""Optimize one module: the passes, in their order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from eqsel.ir.text.module import Module
from eqsel.options import Options
from eqsel.pipeline import passes
from eqsel.pipeline.run import Run
from eqsel.rewrite.results import ModuleResult

if TYPE_CHECKING:
    from eqsel.rewrite.tools import Store

PASSES = {
    "profile": passes.attach_profile,
    "regions": passes.convert_regions,
    "expressions": passes.rewrite_slices,
    "confirm": passes.confirm_choices,
    "prove": passes.prove_functions,
}


def run_passes(run: Run) -> None:
    for apply in PASSES.values():
        apply(run)


def optimize_module(
    module: Module,
    options: Options,
    print_loops: bool = False,
    store: Store | None = None,
    failing: Mapping[str, str] = {},
) -> ModuleResult:
    """Edit `module` in place. Its text still has to go through `reader.normalize` if it changed.

    The functions in `failing` are left alone, each for the reason that it has there.
    """
    run = Run(module, options, store)
    for result in run.result.functions:
        if reason := failing.get(result.name):
            result.skipped, result.failed = reason, True
            run.result.notes.append(f"@{result.name} is left as it was: it met {reason}")
    run_passes(run)
    if print_loops:
        passes.print_loops(run)
    return run.result
