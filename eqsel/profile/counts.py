"""What a profile says about a function and its conditions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from operator import add
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from eqsel.ir.text.locations import Location

LEAST_RUNS = 100  # of a condition, for its counts to mean anything
# Of a branch, against all the branches that the program ran, to act on. Fewer cost under 0.1% of
# the run, and a large program has hundreds of such branches to try.
LEAST_MISPREDICTS = 2e-4
HARD = 0.08  # the mispredict rate from which a branch is hard to predict


class Place(NamedTuple):
    """A condition within a function."""

    instruction: int  # counted from the start of the function
    part: int = 0  # 1 and 2 are the tests of a branch on an and/or, and 3 is a tie in its compare


@dataclass(frozen=True)
class Outcomes:
    """Both by actual outcome: (true, false), or a switch's default and then its cases."""

    counts: tuple[int, ...]
    mispredicts: tuple[int, ...]

    def __add__(self, other: Outcomes) -> Outcomes:
        return Outcomes(
            tuple(map(add, self.counts, other.counts)),
            tuple(map(add, self.mispredicts, other.mispredicts)),
        )


@dataclass(frozen=True)
class FunctionCounts:
    entries: int | None  # version 1 did not count them
    at: Mapping[tuple[int, int], Outcomes]  # by `Place`
    complete: bool  # whether a place that is missing never ran
    # By instruction: whether it is converted, where timing the program has settled that.
    forced: Mapping[int, bool] = field(default_factory=dict)
    misses: Mapping[int, float] = field(default_factory=dict)  # how often a load misses the cache
    is_plain: bool = False  # whether timing found nothing faster than the compiler's own code
    # By branch: the mispredicts that later branches would gain if it were removed.
    moved: Mapping[int, int] = field(default_factory=dict)
    unknown: Collection[int] = ()  # instructions that were not there, or not so, in training
    only: Collection[int] | None = None  # in a trial build, the instructions that may be converted

    def never_ran(self, instruction: int) -> bool:
        return self.complete and (instruction, 0) not in self.at and instruction not in self.unknown


class Tested(IntEnum):
    """What a condition in a loop depends on."""

    STATE = 0  # the results of earlier turns, or what is not known
    COUNT = 1  # the number of the turn alone
    DATA = 2  # also on loads whose addresses go by that number


# In place of a shape's `arms`: the jump cannot go, or at best once blocks have been copied.
STAYS, AFTER_COPYING = -1, -2


class Shape(NamedTuple):
    """The code around a condition. Work is in simple instructions."""

    # The work that would run unconditionally without the jump. A select has 0 in a loop.
    arms: int
    tested: Tested
    work: tuple[int, ...]  # for each outcome of a jump, until the next jump


@dataclass(frozen=True)
class Condition:
    """One condition that ran, for those who have the profile but not the IR."""

    function: str  # as `profile_name` gives it
    fingerprint: int
    place: Place
    kind: str  # "branch", "switch", "select" or "part"; "site" in version 1, which did not say
    source: tuple[Location, ...]  # where it is written, then each call that it was inlined at
    outcomes: Outcomes
    shape: Shape | None = None  # older profiles have none

    @property
    def is_jump(self) -> bool:
        """Whether its mispredicts happen, rather than would if it were made a branch."""
        return self.kind in ("branch", "switch")
