"""Time two builds in pairs until the speed-up is clear, or time is up.

A coin decides which build of a pair runs first. If the builds are equal, each ratio is then as
likely as its inverse, whatever the machine was doing. Wilcoxon's signed-rank test needs no more
than that, and the interval is the range of speed-ups that it does not reject.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, combinations_with_replacement, zip_longest
from random import Random
from statistics import median
from typing import NamedTuple

# The numbers of pairs after which a result is read. Each look is a chance to be wrong, so they
# share the risk: 95 times in 100 all their intervals hold, and timing may stop at any of them.
LOOKS = (8, 16, 32, 64, 128)
_RISK_ON_EACH_SIDE = 0.025 / len(LOOKS)
LEAST_GAIN = 1.01  # merely moving code about can give less
# Runs the old build and the new, the new one first if it is told to. Gives their times: old, new.
TimePair = Callable[[bool], tuple[float, float]]
_TICK = 1e-6  # a clock may say that a run took no time


class Speedup(NamedTuple):
    estimate: float
    low: float
    high: float
    pairs: int

    @property
    def is_gain(self) -> bool:
        return self.low > 1 and self.estimate >= LEAST_GAIN

    def __str__(self) -> str:
        # Rounded outwards, so that the interval never looks narrower than it is.
        low, high = math.floor(self.low * 1000) / 1000, math.ceil(self.high * 1000) / 1000
        return f"{self.estimate:.2f}x (95% interval {low:.3f} to {high:.3f}, {self.pairs} pairs)"


def speedup_of(ratios: Sequence[float]) -> Speedup:
    """Each ratio is the old build's time over the new one's. Their number is one of LOOKS."""
    means = sorted(math.sqrt(a * b) for a, b in combinations_with_replacement(ratios, 2))
    rank = _greatest_unlikely_rank_sum(len(ratios))
    return Speedup(median(means), means[rank], means[-1 - rank], len(ratios))


@cache
def _greatest_unlikely_rank_sum(pairs: int) -> int:
    ways = [1]  # to give signs to the ranks, by the sum of the negative ones
    for rank in range(1, pairs + 1):
        ways = [a + b for a, b in zip_longest(ways, [0] * rank + ways, fillvalue=0)]
    most = _RISK_ON_EACH_SIDE * sum(ways)
    unlikely = sum(total <= most for total in accumulate(ways))
    assert unlikely, "too few pairs to tell anything"
    return unlikely - 1


class Series:
    """It can be taken up again later at no cost in confidence."""

    def __init__(
        self,
        time_pair: TimePair,
        coin: Random | None = None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._time_pair, self._coin, self._now = time_pair, coin or Random(), now
        self._ratios: list[float] = []
        self._spent = 0.0

    @property
    def seconds_per_pair(self) -> float:
        return self._spent / max(1, len(self._ratios))

    def measure(self, is_enough: Callable[[Speedup], bool], seconds: float) -> Speedup:
        """The first look is taken however long it needs, and each other only if it fits."""
        deadline = self._now() + seconds
        for look in LOOKS:
            if (more := look - len(self._ratios)) <= 0:
                continue
            is_late = self._now() + more * self.seconds_per_pair > deadline
            if self._ratios and (is_late or is_enough(speedup_of(self._ratios))):
                break
            start = self._now()
            for _ in range(more):
                old, new = self._time_pair(self._coin.random() < 0.5)
                self._ratios.append(max(old, _TICK) / max(new, _TICK))
            self._spent += self._now() - start
        return speedup_of(self._ratios)


def is_decided(found: Speedup) -> bool:
    return found.is_gain or found.high < LEAST_GAIN


def is_precise(found: Speedup) -> bool:
    """For a figure to print: the less the builds differ, the narrower its interval must be."""
    distance = max(found.estimate, 1 / found.estimate) - 1
    return is_decided(found) and found.high / found.low - 1 <= max(0.02, distance / 4)
