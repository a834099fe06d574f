"""The search and its verdict, on a simulated project and machine."""

from math import prod

from busy_machine import BusyMachine

from eqsel.build.tuning.commands import CommandError
from eqsel.build.tuning.cycle import Cycle
from eqsel.build.tuning.project import Build
from eqsel.build.tuning.sites import Site
from eqsel.profile.choices import Choices, SiteName


class Simulated:
    """Converting site N multiplies the run time by `effects[N]`. The model converts `chosen`."""

    def __init__(self, effects, chosen=(), broken=(), seed=0, **noise):
        self.effects, self.chosen, self.broken = effects, set(chosen), set(broken)
        self.machine = BusyMachine(seed, **noise)
        self.built, self.checked, self.said = [], [], []

    def prepare(self):
        self.machine.run(12)
        return Build("plain", Choices(is_plain=True), {"app": frozenset()})

    def build(self, name, choices, with_sites=True):
        self.machine.run(5)
        names = [SiteName("f", 0, index) for index in range(len(self.effects))]
        converted = frozenset(
            name.instruction
            for name in names
            if not choices.is_plain and choices.forced.get(name, name.instruction in self.chosen)
        )
        self.built.append(converted)
        sites = [Site(name, name.instruction in converted, str(name)) for name in names]
        return Build(name, choices, {"app": converted}, sites)

    def check(self, build):
        self.checked.append(build.files["app"])
        if build.files["app"] & self.broken:
            raise CommandError("the check failed")

    def pair(self, *builds):
        return self.machine.pair(*(prod(self.effects[n] for n in b.files["app"]) for b in builds))

    def tune(self, seconds=1e5):
        machine = self.machine
        result = Cycle(self, seconds, self.said.append, machine.random, machine.now).run()
        assert self.built[-1] == result.best.files["app"], "the best is not left in place"
        assert result.best.choices.is_plain or self.built[-1] in self.checked
        return result


def test_it_undoes_the_models_mistake_and_finds_what_the_model_missed():
    project = Simulated([1.4, 0.8, 0.7, 1.3], chosen=[0, 1])
    result = project.tune()
    assert project.built[-1] == {1, 2}
    assert {name.instruction: to for name, to in result.best.choices.forced.items()} == {
        0: False,
        2: True,
    }
    assert result.speedup.low < 1 / (0.8 * 0.7) < result.speedup.high


def test_many_trials_that_change_nothing_seldom_add_up_to_a_claim():
    results = [Simulated([1] * 12, [0], seed=seed, jitter=0.1).tune(900) for seed in range(200)]
    assert sum(not each.best.choices.is_plain for each in results) <= 200 / 20


def test_a_slower_build_gives_way_to_the_plain_one():
    result = Simulated([1.5], chosen=[0]).tune()
    assert result.best.choices.is_plain
    assert result.speedup.high < 1


def test_after_undoing_the_only_change_it_goes_on_from_there():
    project = Simulated([1.5, 0.8], chosen=[0])
    project.tune()
    assert project.built[-1] == {1}


def test_equal_binaries_are_not_timed():
    result = Simulated([]).tune()
    assert result.best.choices.is_plain
    assert result.speedup is None


def test_a_faster_build_that_fails_the_check_is_not_kept():
    for chosen in ([], [0], [1], [0, 1]):
        project = Simulated([0.5, 0.8], chosen, broken=[0])
        assert project.tune().is_rejected
        assert project.built[-1] == {1}
        assert "warning: the check failed" in project.said


def test_it_ends_near_the_time_limit_and_counts_what_it_left():
    for seed in range(20):
        project = Simulated([0.8] + [1.1] * 30, chosen=[0], seed=seed)
        result = project.tune(400)
        assert 200 < project.machine.now() < 440
        assert 0 < result.untried < 30


def test_with_no_time_it_still_measures_the_model():
    project = Simulated([0.3, 0.5], chosen=[0])
    result = project.tune(0)
    assert project.built == [{0}, {0}]
    assert result.speedup.is_gain
    assert result.untried == 2
