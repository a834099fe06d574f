"""Carry the counts of a function over to a body that has changed since it was trained.

Lines move with every edit, so what counts of a place in the source is its scope, and its order
among tests of the same kind. Where that leaves a doubt, a condition gets no partner.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple, TypeVar

from eqsel.ir.flow.values import Values
from eqsel.ir.text.module import Function, Module
from eqsel.profile.cache import chased_loads
from eqsel.profile.counts import LEAST_RUNS, FunctionCounts, Outcomes
from eqsel.profile.identity import profile_name
from eqsel.profile.outlines import LOAD, Mark, outline, parse_outline
from eqsel.profile.probes import find_probes
from eqsel.profile.reader import Measured, Profile

# How far the copies of a condition may lie from their common bias and mispredict rate, on average.
_MOST_SPREAD = 0.1
# A condition as it was written: each copy that unrolling or inlining made, and each use of it.
Site = list[Mark]
_Item = TypeVar("_Item")


class Carried(NamedTuple):
    counts: FunctionCounts | None  # None if nothing fits
    fingerprint: int  # of the body that was trained
    heirs: dict[int, int]  # by an instruction of that body: one that has its counts now
    fitting: int  # of `hot`
    hot: int  # the runs of that body's conditions, without those that seldom ran


def carry(profile: Profile, module: Module, function: Function) -> Carried:
    """From whichever of the function's trained bodies fits best."""
    bodies = profile.functions[profile_name(module, function)]
    marks = []
    if any(body.marks for body in bodies.values()):
        values = Values(module, function)
        marks = outline(values, list(find_probes(function)), list(chased_loads(values)))
    found = (_carried(hashed, body, marks) for hashed, body in sorted(bodies.items()))
    return max(found, key=lambda each: (each.fitting / max(each.hot, 1), each.hot))


def _carried(fingerprint: int, body: Measured, marks: Sequence[Mark]) -> Carried:
    trained = parse_outline(body.marks)
    pairs = list(_evidence(body, trained, marks))
    tests = [(olds, news) for olds, news in pairs if olds[0].place.part != LOAD]
    runs = {place: sum(each.outcomes.counts) for place, each in body.conditions.items()}
    hot = {place: count for place, count in runs.items() if count >= LEAST_RUNS} or runs
    fitting = sum(hot.get(old.place, 0) for olds, _ in tests for old in olds)
    if not fitting:
        return Carried(None, fingerprint, {}, 0, sum(hot.values()))

    at, heirs, moved = dict[tuple[int, int], Outcomes](), dict[int, int](), dict[int, int]()
    for olds, news in tests:
        if seen := _outcomes(body, olds):
            share = _divided(reduce(add, seen), len(news))
            at |= {new.place: _turned(share, new) for new in news}
        heirs |= dict.fromkeys(_choosers(olds), news[0].place.instruction)
        if amount := sum(body.moved.get(index, 0) for index in _choosers(olds)):
            moved |= dict.fromkeys(_choosers(news), amount // len(news))
    known = {index for _, news in tests for index in _choosers(news)}
    hot_loops = {old.loop for old in trained if old.loop and old.place in hot}
    counts = FunctionCounts(
        body.entries,
        at,
        complete=True,
        forced=dict(_choices(body, tests)),
        misses=_misses(body, trained, marks, pairs),
        is_plain=body.is_plain and bool(hot_loops) and hot_loops <= {new.loop for new in marks},
        moved=moved,
        unknown={*_choosers(marks)} - known,
    )
    return Carried(counts, fingerprint, heirs, fitting, sum(hot.values()))


def _choices(body: Measured, pairs: Iterable[tuple[Site, Site]]) -> Iterator[tuple[int, bool]]:
    """What timing settled holds for the loop that was timed, and for no other."""
    for olds, news in pairs:
        is_same_loop = len(olds) == len(news) == 1 and olds[0].loop == news[0].loop != ""
        for old, new in zip(_choosers(olds), _choosers(news), strict=False) if is_same_loop else ():
            if body.is_plain or old in body.forced:
                yield new, not body.is_plain and body.forced[old]


def _misses(
    body: Measured, trained: Iterable[Mark], marks: Iterable[Mark], pairs: list[tuple[Site, Site]]
) -> dict[int, float]:
    """A load with no partner may be any of those that lost theirs, so it misses like the worst."""
    paired = {old for olds, _ in pairs for old in olds}
    lost = (old for old in trained if old.place.part == LOAD and old not in paired)
    worst = max((_miss_rate(body, [old]) for old in lost), default=0)
    rates = {new: _miss_rate(body, olds) for olds, news in pairs for new in news}
    return {new.place.instruction: rates.get(new, worst) for new in marks if new.place.part == LOAD}


def _evidence(
    body: Measured, trained: Sequence[Mark], marks: Sequence[Mark]
) -> Iterator[tuple[Site, Site]]:
    """Old marks, and the new ones that share their counts."""
    for olds, news in paired_sites(trained, marks):
        if [old.shape for old in olds] == [new.shape for new in news]:
            yield from (([old], [new]) for old, new in zip(olds, news, strict=True))
        elif _agree(_outcomes(body, olds)):
            yield olds, news


def _agree(copies: list[Outcomes]) -> bool:
    runs = sum(sum(each.counts) for each in copies)
    if not runs:
        return True
    for part in ([each.counts[0] for each in copies], [sum(each.mispredicts) for each in copies]):
        rate = sum(part) / runs
        apart = (abs(n - rate * sum(each.counts)) for n, each in zip(part, copies, strict=True))
        if sum(apart) > _MOST_SPREAD * runs:
            return False
    return True


def _choosers(marks: Iterable[Mark]) -> list[int]:
    """The instructions of those that are neither a part of a condition nor a load."""
    return [mark.place.instruction for mark in marks if not mark.place.part]


def _outcomes(body: Measured, site: Site) -> list[Outcomes]:
    """Of the test, in each copy that ran."""
    ran = (mark for mark in site if mark.place in body.conditions)
    return [_turned(body.conditions[mark.place].outcomes, mark) for mark in ran]


def _divided(whole: Outcomes, ways: int) -> Outcomes:
    return Outcomes(
        tuple(round(count / ways) for count in whole.counts),
        tuple(round(count / ways) for count in whole.mispredicts),
    )


def _turned(outcomes: Outcomes, mark: Mark) -> Outcomes:
    step = -1 if mark.is_negated else 1
    return Outcomes(outcomes.counts[::step], outcomes.mispredicts[::step])


def _miss_rate(body: Measured, loads: Site) -> float:
    seen = [body.loads.get(load.place.instruction, (0, 0)) for load in loads]
    return min(1, sum(missed for _, missed in seen) / max(1, sum(runs for runs, _ in seen)))


def paired_sites(old: Sequence[Mark], new: Sequence[Mark]) -> Iterator[tuple[Site, Site]]:
    has_lines = all(any(mark.rank for mark in marks) for marks in (old, new))

    def kind(mark: Mark) -> Hashable:
        return mark.test, has_lines and mark.scope

    def sites(marks: list[Mark]) -> list[Site]:
        """In the order of the source. Without lines, those that look the same are copies."""
        ordered = sorted(marks, key=lambda mark: has_lines * mark.rank)
        copies = _grouped(ordered, lambda mark: has_lines * mark.rank or (mark.shape, mark.arms))
        return list(copies.values())

    before = _grouped(old, kind)
    for key, marks in _grouped(new, kind).items():
        olds, news = sites(before[key]), sites(marks)
        pairs = list(_by_shape(olds, news))
        # If only some fit, and out of step, then arguments or fields may have been renumbered.
        is_doubtful = len(pairs) < len(olds) == len(news)
        yield from ((olds[i], news[j]) for i, j in pairs if i == j or not is_doubtful)


def _by_shape(olds: list[Site], news: list[Site]) -> Iterator[tuple[int, int]]:
    """Copies may differ in shape, so it is enough that two sites share one."""
    before, after = ({mark.shape for site in side for mark in site} for side in (olds, news))
    shared = before & after

    def classes(sites: list[Site]) -> dict[Hashable, list[int]]:
        shapes = [{mark.shape for mark in site} & shared for site in sites]
        return _grouped((i for i, each in enumerate(shapes) if each), lambda i: min(shapes[i]))

    old_classes = classes(olds)
    for shape, rivals in classes(news).items():
        earlier = old_classes[shape]
        old_arms = _grouped(earlier, lambda i: min(mark.arms for mark in olds[i]))
        pairs = {
            i: j
            for arms, alike in _grouped(rivals, lambda j: min(m.arms for m in news[j])).items()
            if len(old_arms[arms]) == len(alike)
            for i, j in zip(old_arms[arms], alike, strict=True)
        }
        yield from pairs.items()
        if len(earlier) == len(rivals):  # none was added, so those with new arms keep their turn
            taken = set(pairs.values())
            in_turn = zip(earlier, rivals, strict=True)
            yield from ((i, j) for i, j in in_turn if i not in pairs and j not in taken)


def _grouped(
    items: Iterable[_Item], key: Callable[[_Item], Hashable]
) -> dict[Hashable, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
