"""Start from the model's choices, try the hottest the other way, and keep what measures faster."""

from __future__ import annotations

import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from eqsel.build.tuning.commands import CommandError
from eqsel.build.tuning.project import Build, Project
from eqsel.build.tuning.series import (
    LOOKS,
    Series,
    Speedup,
    is_decided,
    is_decided_or_hopeless,
    is_precise,
)
from eqsel.build.tuning.sites import Site
from eqsel.profile.choices import Choices, SiteName

_GRACE = 15.0  # seconds that a verdict may take even when time is up


class Result(NamedTuple):
    best: Build
    speedup: Speedup | None  # over the plain build; of the nearest rival, if that is the best
    is_rejected: bool  # whether some build failed the user's check
    untried: int  # hot decisions for which there was no time


class Cycle:
    """Of many trials some win by luck. So what is claimed comes from other runs than theirs: from
    one series for the model's build and one for the last winner, each wrong once in 40 at most."""

    def __init__(
        self,
        project: Project,
        seconds: float,
        say: Callable[[str], None],
        coin: Random | None = None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._project, self._say, self._coin, self._now = project, say, coin, now
        self._deadline = now() + seconds
        self._pair_seconds = self._check_seconds = 0.0
        self._build_seconds: list[float] = []  # only the first has nothing in the cache
        self._is_rejected = False

    def run(self) -> Result:
        start = self._now()
        plain = self._project.prepare()
        # Until a pair is timed, this is all that is known of how long one takes.
        self._pair_seconds = (self._now() - start) / LOOKS[0]
        self._say("building with the profile")
        model = self._build("the optimized build", Choices())
        rivals: list[tuple[Build, Series]] = []
        found = None
        if model.files == plain.files:
            self._say("the model's choices change nothing")
        elif self._passes(model):
            self._say("timing it against the plain build")
            rivals.append((model, series := self._series(plain, model)))
            found = series.measure(is_decided, max(_GRACE, self._left() / 5))
            self._pair_seconds = series.seconds_per_pair
            self._say(f"the model's choices: {found}")
        best, untried = self._search(plain, model, found)
        if best is not model and best.files != plain.files:
            rivals.insert(0, (best, self._series(plain, best)))
        best, speedup = self._verdict(plain, rivals)
        self._leave(best)
        return Result(best, speedup, self._is_rejected, untried)

    def _search(self, plain: Build, model: Build, found: Speedup | None) -> tuple[Build, int]:
        """`found` is the model's speed-up. The next trial varies `base`, and has to beat `best`."""
        base, best = model, plain if self._is_rejected else model
        tried: set[SiteName] = set()
        seen = [model.files]
        while waiting := [site for site in base.sites if site.name not in tried]:
            if self._left() < self._build_seconds[-1] + 2 * self._shortest_trial():
                return best, len(waiting)
            tried.add((site := waiting[0]).name)
            self._say(f"trying {site.trial} ({len(tried)} of {len(tried) + len(waiting) - 1})")
            trial = self._build(f"the build with {site.trial}", _flipped(base.choices, site))
            if trial.files in seen or trial.files == best.files:
                self._say("  no new code")
                base = trial if base.files != best.files == trial.files else base
            elif found and best is model and trial.files == plain.files:
                self._say("  that is the plain build, which has been timed")
                base = best = trial if found.estimate < 1 else model
            elif self._wins(best, trial, len(waiting)):
                base = best = trial
            seen.append(trial.files)
        return best, 0

    def _wins(self, best: Build, trial: Build, waiting: int) -> bool:
        series = self._series(best, trial)
        share = (self._left() - self._shortest_trial()) / min(waiting + 1, 3)
        found = series.measure(is_decided_or_hopeless, share)
        self._pair_seconds = series.seconds_per_pair
        is_kept = found.is_gain and self._passes(trial)
        self._say(f"  {'kept' if is_kept else 'not kept'}: {found}")
        return is_kept

    def _verdict(
        self, plain: Build, rivals: list[tuple[Build, Series]]
    ) -> tuple[Build, Speedup | None]:
        nearest = None
        for build, series in rivals:
            self._say(f"measuring the speed-up of {build.name}")
            found = series.measure(is_precise, max(_GRACE, self._left() / 2))
            if not is_decided(found):
                found = series.measure(is_decided, self._left())
            if found.is_gain:
                return build, found
            nearest = nearest or found
        return plain, nearest

    def _leave(self, best: Build) -> None:
        """Build it as the user will from now on, which also renews files that are not code."""
        self._say("building the best once more, from the profile alone")
        final = self._project.build("the final build", best.choices, with_sites=False)
        if final.files != best.files:
            self._say(
                "note: its bytes differ from those of the timed build, as they do with a recorded"
                " date or ThinLTO's symbol names"
            )
            self._project.check(final)

    def _build(self, name: str, choices: Choices) -> Build:
        start = self._now()
        build = self._project.build(name, choices)
        self._build_seconds.append(self._now() - start)
        return build

    def _passes(self, build: Build) -> bool:
        start = self._now()
        try:
            self._project.check(build)
        except CommandError as error:
            self._say(f"warning: {error}")
            self._is_rejected = True
            return False
        self._check_seconds = self._now() - start
        return True

    def _series(self, old: Build, new: Build) -> Series:
        return Series(self._project.pair(old, new), self._coin, self._now)

    def _shortest_trial(self) -> float:
        return LOOKS[0] * self._pair_seconds + self._check_seconds

    def _left(self) -> float:
        """Before the final build has to start."""
        return self._deadline - self._build_seconds[0] - self._now()


def _flipped(choices: Choices, site: Site) -> Choices:
    return Choices({**choices.forced, site.name: not site.is_changed})
