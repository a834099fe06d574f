"""Estimate what every choice of a trial build does to the run time, all from the same runs.

Each run picks a form of each function at random. The ratio of two neighbouring runs' times, which
a busy spell hardly touches, is then fitted to the choices in which they differ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eqsel.build.tuning.trial import MODEL, PICKS, Forms, Site

Picks = Mapping[str, str]  # the variables that choose the forms
TimeBoth = Callable[[Picks, Picks], float]  # the logarithm of the second's time over the first's

_SPARE_PAIRS = 8  # beyond one for each site, to tell the noise; also those between two looks
_USUAL_PAIRS = 64
_LEAST_EFFECT, _NEGLIGIBLE = 0.002, 0.005


class Effect(NamedTuple):
    """Of having a site the other way, on the logarithm of the run time."""

    site: Site
    change: float
    error: float  # the standard one

    @property
    def is_gain(self) -> bool:
        """A mistake here costs next to nothing, and no claim rests on it."""
        return self.change < -max(2 * self.error, _LEAST_EFFECT)

    @property
    def is_settled(self) -> bool:
        return self.change + 4 * self.error < 0 or self.change - 2 * self.error > -_NEGLIGIBLE


def varying(forms: Forms) -> list[int]:
    """The sites whose other form could be made."""
    return sorted({number for flips in forms.flips for number in flips})


def least_pairs(functions: Sequence[Forms]) -> int:
    return sum(len(varying(forms)) for forms in functions) + _SPARE_PAIRS


def measure_effects(
    functions: Sequence[Forms], time_both: TimeBoth, coin: Random, is_late: Callable[[], bool]
) -> list[Effect]:
    """None if time is up before there are enough runs to tell the sites apart."""
    sites = [(forms, number) for forms in functions for number in varying(forms)]
    decks = [_deck(len(forms.flips), coin) for forms in functions]
    rows, changes, effects = list[list[int]](), list[float](), list[Effect]()
    while sites and len(rows) < max(_USUAL_PAIRS, 2 * len(sites)):
        drawn = {forms.variable: next(deck) for forms, deck in zip(functions, decks, strict=True)}
        rows.append(
            [
                (number in forms.flips[second]) - (number in forms.flips[first])
                for forms, number in sites
                for first, second in [drawn[forms.variable]]
            ]
        )
        changes.append(
            time_both(*({k: PICKS[v[side]] for k, v in drawn.items()} for side in (0, 1)))
        )
        spare = len(rows) - len(sites)
        if spare >= _SPARE_PAIRS:
            fitted = zip(sites, *_fit(np.array(rows, float), np.array(changes)), strict=True)
            effects = [Effect(forms.sites[n], float(b), float(e)) for (forms, n), b, e in fitted]
        is_done = effects and spare % _SPARE_PAIRS == 0 and all(e.is_settled for e in effects)
        if is_done or is_late():
            break
    return effects


def _deck(forms: int, coin: Random) -> Iterator[tuple[int, int]]:
    """Pairs of different forms, in which all come up about equally often."""
    while True:
        order = coin.sample(range(forms), forms)
        yield from zip(order[::2], order[1::2], strict=False)


def _fit(
    design: NDArray[np.float64], changes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Least squares with Huber's weights, since a pair may straddle the start of a busy spell."""
    pairs, sites = design.shape
    weights, slack = np.ones(pairs), np.sqrt(pairs / (pairs - sites))
    for _ in range(8):
        inverse = np.linalg.inv(design.T @ (design * weights[:, None]) + 1e-3 * np.eye(sites))
        effects = inverse @ design.T @ (weights * changes)
        misses = np.abs(changes - design @ effects) * slack
        scale = max(float(np.sqrt(np.mean((weights * misses) ** 2))), 1e-6)
        weights = np.minimum(1, 1.5 * scale / np.maximum(misses, 1e-12))
    return effects, 1.1 * scale * np.sqrt(np.diag(inverse))


def best_picks(functions: Sequence[Forms], effects: Sequence[Effect]) -> tuple[Picks, float]:
    """The trial build's fastest forms, and what the best choices would change further."""
    known = {e.site: e.change for e in effects if e.is_gain or e.change > 2 * e.error}
    picks, further = {}, sum(each.change for each in effects if each.is_gain)
    for forms in functions:
        totals = [sum(known.get(forms.sites[n], 0) for n in flips) for flips in forms.flips]
        picks[forms.variable] = PICKS[totals.index(min(totals))] if min(totals) < 0 else MODEL
        further -= min(totals)
    return picks, further
