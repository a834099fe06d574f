"""The search and its verdict, on a simulated project and machine."""

from math import prod

import pytest
from busy_machine import BusyMachine

from eqsel.build.tuning.commands import CommandError
from eqsel.build.tuning.cycle import Cycle
from eqsel.build.tuning.project import Build
from eqsel.build.tuning.trial import MODEL, ORIGINAL, PICKS, Forms, Site, flipped_in
from eqsel.profile.choices import Choices, SiteName


class Simulated:
    """Converting site N multiplies the run time by `effects[N]`. The model converts `chosen`."""

    build_seconds = 5

    def __init__(self, effects, chosen=(), broken=(), in_each=8, run=1.0, seed=0, **noise):
        self.effects, self.chosen, self.broken = effects, set(chosen), set(broken)
        self.machine, self.pair_seconds, self._run = BusyMachine(seed, **noise), 2 * run, run
        self.built, self.checked, self.said, self.runs = [], [], [], 0
        sites = [Site(SiteName("f", 0, n), n in chosen, 1, str(n)) for n in range(len(effects))]
        groups = [sites[start : start + in_each] for start in range(0, len(sites), in_each)]
        self.functions = [
            Forms(f"V{n}", each, [flipped_in(row, len(each)) for row in range(len(each) + 1)], 0, 1)
            for n, each in enumerate(groups)
        ]

    def _made(self, name, choices, converted):
        self.machine.run(self.build_seconds)
        self.built.append(converted)
        self.in_place = converted
        return Build(name, choices, {"app": converted})

    def prepare(self):
        plain = self._made("plain", Choices(is_plain=True), frozenset())
        self._made("training", Choices(), "training")
        return plain

    def build(self, name, choices):
        forced = {site.instruction: to for site, to in choices.forced.items()}
        wanted = (n for n in range(len(self.effects)) if forced.get(n, n in self.chosen))
        return self._made(name, choices, frozenset(() if choices.is_plain else wanted))

    def build_trial(self, seconds):
        return self._made("trial", Choices(), "trial"), self.functions

    def put_in_place(self, build):
        self.in_place = build.files["app"]

    def check(self, build):
        self.checked.append(build.files["app"])
        if build.files["app"] & self.broken:
            raise CommandError("the check failed")

    def _converted(self, build):
        if build.files["app"] != "trial":
            yield from build.files["app"]
            return
        for forms in self.functions:
            if (pick := build.picks.get(forms.variable, MODEL)) != ORIGINAL:
                flips = [] if pick == MODEL else forms.flips[PICKS.index(pick)]
                sites = enumerate(forms.sites)
                yield from (s.name.instruction for n, s in sites if s.is_changed != (n in flips))

    def pair(self, *builds):
        times = (self._run * prod(self.effects[n] for n in self._converted(b)) for b in builds)
        time_pair = self.machine.pair(*times)

        def counted(is_new_first):
            self.runs, self.in_place, start = self.runs + 2, "either", self.machine.now()
            found = time_pair(is_new_first)
            self.pair_seconds += (self.machine.now() - start - self.pair_seconds) / 4
            return found

        return counted

    def tune(self, seconds=1e5, **keywords):
        machine = self.machine
        result = Cycle(self, seconds, self.said.append, machine.random, machine.now).run(**keywords)
        assert self.in_place == result.best.files["app"], "the best is not left in place"
        assert result.best.choices.is_plain or self.in_place in self.checked
        return result


def test_it_undoes_the_models_mistake_and_finds_what_the_model_missed():
    project = Simulated([1.4, 0.8, 0.7, 1.3], chosen=[0, 1])
    result = project.tune()
    assert project.in_place == {1, 2}
    assert {name.instruction: to for name, to in result.best.choices.forced.items()} == {
        0: False,
        2: True,
    }
    assert result.speedup.low < 1 / (0.8 * 0.7) < result.speedup.high


@pytest.mark.parametrize("in_each", [1, 8, 30])
def test_thirty_choices_are_settled_in_four_builds_and_300_runs(in_each):
    effects, wrong = [0.95, 1.05, 1.0] * 10, 0
    for seed in range(10):
        project = Simulated(effects, range(0, 30, 2), in_each=in_each, run=0.1, seed=seed)
        result = project.tune()
        assert (len(project.built), result.untried) == (4, 0) and project.runs <= 300
        wrong += sum((e < 1) != (n in project.in_place) for n, e in enumerate(effects) if e != 1)
    assert wrong <= 10, "of 200"


def test_many_choices_that_change_nothing_seldom_add_up_to_a_claim():
    results = [Simulated([1] * 12, [0], seed=seed, jitter=0.1).tune(900) for seed in range(100)]
    assert sum(not each.best.choices.is_plain for each in results) <= 100 / 20


def test_where_no_form_is_faster_the_fourth_build_is_the_plain_one():
    project = Simulated([1.5, 1.2], chosen=[0], run=0.1)
    assert project.tune().best.choices.is_plain
    assert project.built == [set(), "training", "trial", set()]


def test_equal_binaries_are_not_timed():
    result = Simulated([]).tune()
    assert result.best.choices.is_plain
    assert result.speedup is None


def test_a_faster_build_that_fails_the_check_is_not_kept():
    project = Simulated([0.5, 0.8], broken=[0])
    result = project.tune()
    assert result.is_rejected and result.best.choices.is_plain
    assert "warning: the check failed" in project.said


@pytest.mark.parametrize(("seconds", "is_enough"), [(155, False), (400, True)])
def test_it_keeps_to_the_time_limit_and_counts_what_it_left(seconds, is_enough):
    for seed in range(20):
        project = Simulated([0.8] + [1.01] * 30, chosen=[0], seed=seed)
        result = project.tune(seconds)
        assert project.machine.now() <= seconds
        assert result.has_trial and (result.untried == 0) == is_enough


def test_with_no_time_it_still_measures_the_model():
    project = Simulated([0.3, 0.5], chosen=[0])
    result = project.tune(0)
    assert project.built[2:] == [{0}]
    assert result.speedup.is_gain and not result.has_trial


def test_with_nothing_to_gain_it_stops_after_training():
    project = Simulated([0.3], chosen=[0])
    assert project.tune(is_worth_it=lambda: False).best.choices.is_plain
    assert (project.built[2:], project.runs) == ([set()], 0)
