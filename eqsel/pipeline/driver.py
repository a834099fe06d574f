"""Optimize one module: the passes, in their order. An error in one costs only its functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from eqsel.errors import InputError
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
_Output = TypeVar("_Output")
Attempt = Callable[[Mapping[str, str]], _Output]  # given the functions to skip, each with a reason
_MOST_CULPRITS = 8  # with more, the fault is hardly theirs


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


def without_culprits(attempt: Attempt[_Output], names: Callable[[], Sequence[str]]) -> _Output:
    """What `attempt` gives once the functions that make it fail are left out. They are found by
    bisection, since only the whole module is verified."""
    try:
        return attempt({})
    except (InputError, MemoryError):
        raise
    except Exception as first:
        everything, error = names(), first
    culprits: dict[str, str] = {}

    def error_with(part: Sequence[str]) -> Exception | None:
        try:
            attempt(dict.fromkeys({*everything} - {*part}, "not tried"))
        except Exception as caught:
            return caught
        return None

    pending = [] if error_with(()) else [(everything, error)]
    while pending and len(culprits) < _MOST_CULPRITS:
        part, cause = pending.pop()
        if len(part) == 1:
            culprits[part[0]] = f"a bug in eqsel ({type(cause).__name__}: {cause})"
            continue
        halves = part[: len(part) // 2], part[len(part) // 2 :]
        pending += [(half, found) for half in halves if (found := error_with(half))]
    if pending or not culprits:
        raise error
    return attempt(culprits)
