"""Prove that one term may replace another."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from eqsel.ir.operators import can_trap
from eqsel.ir.terms import Term, constant, postorder, substitute
from eqsel.verify.miniature import in_miniature
from eqsel.verify.programs import Claim, Side, makes_choices, undef_sensitive_inputs, unfolded_size
from eqsel.verify.reductions import (
    as_integers,
    differing_parts,
    generalize,
    lane_input,
    only_regroups,
    single_lanes,
    with_pointers,
)
from eqsel.verify.refinement import decide
from eqsel.verify.smt.solver import Smt
from eqsel.verify.verdict import PROVED, Verdict

__all__ = ["Prover", "Verdict"]

_BUDGET = 600_000  # Z3's resource units at effort 1
_THOROUGH_EFFORT = 4  # from here on, quantifiers are worth their cost
_UNFOLDED_STEPS = 200
_MOST_TRIED_ALONE = 3
_NOT_FOR_UNDEF = "it holds for poison, but was not proved for undef"
_MOST_REMEMBERED = 50_000


class Prover:
    """Holds a Z3 context and past verdicts. The same calls in the same order answer the same."""

    def __init__(self, big_endian: bool = False) -> None:
        self.big_endian = big_endian
        self._smt = Smt()
        self._verdicts: dict[tuple[object, ...], Verdict] = {}
        self._hold_for_poison: set[Claim] = set()  # but were not proved for undef
        self._proved: set[tuple[object, ...]] = set()

    def refines(
        self,
        source: Term,
        target: Term,
        facts: Iterable[Term] = (),
        *,
        executed: Iterable[Term] = (),
        poison_implies: Iterable[tuple[Term, Term]] = (),
        undef: bool = True,
        effort: float = 1,
    ) -> Verdict:
        """Whether `target` does only what `source` may do.

        Inputs that are not `noundef` may be poison or, when `undef`, partly undef. Each lane of
        each of `facts` is true or poison, whichever value an undef input takes. `executed` terms
        also ran, so they did not trap. For (a, b) in `poison_implies`, b is poison when a is.

        A freeze that both sides have, or that an assumption mentions, is one instruction. Any
        other freeze in the source is taken to have no users outside it.
        """
        if source.type is not target.type:
            return Verdict("refuted", f"the types differ: {source.type} and {target.type}")
        if source is target or only_regroups(source, target):
            return PROVED
        trapping = tuple(filter(can_trap, postorder(executed)))
        claim = Claim(Side(source), Side(target), tuple(facts), trapping, tuple(poison_implies))
        if (key := _anonymous(claim)) in self._proved:
            return PROVED
        # More assumptions do no harm, unless they take a choice out of the source's hands.
        is_assuming = claim.context and not any(map(makes_choices, claim.context))
        if is_assuming and _anonymous(Claim(claim.source, claim.target)) in self._proved:
            return PROVED
        verdict = self._with_integers(claim, undef, effort)
        if verdict.proved and undef:
            self._proved.add(key)
        return verdict

    def _with_integers(self, claim: Claim, undef: bool, effort: float) -> Verdict:
        source, target = claim.source.result, claim.target.result
        if not (integers := as_integers([*claim.terms])):
            return self._settle(claim, undef, effort)
        new = integers.__getitem__
        claim = Claim(
            *(Side(new(source)), Side(new(target))),
            *(tuple(map(new, claim.facts)), tuple(map(new, claim.executed))),
            tuple((new(a), new(b)) for a, b in claim.poison_implies),
        )
        return with_pointers(self._settle(claim, undef, effort), integers, source.type)

    def _settle(self, claim: Claim, undef: bool, effort: float) -> Verdict:
        if self._only_adds_freezes(claim):
            return PROVED
        parts = differing_parts(claim.source.result, claim.target.result)
        if parts and all(
            self._settle(replace(claim, source=Side(a), target=Side(b)), undef, effort / 4).proved
            for a, b in parts
        ):
            return PROVED
        if general := generalize(claim):
            verdict = self._prove(general.claim, undef, effort, general.steady)
            self._note(claim, verdict)
            if verdict.proved:
                return verdict
            if verdict.undef_inputs:
                sensitive = undef_sensitive_inputs(claim)
                culprits = [t for t in general.origins(verdict.undef_inputs) if t in sensitive]
                if culprits:
                    return Verdict("undecided", _NOT_FOR_UNDEF, undef_inputs=tuple(culprits))
            elif verdict.status == "undecided" and effort < _THOROUGH_EFFORT:
                return Verdict("undecided", verdict.reason)
        verdict = self._prove(claim, undef, effort)
        self._note(claim, verdict)
        return verdict

    def _note(self, claim: Claim, verdict: Verdict) -> None:
        if verdict.undef_inputs:
            self._hold_for_poison.add(claim)

    def _only_adds_freezes(self, claim: Claim) -> bool:
        """Whether it is a claim that held for poison, now with all that undef could upset frozen.

        A frozen input refines the input, so the proof for poison carries over.
        """
        freezes = [term for term in claim.terms if term.op == "freeze"]
        if not freezes or any(term.args[0].op != "input" for term in freezes):
            return False
        if any(term.op == "freeze" for term in (*claim.source.terms, *claim.context)):
            return False
        (thawed,) = substitute([claim.target.result], {term: term.args[0] for term in freezes})
        is_known = replace(claim, target=Side(thawed)) in self._hold_for_poison
        return is_known and not undef_sensitive_inputs(claim)

    def _prove(
        self, claim: Claim, undef: bool, effort: float, steady: Collection[Term] = ()
    ) -> Verdict:
        verdict = self.decide(claim, effort=effort)
        if not verdict.proved or not undef:
            return verdict
        sensitive = [term for term in undef_sensitive_inputs(claim) if term not in steady]
        most = 3 if any(term.type.kind == "float" for term in sensitive) else 2
        verdict = self._with_undef(claim, sensitive, min(effort, most) / 4) if sensitive else PROVED
        if verdict.proved:
            return verdict
        harmless: list[Term] = []
        for term in sensitive if len(sensitive) <= _MOST_TRIED_ALONE else ():
            tried = [*harmless, term]
            if tried != sensitive and self._with_undef(claim, tried, min(effort, 2) / 10).proved:
                harmless = tried
        return replace(verdict, undef_inputs=tuple(t for t in sensitive if t not in harmless))

    def _with_undef(self, claim: Claim, undef: Sequence[Term], effort: float) -> Verdict:
        """A freeze is cheap, so a claim that unfolds into too much is not even built."""
        if unfolded_size(claim, undef) > _UNFOLDED_STEPS * effort:
            return Verdict("undecided", _NOT_FOR_UNDEF)
        return self.decide(claim, undef, effort=effort)

    def decide(
        self, claim: Claim, undef: Sequence[Term] = (), partly: bool = True, effort: float = 1
    ) -> Verdict:
        """Decide a claim where only these inputs may be undef: `partly`, or in whole lanes."""
        key = (claim, tuple(undef), partly, effort)
        if key not in self._verdicts:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
                self._hold_for_poison.clear()
                self._proved.clear()
            self._smt.budget = int(_BUDGET * effort)
            self._verdicts[key] = self._by_lanes(claim, undef, partly, effort >= _THOROUGH_EFFORT)
        return self._verdicts[key]

    def _by_lanes(
        self, claim: Claim, undef: Sequence[Term], partly: bool, thorough: bool
    ) -> Verdict:
        lanes = single_lanes(claim, undef)
        lane_undef = [lane_input(term) for term in undef]
        for lane in lanes:
            verdict = self._decide(lane, lane_undef, partly, thorough)
            if verdict.proved:
                continue
            if len(lanes) == 1 and len(lanes[0].poison_implies) == len(claim.poison_implies):
                return _in_every_lane(verdict, claim)
            break  # another lane may trap on the same input, or contradict a fact
        else:
            if lanes:
                return PROVED
        return self._decide(claim, undef, partly, thorough)

    def _decide(self, claim: Claim, undef: Sequence[Term], partly: bool, thorough: bool) -> Verdict:
        if (partly or not undef) and (tiny := in_miniature(claim, undef)):
            budget = self._smt.budget
            if decide(self._smt, tiny[0], self.big_endian, tiny[1], partly, thorough).proved:
                return PROVED
            self._smt.budget = max(self._smt.budget, budget // 4)
        return decide(self._smt, claim, self.big_endian, undef, partly, thorough)


def _anonymous(claim: Claim) -> tuple[object, ...]:
    """The same for two claims that differ only in the names of their inputs and freezes."""
    new: dict[Term, Term] = {}
    for number, term in enumerate(claim.terms):
        detail = term.detail._replace(name=str(number)) if term.op == "input" else term.detail
        args = tuple(map(new.__getitem__, term.args))
        new[term] = Term(
            term.op, term.type, args, term.flags, number if term.op == "freeze" else detail
        )
    pairs = (claim.source.result, claim.target.result), *claim.poison_implies
    assumed = (frozenset(map(new.__getitem__, each)) for each in (claim.facts, claim.executed))
    return *assumed, *((new[a], new[b]) for a, b in pairs)


def _in_every_lane(verdict: Verdict, claim: Claim) -> Verdict:
    if verdict.results[0] is None:
        return verdict
    found, type = verdict.counterexample, claim.source.result.type
    inputs = {t: constant(t.type, found[lane_input(t)].detail[0]) for t in claim.inputs}
    before, after = (result and constant(type, result.detail[0]) for result in verdict.results)
    return replace(verdict, counterexample=inputs, results=(before, after))
