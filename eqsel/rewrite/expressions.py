"""Rewrite the expressions of a module: slice, explore, choose, confirm, and write back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsel.ir.slices import Site, Slice
from eqsel.ir.slicing import SMALL_FUNCTION, Scope, find_sites, sites_in
from eqsel.ir.terms import Term, substitute, variable
from eqsel.ir.text.lexing import local_names
from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.render import show
from eqsel.lower.rewrite import Edit
from eqsel.options import Options
from eqsel.profile.heat import Heat
from eqsel.rewrite.across_blocks import Editor, fold_into_phis, settle_later_uses
from eqsel.rewrite.bench import Bench, Edits, Variant
from eqsel.rewrite.budget import (
    MOST_SLICES,
    QUICK,
    SEARCH,
    cold_budgets,
    edits_across_blocks,
    hot_budgets,
    scope_of,
)
from eqsel.rewrite.cache import explore_once
from eqsel.rewrite.confirm import FunctionSubject, confirm
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.rewrite.slices import Slices
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work, count_instructions, objective_of
from eqsel.targets.model import CpuModel


def work_for(
    module: Module,
    function: Function,
    result: FunctionResult,
    model: CpuModel,
    options: Options,
    heat: Heat | None = None,
) -> Work:
    objective = objective_of(module, function, options)
    shares = count_instructions(function) <= SMALL_FUNCTION
    return Work(function, result, model, objective, (function,), heat, shares)


def attach_sites(module: Module, works: Sequence[Work], tools: Tools) -> list[Exploration]:
    """Give each function its sites; equal slices share one exploration."""
    explorations: dict[object, Exploration] = {}
    sites_of: dict[tuple[Function, Scope], list[Site]] = {}
    for work in works:
        function, result, effort = work.function, work.result, tools.options.effort
        if module.shadows_a_type(function):
            result.skipped = "a value in it has the name of a type"
            continue
        if work.heat:
            sites = sites_in(module, function, work.heat.hot_blocks, work.shares)
            budgets = hot_budgets(sites, work.heat, effort)
        else:
            scope = scope_of(work.size, effort, compiles=not work.model.is_canonical)
            if (function, scope) not in sites_of:
                sites_of[function, scope] = find_sites(module, function, scope)
            sites = sites_of[function, scope]
            budgets = cold_budgets(sites, work.size, len(function.blocks), effort, scope)
        distinct: set[Slice] = set()
        for site, budget in budgets.items():
            if len(distinct) >= MOST_SLICES and site.slice not in distinct:
                continue
            distinct.add(site.slice)
            if budget < SEARCH and not tools.options.backend_check:
                budget = QUICK  # rival forms are of use only to the back end
            if (key := (site.slice, work.model, work.objective)) not in explorations:
                explorations[key] = Exploration(*key, budget)
                explorations[key].weights = tools.weights(*key)
            explorations[key].budget = max(explorations[key].budget, budget)
            work.sites.append((site, explorations[key]))
        result.slices = result.slices or len(work.sites)
    return list(explorations.values())


def rewrite_expressions(
    module: Module, works: Sequence[Work], tools: Tools
) -> dict[Work, Function]:
    """The new body of each function that changed. The module itself is left as it is."""
    bench, current = Bench(module, tools.options.backend_check), {work: work for work in works}

    def advance(starts: dict[Work, Work]) -> list[Work]:
        """Rewrite the slices of these bodies. Gives the works that changed."""
        limit = tools.options.rewrite_limit
        room = limit and max(0, limit - sum(len(work.result.rewrites) for work in works))
        if not starts or room == 0:
            return []
        kept = dict(_within(room, bench, _kept_edits(bench, [*starts.values()], tools)))
        changed = [work for work, start in starts.items() if start in kept]
        current.update({w: _edited(bench, starts[w], kept[starts[w]]) for w in changed})
        return changed

    def edited_by(name: str, editor: Editor) -> dict[Work, Work]:
        """Such an edit may pay only with what it lets the rules do, so it is confirmed later."""
        wanted = {
            work: now.function
            for work, now in current.items()
            if name in tools.rulebook.mechanisms and len(now.function.blocks) > 1
            if edits_across_blocks(now.size, tools.options.effort) and not now.result.skipped
            if not module.shadows_a_type(now.function)
        }
        edited = editor(module, [*wanted.values()], tools)
        return {
            work: replace(current[work], function=edited[old][0], unconfirmed=edited[old][1])
            for work, old in wanted.items()
            if old in edited
        }

    done = advance(edited_by("later-uses", settle_later_uses))
    advance({work: now for work, now in current.items() if work not in done})
    # Some values that share a condition gain only together, but each is searched better alone.
    again = {work: now for work, now in current.items() if now.is_timed and now.shares}
    advance({work: replace(now, shares=False) for work, now in again.items()})
    advance(edited_by("phi-folding", fold_into_phis))
    return {work: now.function for work, now in current.items() if now is not work}


def _kept_edits(bench: Bench, works: Sequence[Work], tools: Tools) -> dict[Work, Edits]:
    explore_once(attach_sites(bench.module, works, tools), tools)
    slices = Slices(bench, tools, works)
    proposals = {work: edits for work in works if (edits := slices.edits(work)) or work.unconfirmed}
    contests = confirm(bench, proposals)
    return {work: each.winner for work, each in contests.items() if each.winner is not None}


def _within(
    room: int | None, bench: Bench, kept: dict[Work, Edits]
) -> Iterator[tuple[Work, Edits]]:
    """The first edits of a full run, so that a larger limit only ever adds to them."""
    for work, edits in kept.items():
        count = 1 if work.unconfirmed else len(edits)
        if room is None or room >= count:
            yield work, edits
        elif room > 0:
            part = FunctionSubject(bench, work, edits[:room])
            bench.measure([part.variant(part.edits)])
            if part.prove(part.edits) == part.edits:
                yield work, part.edits
        room = room and max(0, room - count)


def _edited(bench: Bench, work: Work, edits: Edits) -> Work:
    """The work after these edits, which are put in its result."""
    variant, result, first = Variant(work, work.function, edits), work.result, work.baselines[0]
    function, rewrites = bench.body(variant), [*work.unconfirmed, *map(describe, edits)]
    if work.unconfirmed:  # they stand or fall together, as one rewrite
        parts = zip(*((each.value, each.before, each.after) for each in rewrites), strict=True)
        value, old, new = map("; ".join, parts)
        rewrites = [Rewrite(value, old, new)]
    result.changed, result.rewrites = True, [*result.rewrites, *rewrites]
    result.ir_before = result.ir_before or count_instructions(first)
    result.ir_after = count_instructions(function)
    if (before := bench.code(Variant(work, first))) and (after := bench.code(variant)):
        result.machine_before, result.machine_after = before.instructions, after.instructions
    return replace(work, function=function, baselines=(first, function), unconfirmed=[])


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


def locate(rewrites: Sequence[Rewrite], module: Module, bodies: Sequence[Function]) -> None:
    """Each takes the first line that its values have, in any of a function's `bodies`."""
    defined = [{each.name: each for each in body.instructions()} for body in bodies]
    for rewrite in (each for each in rewrites if not each.line):
        names = local_names(rewrite.value)
        lines = (source_line(module, body[n]) for n in names for body in defined if n in body)
        rewrite.file, rewrite.line = next((each for each in lines if each[1]), (None, None))
