"""Gather a slice's forms: saturate, extract, and ask the other sources, whose finds are loaded in
turn for as long as the slice keeps getting cheaper."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

from eqsel.egraph.loader import Problem, used_again
from eqsel.egraph.snapshot import Snapshot
from eqsel.extract.greedy import Greedy, extract
from eqsel.extract.weights import Weights, WithoutSelects
from eqsel.ir.slices import Program, Slice, without_flags
from eqsel.ir.terms import Term, transform
from eqsel.propose.balancing import balanced
from eqsel.propose.cases import by_cases, without_guards
from eqsel.propose.lanes import lane_slices, respellings, zip_lanes
from eqsel.propose.narrowing import narrowed, widened
from eqsel.propose.shuffles import with_lanes_traced
from eqsel.rewrite.budget import RIVALS, SEARCH, Budget
from eqsel.rewrite.lookalikes import varied, without_mirror_images
from eqsel.rewrite.repair import is_placeable, with_old_flags
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CANONICAL, CpuModel

_PROGRESS = 0.01  # the least gain that is worth another round: one IR instruction
_NOTICEABLE = 0.25  # a smaller gain is within the model's error
_RIVAL_MARGIN = 2  # how much dearer than the best a form may be and still go to the back end
_CHEAP_TO_RELOAD = 60  # nodes; a larger graph is built again only for a cheaper form
_WORTH_SPLITTING, _WORTH_REPEATING = 3.5, 12  # IR instructions: at least, and at most

# Sources that explore other slices in place of one, and then join what was found for those.
_STAND_INS: dict[str, tuple[Callable[[Slice], list[Slice]], Callable[..., Iterable[Program]]]] = {
    "lane-by-lane": (lane_slices, lambda _, ranked: zip_lanes(ranked)),
    "narrowing": (narrowed, widened),
}


@dataclass(eq=False)
class Exploration:
    """The candidates for one slice under one cost model. They hold for defined inputs."""

    slice: Slice
    model: CpuModel
    objective: str
    budget: Budget
    found: dict[Program, str] = field(default_factory=dict)  # with "input", "rules" or a source
    loaded: set[Program] = field(default_factory=set)
    searched: set[Program] = field(default_factory=set)
    favourites: list[Program] = field(default_factory=list)  # always among the rivals

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.slice, self.model, self.objective)

    @cached_property
    def plain_weights(self) -> Weights:
        return Weights(self.slice, CANONICAL, "size")

    @property
    def views(self) -> list[Weights]:
        """Short IR often compiles well in ways that a model does not know."""
        second = self.budget >= RIVALS and not self.model.is_canonical
        return [self.weights, self.plain_weights] if second else [self.weights]

    def add(self, programs: Iterable[Program], origin: str) -> list[Program]:
        """Gives those that are new."""
        new = [p for p in dict.fromkeys(programs) if p not in self.found]
        new = [program for program in new if is_placeable(self.slice, program)]
        self.found |= dict.fromkeys(new, origin)
        return new

    def best(self, view: Weights) -> Program:
        return min(self.found, key=view.order)

    def candidates(self) -> list[Program]:
        """The forms worth a closer look, most promising first and no two much alike."""
        piece, weights, breadth = self.slice, self.weights, self.budget.breadth
        fresh = [p for p in self.found if with_old_flags(piece, p) != piece.roots]
        if len(self.views) == 1:
            least = 1e-6 if self.model.is_canonical else _NOTICEABLE
            cheaper = [p for p in fresh if weights.total(p) < weights.total(piece.roots) - least]
            return sorted(cheaper, key=weights.order)[:2]
        chosen = dict.fromkeys(p for p in self.favourites if p in fresh)
        for view in self.views:
            costs = {program: view.total(program) for program in fresh}
            least = min([view.total(piece.roots), *costs.values()])
            # The back end may undo a great saving, which a dearer form of it would keep.
            limit = least + max(_RIVAL_MARGIN, (view.total(piece.roots) - least) / 4)
            if view is not weights:  # the very shortest may rest on an operation that the CPU lacks
                limit = max(limit, view.total(piece.roots) - 1)
            ranking = sorted((p for p in fresh if costs[p] <= limit), key=view.order)
            chosen |= dict.fromkeys(islice(varied(ranking), breadth))
        if self.budget >= SEARCH:
            # Where much is to be saved, the model may misjudge a whole family of forms.
            limit = weights.total(piece.roots) - _RIVAL_MARGIN
            cheap = sorted((p for p in fresh if weights.total(p) < limit), key=weights.order)
            chosen |= dict.fromkeys({p[-1].op: p for p in reversed(cheap)}.values())
        ordered = sorted(chosen, key=weights.order)
        return ordered if self.budget >= SEARCH else without_mirror_images(piece.roots, ordered)


def spellings_of(program: Program) -> list[Program]:
    """Flags block unions, so a program is loaded both with and without them."""
    return list(dict.fromkeys([program, tuple(without_flags(program))]))


def problem_of(piece: Slice, programs: Sequence[Program], budget: Budget) -> Problem:
    roots = (root for program in programs for each in spellings_of(program) for root in each)
    shared = tuple(term for program in programs for term in used_again((*program, *piece.staying)))
    every_spelling = frozenset([*shared, *without_flags(shared)])
    # A large graph comes round again only for a cheaper form, so there may be more to find.
    more = piece.roots not in programs
    bounds = budget.iterations + more, budget.nodes + more * budget.nodes // 4
    return Problem((*roots, *piece.staying), piece.facts, *bounds, every_spelling)


def explore(explorations: Sequence[Exploration], tools: Tools) -> None:
    deep = [each for each in explorations if each.budget >= SEARCH]
    stand_ins = {
        (each, name): [Exploration(part, each.model, each.objective, each.budget) for part in parts]
        for each in deep
        for name, (split, _) in _STAND_INS.items()
        if name in tools.rulebook.mechanisms and (parts := split(each.slice))
    }
    searched = [*deep, *(part for parts in stand_ins.values() for part in parts)]
    _run_rounds({each: _seeds(each, tools) for each in searched}, tools)
    leads: dict[Exploration, list[Program]] = {}
    for (each, name), explored in stand_ins.items():
        plain, count = each.plain_weights, 6 * each.budget.breadth
        ranked = [sorted(part.found, key=part.plain_weights.order)[:count] for part in explored]
        each.add(_STAND_INS[name][1](each.slice, ranked), name)
        if each.found[best := each.best(plain)] == name:
            leads[each] = [best]
    _run_rounds(leads, tools, 1)
    # These are most of the nodes, and coming last they need not be retired.
    _run_rounds({each: _seeds(each, tools) for each in explorations if each.budget < SEARCH}, tools)


def _seeds(each: Exploration, tools: Tools) -> list[Program]:
    """The slice itself, and what the sources that need no e-graph make of it."""
    piece, roots = each.slice, each.slice.roots
    sources: dict[str, Callable[[], Iterable[Program]]] = {
        "lane-by-lane": lambda: respellings(piece),
        "guard-removal": lambda: islice(without_guards(piece), 2),
        "shuffles": lambda: with_lanes_traced(roots),
    }
    if each.objective == "latency":
        sources["balancing"] = lambda: [balanced(roots, piece.staying, each.model)]
    seeds = each.add([roots], "input")
    for name in filter(tools.rulebook.mechanisms.__contains__, sources):
        seeds += each.add(sources[name](), name)
    return seeds


def _run_rounds(pending: dict[Exploration, list[Program]], tools: Tools, most: int = 99) -> None:
    """All go through each round together, since an egglog run has a high fixed cost."""
    finished = 0
    while pending:
        finished += 1
        problems = {each: problem_of(each.slice, new, each.budget) for each, new in pending.items()}
        snapshots, following = tools.saturate(problems.values()), {}
        for each, programs in pending.items():
            snapshot = snapshots[problems[each]]
            is_last = finished == min(most, each.budget.rounds)
            before = [] if is_last else [view.total(each.best(view)) for view in each.views]
            _extract(each, snapshot, programs, tools)
            if not is_last and (leads := _leads(each, snapshot, before, tools)):
                following[each] = leads
        pending = following


def _extract(each: Exploration, snapshot: Snapshot, programs: list[Program], tools: Tools) -> None:
    spellings = [spelled for program in programs for spelled in spellings_of(program)]
    each.loaded.update(spellings)
    has_rivals = each.budget >= RIVALS
    if each.budget >= SEARCH and not each.model.is_canonical:
        # An arithmetic form is often several choices away from the best one.
        averse = WithoutSelects(each.slice)
        greedy = Greedy(snapshot, averse, tools.big_endian, max(map(averse.total, programs)))
        each.favourites.append(extract(greedy, spellings))
        each.add(each.favourites[-1:], "rules")
    for view in each.views:
        limit = max(cost(p) for p in programs for cost in (view.guess, view.total))
        greedy = Greedy(snapshot, view, tools.big_endian, limit + _RIVAL_MARGIN * has_rivals)
        found = (tools.extract if view is each.weights else _greedily)(greedy, spellings)
        each.add(found, "rules")
        if has_rivals:
            each.add(neighbours(greedy, found[0], spellings), "rules")
    if "guard-removal" in tools.rulebook.mechanisms and each.slice.roots in programs:
        unguarded = without_guards(each.slice, partial(_forms_of, greedy), each.budget >= SEARCH)
        each.add(islice(unguarded, each.budget.breadth), "guard-removal")


def _greedily(greedy: Greedy, spellings: Sequence[Program]) -> list[Program]:
    return [extract(greedy, spellings)]


def _forms_of(greedy: Greedy, term: Term) -> list[Term]:
    return greedy.options(greedy.snapshot.class_of[term])


def neighbours(greedy: Greedy, best: Program, spellings: list[Program]) -> Iterator[Program]:
    yield from greedy.neighbours(best)
    for index in range(len(best)):
        for root in dict.fromkeys(roots[index] for roots in spellings):
            yield from ((*best[:index], new, *best[index + 1 :]) for new in _forms_of(greedy, root))


def _leads(each: Exploration, snapshot: Snapshot, old: list[float], tools: Tools) -> list[Program]:
    """What to load in the next round. `old` has each view's least cost before this one."""
    leads, plain = _search(each, tools), each.plain_weights
    if snapshot.size > _CHEAP_TO_RELOAD:
        least = min(map(plain.total, each.loaded))
        leads = [p for p in leads if plain.total(p) < least - _PROGRESS]
    for view, cost in zip(each.views, old, strict=True):
        if view.total(best := each.best(view)) < cost - _PROGRESS:
            leads.insert(0, best)
    leads = [p for p in dict.fromkeys(leads) if p not in each.loaded and any(t.args for t in p)]
    return leads[: each.budget.breadth * 2 // 5]


def _search(each: Exploration, tools: Tools) -> list[Program]:
    piece, plain, sources = each.slice, each.plain_weights, tools.rulebook.mechanisms
    best = each.best(plain)
    if each.searched and plain.total(best) > _WORTH_REPEATING:
        return []
    starts = {}
    if "synthesis" in sources:
        starts[piece.roots if with_old_flags(piece, best) == piece.roots else best] = "synthesis"
    is_splittable = len(best) == 1 and plain.total(best) > _WORTH_SPLITTING
    if "case-split" in sources and is_splittable and not each.searched:
        starts |= dict.fromkeys(by_cases(piece.roots[0]), "case-split")
    leads: list[Program] = []
    for start in (start for start in starts if start not in each.searched):
        each.searched.add(start)
        found = tools.search(piece, start) if "synthesis" in sources else [start]
        programs = [tuple(transform(program, plain.spelled)) for program in found]
        each.add(programs, starts[start])
        for program in programs[:1]:
            # Sharing between roots can cost registers, so offer the sure gains alone too.
            settled = tuple(o if n.args else n for o, n in zip(piece.roots, program, strict=True))
            each.add([settled], starts[start])
            each.favourites += [program, settled]
        ranked = sorted((p for p in programs if p in each.found), key=plain.order)
        leads = [*ranked[:1], *leads, *ranked[1:]]
    return leads
