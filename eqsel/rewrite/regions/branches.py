"""Remove the badly predicted branches and switches of a function, or join their tests."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from math import inf

from eqsel.ir.instructions import Effects, Switch, effects_of
from eqsel.ir.regions.forms import walk
from eqsel.ir.regions.picks import condition_of, logic_of
from eqsel.ir.regions.reading import Reader
from eqsel.ir.regions.region import Outline
from eqsel.profile.counts import LEAST_MISPREDICTS
from eqsel.rewrite.regions.converter import (
    LEAST_RUNS_OF_A_SELECT,
    WELL_PREDICTED,
    Converter,
    RegionSubject,
)
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.outlines import outlines_under, why_it_stays, with_own_operands
from eqsel.rewrite.regions.reasons import Why
from eqsel.rewrite.regions.timing import scope_around
from eqsel.rewrite.regions.unfolding import guard_of, unfoldings_at

_MERGING = "loop-merging"
_MOST_ROUNDS = 4  # in which the branches that a conversion leaves are converted in turn
_LEAST_TO_COPY = 5 * LEAST_MISPREDICTS  # copies are dear to try, and fewer cost under 0.5% of a run


def convert_branches(converter: Converter) -> None:
    """From the outside in, which sees the most forms. Then from the inside out, since removing a
    branch can bring the one around it within the size limits."""
    order = converter.editor.cfg.order
    tried: dict[str, list[Outline]] = {}
    for head in (*order, *reversed(order)):
        _convert(converter, head, tried, _MOST_ROUNDS)


def _decision_at(converter: Converter, block: str) -> Decision | None:
    editor = converter.editor
    if block not in editor.blocks or len(editor.cfg.successors[block]) < 2:
        return None
    jump = editor.blocks[block].terminator
    if isinstance(jump.parsed, Switch):
        return converter.decision("switch", block, jump.parsed.value[1], jump)
    return converter.decision("branch", block, condition_of(jump) or "", jump)


def _convert(converter: Converter, head: str, tried: dict[str, list[Outline]], rounds: int) -> None:
    editor, evidence = converter.editor, converter.evidence
    if evidence.source(head) < Source.RATE or not (decision := _decision_at(converter, head)):
        return
    if not decision.value.startswith("%") or tried.get(head) == []:
        return
    is_again = head in tried
    tried.setdefault(head, [])
    parts = [odds for part in (1, 2) if (odds := evidence.odds(head, part))]
    whole = evidence.odds(head) or decision.odds
    missed = max(sum(whole.mispredicts), sum(sum(each.mispredicts) for each in parts))
    if missed < WELL_PREDICTED * decision.odds.runs and not converter.forced(decision):
        decision.note = Why.MOVES() if head in evidence.moving else Why.PREDICTABLE()
        tests = _tests_of(converter, head) if parts[1:] else Outline(head, (), ())
        saves_a_divide = any(effects_of(each.parsed) for each in tests.taken)
        if saves_a_divide and converter.is_open(
            decision, decision.odds.runs, LEAST_RUNS_OF_A_SELECT
        ):
            _split_or_join(converter, decision, tests)
        return
    if not converter.is_open(decision, missed, LEAST_MISPREDICTS):
        return
    if converter.policy.keeps_cfg:
        decision.note = Why.CFG_KEPT()
    elif is_again or not _flatten_unfolded(converter, decision, head, missed):
        outlines = outlines_under(editor, head, evidence.share) or [Outline(head, (), ())]
        if outlines == tried[head]:
            return
        tried[head] = outlines
        decision.note = None if decision.select_cost is None else decision.note
        _flatten(converter, decision, [each for each in outlines if each.blocks])
        if decision.select_cost is None and not decision.note:
            decision.note = why_it_stays(editor, outlines[-1], evidence.share)
    if not decision.changed and parts[1:] and not is_again:
        _split_or_join(converter, decision, _tests_of(converter, head))
    for block in sorted(decision.made & editor.blocks.keys()) if rounds > 1 else ():
        _convert(converter, block, tried, rounds - 1)


def _flatten_unfolded(converter: Converter, decision: Decision, head: str, missed: float) -> bool:
    """Only a profile says which paths are rare, and copies add jumps and length."""
    editor, evidence, policy = converter.editor, converter.evidence, converter.policy
    if not decision.is_measured or not policy.may_branch or policy.has_value_barrier:
        return False
    if missed < _LEAST_TO_COPY * policy.total_branches and not converter.forced(decision):
        return False

    mechanisms, candidates = policy.tools().rulebook.mechanisms, converter.candidates
    savings = [0.0]

    def attempt(test: str, rival: float) -> bool:
        outlines = outlines_under(editor, test, evidence.share)
        savings.append(_flatten(converter, decision, outlines, rival))
        return decision.changed

    def unfolds(test: str, names: Collection[str], rival: float = -inf) -> bool:
        for each in [u for u in unfoldings_at(editor, evidence, test) if u.name in names]:
            share = each.share * _runs(evidence, test) / _runs(evidence, head)
            if candidates.with_copies(each, partial(attempt, test, rival)):
                decision.unfolding, decision.gain = each.name, decision.gain * share
                return True
        return False

    if _MERGING in mechanisms and (guard := guard_of(editor, evidence, head)):
        # With its guard the loop takes a turn more, so that form has to outdo the other.
        unfolds(head, [_MERGING], rival=inf)
        outdoes = partial(unfolds, names=[_MERGING], rival=max(savings))
        follower = _decision_at(converter, guard)
        if candidates.with_one_test(guard, head, outdoes):
            _follow(follower, decision, is_kept=False)
            return True
    return unfolds(head, mechanisms)


def _runs(evidence: Evidence, block: str) -> float:
    return odds.runs if (odds := evidence.odds(block)) else 0


def _follow(follower: Decision | None, leader: Decision, is_kept: bool) -> None:
    if follower:
        follower.note, follower.leader, follower.wants_branch = Why.FOLLOWS(), leader, is_kept


def _flatten(
    converter: Converter, decision: Decision, outlines: list[Outline], rival: float = -inf
) -> float:
    """Against the branches as they stand, try each form that removes or joins some. Gives the
    cycles that the best would save in all, and writes none unless that is more than `rival`."""
    regions = [region for each in outlines if (region := converter.read(each, Reader.branches))]
    if not regions:
        return 0
    head, _, blocks = regions[-1].outline
    candidates, scope = converter.candidates, scope_around(converter.editor, head, blocks)
    site, inner = (
        RegionSubject(converter, decision, head, head, scope),
        {b: _decision_at(converter, b) for b in blocks},
    )
    forms = [f for region in regions for f in candidates.of(region) if not f.keeps_every_branch]
    if converter.policy.has_value_barrier and forms:
        # A branch that is left may test more than it did, or where it did not.
        forms, decision.note = [each for each in forms if each.is_straight], Why.BARRIER()
    if site.best(forms) == inf:
        decision.note = decision.note or (
            Why.NO_SLOT(candidates.withheld) if candidates.withheld else None
        )
        return 0
    stands = site.as_it_stands
    turns = _runs(converter.evidence, head) / stands.visits[head]
    if (saving := (stands.cycles - site.best(forms)) * turns) <= rival:
        return saving
    site.settle(forms, stands.cycles, to_branch=False, simplifies=True)
    decision.branch_cost, decision.select_cost = stands.cycles, site.least_cycles
    if decision.region and decision.form:
        tests = [code.args[0] for code in walk(decision.form) if code.op == "if"]
        kept = {
            jump for path in decision.region.paths for test in tests for jump in path.jumps(test)
        }
        for block in decision.region.outline.blocks:
            _follow(inner[block], decision, block in kept)
    return saving


def _tests_of(converter: Converter, head: str) -> Outline:
    jump = converter.editor.blocks[head].terminator
    return Outline(head, with_own_operands(converter.editor, head, [jump], Effects.TRAPS), ())


def _split_or_join(converter: Converter, decision: Decision, tests: Outline) -> None:
    """One jump on an and/or, or two."""
    condition = condition_of(converter.editor.blocks[tests.head].terminator)
    if not any(each.name == condition and logic_of(each.operation) for each in tests.taken):
        return
    stays = decision.note, decision.select_cost, decision.branch_cost
    if converter.policy.has_value_barrier:
        decision.note = decision.note or Why.BARRIER()
        return
    decision.kind, decision.wants_branch = "and-or", tests.head in converter.timer.jumping
    if region := converter.read(tests, Reader.pair):
        converter.either_way(decision, tests.head, region, None)
    if not decision.changed and stays[1] is not None:
        decision.kind, decision.wants_branch = "branch", True
        decision.select_cost, decision.branch_cost = stays[1:]
    decision.note = None if decision.changed else stays[0]
