"""What the choices in one function share: its editor, the evidence, and how a form is judged."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from eqsel.egraph.conversions import Conversion
from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.regions.reading import Reader, Unreadable
from eqsel.ir.regions.region import Outline, Region
from eqsel.ir.text.module import Function, Hints, Instruction, Module
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.finish import finish, restore_names
from eqsel.profile.counts import LEAST_RUNS
from eqsel.rewrite.regions.decisions import Decision, Kind
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.prices import Prices
from eqsel.rewrite.regions.timing import Scope, Timer, scope_around
from eqsel.rewrite.regions.trials import Candidate, Trials
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.profile.counts import FunctionCounts
    from eqsel.rewrite.tools import Tools

WELL_PREDICTED = 0.02
# Of all the branches that the program ran: the least runs of a select to act on.
LEAST_RUNS_OF_A_SELECT = 1e-3
# The least gain: in cycles each time that it runs, and as a share of its loop.
_TO_SELECT, _TO_BRANCH, _ON_AN_ASSUMPTION = (1.5, 0.0), (0.5, 0.1), (3.0, 0.125)
_TO_BRANCH_OUTSIDE_LOOPS = 2.0
_MOST_PROOFS = 3
BEHIND_A_BARRIER = "the function has a value barrier, so it may gain no jump"
OF_A_MASK = "a mask may guard a secret"


@dataclass(frozen=True)
class Policy:
    """All that decides what becomes of a function's branches and selects."""

    model: CpuModel
    conversions: Sequence[Conversion]
    counts: FunctionCounts | None
    total_branches: int  # that the whole program ran
    assumed_rate: float | None
    keeps_cfg: bool
    may_branch: bool
    may_branch_on_masks: bool
    has_value_barrier: bool  # and so may gain no conditional jump of any kind
    tools: Callable[[], Tools]
    jumping: Callable[[], set[str]] = set  # see `Timer`; it compiles the function


def least_gain(
    to_branch: bool, source: Source, scope: Scope, cycles: float, visits: float
) -> float:
    """For a turn of the scope, which takes `cycles` and passes the site `visits` times."""
    each_run, share = _TO_BRANCH if to_branch else _TO_SELECT
    if source is Source.RATE or (source is Source.WEIGHTS and scope.is_loop):
        each_run, share = _ON_AN_ASSUMPTION
    if to_branch and not scope.is_loop:
        each_run = max(each_run, _TO_BRANCH_OUTSIDE_LOOPS)
    return max(each_run * visits, share * cycles * (scope.is_loop or to_branch))


class Converter:
    def __init__(
        self, module: Module, function: Function, policy: Policy, banned: Collection[str], most: int
    ) -> None:
        """Nothing is done to the values in `banned`, nor to more than `most` others."""
        self._original, self.policy, self._banned, self.room = function, policy, banned, most
        self.editor = editor = Editor(module, function)
        self.evidence = Evidence(editor, policy.counts, policy.assumed_rate)
        self._addresses = Addresses(module, editor.function, editor.instructions.get)
        self._decisions: dict[str, Decision] = {}

    @cached_property
    def timer(self) -> Timer:
        prices, jumping = Prices(self.editor, self.policy.model), set(self.policy.jumping())
        return Timer(self.editor, self.evidence, prices, self._addresses, jumping)

    @cached_property
    def trials(self) -> Trials:
        return Trials(
            self._original, self.editor, self.timer, self.policy.conversions, self.policy.tools
        )

    @property
    def decisions(self) -> list[Decision]:
        """Those that changed something, and those about a condition that a profile counted."""
        found = self._decisions.values()
        return [d for d in found if d.changed or (d.is_measured and d.place is not None)]

    def finish(self) -> Function | None:
        """None if nothing changed."""
        if not any(decision.changed for decision in self._decisions.values()):
            return None
        return finish(self.editor, self._original, self.trials.prologue())

    def prove(self, function: Function) -> None:
        """Each form was proved as it went in. This covers all that has been done since."""
        old_names = {new: old for old, new in self.editor.renamed.items()}
        for made, name in restore_names(function, self._original, self.editor.heirs).items():
            old_names[name] = old_names.pop(made, made)
        if not (verdict := self.trials.proof.reach(function, Hints(renamed=old_names))).proved:
            raise AssertionError(f"the finished function is not proved: {verdict.reason}")

    def decision(self, kind: Kind, key: str, value: str, origin: Instruction) -> Decision | None:
        """None for a condition of which nothing is known, or that never ran."""
        odds, source = self.evidence.odds(key), self.evidence.source(key)
        if not odds or not odds.runs or source is Source.NONE:
            return None
        if key not in self._decisions:
            place, is_measured = self.evidence.places.get(key), source is Source.PROFILE
            self._decisions[key] = Decision(
                kind, value, origin, place, odds, is_measured, wants_branch=kind != "select"
            )
        return self._decisions[key]

    def forced(self, decision: Decision) -> bool | None:
        """Whether it is to change, if timing the program has settled that."""
        counts = self.policy.counts
        return counts.forced.get(decision.place) if counts and decision.place is not None else None

    def is_open(self, decision: Decision, events: float, least_share: float) -> bool:
        """Whether to look for its other form. If not, its note says why."""
        is_rare = (
            decision.odds.runs < LEAST_RUNS or events < least_share * self.policy.total_branches
        )
        if decision.is_measured and is_rare and not self.forced(decision):
            decision.note = "it runs too seldom to matter"
        elif decision.value in self._banned:
            decision.note, decision.held = "the back end would not keep the other form", False
        elif self.room <= 0:
            decision.note = "beyond the rewrite limit"
        else:
            return True
        return False

    def read(self, outline: Outline, how: Callable[[Reader], Region]) -> Region | None:
        with suppress(Unreadable):
            return how(Reader(self.editor, self._addresses.layout, self.evidence.odds, outline))
        return None

    def either_way(self, decision: Decision, key: str, region: Region, secret: str = "") -> None:
        """Time the form with a jump more against the form without. The back end has its own
        choice between the two, which may have to be overruled. `secret` is why no jump may come."""
        source, head = self.evidence.source(key), region.outline.head
        scope = scope_around(self.editor, head, ())
        timed = self.trials.ranked(self.trials.candidates(region), scope, source)
        fewest = int(decision.kind == "and-or")
        flat, split = ([t for t in timed if (t[1].branches > fewest) == b] for b in (False, True))
        if not flat or not split:
            return
        decision.select_cost, decision.branch_cost = flat[0][0], split[0][0]
        to_branch = not decision.wants_branch if self.forced(decision) else split[0][0] < flat[0][0]
        visits = self.timer.time(scope).visits[head]
        least = least_gain(to_branch, source, scope, flat[0][0], visits)
        is_marked = "unpredictable" in decision.origin.attachments
        if not to_branch and decision.wants_branch and source >= Source.RATE:
            self.write_best(decision, False, source, flat, least, visits)
        elif to_branch and secret:
            decision.note = secret
        elif to_branch and self.policy.may_branch and not is_marked:
            self.write_best(decision, True, source, split, least, visits)

    def write_best(
        self,
        decision: Decision,
        to_branch: bool,
        source: Source,
        timed: list[tuple[float, Candidate]],
        least: float,
        visits: float,
    ) -> None:
        """Write the fastest of `timed` that gains `least` and is proved."""
        other = (decision.select_cost if to_branch else decision.branch_cost) or 0
        forced, form = self.forced(decision), decision.form_name(to_branch)
        why = "be slower" if other < timed[0][0] else "gain too little"
        decision.note = f"the {form} form {f'would {why}' if forced is None else 'timed no faster'}"
        for cycles, candidate in timed[:_MOST_PROOFS]:
            if not (other - cycles >= least if forced is None else forced):
                break
            decision.note = f"the {form} form was not proved"
            if self.write(decision, candidate, source):
                decision.gain = (other - cycles) / visits * (decision.wants_branch != to_branch)
                decision.wants_branch = to_branch
                break

    def write(self, decision: Decision, candidate: Candidate, source: Source) -> bool:
        if self.policy.counts and self.policy.counts.is_plain:
            decision.note = "`eqsel tune` measured no gain"
            return False
        if (made := self.trials.write(candidate, source)) is None:
            return False
        decision.region, decision.form, decision.made = candidate.region, candidate.form, made
        decision.readable, decision.note = candidate.readable, ""
        decision.conversions, decision.penalty = self.trials.conversions, self.trials.penalty
        self.room -= 1
        return True
