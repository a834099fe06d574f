"""Pair the conditions of a changed function with those that it had when it was trained.

Lines move with every edit, so what counts of a place in the source is its scope, and its order
among tests of the same kind. Where that leaves a doubt, a condition gets no partner.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from eqsel.profile.outlines import Mark

# A condition as it was written: each copy that unrolling or inlining made, and each use of it.
Site = list[Mark]
_Item = TypeVar("_Item")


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
