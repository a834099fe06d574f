"""Choose between branch and select throughout one function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from eqsel.egraph.conversions import Conversion
from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.instructions import Effects, Switch, effects_of
from eqsel.ir.regions.choices import condition_of, logic_of
from eqsel.ir.regions.picks import PickGroup, needed_first, pick_groups
from eqsel.ir.regions.reading import Reader, Unreadable
from eqsel.ir.regions.region import Outline, Region
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.finish import finish
from eqsel.rewrite.regions.decisions import Decision, Kind
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.outlines import outlines_under, why_outside, with_own_operands
from eqsel.rewrite.regions.prices import Prices
from eqsel.rewrite.regions.timing import Scope, Timer, scope_around
from eqsel.rewrite.regions.trials import Candidate, Trials
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.profile.counts import FunctionCounts
    from eqsel.verify.prover import Prover

LEAST_RUNS = 100
WELL_PREDICTED = 0.02
# Of all the branches that the program ran: the least mispredicts, or runs of a select, to act on.
_LEAST_MISPREDICTS, _LEAST_SELECTS = 1e-5, 1e-3
# The least gain: in cycles each time that it runs, and as a share of its loop.
_TO_SELECT, _TO_BRANCH, _ON_AN_ASSUMPTION = (1.0, 0.0), (0.5, 0.1), (3.0, 0.125)
_MOST_PROOFS, _MOST_ROUNDS, _LONGEST_BLOCK = 3, 4, 1000


@dataclass(frozen=True)
class Brief:
    """All that decides what becomes of a function."""

    model: CpuModel
    conversions: Sequence[Conversion]
    counts: FunctionCounts | None
    total_branches: int  # that the whole program ran
    assumed_rate: float | None
    keeps_cfg: bool
    may_branch: bool
    prover: Callable[[], Prover]
    jumping: Callable[[], set[str]] = set  # see `Timer`; it compiles the function


def _least_gain(
    to_branch: bool, source: Source, scope: Scope, cycles: float, visits: float
) -> float:
    each_run, share = _TO_BRANCH if to_branch else _TO_SELECT
    if source is Source.RATE or (source is Source.WEIGHTS and scope.is_loop):
        each_run, share = _ON_AN_ASSUMPTION
    return max(each_run * visits, share * cycles * scope.is_loop)


class Converter:
    def __init__(
        self, module: Module, function: Function, brief: Brief, banned: Collection[str], most: int
    ) -> None:
        """Nothing is done to the values in `banned`, nor to more than `most` others."""
        self._original, self._brief, self._banned, self._most = function, brief, banned, most
        self.editor = editor = Editor(module, function)
        self._evidence = Evidence(editor, brief.counts, brief.assumed_rate)
        self._addresses = Addresses(module, editor.function, editor.instructions.get)
        self.decisions: list[Decision] = []
        self._changes = 0

    @cached_property
    def _timer(self) -> Timer:
        prices, jumping = Prices(self.editor, self._brief.model), set(self._brief.jumping())
        return Timer(self.editor, self._evidence, prices, self._addresses, jumping)

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self.editor, self._timer, self._brief.conversions, self._brief.prover)

    def run(self) -> Function | None:
        """From the inside out: flattening a branch can make a region of the one around it."""
        order = self.editor.cfg.order
        for head in reversed(order):
            self._branch(head, _MOST_ROUNDS)
        selects = [
            (group, self._select(group))
            for block in reversed(order)
            if block in self.editor.blocks
            and len(self.editor.blocks[block].instructions) <= _LONGEST_BLOCK
            for group in reversed(list(pick_groups(self.editor, block)))
        ]
        self._chains([(group, each) for group, each in selects if each and not each.changed])
        if not self._changes:
            return None
        return finish(self.editor, self._original, self._trials.prologue())

    def _decision(self, kind: Kind, key: str, value: str, origin: Instruction) -> Decision | None:
        odds, source = self._evidence.odds(key), self._evidence.source(key)
        if not odds or not odds.runs or source is Source.NONE:
            return None
        place, is_measured = self._evidence.places.get(key), source is Source.PROFILE
        decision = Decision(kind, value, origin, place, odds, is_measured, kind != "select")
        if is_measured and place is not None:
            self.decisions.append(decision)
        return decision

    def _is_open(self, decision: Decision, events: float, least_share: float) -> bool:
        runs, total = decision.odds.runs, self._brief.total_branches
        if decision.is_measured and (runs < LEAST_RUNS or events < least_share * total):
            decision.note = "it runs too seldom to matter"
        elif decision.value in self._banned:
            decision.note, decision.held = "the back end would not keep the other form", False
        elif self._changes >= self._most:
            decision.note = "beyond the rewrite limit"
        else:
            return True
        return False

    def _branch(self, head: str, rounds: int) -> None:
        editor, evidence = self.editor, self._evidence
        if head not in editor.blocks or len(editor.cfg.successors[head]) < 2:
            return
        jump = editor.blocks[head].terminator
        is_switch, condition = isinstance(jump.parsed, Switch), condition_of(jump) or ""
        value = jump.parsed.value[1] if isinstance(jump.parsed, Switch) else condition
        if evidence.source(head) < Source.RATE or not value.startswith("%"):
            return
        if not (decision := self._decision("switch" if is_switch else "branch", head, value, jump)):
            return
        parts = [odds for part in (1, 2) if (odds := evidence.odds(head, part))]
        missed = max(sum(decision.odds.mispredicts), sum(sum(each.mispredicts) for each in parts))
        if missed < WELL_PREDICTED * decision.odds.runs:
            decision.note = "predicted well"
            tests = with_own_operands(editor, head, [jump], Effects.TRAPS) if parts[1:] else ()
            saves_a_divide = any(effects_of(each.parsed) for each in tests)
            if saves_a_divide and self._is_open(decision, decision.odds.runs, _LEAST_SELECTS):
                self._pair(decision, head, condition)
            return
        if not self._is_open(decision, missed, _LEAST_MISPREDICTS):
            return
        if self._brief.keeps_cfg:
            decision.note = "the CFG is kept"
        else:
            outlines = outlines_under(editor, head, evidence.share)
            regions = [self._read(each, lambda reader: reader.branches()) for each in outlines]
            self._flatten(decision, head, list(filter(None, regions)))
            if decision.select_cost is None:
                decision.note = self._why_it_stays(head, outlines)
        if not decision.changed and len(parts) == 2:
            self._pair(decision, head, condition)
        for block in sorted(decision.made & editor.blocks.keys()) if rounds > 1 else ():
            self._branch(block, rounds - 1)

    def _pair(self, decision: Decision, head: str, condition: str) -> None:
        """One jump on an and/or, or two."""
        editor = self.editor
        taken = with_own_operands(editor, head, [editor.blocks[head].terminator], Effects.TRAPS)
        if any(each.name == condition and logic_of(each.operation) for each in taken):
            note, decision.kind = decision.note, "and-or"
            decision.wants_branch = head in self._timer.jumping
            decision.select_cost = decision.branch_cost = None
            if region := self._read(Outline(head, taken, ()), lambda reader: reader.pair()):
                self._either_way(decision, head, region)
            decision.note = "" if decision.changed else note

    def _why_it_stays(self, head: str, outlines: list[Outline]) -> str:
        """Name what keeps the likeliest arm out of the region."""
        editor, inside = self.editor, {head, *(outlines[-1].blocks if outlines else ())}
        edges = [(b, to) for b in sorted(inside) for to in editor.cfg.successors[b]]
        edges.sort(key=lambda edge: -self._evidence.share(*edge))
        arms = [to for _, to in edges if to not in inside - {head}]
        arms.sort(key=lambda arm: len(editor.cfg.predecessors[arm]) > 1)
        reasons = (why_outside(editor, arm, head, inside) for arm in arms)
        reason = next(filter(None, reasons), "")
        return f"the arm {reason}" if reason else "no rule removes it within the size limits"

    def _select(self, group: PickGroup) -> Decision | None:
        editor, brief = self.editor, self._brief
        origin = editor.instructions[group.leader]
        is_marked = self._evidence.source(group.leader) is Source.MARK
        if not (decision := self._decision("select", group.leader, group.leader, origin)):
            return None
        is_arithmetic = origin.opcode not in ("select", "call")
        is_in_loop = editor.loops.loop_of(editor.block_of[group.leader])
        if not decision.is_measured and (is_arithmetic or (brief.keeps_cfg or is_marked)):
            return None
        if not (decision.is_measured or is_in_loop or "prof" in origin.attachments):
            return None  # a rate alone does not say that the code is hot
        if not self._is_open(decision, decision.odds.runs, _LEAST_SELECTS):
            return None
        if any(name in self._timer.jumping for name in group.names):
            self._timer.jumping.update(group.names)
            self._timer.followers.update(set(group.names) - {group.leader})
            decision.wants_branch = True
        mark = editor.mark()
        if region := self._isolate(group):
            self._either_way(decision, group.leader, region)
        if not decision.changed:
            editor.undo(mark)
        return decision

    def _isolate(self, group: PickGroup) -> Region | None:
        """End a block after the picks, and read them with the operands that only they use."""
        editor = self.editor
        if not all(name in editor.instructions for name in group.names):
            return None
        head = editor.block_of[group.leader]
        instructions = editor.blocks[head].instructions
        start = needed_first(instructions, group.names)
        # An alloca outside the entry block would take more stack each time that it runs.
        if start is None or any(each.opcode == "alloca" for each in {*instructions} - {*start}):
            return None
        tail = editor.split(head, start, editor.instructions[group.leader])
        self._evidence.follow(head, tail)
        if head in self._timer.jumping:
            self._timer.jumping.add(tail)
        picks = [editor.instructions[name] for name in group.names]
        outline = Outline(head, with_own_operands(editor, head, picks, Effects.TRAPS), ())
        odds = self._evidence.odds(group.leader)
        assert odds
        return self._read(outline, lambda reader: reader.picks(group, odds))

    def _read(self, outline: Outline, how: Callable[[Reader], Region]) -> Region | None:
        with suppress(Unreadable):
            return how(Reader(self.editor, self._addresses.layout, self._evidence.odds, outline))
        return None

    def _flatten(self, decision: Decision, head: str, regions: list[Region]) -> None:
        """Against the branches as they stand, try each form that removes or joins some."""
        if not regions:
            return
        source = self._evidence.source(head)
        scope = scope_around(self.editor, head, regions[-1].outline.blocks)
        candidates = (each for region in regions for each in self._trials.candidates(region))
        changing = (each for each in candidates if not each.keeps_every_branch)
        if timed := self._trials.ranked(changing, scope, source):
            before = self._timer.time(scope)
            decision.branch_cost, decision.select_cost = before.cycles, timed[0][0]
            least = _least_gain(False, source, scope, before.cycles, before.visits[head])
            self._write_best(decision, False, source, timed, least, before.visits[head])

    def _either_way(self, decision: Decision, key: str, region: Region) -> None:
        """Time the form with a jump more against the form without. The back end has its own
        choice between the two, which may have to be overruled."""
        source, head = self._evidence.source(key), region.outline.head
        scope = scope_around(self.editor, head, ())
        timed = self._trials.ranked(self._trials.candidates(region), scope, source)
        fewest = int(decision.kind == "and-or")
        flat, split = ([t for t in timed if (t[1].branches > fewest) == b] for b in (False, True))
        if not flat or not split:
            return
        decision.select_cost, decision.branch_cost = flat[0][0], split[0][0]
        to_branch, visits = split[0][0] < flat[0][0], self._timer.time(scope).visits[head]
        least = _least_gain(to_branch, source, scope, flat[0][0], visits)
        is_marked = "unpredictable" in decision.origin.attachments
        if not to_branch and decision.wants_branch and source >= Source.RATE:
            self._write_best(decision, False, source, flat, least, visits)
        elif to_branch and self._brief.may_branch and not is_marked:
            self._write_best(decision, True, source, split, least, visits)

    def _write_best(
        self,
        decision: Decision,
        to_branch: bool,
        source: Source,
        timed: list[tuple[float, Candidate]],
        least: float,
        visits: float,
    ) -> None:
        other = (decision.select_cost if to_branch else decision.branch_cost) or 0
        decision.note = f"the {decision.form_name(to_branch)} form would gain too little"
        for cycles, candidate in timed[:_MOST_PROOFS]:
            if other - cycles < least:
                break
            decision.note = "the faster form was not proved"
            if self._write(decision, candidate, source):
                is_news = decision.wants_branch != to_branch
                decision.gain, decision.wants_branch = (
                    is_news * (other - cycles) / visits,
                    to_branch,
                )
                break

    def _write(self, decision: Decision, candidate: Candidate, source: Source) -> bool:
        if (made := self._trials.write(candidate, source)) is None:
            return False
        decision.region, decision.form, decision.made = candidate.region, candidate.form, made
        decision.readable, decision.note = candidate.readable, ""
        if decision.place is None or not decision.is_measured:
            self.decisions.append(decision)
        self._changes += 1
        return True

    def _chains(self, selects: list[tuple[PickGroup, Decision]]) -> None:
        """A loop's predictable selects may pay as branches only if all of them change."""
        by_loop: dict[str, list[tuple[PickGroup, Decision]]] = {}
        for group, decision in selects:
            loop = self.editor.loops.loop_of(self.editor.block_of.get(group.leader, ""))
            is_possible = (
                decision.branch_cost and "unpredictable" not in decision.origin.attachments
            )
            if (
                loop
                and is_possible
                and self._brief.may_branch
                and decision.odds.rate < WELL_PREDICTED
            ):
                by_loop.setdefault(loop.header, []).append((group, decision))
        for header, members in by_loop.items():
            scope = scope_around(self.editor, header, ())
            if len(members) < 2 or not scope.is_loop or self._changes + len(members) > self._most:
                continue
            mark, before = self.editor.mark(), self._timer.time(scope).cycles
            for group, decision in members:
                self._force_branch(group, decision, is_trial=True)
            after = self._timer.time(scope).cycles
            self.editor.undo(mark)
            is_measured = all(decision.is_measured for _, decision in members)
            if before - after >= (_TO_BRANCH if is_measured else _ON_AN_ASSUMPTION)[1] * before:
                for group, decision in members:
                    self._force_branch(group, decision, is_trial=False)
                    decision.select_cost, decision.branch_cost = before, after
                    decision.gain = (before - after) / len(members)

    def _force_branch(self, group: PickGroup, decision: Decision, is_trial: bool) -> None:
        mark, source = self.editor.mark(), self._evidence.source(group.leader)
        region = self._isolate(group)
        candidates = self._trials.candidates(region) if region else ()
        branch = next((each for each in candidates if each.branches), None)
        if branch and is_trial:
            self._trials.place(branch, source)
        elif branch and self._write(decision, branch, source):
            decision.wants_branch = True
        else:
            self.editor.undo(mark)
