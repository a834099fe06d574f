"""Saturate, extract and search in turn, for as long as a slice keeps getting cheaper."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice

from eqsel.egraph.loader import Problem, used_again
from eqsel.egraph.snapshot import Snapshot
from eqsel.extract.greedy import Greedy, Program, extract
from eqsel.extract.weights import Weights, WithoutSelects
from eqsel.ir.slices import Slice, without_flags
from eqsel.ir.terms import transform
from eqsel.rewrite.budget import Depth, graph_bounds, rounds
from eqsel.rewrite.lookalikes import varied, without_mirror_images
from eqsel.rewrite.repair import is_placeable, with_old_flags
from eqsel.rewrite.splitting.cases import by_cases
from eqsel.rewrite.splitting.lanes import lane_slices, respellings, zip_lanes
from eqsel.rewrite.splitting.narrowing import NARROW, narrowed, resized, wide_width
from eqsel.rewrite.tools import Tools
from eqsel.search.balancing import balanced
from eqsel.search.shuffles import with_lanes_traced
from eqsel.search.special_cases import without_special_cases
from eqsel.targets.model import CANONICAL, CpuModel

_PROGRESS = 0.01  # the least gain that is worth another round: one IR instruction
_NOTICEABLE = 0.25  # a smaller gain is within the model's error
_RIVAL_MARGIN = 2  # how much dearer than the best a form may be and still go to the back end
_MOST_RIVALS = 10
_MOST_RELOADED = 4
_CHEAP_TO_RELOAD = 60  # nodes; a larger graph is built again only for a cheaper form
_MOST_CARRIED_OVER = 60
_WORTH_SPLITTING, _WORTH_REPEATING = 3.5, 12  # IR instructions: at least, and at most


@dataclass(eq=False)
class Exploration:
    """The candidates for one slice under one cost model. They hold for defined inputs."""

    slice: Slice
    model: CpuModel
    objective: str
    depth: Depth
    found: dict[Program, str] = field(default_factory=dict)  # with where each came from
    loaded: set[Program] = field(default_factory=set)
    searched: set[Program] = field(default_factory=set)
    favourites: list[Program] = field(default_factory=list)  # always among the rivals

    @property
    def is_deep(self) -> bool:
        return self.depth is Depth.SEARCH

    @property
    def has_rivals(self) -> bool:
        return self.depth >= Depth.RIVALS

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.slice, self.model, self.objective)

    @cached_property
    def plain_weights(self) -> Weights:
        return Weights(self.slice, CANONICAL, "size")

    @property
    def views(self) -> list[Weights]:
        """Short IR often compiles well in ways that a model does not know."""
        second = self.has_rivals and not self.model.is_canonical
        return [self.weights, self.plain_weights] if second else [self.weights]

    def add(self, programs: Iterable[Program], origin: str) -> None:
        for program in programs:
            if program not in self.found and is_placeable(self.slice, program):
                self.found[program] = origin

    def best(self, view: Weights) -> Program:
        return min(self.found, key=view.order)

    def candidates(self, most: int = _MOST_RIVALS) -> list[Program]:
        """The forms worth a closer look, most promising first and no two much alike."""
        piece, weights = self.slice, self.weights
        fresh = [p for p in self.found if with_old_flags(piece, p) != piece.roots]
        if not self.has_rivals or self.model.is_canonical:
            least = 1e-6 if self.model.is_canonical else _NOTICEABLE
            cheaper = [p for p in fresh if weights.total(p) < weights.total(piece.roots) - least]
            return sorted(cheaper, key=weights.order)[:2]
        rankings = []
        for view in self.views:
            costs = {program: view.total(program) for program in fresh}
            limit = min([view.total(piece.roots), *costs.values()]) + _RIVAL_MARGIN
            if view is not weights:  # the very shortest may rest on an operation that the CPU lacks
                limit = max(limit, view.total(piece.roots) - 1)
            rankings.append(sorted((p for p in fresh if costs[p] <= limit), key=view.order))
        chosen = dict.fromkeys(p for p in self.favourites if p in fresh)
        for ranking in rankings:
            chosen |= dict.fromkeys(islice(varied(ranking), most))
        ordered = sorted(chosen, key=weights.order)
        return ordered if self.is_deep else without_mirror_images(piece.roots, ordered)


def spellings_of(program: Program) -> list[Program]:
    """Flags block unions, so a program is loaded both with and without them."""
    return list(dict.fromkeys([program, tuple(without_flags(program))]))


def problem_of(piece: Slice, programs: Sequence[Program], bounds: tuple[int, int]) -> Problem:
    roots = (root for program in programs for each in spellings_of(program) for root in each)
    shared = tuple(term for program in programs for term in used_again((*program, *piece.staying)))
    every_spelling = frozenset([*shared, *without_flags(shared)])
    return Problem((*roots, *piece.staying), piece.facts, *bounds, every_spelling)


def explore(explorations: Sequence[Exploration], tools: Tools) -> None:
    def stand_in(each: Exploration, piece: Slice) -> Exploration:
        return Exploration(piece, each.model, each.objective, Depth.SEARCH)

    def ranked(each: Exploration) -> list[Program]:
        return sorted(each.found, key=each.plain_weights.order)[:_MOST_CARRIED_OVER]

    deep = [each for each in explorations if each.is_deep]
    lanes = {each: [stand_in(each, lane) for lane in lane_slices(each.slice)] for each in deep}
    widths = {each: width for each in deep if (width := wide_width(each.slice))}
    narrow = {each: stand_in(each, narrowed(each.slice, widths[each])) for each in widths}
    _explore([*deep, *chain(*lanes.values()), *narrow.values()], tools)
    # These are most of the nodes, and coming last they need not be retired.
    _explore([each for each in explorations if not each.is_deep], tools)
    for each in filter(lanes.get, deep):
        each.add(zip_lanes([ranked(lane) for lane in lanes[each]]), "rules, lane by lane")
    for each, width in widths.items():
        each.add((resized(p, NARROW, width) for p in ranked(narrow[each])), "rules, at 64 bits")


def _explore(explorations: Sequence[Exploration], tools: Tools) -> None:
    pending = {each: [each.slice.roots, *respellings(each.slice)] for each in explorations}
    for each in explorations:
        each.add(pending[each], "input")
        if "search" in tools.rulebook.mechanisms:
            roots = each.slice.roots
            shortcuts = [*without_special_cases(roots), *with_lanes_traced(roots)]
            each.add(shortcuts, "search")
            pending[each] += shortcuts
        if each.objective == "latency" and "search" in tools.rulebook.mechanisms:
            each.add([balanced(each.slice.roots, each.slice.staying, each.model)], "search")
    finished = 0
    while pending:
        finished += 1
        effort, is_repeat = tools.options.effort, finished > 1
        problems = {
            each: problem_of(each.slice, programs, graph_bounds(each.is_deep, effort, is_repeat))
            for each, programs in pending.items()
        }
        snapshots = tools.saturate(problems.values())
        following = {}
        for each, programs in pending.items():
            snapshot = snapshots[problems[each]]
            spellings = [spelled for program in programs for spelled in spellings_of(program)]
            each.loaded.update(spellings)
            is_last = finished == rounds(each.is_deep)
            before = [] if is_last else [view.total(each.best(view)) for view in each.views]
            _extract(each, snapshot, programs, spellings, tools)
            if is_last:
                continue
            leads = _search(each, tools)
            if snapshot.size > _CHEAP_TO_RELOAD:
                least = min(map(each.plain_weights.total, each.loaded))
                leads = [p for p in leads if each.plain_weights.total(p) < least - _PROGRESS]
            for view, cost in zip(each.views, before, strict=True):
                if view.total(best := each.best(view)) < cost - _PROGRESS:
                    leads.insert(0, best)
            leads = [
                p for p in dict.fromkeys(leads) if p not in each.loaded and any(t.args for t in p)
            ]
            if leads:
                following[each] = leads[:_MOST_RELOADED]
        pending = following


def _extract(
    each: Exploration,
    snapshot: Snapshot,
    programs: list[Program],
    spellings: list[Program],
    tools: Tools,
) -> None:
    if each.is_deep and not each.model.is_canonical:
        # An arithmetic form is often several choices away from the best one.
        averse = WithoutSelects(each.slice)
        greedy = Greedy(snapshot, averse, tools.big_endian, max(map(averse.total, programs)))
        each.favourites.append(extract(greedy, spellings))
        each.add(each.favourites[-1:], "rules")
    for view in each.views:
        limit = max(cost(p) for p in programs for cost in (view.guess, view.total))
        limit += _RIVAL_MARGIN if each.has_rivals else 0
        greedy = Greedy(snapshot, view, tools.big_endian, limit)
        best = extract(greedy, spellings)
        each.add([best], "rules")
        if tools.options.extractor == "ilp" and view is each.weights:
            from eqsel.extract.ilp.exact import extract_exactly

            each.add([extract_exactly(greedy, spellings, best)], "rules")
        if each.has_rivals:
            each.add(greedy.neighbours(best), "rules")
            for index in range(len(best)):
                classes = dict.fromkeys(snapshot.class_of[roots[index]] for roots in spellings)
                options = (option for class_id in classes for option in greedy.options(class_id))
                each.add(
                    ((*best[:index], option, *best[index + 1 :]) for option in options), "rules"
                )


def _search(each: Exploration, tools: Tools) -> list[Program]:
    if "search" not in tools.rulebook.mechanisms:
        return []
    piece, plain = each.slice, each.plain_weights
    best = each.best(plain)
    if each.searched and plain.total(best) > _WORTH_REPEATING:
        return []
    starts = [piece.roots if with_old_flags(piece, best) == piece.roots else best]
    if not each.searched and len(starts[0]) == 1 and plain.total(best) > _WORTH_SPLITTING:
        starts += by_cases(piece.roots[0])
    leads: list[Program] = []
    for start in (start for start in starts if start not in each.searched):
        each.searched.add(start)
        programs = [tuple(transform(p, plain.spelled)) for p in tools.search(piece, start)]
        each.add(programs, "search")
        for program in programs[:1]:
            # Sharing between roots can cost registers, so offer the sure gains alone too.
            settled = tuple(o if n.args else n for o, n in zip(piece.roots, program, strict=True))
            each.add([settled], "search")
            each.favourites += [program, settled]
        ranked = sorted((p for p in programs if p in each.found), key=plain.order)
        leads = [*ranked[:1], *leads, *ranked[1:]]
    return leads
