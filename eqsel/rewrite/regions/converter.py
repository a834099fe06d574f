"""What the choices in one function share: its editor, the evidence, and the loop at each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from eqsel.backend import timer
from eqsel.backend.judge import Choice, Estimate, Judgement, Reason, judge, refusal
from eqsel.egraph.conversions import Conversion
from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.regions.reading import Reader, Unreadable
from eqsel.ir.regions.region import Outline, Region
from eqsel.ir.text.module import Function, Hints, Instruction, Module
from eqsel.lower.cfg.editor import Editor, finish, restore_names
from eqsel.profile.counts import LEAST_RUNS
from eqsel.rewrite.budget import RIVALS
from eqsel.rewrite.loop import Contest, choose
from eqsel.rewrite.regions.aliases import runs_are_chained
from eqsel.rewrite.regions.candidates import Candidate, Candidates
from eqsel.rewrite.regions.decisions import Decision, Kind
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.prices import Prices
from eqsel.rewrite.regions.reasons import Note, Why
from eqsel.rewrite.regions.timing import Scope, ScopeTiming, Timer, scope_around
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.profile.counts import FunctionCounts
    from eqsel.rewrite.tools import Tools

WELL_PREDICTED = 0.02
# Of all the branches that the program ran: the least runs of a select to act on.
LEAST_RUNS_OF_A_SELECT = 1e-3
_WORTH_SIMPLIFYING = 2  # times the cycles to beat
_REFUSALS = {Reason.TIMED: Why.TIMED, Reason.UNPROVED: Why.UNPROVED}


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
    def candidates(self) -> Candidates:
        return Candidates(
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
        return finish(self.editor, self.candidates.prologue())

    def prove(self, function: Function) -> None:
        """Each form was proved as it went in. This covers all that has been done since."""
        old_names = {new: old for old, new in self.editor.renamed.items()}
        for made, name in restore_names(function, self._original, self.editor.heirs).items():
            old_names[name] = old_names.pop(made, made)
        if not (verdict := self.candidates.proof.reach(function, Hints(renamed=old_names))).proved:
            raise AssertionError(f"the finished function is not proved: {verdict.reason}")

    def decision(self, kind: Kind, key: str, value: str, origin: Instruction) -> Decision | None:
        """None for a condition of which nothing is known, or that never ran."""
        odds, source = self.evidence.odds(key), self.evidence.source(key)
        if not odds or not odds.runs or source is Source.NONE:
            return None
        if key not in self._decisions:
            place, is_measured = self.evidence.places.get(key), source is Source.PROFILE
            odds = self.evidence.moving.get(key, odds)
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
        only = self.policy.counts.only if self.policy.counts else None
        if only is not None and decision.place not in (*only, None):
            return False
        if decision.is_measured and is_rare and not self.forced(decision):
            decision.note = Why.SELDOM()
        elif decision.value in self._banned:
            decision.note, decision.held = Why.OVERRULED(), False
        elif self.room <= 0:
            decision.note = Why.REWRITE_LIMIT()
        else:
            return True
        return False

    def read(self, outline: Outline, how: Callable[[Reader], Region]) -> Region | None:
        with suppress(Unreadable):
            return how(Reader(self.editor, self._addresses.layout, self.evidence.odds, outline))
        return None

    def scope_for(self, head: str, decisions: Sequence[Decision]) -> Scope:
        """Runs of a loop that overlap hide its chain, which favours a select. Where that is in
        doubt, it is taken to be as suits the form that the compiler chose."""
        editor = self.editor
        scope, loop = scope_around(editor, head, ()), editor.loops.loop_of(head)
        scope = scope._replace(has_slow_calls=any(each.wants_branch for each in decisions))
        if (
            not loop
            or not scope.is_loop
            or any(d.wants_branch or not d.is_measured for d in decisions)
        ):
            return scope
        choices = (editor.instructions.get(each.value) for each in decisions)
        is_chained = any(each and runs_are_chained(editor, loop, each) for each in choices)
        return scope._replace(overlaps=not is_chained)

    def either_way(self, decision: Decision, key: str, region: Region, secret: Note | None) -> None:
        """Time the form with a jump more against the form without. The back end has its own
        choice between the two, which may have to be overruled. `secret` is why no jump may come."""
        head = region.outline.head
        site = RegionSubject(self, decision, key, head, self.scope_for(head, [decision]))
        forms, fewest = list(self.candidates.of(region)), int(decision.kind == "and-or")
        flat, split = ([f for f in forms if (f.branches > fewest) == b] for b in (False, True))
        if inf in (costs := (site.best(flat), site.best(split))):
            return
        decision.select_cost, decision.branch_cost = costs
        to_branch = not decision.wants_branch if self.forced(decision) else costs[1] < costs[0]
        is_marked = "unpredictable" in decision.origin.attachments
        if not to_branch and decision.wants_branch and site.source >= Source.RATE:
            site.settle(flat, costs[1], to_branch=False)
        elif to_branch and secret:
            decision.note = secret
        elif to_branch and self.policy.may_branch and not is_marked:
            site.settle(split, costs[0], to_branch=True)

    def write(self, decision: Decision, candidate: Candidate, source: Source) -> bool:
        if self.policy.counts and self.policy.counts.is_plain:
            decision.note = Why.TUNED_PLAIN()
            return False
        if (made := self.candidates.write(candidate, source)) is None:
            return False
        decision.region, decision.form, decision.made = candidate.region, candidate.form, made
        decision.readable, decision.note = candidate.readable, None
        decision.conversions = self.candidates.conversions
        decision.penalty = self.candidates.penalty
        self.room -= 1
        return True


def choice_in(scope: Scope, source: Source, to_branch: bool, visits: float) -> Choice:
    is_assumed = source is Source.RATE or (source is Source.WEIGHTS and scope.is_loop)
    return Choice(to_branch, scope.is_loop, visits, is_assumed)


class RegionSubject:
    """A region as the subject of the loop. Each form is timed where it would stand."""

    def __init__(
        self, converter: Converter, decision: Decision, key: str, head: str, scope: Scope
    ) -> None:
        self._converter, self._decision, self._head, self._scope = converter, decision, head, scope
        self.source, self._moves = converter.evidence.source(key), key in converter.evidence.moving
        self._cycles: dict[Candidate, float] = {}

    @cached_property
    def as_it_stands(self) -> ScopeTiming:
        return self._converter.timer.time(self._scope)

    def best(self, forms: Iterable[Candidate]) -> float:
        return min((self.sort_key(form)[0] for form in forms), default=inf)

    def settle(
        self, forms: list[Candidate], to_beat: float, to_branch: bool, simplifies: bool = False
    ) -> None:
        """Write the fastest form that the judge accepts and that is proved, or note why none."""
        decision, visits = self._decision, self.as_it_stands.visits[self._head]
        choice = choice_in(self._scope, self.source, to_branch, visits)
        choice = choice._replace(is_assumed=True) if self._moves else choice
        self._choice = choice._replace(timed=self._converter.forced(decision))
        self._forms, self._to_beat, self._simplifies = forms, to_beat, simplifies
        self._proofs, decision.note = RIVALS.breadth, None
        (contest,) = choose([self])
        if contest.winner:
            gain = (to_beat - self._cycles[contest.winner]) / visits
            decision.gain = gain * (decision.wants_branch != to_branch)
            decision.wants_branch = to_branch
        elif not decision.note:
            found = contest.judgements[min(contest.judgements, key=self.sort_key)]
            why = Why.SLOWER if found.outcome == "worse" else Why.SMALL_GAIN
            why = _REFUSALS.get(found.reason, Why.MOVES if self._moves else why)
            decision.note = why(decision.form_name(to_branch))

    def propose(self, contest: Contest[Candidate]) -> Iterable[Candidate]:
        """A form that wins is simplified with the rest of the function. One that loses may need
        that first."""
        if not contest.judgements:
            return self._forms
        leader, simplifies, self._simplifies = (
            min(self._forms, key=self.sort_key),
            self._simplifies,
            False,
        )
        is_near = self._cycles[leader] < _WORTH_SIMPLIFYING * self._to_beat
        is_wanted = simplifies and is_near and not contest.winner and self._proofs == RIVALS.breadth
        return self._converter.candidates.simplified(leader) if is_wanted else ()

    def sort_key(self, form: Candidate) -> tuple[float, ...]:
        if form not in self._cycles:
            turn = self._converter.candidates.time(form, self._scope, self.source)
            self._cycles[form] = max(turn.cycles, self._floor(turn))
        return (self._cycles[form],)

    def _floor(self, new: timer.Cycles) -> float:
        """Removing a branch may claim only the mispredicts and the chain that go with it."""
        if self._decision.kind in ("select", "and-or"):
            return 0
        old = self.as_it_stands.turn
        return old.cycles - max(0, old.lost - new.lost) - max(0, old.chain - new.chain)

    def judge(self, form: Candidate) -> Judgement:
        choice, inside = self._choice, form.region.outline.blocks
        if self._decision.kind in ("branch", "switch") and self.source is Source.PROFILE:
            may_move = self._converter.evidence.tells_a_hard_branch(self._head, inside)
            choice = choice._replace(is_assumed=choice.is_assumed or may_move)
        return judge(Estimate(self._to_beat), Estimate(self.sort_key(form)[0]), choice=choice)

    def prove(self, form: Candidate) -> Candidate | Judgement:
        """A form that is proved is written at once, since the proof is of the edit."""
        if form.repair:
            return form.repair() or refusal(Reason.UNPROVED)
        self._proofs -= 1
        is_written = self._proofs >= 0 and self._converter.write(self._decision, form, self.source)
        return form if is_written else refusal(Reason.UNPROVED)

    @property
    def least_cycles(self) -> float:
        return min(self._cycles.values())
