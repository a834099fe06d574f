"""Rewrite the expressions of a module: slice, explore, select, and write back."""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.module import Function, Module
from eqsel.ir.render import show
from eqsel.ir.slices import Site, find_sites
from eqsel.ir.terms import substitute, variable
from eqsel.lower.rewrite import Edit, rewritten
from eqsel.options import Options
from eqsel.pipeline.budget import is_worth_loading, thorough_sites
from eqsel.pipeline.explore import Exploration, explore
from eqsel.pipeline.results import FunctionResult, Rewrite
from eqsel.pipeline.selection import Selector, Work, count_instructions
from eqsel.pipeline.tools import Tools
from eqsel.targets.model import CpuModel


def work_for(
    module: Module, function: Function, result: FunctionResult, model: CpuModel, options: Options
) -> Work:
    wants_size = not {"optsize", "minsize"}.isdisjoint(module.attributes(function))
    objective = options.objective or ("size" if wants_size else "speed")
    return Work(function, result, model, objective, count_instructions(function))


def attach_sites(module: Module, works: Sequence[Work], tools: Tools) -> list[Exploration]:
    """Give each function its sites; equal slices share one exploration."""
    explorations: dict[object, Exploration] = {}
    sites_of: dict[Function, list[Site]] = {}
    for work in works:
        if module.shadows_a_type(work.function):
            work.result.skipped = "a value in it has the name of a type"
            continue
        if work.function not in sites_of:
            sites_of[work.function] = [
                s for s in find_sites(module, work.function) if is_worth_loading(s, work.is_small)
            ]
        sites = sites_of[work.function]
        thorough = thorough_sites(sites, work.is_small, tools.options.effort)
        work.result.slices = len(sites)
        for site in sites:
            key = (site.slice, work.model, work.objective)
            if key not in explorations:
                explorations[key] = Exploration(*key, thorough=False)
            explorations[key].thorough |= any(site is each for each in thorough)
            work.sites.append((site, explorations[key]))
    return list(explorations.values())


def rewrite_expressions(
    module: Module, works: Sequence[Work], tools: Tools
) -> dict[Work, Function]:
    """The new body of each function that changed. The module's own functions are left as they are."""
    explore(attach_sites(module, works, tools), tools)
    selector = Selector(module, tools)
    kept = selector.confirm(selector.winners(works))
    if (limit := tools.options.rewrite_limit) is not None:
        limit -= sum(len(work.result.rewrites) for work in works)
        kept = _first_edits(module, works, kept, limit)
    for work, (edits, function) in kept.items():
        result = work.result
        result.changed, result.rewrites = True, [*result.rewrites, *map(describe, edits)]
        result.ir_before, result.ir_after = (
            result.ir_before or work.size,
            count_instructions(function),
        )
    return {work: function for work, (_, function) in kept.items()}


def _first_edits(
    module: Module, works: Sequence[Work], kept: dict[Work, tuple[list[Edit], Function]], limit: int
) -> dict[Work, tuple[list[Edit], Function]]:
    """The first `limit` edits of a full run, so that a larger limit only ever adds to them."""
    first = {}
    for work in filter(kept.__contains__, works):
        edits = kept[work][0]
        if limit < len(edits):
            work.result.machine_before = work.result.machine_after = None
        if limit > 0:
            first[work] = edits[:limit], rewritten(module, work.function, edits[:limit])
        limit -= len(edits)
    return first


def describe(edit: Edit) -> Rewrite:
    """With inputs under their names in the function."""
    site, program = edit
    names = {term: variable(text, term.type) for term, text in site.operands.items()}
    changed = [
        each
        for each in zip(site.roots, site.slice.roots, program, strict=True)
        if each[1] is not each[2]
    ]
    before, after = (substitute([each[side] for each in changed], names) for side in (1, 2))  # type: ignore[misc]
    return Rewrite(
        ", ".join(each[0] for each in changed),
        ", ".join(map(show, before)),
        ", ".join(map(show, after)),
    )
