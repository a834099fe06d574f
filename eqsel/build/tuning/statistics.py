"""A speed-up and its confidence interval, from pairs of runs.

A coin decides which build of a pair runs first. If the builds are equal, each ratio is then as
likely as its inverse, whatever the machine was doing. Wilcoxon's signed-rank test needs no more
than that, and the interval is the range of speed-ups that it does not reject.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations_with_replacement, zip_longest
from statistics import median
from typing import NamedTuple

# The numbers of pairs after which a result is read. Each look is a chance to be wrong, so they
# share the risk: 95 times in 100 all their intervals hold, and timing may stop at any of them.
LOOKS = (8, 16, 32, 64, 128)
_RISK_ON_EACH_SIDE = 0.025 / len(LOOKS)
LEAST_GAIN = 1.01  # merely moving code about can give less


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
