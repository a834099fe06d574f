"""Time every hot choice from one trial build, then the best build against the plain one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from eqsel.build.tuning.commands import CommandError
from eqsel.build.tuning.effects import (
    Effect,
    Picks,
    best_picks,
    least_pairs,
    measure_effects,
    varying,
)
from eqsel.build.tuning.project import Build, Project
from eqsel.build.tuning.series import LEAST_GAIN, LOOKS, Series, Speedup, is_decided, is_precise
from eqsel.build.tuning.trial import ORIGINAL, Forms
from eqsel.profile.choices import Choices

_GRACE = 15.0  # seconds that the verdict may take when there was no time for a trial
_PREVIEW_PAIRS, _VERDICT_PAIRS = LOOKS[1], LOOKS[3]  # at most
_SHARE_FOR_FORMS = 0.4  # of the time that is left, for making the trial build's forms


class Result(NamedTuple):
    best: Build
    speedup: Speedup | None = None  # over the plain build; of its rival, if that is the best
    is_rejected: bool = False  # whether a build failed the user's check
    untried: int = 0  # hot decisions for which there was no time
    has_trial: bool = True  # whether there was time to look for any


class Cycle:
    """Of many choices some win by luck. So what is claimed comes from other runs than theirs: from
    one series of the final build, which is wrong once in 40 at most."""

    def __init__(
        self,
        project: Project,
        seconds: float,
        say: Callable[[str], None],
        coin: Random | None = None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._project, self._say, self._coin, self._now = project, say, coin or Random(), now
        self._deadline = now() + seconds
        self._reserve = 0.0  # seconds, for the builds that are still to come

    def run(self, is_worth_it: Callable[[], bool] = lambda: True) -> Result:
        """`is_worth_it` is asked once there is a profile."""
        plain, project = self._project.prepare(), self._project
        if not is_worth_it():
            return Result(self._leave(plain))
        self._reserve = project.build_seconds
        if self._left() < 6 * project.build_seconds + 6 * LOOKS[0] * project.pair_seconds:
            return self._verdict(plain, Choices(), _GRACE)._replace(has_trial=False)
        self._say("building each hot function in several forms")
        trial, functions = project.build_trial(_SHARE_FOR_FORMS * self._left())
        self._reserve += project.build_seconds + sum(forms.seconds for forms in functions)
        effects = self._effects(trial, functions)
        untried = sum(f.untried + len(varying(f)) for f in functions) - len(effects)
        forced = {each.site.name: not each.site.is_changed for each in effects if each.is_gain}
        if not functions:
            self._say("there is no hot choice to make")
        elif found := self._loss_in_preview(trial, functions, effects):
            return Result(self._leave(plain), found, untried=untried)
        return self._verdict(plain, Choices(forced), 0)._replace(untried=untried)

    def _effects(self, trial: Build, functions: Sequence[Forms]) -> list[Effect]:
        def time_both(first: Picks, second: Picks) -> float:
            pair = self._project.pair(*(replace(trial, picks=each) for each in (first, second)))
            old, new = (max(each, 1e-6) for each in pair(self._coin.random() < 0.5))
            return math.log(new / old)

        def spare_pairs() -> float:
            return self._left() / self._project.pair_seconds - 2.5 * LOOKS[0]

        chosen: list[Forms] = []
        for forms in sorted(functions, key=lambda f: -max((s.weight for s in f.sites), default=0)):
            if varying(forms) and least_pairs([*chosen, forms]) <= 0.9 * spare_pairs():
                chosen.append(forms)
        if choices := sum(len(varying(forms)) for forms in chosen):
            self._say(f"timing {choices} choice{'s' * (choices > 1)} both ways")
        effects = measure_effects(chosen, time_both, self._coin, lambda: spare_pairs() < 1)
        for each in sorted(effects, key=lambda each: each.change):
            if each.is_gain or each.change > 2 * each.error:
                speed = f"about {math.exp(-each.change):.2f}x"
                self._say(f"  {'kept' if each.is_gain else 'not kept'}: {each.site.trial}, {speed}")
        return effects

    def _loss_in_preview(
        self, trial: Build, functions: Sequence[Forms], effects: Sequence[Effect]
    ) -> Speedup | None:
        """The best forms against the compiler's own, if that shows a tuned build to be no use."""
        picks, further = best_picks(functions, effects)
        old, new = replace(trial, picks=dict.fromkeys(picks, ORIGINAL)), replace(trial, picks=picks)
        self._say("timing the best forms against the compiler's own")
        found = self._series(old, new).measure(
            lambda found: is_decided(found) or found.pairs >= _PREVIEW_PAIRS, self._left() / 3
        )
        return found if found.estimate * math.exp(-further) < LEAST_GAIN else None

    def _verdict(self, plain: Build, choices: Choices, grace: float) -> Result:
        """The build is made as the user will make it from now on."""
        self._say("building with the profile")
        final = self._project.build("the optimized build", choices)
        self._reserve = self._project.build_seconds
        if final.files == plain.files:
            self._say("that changes nothing")
            return Result(plain)
        try:
            self._project.check(final)
        except CommandError as error:
            self._say(f"warning: {error}")
            return Result(self._leave(plain), is_rejected=True)
        self._say("timing it against the plain build")
        found = self._series(plain, final).measure(
            lambda found: is_precise(found) or found.pairs >= _VERDICT_PAIRS,
            max(grace, self._left()),
        )
        if not found.is_gain:
            return Result(self._leave(plain), found)
        self._project.put_in_place(final)
        return Result(final, found)

    def _leave(self, plain: Build) -> Build:
        """Building it again also renews the files that are not code."""
        self._say("building plainly again")
        self._project.build("the final build", plain.choices)
        return plain

    def _series(self, old: Build, new: Build) -> Series:
        return Series(self._project.pair(old, new), self._coin, self._now)

    def _left(self) -> float:
        return self._deadline - self._reserve - self._now()
