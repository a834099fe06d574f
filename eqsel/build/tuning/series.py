"""Time two builds against each other until the answer is clear, or time is up."""

from __future__ import annotations

import time
from collections.abc import Callable
from random import Random

from eqsel.build.tuning.statistics import LEAST_GAIN, LOOKS, Speedup, speedup_of

# Runs the old build and the new, the new one first if it is told to. Gives their times: old, new.
TimePair = Callable[[bool], tuple[float, float]]
_TICK = 1e-6  # a clock may say that a run took no time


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


def is_decided_or_hopeless(found: Speedup) -> bool:
    """For a trial, whose time is better spent on the next one."""
    hopeless = 0.97 if found.pairs == LOOKS[0] else 1 if found.pairs == LOOKS[1] else LEAST_GAIN
    return is_decided(found) or found.estimate < hopeless


def is_precise(found: Speedup) -> bool:
    """For a figure to print: the less the builds differ, the narrower its interval must be."""
    distance = max(found.estimate, 1 / found.estimate) - 1
    return is_decided(found) and found.high / found.low - 1 <= max(0.02, distance / 4)
