"""Pick the cheaper form of each site, where it is cheaper by a clear margin."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from eqsel.ir.flow.loops import Loop
from eqsel.lower.cfg.sinking import second_test_work
from eqsel.lower.cfg.sites import BranchSite, PairSite, Site
from eqsel.rewrite.branches.evidence import Odds, Record
from eqsel.rewrite.branches.loop_time import LoopTime
from eqsel.rewrite.branches.prices import JUMP, Option, Prices
from eqsel.targets.model import CpuModel

# The least gain, in cycles each time a site runs. A guess must also gain a share of the loop.
_ASSUMED_MARGIN, _ASSUMED_SHARE = 4.0, 0.125
_BADLY_PREDICTED = 1 / 3
_MEASURED_MARGIN = 1.0
_FEWEST_RUNS = 100  # below this, a profile shows little but the predictor warming up
_TIGHT_LOOP = 6  # cycles, in which half the measured margin already matters
# Limits on `LoopTime.complexity`: for trying sites one by one, and, with a profile, together.
_MOST_SEARCHED, _MOST_MEASURED = 3_000, 60_000
_RARE = 1e-6

Cycles = Callable[[Collection[Option]], float]


@dataclass(eq=False)
class Decision:
    """For a logical and/or, "select" stands for one branch and "branch" for two."""

    site: Site
    odds: Odds
    select_cost: float
    branch_cost: float
    wants_branch: bool
    is_clear: bool  # or else the site is left to the back end
    test_biases: tuple[float, float] | None = None  # of the two operands of an and/or
    record: Record | None = None
    changed: bool = False
    held: bool | None = None
    note: str = ""

    @property
    def changes_cfg(self) -> bool:
        return self.wants_branch != isinstance(self.site, BranchSite)


def is_costly(rate: float, model: CpuModel) -> bool:
    """Whether an assumed rate is reason enough to overrule the compiler in favour of a select."""
    return rate >= _BADLY_PREDICTED and rate * model.mispredict_penalty >= _ASSUMED_MARGIN


def _is_clear(gain: float, odds: Odds, model: CpuModel, for_branch: bool) -> bool:
    if odds.runs is None:
        return gain >= _ASSUMED_MARGIN and (for_branch or is_costly(odds.rate, model))
    return gain >= _MEASURED_MARGIN and odds.runs >= _FEWEST_RUNS


def decide_straight(model: CpuModel, option: Option) -> Decision:
    """Outside a loop nothing says whether latency or work matters, so each counts for half."""
    costs = sum(option.as_select) / 2, sum(option.as_branch) / 2 + option.mispredicts
    wants_branch = costs[1] < costs[0]
    allowed = wants_branch == option.is_branch or not option.is_fixed
    # A measured gain counts for half as well, since other work may hide it.
    gain = abs(costs[0] - costs[1]) / (1 if option.odds.runs is None else 2)
    clear = allowed and _is_clear(gain, option.odds, model, wants_branch)
    return Decision(
        option.site, option.odds, *costs, wants_branch if clear else option.is_branch, clear
    )


def decide_loop(prices: Prices, loop: Loop, options: Sequence[Option]) -> list[Decision]:
    """The sites of a loop are chosen together: cutting one of two equal chains gains nothing."""
    time = LoopTime(prices, loop, options)
    is_measured = any(option.odds.runs for option in options)
    if time.complexity > (_MOST_MEASURED if is_measured else _MOST_SEARCHED):
        return []
    current = frozenset(option for option in options if option.is_branch)
    free = [option for option in options if not option.is_fixed]

    def gain(option: Option, branches: frozenset[Option]) -> float:
        # A guess at how rarely a block runs must not blow a small gain up.
        frequency = 1 if option.odds.runs is None else max(time.frequency[option.site.block], _RARE)
        return (time.cycles(branches ^ {option}) - time.cycles(branches)) / frequency

    def is_clear(option: Option, branches: frozenset[Option]) -> bool:
        cycles = gain(option, branches)
        if option.odds.runs is not None and time.cycles(branches) < _TIGHT_LOOP:
            cycles *= 2
        return _is_clear(cycles, option.odds, prices.model, option in branches)

    while True:
        selects = current - set(free)
        steady = selects | {option for option in free if option.mispredicts < _MEASURED_MARGIN}
        starts = list(dict.fromkeys([current, selects, steady, current | set(free)]))
        if time.complexity <= _MOST_SEARCHED:
            starts = [_descend(start, free, time.cycles) for start in starts]
        best = min(starts, key=time.cycles)
        is_small = time.cycles(best) > (1 - _ASSUMED_SHARE) * time.cycles(current)
        doubtful = [
            option
            for option in free
            if (option in best) != option.is_branch
            and (not is_clear(option, best) or (is_small and option.odds.runs is None))
        ]
        if not doubtful:
            break
        # Changes can share one gain, so that some become clear once the others are given up.
        doubtful.sort(key=lambda option: gain(option, best))
        free = [option for option in free if option not in doubtful[: (len(doubtful) + 1) // 2]]
    return [
        Decision(
            option.site,
            option.odds,
            time.cycles(best - {option}),
            time.cycles(best | {option}),
            option in best,
            is_clear(option, best),
        )
        for option in options
    ]


def _descend(
    branches: frozenset[Option], free: Sequence[Option], cycles: Cycles
) -> frozenset[Option]:
    """Flip one site at a time while that helps."""
    cost = cycles(branches)
    for _ in range(3):
        start = branches
        for option in free:
            if (flipped := cycles(branches ^ {option})) < cost:
                branches, cost = branches ^ {option}, flipped
        if branches == start:
            break
    return branches


def decide_pair(prices: Prices, site: PairSite, odds: Sequence[Odds], is_fixed: bool) -> Decision:
    """`odds` are for the whole condition, its first test, and its second where that is reached."""
    whole, first, second = odds
    lost_whole, lost_first, lost_second = (
        prices.mispredicts(each, prices.wait_for([name], set()))
        for each, name in zip(odds, (site.condition, site.first, site.second), strict=True)
    )
    work = prices.total(second_test_work(prices.body, site)).work
    reached = first.bias if site.is_and else 1 - first.bias
    # One branch needs both outcomes in registers, and then their and/or.
    joined = lost_whole + work + 3 * prices.slot
    split = lost_first + reached * (work + JUMP + lost_second)
    clear = _is_clear(abs(joined - split), whole, prices.model, split < joined)
    clear &= not (is_fixed and split < joined)
    biases = None if whole.runs is None else (first.bias, second.bias)
    return Decision(site, whole, joined, split, clear and split < joined, clear, biases)
