"""What there is to gain, from a profile alone: a rough model of the run, with no optimizer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from eqsel.profile.counts import AFTER_COPYING, STAYS, Condition
from eqsel.profile.reader import Profile
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model

WORTHWHILE = 0.01  # of the run
_INSTRUCTIONS_A_CYCLE, _MISS_CYCLES = 3.0, 30
# Selects wait for their operands, and some forms lose, so about half of what could go is won.
_WON_FROM_A_BRANCH, _WON_BY_COPYING = 0.5, 0.15
# The chance that the back end makes a branch of a select in a loop. Elsewhere it is half of that.
_SELECT_JUMPS = 0.1
_MOST_NAMED = 5


class Outlook(NamedTuple):
    """Shares of the instrumented code's run time."""

    lost: float  # to mispredicts
    reachable: float  # that eqsel can win back

    def __str__(self) -> str:
        return (
            f"mispredicts cost {_about(self.lost)} of this run; eqsel can win back"
            f" {_about(self.reachable)} (a rough guess, which may be off by half or more)"
        )


def _about(share: float) -> str:
    percent = 100 * share
    step = 5 if percent > 10 else 1
    return "under 1%" if percent < 1 else f"about {round(percent / step) * step}%"


def penalty_model(cpu: str | None) -> CpuModel:
    """A CPU with no model has no penalty, and then any usual one does as well."""
    model = load_model(cpu or "native")
    return model if model.mispredict_penalty else load_model("x86-64")


def outlook_of(profile: Profile, penalty: int) -> Outlook | None:
    """None for a profile that does not say how much work lies between its branches."""
    conditions = [each for each in profile.conditions() if not each.place.part]
    if not conditions or not all(each.shape for each in conditions):
        return None
    bodies = [body for _, _, body in profile.bodies()]
    work = sum((body.entries or 0) * body.work for body in bodies) + sum(
        count * work
        for each in conditions
        if each.shape
        for count, work in zip(each.outcomes.counts, each.shape.work, strict=False)
    )
    misses = sum(missed for body in bodies for _, missed in body.loads.values())
    lost = penalty * sum(sum(each.outcomes.mispredicts) for each in conditions if each.is_jump)
    # Selects on one test would be one branch.
    selects = {(c.function, c.outcomes.counts): c for c in conditions if not c.is_jump}.values()
    hidden = penalty * sum(
        sum(each.outcomes.mispredicts) * _SELECT_JUMPS / (1 + (each.shape.arms == STAYS))
        for each in selects
        if each.shape
    )
    won = sum(_won(each, penalty) for each in conditions if each.is_jump)
    cycles = (work / _INSTRUCTIONS_A_CYCLE + misses * _MISS_CYCLES + lost + hidden) or 1
    return Outlook((lost + hidden) / cycles, (won + hidden) / cycles)


def _won(jump: Condition, penalty: int) -> float:
    if not jump.shape or jump.shape.arms == STAYS:
        return 0
    if jump.shape.arms == AFTER_COPYING:
        return _WON_BY_COPYING * sum(jump.outcomes.mispredicts) * penalty
    extra = sum(jump.outcomes.counts) * (jump.shape.arms / 2 + 1) / _INSTRUCTIONS_A_CYCLE
    return _WON_FROM_A_BRANCH * max(0, sum(jump.outcomes.mispredicts) * penalty - extra)


def uninstrumented_note(modules: Iterable[str]) -> str:
    names = sorted(modules)
    more = len(names) - _MOST_NAMED
    listed = ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
    return listed and f"not instrumented, and so left out of every figure: {listed}"
