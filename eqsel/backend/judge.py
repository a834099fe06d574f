"""The one test of whether new code may replace old, with its reason and figures.

It goes by the best evidence that there is for both sides: the cycles of a profiled run, else the
machine code, else a model's estimate. All of them err, so a change has to win by a margin.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from eqsel.backend.machine_loops import Running

Outcome = Literal["better", "same", "worse"]

# Without a profile. A gain in latency alone must be this many cycles, and this share of them all.
_AT_EQUAL_LENGTH, _IF_LONGER = (2, 1 / 16), (3, 1 / 8)
_SLOWDOWN_IF_SHORTER = 1.4
_INSTRUCTIONS_PER_CYCLE_SAVED = 0.15
# With a profile.
_LEAST_GAIN = 0.01  # of the cycles of the loops that changed
_CHAIN_SLACK = 0.25  # cycles a turn
_JUMP_SLACK, _TAKEN_SLACK = 0.01, 0.1
# Between select and branch. The least gain, in cycles each time it runs and as a share of its loop.
# Any edit moves code and registers about, which can cost a hot loop more than it gains.
_TO_SELECT, _TO_BRANCH, _ON_AN_ASSUMPTION = (1.5, 0.02), (0.5, 0.1), (3.0, 0.125)
_TO_BRANCH_OUTSIDE_LOOPS = 2.0


class Reason(StrEnum):
    """What decided. Each value says what the figures count, or all that there is to say."""

    IDENTICAL = "the machine code is the same"
    INSTRUCTIONS = "machine instructions"
    LATENCY = "cycles"
    LOOP_INSTRUCTIONS = "machine instructions in a loop"
    DIVIDES = "divides"
    DIVIDE_BYPASS = "divides, but only the quick one for small operands is gone"
    JUMPS = "conditional jumps"
    LOOPS = "loops, or other ones"
    RUN_CYCLES = "cycles over the profiled run"
    RUN_JUMPS = "conditional jumps over the profiled run"
    RUN_TAKEN = "taken jumps over the profiled run"
    CARRIED_CHAIN = "cycles from one turn of a loop to the next"
    TURN_CYCLES = "cycles for a turn"
    TIMED = "cycles by the model, which timing the program overrules"
    MODEL_COST = "in the model's cost"
    MODEL_LATENCY = "cycles on the model's critical path"
    IR_SIZE = "IR instructions"
    # `judge` never gives these: they are refusals on other grounds than cost.
    EXPOSURE = "it might add a jump, a divide or an address that depends on data"
    UNPROVED = "it was not proved"
    REPAIRED = "it is wrong for poison or undef as it stands"
    OVER_BUDGET = "its gain is too small to pay for checking it"
    UNCOMPILED = "the back end cannot compile it"


class Judgement(NamedTuple):
    outcome: Outcome
    reason: Reason
    before: float | None = None
    after: float | None = None
    margin: float = 0  # the gain that a change needed

    @property
    def wins(self) -> bool:
        return self.outcome == "better"

    def __str__(self) -> str:
        if self.before is None or self.after is None:
            return self.reason.value
        before, after, margin = (f"{round(each or 0, 2):,.12g}" for each in self[2:])
        is_short = not self.wins and 0 < self.before - self.after < self.margin
        return f"{before} -> {after} {self.reason.value}" + f", and {margin} must go" * is_short


def refusal(reason: Reason) -> Judgement:
    return Judgement("worse", reason)


class Code(Protocol):
    """Machine code. `Measurement` says what each figure means."""

    @property
    def assembly(self) -> Sequence[str]: ...
    @property
    def instructions(self) -> int: ...
    @property
    def latency(self) -> int: ...
    @property
    def cycles(self) -> int: ...
    @property
    def branches(self) -> int: ...
    @property
    def divide_widths(self) -> Sequence[int]: ...
    @property
    def in_loops(self) -> Mapping[int, int]: ...
    @property
    def running(self) -> Running | None: ...


class Estimate(NamedTuple):
    """A model's opinion of code that was not compiled."""

    cost: float  # in cycles for a `Choice`, and else as `CpuModel.cost` gives it
    ir: tuple[float, ...] = ()  # its instructions, then whatever else makes IR less plain
    latency: float = 0  # of a path that must not get longer


class Heat(Protocol):
    @property
    def runs(self) -> Mapping[str, float]: ...  # by block
    @property
    def least(self) -> float: ...  # the runs of a hot block


class Choice(NamedTuple):
    """A change between select and branch, estimated for a turn of a loop or a stretch of code."""

    to_branch: bool
    in_loop: bool
    visits: float  # how often one turn passes it
    is_assumed: bool  # whether its mispredict rate is a guess
    timed: bool | None = None  # whether it won when the program was timed, if that was done


def judge(
    before: Code | Estimate,
    after: Code | Estimate,
    objective: str = "speed",
    *,
    heat: Heat | None = None,
    choice: Choice | None = None,
    margin: float = 0,
) -> Judgement:
    """Whether `after` should replace `before`.

    With `heat`, code that was timed goes by that. Estimates must differ by `margin`, or by what
    their `choice` calls for.
    """
    if isinstance(before, Estimate) or isinstance(after, Estimate):
        assert isinstance(before, Estimate) and isinstance(after, Estimate)
        if choice:
            return _by_turn(before.cost, after.cost, choice)
        return _by_model(before, after, margin)
    if after.assembly == before.assembly:
        return Judgement("same", Reason.IDENTICAL)
    if _loses_a_bypass(before, after):
        return Judgement("worse", Reason.DIVIDE_BYPASS, _divides(before), _divides(after))
    if heat and before.running and after.running:
        if after.branches > before.branches:
            return Judgement("worse", Reason.JUMPS, before.branches, after.branches)
        return _by_run(before.running, after.running, after.branches == before.branches, heat)
    return _by_length(before, after, objective)


def is_a_hair_slower(before: Code, after: Code) -> bool:
    """As long, and slower by less than a gain would have to be."""
    delay = after.latency - before.latency
    is_alike = (after.instructions, after.in_loops) == (before.instructions, before.in_loops)
    return is_alike and not after.running and 0 < delay < _AT_EQUAL_LENGTH[0]


def sort_key(code: Code, objective: str) -> tuple[float, ...]:
    """For forms that were all accepted: the best first."""
    if code.running:
        return round(code.running.cycles), code.instructions
    if objective == "latency":
        return code.latency, code.instructions
    if objective == "size":
        return code.instructions, code.latency
    return _divides(code), code.instructions + _INSTRUCTIONS_PER_CYCLE_SAVED * code.latency


def _by_margin(reason: Reason, before: float, after: float, margin: float = 0) -> Judgement:
    gain = before - after
    outcome: Outcome = "worse" if gain < 0 else "better" if gain and gain >= margin else "same"
    return Judgement(outcome, reason, before, after, margin)


def _divides(code: Code) -> int:
    return len(code.divide_widths)


def _loses_a_bypass(before: Code, after: Code) -> bool:
    """A back end may jump round a wide divide to a narrow one. Losing that saves no divide."""
    if after.branches >= before.branches or _divides(after) >= _divides(before):
        return False
    widest = max(before.divide_widths)
    return after.divide_widths.count(widest) >= before.divide_widths.count(widest)


def _by_length(before: Code, after: Code, objective: str) -> Judgement:
    """Shorter and not much slower, or clearly faster where that is the aim."""

    def by_latency(cycles: float, share: float) -> Judgement:
        margin = max(cycles, share * before.latency)
        return _by_margin(Reason.LATENCY, before.latency, after.latency, margin)

    length = _by_margin(Reason.INSTRUCTIONS, before.instructions, after.instructions)
    saves_a_divide = _divides(after) < _divides(before)
    if length.outcome == "worse":
        if objective != "latency" and not (objective == "speed" and saves_a_divide):
            return length
        speed = by_latency(*_IF_LONGER)
        # A call may well outlast what is saved, so longer code has to win in that case too.
        if speed.wins and before.cycles - after.cycles < _IF_LONGER[0]:
            speed = _by_margin(Reason.LATENCY, before.cycles, after.cycles, _IF_LONGER[0])
        return speed if speed.wins else speed._replace(outcome="worse")
    # What one block saves, register allocation may take back in a loop that runs far more often.
    for depth, count in after.in_loops.items() if objective == "speed" else ():
        if count > (old := before.in_loops.get(depth, 0)) and not saves_a_divide:
            return Judgement("worse", Reason.LOOP_INSTRUCTIONS, old, count)
    speed = by_latency(*_AT_EQUAL_LENGTH)
    if not length.wins:
        return speed
    if speed.outcome == "worse":
        if objective == "latency" or after.latency > _SLOWDOWN_IF_SHORTER * before.latency + 1:
            return speed
        if _divides(after) > _divides(before) and objective != "size":
            return Judgement("worse", Reason.DIVIDES, _divides(before), _divides(after))
    return length


def _by_run(before: Running, after: Running, same_jumps: bool, heat: Heat) -> Judgement:
    """Hot code goes by cycles alone, and may get longer."""
    if before.loops.keys() != after.loops.keys():
        return Judgement("worse", Reason.LOOPS, len(before.loops), len(after.loops))
    # The same jumps run as often as before, unless a block has been taken for another.
    if same_jumps and abs(before.jumps - after.jumps) > _JUMP_SLACK * before.jumps:
        return Judgement("worse", Reason.RUN_JUMPS, before.jumps, after.jumps)
    # Another spelling of a test can change the layout, which the timer does not see.
    if after.taken > (1 + _TAKEN_SLACK) * before.taken:
        return Judgement("worse", Reason.RUN_TAKEN, before.taken, after.taken)
    changed = 0.0
    for header, old in before.loops.items():
        new = after.loops[header]
        # A wider CPU than the model's would have nothing but the chain to wait for.
        if heat.runs.get(header, 0) >= heat.least and new.chain > old.chain + _CHAIN_SLACK:
            return Judgement("worse", Reason.CARRIED_CHAIN, old.chain, new.chain)
        changed += old.cycles * (abs(new.cycles - old.cycles) > 1e-3 * old.cycles)
    margin = max(_LEAST_GAIN * changed, heat.least / 4)
    found = _by_margin(Reason.RUN_CYCLES, before.cycles, after.cycles, margin)
    return found._replace(outcome="same") if abs(before.cycles - after.cycles) <= margin else found


def _by_turn(before: float, after: float, choice: Choice) -> Judgement:
    if choice.timed is not None:
        return Judgement("better" if choice.timed else "worse", Reason.TIMED, before, after)
    each_run, share = _TO_BRANCH if choice.to_branch else _TO_SELECT
    if choice.is_assumed:
        each_run, share = _ON_AN_ASSUMPTION
    if choice.to_branch and not choice.in_loop:
        each_run = max(each_run, _TO_BRANCH_OUTSIDE_LOOPS)
    margin = max(each_run * choice.visits, share * before * (choice.in_loop or choice.to_branch))
    return _by_margin(Reason.TURN_CYCLES, before, after, margin)


def _by_model(before: Estimate, after: Estimate, margin: float) -> Judgement:
    """Cheaper, or at equal cost plainer. A mere respelling is neither."""
    if after.latency > before.latency + _CHAIN_SLACK:
        return Judgement("worse", Reason.MODEL_LATENCY, before.latency, after.latency)
    if before.cost != after.cost or not before.ir:
        return _by_margin(Reason.MODEL_COST, before.cost, after.cost, margin)
    outcome: Outcome = "worse" if after.ir > before.ir else "same"
    sizes = before.ir[0], after.ir[0]
    return Judgement("better" if after.ir < before.ir else outcome, Reason.IR_SIZE, *sizes)
