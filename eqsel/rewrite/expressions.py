"""Rewrite the expressions of a module: slice, explore, select, and write back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from eqsel.ir.slices import Site, Slice
from eqsel.ir.slicing import SMALL_FUNCTION, Scope, find_sites, sites_in
from eqsel.ir.terms import Term, substitute, variable
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.render import show
from eqsel.lower.rewrite import Edit, rewritten
from eqsel.options import Options
from eqsel.profile.heat import Heat
from eqsel.rewrite.bench import Bench
from eqsel.rewrite.budget import (
    MOST_SLICES,
    Depth,
    depth_of,
    hot_depths,
    is_worth_editing_across,
    scope_of,
)
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.later_uses import settle_later_uses
from eqsel.rewrite.memory import explore_once
from eqsel.rewrite.objective import objective_of
from eqsel.rewrite.phis import fold_into_phis
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.rewrite.selection import Selector
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work, count_instructions
from eqsel.targets.model import CpuModel

Changes = dict[Work, tuple[Function, list[Rewrite]]]


def work_for(
    module: Module,
    function: Function,
    result: FunctionResult,
    model: CpuModel,
    options: Options,
    heat: Heat | None = None,
) -> Work:
    objective = objective_of(module, function, options)
    size = count_instructions(function)
    return Work(function, result, model, objective, size, heat, shares=size <= SMALL_FUNCTION)


def attach_sites(module: Module, works: Sequence[Work], tools: Tools) -> list[Exploration]:
    """Give each function its sites; equal slices share one exploration."""
    explorations: dict[object, Exploration] = {}
    sites_of: dict[tuple[Function, Scope], list[Site]] = {}
    for work in works:
        function, result = work.function, work.result
        if module.shadows_a_type(function):
            result.skipped = "a value in it has the name of a type"
            continue
        effort = tools.options.effort
        blocks = len(function.blocks)
        if work.heat:
            sites = sites_in(module, function, work.heat.hot_blocks, work.shares)
            depths: Mapping[Site, Depth | None] = hot_depths(sites, work.heat, effort)
        else:
            scope = scope_of(work.size, effort, compiles=not work.model.is_canonical)
            if (function, scope) not in sites_of:
                sites_of[function, scope] = find_sites(module, function, scope)
            sites = sites_of[function, scope]
            depths = {site: depth_of(site, work.size, blocks, effort, scope) for site in sites}
        distinct: set[Slice] = set()
        for site in sites:
            depth = depths.get(site)
            if depth is None or (len(distinct) >= MOST_SLICES and site.slice not in distinct):
                continue
            distinct.add(site.slice)
            key = (site.slice, work.model, work.objective)
            if depth is Depth.RIVALS and not tools.options.backend_check:
                depth = Depth.QUICK  # rival forms are of use only to the back end
            if key not in explorations:
                explorations[key] = Exploration(*key, depth)
            explorations[key].depth = max(explorations[key].depth, depth)
            work.sites.append((site, explorations[key]))
        result.slices = result.slices or len(work.sites)
    return list(explorations.values())


def rewrite_expressions(
    module: Module, works: Sequence[Work], tools: Tools
) -> dict[Work, Function]:
    """The new body of each function that changed. The module itself is left as it is."""
    current = {work: work for work in works}

    def advance(changes: Changes) -> None:
        for work, now in current.items():
            if now in changes:
                function, rewrites = changes[now]
                result, size = work.result, count_instructions(function)
                result.changed, result.rewrites = True, [*result.rewrites, *rewrites]
                result.ir_before, result.ir_after = result.ir_before or work.size, size
                current[work] = replace(now, function=function, size=size, sites=[])

    def room() -> int | None:
        limit = tools.options.rewrite_limit
        return limit and max(0, limit - sum(len(work.result.rewrites) for work in works))

    if "search" in tools.rulebook.mechanisms:
        advance(_edit_each(settle_later_uses, module, works, tools, room()))
    advance(_rewrite_slices(module, list(current.values()), tools, room()))
    # Some values that share a condition gain only together, but each is searched better alone.
    again = {work: now for work, now in current.items() if now.is_timed and now.shares}
    current |= {work: replace(now, sites=[], shares=False) for work, now in again.items()}
    advance(_rewrite_slices(module, [current[work] for work in again], tools, room()))
    if "phi-folding" in tools.rulebook.mechanisms:
        advance(_edit_each(fold_into_phis, module, list(current.values()), tools, room()))
    return {
        work: now.function for work, now in current.items() if now.function is not work.function
    }


def _rewrite_slices(
    module: Module, works: Sequence[Work], tools: Tools, limit: int | None
) -> Changes:
    if not works or limit == 0:
        return {}
    explorations = attach_sites(module, works, tools)
    if tools.store:
        explore_once(explorations, tools, tools.store)
    else:
        explore(explorations, tools)
    selector = Selector(module, tools)
    kept = selector.confirm(selector.winners(works))
    if limit is not None:
        kept = _first_edits(selector.bench, works, kept, limit)
    return {
        work: (function, list(map(describe, edits))) for work, (edits, function) in kept.items()
    }


def _edit_each(
    edit: Callable[[Module, Function, Tools], tuple[Function, list[Rewrite]]],
    module: Module,
    works: Sequence[Work],
    tools: Tools,
    limit: int | None,
) -> Changes:
    """Edits that span blocks. Those in one function stand or fall together, as one rewrite."""
    changes: Changes = {}
    for work in works:
        function = work.function
        if len(function.blocks) == 1 or len(changes) == limit or work.result.skipped:
            continue
        if not is_worth_editing_across(work.size, tools.options.effort):
            continue
        if module.shadows_a_type(function):
            continue
        function, done = edit(module, function, tools)
        if done and not Bench(module, tools.options.backend_check).accepts(work, function):
            # It may still pay together with what it lets the rules do.
            edited = replace(work, function=function, size=count_instructions(function), sites=[])
            function, more = _rewrite_slices(module, [edited], tools, None).get(
                edited, (function, [])
            )
            done = done + more if more and count_instructions(function) <= work.size else []
        if done:
            parts = zip(*((each.value, each.before, each.after) for each in done), strict=True)
            value, before, after = map("; ".join, parts)
            changes[work] = function, [Rewrite(value, before, after)]
    return changes


def _first_edits(
    bench: Bench, works: Sequence[Work], kept: dict[Work, tuple[list[Edit], Function]], limit: int
) -> dict[Work, tuple[list[Edit], Function]]:
    """The first `limit` edits of a full run, so that a larger limit only ever adds to them."""
    first = {}
    for work in filter(kept.__contains__, works):
        edits = kept[work][0]
        if limit < len(edits):
            work.result.machine_before = work.result.machine_after = None
        if limit > 0:
            function = rewritten(bench.module, work.function, edits[:limit])
            if bench.keeps_secrets(work, function):
                first[work] = edits[:limit], function
        limit -= len(edits)
    return first


def describe(edit: Edit) -> Rewrite:
    site, program = edit
    changed = [
        each
        for each in zip(site.roots, site.slice.roots, program, strict=True)
        if each[1] is not each[2]
    ]
    names, before, after = zip(*changed, strict=True)
    return Rewrite(", ".join(names), named(site, before), named(site, after))


def named(site: Site, terms: Sequence[Term]) -> str:
    """With inputs under their names in the function."""
    names = {term: variable(text, term.type) for term, text in site.operands.items()}
    return ", ".join(map(show, substitute(terms, names)))
