"""The statistics, on a simulated machine."""

from itertools import product

import pytest
from busy_machine import BusyMachine

from eqsel.build.tuning.series import (
    LOOKS,
    Series,
    Speedup,
    is_decided,
    is_precise,
    speedup_of,
)

MACHINES = {
    "long spells": {"spell": 20},
    "spells as long as a run": {"spell": 1},
    "much jitter": {"jitter": 0.3},
    "slowing down": {"drift": 0.02, "jitter": 0.001},
    "a warm second run": {"second_run": 0.7},
}


def measured(seed, speedup, is_enough=is_decided, seconds=1e9, **noise):
    machine = BusyMachine(seed, **noise)
    series = Series(machine.pair(speedup, 1), machine.random, machine.now)
    return series.measure(is_enough, seconds)


@pytest.mark.parametrize("noise", MACHINES.values(), ids=MACHINES)
def test_equal_builds_seldom_show_a_gain_even_if_timing_stops_at_the_first(noise):
    found = [measured(seed, 1, lambda each: each.is_gain, **noise) for seed in range(200)]
    assert sum(each.is_gain for each in found) <= 200 / 20


def test_the_simulated_spells_do_fool_runs_made_one_after_another():
    def seems_a_gain(machine):
        old, new = (sorted(machine.run(1) for _ in range(7))[3] for _ in "ab")
        return old / new > 1.1

    assert sum(seems_a_gain(BusyMachine(seed)) for seed in range(200)) > 30


@pytest.mark.parametrize("speedup", [0.8, 1.05, 1.3])
def test_the_interval_holds_the_true_speedup_and_tells_a_gain_from_a_loss(speedup):
    found = [measured(seed, speedup, is_precise) for seed in range(100)]
    assert sum(each.low <= speedup <= each.high for each in found) >= 95
    assert sum(each.is_gain == (speedup > 1) for each in found) >= 97


def test_the_risk_at_the_first_look_is_exactly_that_of_its_coins():
    sizes = [1.1 + rank / 10 for rank in range(LOOKS[0])]
    signs = product((1, -1), repeat=len(sizes))
    assert sum(speedup_of(list(map(pow, sizes, each))).is_gain for each in signs) == 1


def test_the_interval_agrees_with_the_published_critical_value():
    """For 16 pairs and 0.5% on each side, Wilcoxon's tables reject a rank sum of 19 or less."""

    def low(losing):
        return speedup_of([1.01 ** (-r if r in losing else r) for r in range(1, 17)]).low

    assert low({16, 3}) > 1 > low({16, 4})


def test_a_series_keeps_to_its_time_and_can_go_on_later():
    machine = BusyMachine(0, spell=1e9)
    series = Series(machine.pair(1, 1), machine.random, machine.now)
    assert series.measure(lambda _: False, 0).pairs == LOOKS[0]
    seconds, start = series.seconds_per_pair * 30, machine.now()
    assert series.measure(lambda _: False, seconds).pairs == 32
    assert machine.now() - start < seconds


def test_runs_too_short_for_the_clock_show_no_gain():
    assert Series(lambda _: (0, 0)).measure(is_precise, 0) == Speedup(1, 1, 1, LOOKS[0])


def test_the_printed_interval_is_rounded_outwards():
    assert str(Speedup(1.2, 1.1009, 1.3001, 8)) == "1.20x (95% interval 1.100 to 1.301, 8 pairs)"
