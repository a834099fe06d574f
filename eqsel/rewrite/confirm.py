"""A function in the loop: its forms are sets of edits, each compiled in the whole of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from eqsel.backend.judge import (
    Estimate,
    Judgement,
    Reason,
    is_a_hair_slower,
    judge,
    refusal,
    sort_key,
)
from eqsel.ir.text.module import Function
from eqsel.rewrite.bench import Bench, Edits, Variant
from eqsel.rewrite.budget import QUICK, THOROUGH
from eqsel.rewrite.constant_time import gain_in_code
from eqsel.rewrite.loop import Contest, choose
from eqsel.rewrite.work import Work, count_instructions

_PARTS = 3  # that the edits are cut into, if they lose together


class FunctionSubject:
    def __init__(self, bench: Bench, work: Work, edits: Edits) -> None:
        self.bench, self.work, self.edits = bench, work, edits
        self.baselines = [Variant(work, each) for each in dict.fromkeys(work.baselines)]

    def variant(self, edits: Edits) -> Variant:
        return Variant(self.work, self.work.function, edits)

    def propose(self, contest: Contest[Edits]) -> Iterable[Edits]:
        edits, work = self.edits, self.work
        yield edits
        if work.unconfirmed:
            yield ()
        if work.is_timed and self.bench.checks:
            # Each slice's edits by themselves, and all but each slice's.
            pieces = dict.fromkeys(site.slice for site, _ in edits)
            for is_kept in (True, False) if work.budget >= QUICK else (True,):
                parts = ([e for e in edits if (e[0].slice == p) == is_kept] for p in pieces)
                yield from map(tuple, filter(None, parts))
        elif contest.judgements and contest.winner is None and edits and work.budget >= QUICK:
            count = min(len(edits), _PARTS)
            cuts = [index * len(edits) // count for index in range(count + 1)]
            yield from (edits[start:end] for start, end in pairwise(cuts))

    def judge(self, form: Edits) -> Judgement:
        for baseline in self.baselines:
            if not (found := self._against(baseline, self.variant(form))).wins:
                break
        return found

    def _against(self, old: Variant, new: Variant) -> Judgement:
        bench, work = self.bench, self.work
        if not work.goes_by_the_model:
            return Judgement("better", Reason.MODEL_COST)
        if not bench.compiles(work):  # the model has had its say on each edit
            sizes = [Estimate(count_instructions(bench.body(each))) for each in (old, new)]
            found = judge(sizes[0], sizes[1])
            is_bound = work.model.is_canonical and found.outcome == "worse"
            return found if is_bound else found._replace(outcome="better")
        before, after = bench.code(old), bench.code(new)
        if not before or not after:
            return refusal(Reason.UNCOMPILED)
        found = judge(before, after, work.objective, heat=work.heat)
        if work.objective != "latency" and is_a_hair_slower(before, after):
            found = found._replace(outcome="same")  # an edit was let off with that
        if found.outcome != "same" or work.is_timed:
            return found
        if work.objective == "latency":  # each edit has shortened the model's critical path
            return found._replace(outcome="better")
        if work.budget < THOROUGH:
            return found
        return judge(_plainness(bench.body(old)), _plainness(bench.body(new)))

    def sort_key(self, form: Edits) -> tuple[float, ...]:
        code = self.bench.code(self.variant(form))
        return (*(sort_key(code, self.work.objective) if code else ()), not form)

    def prove(self, form: Edits) -> Edits | Judgement:
        """Each edit is proved. Together, their code must reveal no more than the old."""
        after = self.bench.code(self.variant(form))
        for before in filter(None, map(self.bench.code, self.baselines)):
            if not after or gain_in_code(before, after):
                return refusal(Reason.EXPOSURE)
        return form


def _plainness(function: Function) -> Estimate:
    kept = [each for each in function.instructions() if each.opcode != "freeze"]
    selects = sum(each.opcode == "select" for each in kept)
    return Estimate(0, (len(kept), selects, sum(len(each.uses) for each in kept)))


def confirm(bench: Bench, proposals: Mapping[Work, Edits]) -> dict[Work, Contest[Edits]]:
    """Each contest's winner is the edits to keep."""

    def measure(entering: Mapping[FunctionSubject, Sequence[Edits]]) -> None:
        bench.measure(
            variant
            for subject, forms in entering.items()
            for variant in (*subject.baselines, *map(subject.variant, forms))
        )

    subjects = [FunctionSubject(bench, work, edits) for work, edits in proposals.items()]
    contests = dict(zip(proposals, choose(subjects, measure), strict=True))
    for work, contest in contests.items():
        work.result.no_gain += len(proposals[work]) - len(contest.winner or ())
        if all(each.reason is Reason.UNCOMPILED for each in contest.judgements.values()):
            work.result.skipped = "the back end cannot compile it, so no change can be checked"
    return contests
