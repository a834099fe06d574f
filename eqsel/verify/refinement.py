"""Decide one claim: whatever the target does, the source could have done too, or is undefined."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product

from eqsel.ir.meaning.evaluate import lane_refines
from eqsel.ir.meaning.floats import SEE_SIGNALLING
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.terms import ConstantLane, Term, constant_lanes, inputs_of, postorder
from eqsel.verify.execution import Execution, Inputs
from eqsel.verify.programs import Claim, Side, varying_terms
from eqsel.verify.smt.choices import Guess, aim_at, by_cases, defeat, imitate
from eqsel.verify.smt.formulas import Formulas, Model, Node, reachable, run
from eqsel.verify.smt.satisfy import satisfy
from eqsel.verify.smt.solver import Smt
from eqsel.verify.verdict import IF_SIGNALLING_WINS, PROVED, Undecided, Verdict

_MOST_BITS = 4096
_MOST_LANES = 1024
_MOST_INSTANCES = 16  # of one assumption, over the uses of undef inputs


def decide(
    smt: Smt,
    claim: Claim,
    big_endian: bool,
    undef: Collection[Term] = (),
    partly: bool = True,
    thorough: bool = False,
) -> Verdict:
    """The inputs in `undef` may be undef, as `Inputs` describes; the others, at worst poison."""
    budget = smt.budget
    verdict = _decide(smt, claim, big_endian, False, undef, partly, thorough)
    if verdict.proved and any(term.op in SEE_SIGNALLING for term in claim.terms):
        smt.budget = budget
        verdict = _decide(smt, claim, big_endian, True, undef, partly, thorough)
        if verdict.status == "refuted":
            return replace(verdict, reason=f"{verdict.reason} {IF_SIGNALLING_WINS}")
    return verdict


def _decide(
    smt: Smt,
    claim: Claim,
    big_endian: bool,
    signalling_wins: bool,
    undef: Collection[Term],
    partly: bool,
    thorough: bool,
) -> Verdict:
    formulas = Formulas()
    try:
        for term in claim.terms:
            _check_size(term)
        inputs = Inputs(formulas, undef, partly)
        return _Comparison(claim, inputs, big_endian, signalling_wins).decide(smt, thorough)
    except Undecided as limit:
        return Verdict("undecided", str(limit))
    except RecursionError:
        return Verdict("undecided", "undef reaches the result by too long a path")
    finally:
        formulas.table.clear()  # breaks the cycles, so that the nodes go at once


def _check_size(term: Term) -> None:
    for type in term.type.fields or (term.type,):
        if type.kind == "opaque":
            raise Undecided(f"the type {type} is not modelled")
        if type.bits > _MOST_BITS or type.lanes > _MOST_LANES:
            raise Undecided(f"{type} is past the limit of {_MOST_BITS} bits or {_MOST_LANES} lanes")


class _Comparison:
    def __init__(
        self, claim: Claim, inputs: Inputs, big_endian: bool, signalling_wins: bool
    ) -> None:
        self.claim, self.inputs, self.formulas = claim, inputs, inputs.formulas
        varying = varying_terms(claim.terms, inputs.undef)
        self.target = Execution(self.formulas, big_endian, varying, inputs)
        self.source = Execution(self.formulas, big_endian, varying, inputs)
        self.source.signalling_wins = self.target.signalling_wins = signalling_wins
        freezes = [term for term in claim.source.terms if term.op == "freeze"]
        shared = [term for term in freezes if term in claim.target.terms]
        self.source.target = self.target
        self.source.pinned = {*claim.context, *postorder(shared)}
        # A freeze that only the source has must pick one value for all uses of the result.
        self.unfreezes = claim.target.result in varying and not self.source.pinned >= {*freezes}
        self.target_results, self.target_undefined = self._observe(self.target, claim.target)
        self.assumed = self.formulas.all(self._assumptions())
        self.source_results, self.source_undefined = self._observe(self.source, claim.source)

    def _observe(self, side: Execution, program: Side) -> tuple[list[Value], Node]:
        side.run(program.terms)
        for effect in program.effects:
            side.value(effect)
        results = [side.value(program.result) for _ in range(1 + self.unfreezes)]
        return results, self.formulas.any(side.undefined)

    def _assumptions(self) -> Iterator[Node]:
        claim, side = self.claim, self.target
        side.run(claim.context)
        for fact in claim.facts:
            for value in self._instances(fact):
                yield from (lane.poison | self.formulas.is_set(lane.word) for lane in value)
        for term in claim.executed:
            yield from (~side.trapped[term] for _ in self._instances(term))
        for cause, effect in claim.poison_implies:
            if all(t.op == "input" or t not in side.varying for t in (cause, effect)):
                yield from self._implications(cause, effect)

    def _implications(self, cause: Term, effect: Term) -> Iterator[Node]:
        causes, effects = self._poison(cause), self._poison(effect)
        if len(causes) == len(effects):
            yield from (~a | b for a, b in zip(causes, effects, strict=True))
        else:
            yield ~self.formulas.all(causes) | self.formulas.any(effects)

    def _poison(self, term: Term) -> list[Node]:
        value = self.inputs.plain(term) if term.op == "input" else self.target.value(term)
        return [lane.poison for lane in value]

    def _instances(self, term: Term) -> Iterator[Value]:
        """An assumption holds whichever of its values an undef input takes."""
        undef = [each for each in inputs_of([term]) if each in self.inputs.undef]
        for values in islice(product(*map(self.inputs.seen, undef)), _MOST_INSTANCES):
            self.inputs.bound = dict(zip(undef, values, strict=True))
            yield self.target.value(term)
        self.inputs.bound = {}

    def _failure(self, observations: int) -> Node:
        types = self.claim.source.result.type.lane_types
        agree = self.formulas.all(
            lane_refines(self.source, *lanes)
            for results in islice(
                zip(self.source_results, self.target_results, strict=True), observations
            )
            for lanes in zip(types, *results, strict=True)
        )
        return self.assumed & ~self.source_undefined & (self.target_undefined | ~agree)

    def _hints(self) -> list[Node]:
        if all(choice.variable.bits <= 1 for choice in self.source.choices):
            return []
        values = [*self.target_results, *self.target.values.values()]
        values += map(self.inputs.plain, self.claim.inputs)
        words = [lane.word for value in values for lane in value]
        return [choice.variable for choice in self.target.choices] + words

    def decide(self, smt: Smt, thorough: bool) -> Verdict:
        guess, hints = imitate(self.source.choices, self.target.choices), self._hints()
        failure = self._failure(2)
        if self._holds_by_cases(smt, failure, guess):
            failure = self.formulas.false
        model = defeat(smt, failure, guess, hints, thorough, partial(self._aimed, guess))
        if model is not None:
            return self._refutation(model, guess)
        if self.unfreezes and self.claim.source.result in self.source.varying:
            # Two uses do not show that one frozen value serves for all, so name that value.
            for frozen in self._frozen_guesses():
                rest = {choice: node for choice, node in guess.items() if choice not in frozen}
                failure = self.formulas.substitute(self._failure(1), frozen)
                if defeat(smt, failure, rest, hints, thorough) is None:
                    return PROVED
            raise Undecided("a freeze in the source has no counterpart in the target")
        return PROVED

    def _aimed(self, guess: Guess) -> Guess:
        goal, source = self.target_results[0][0].word, self.claim.source.result
        return aim_at(goal, source, self.source.choices, guess | self.inputs.in_turn)

    def _holds_by_cases(self, smt: Smt, failure: Node, guess: Guess) -> bool:
        """A quick try for float operations that have moved across selects."""
        formulas, ours = self.formulas, set(self.claim.target.terms)
        moved = [c for c in self.source.choices if c.term.args and c.term not in ours]
        free = {choice.variable for choice in moved}
        if all(choice.term.op == "freeze" for choice in moved) or not self.target.choices:
            return False
        common = {variable: node for variable, node in guess.items() if variable not in free}
        tests = [
            formulas.substitute(test, common)
            for test in self.target.conditions + self.source.conditions
        ]
        tests = list(dict.fromkeys(~test if test.op == "not" else test for test in tests))
        cases = list(by_cases(formulas.substitute(failure, common), tests, free))
        if len(cases) == 1:
            return False
        theirs = set(self.claim.source.terms)
        for case, live in cases:
            mine = [choice for choice in moved if choice.variable in live]
            offered = [choice for choice in self.target.choices if choice.variable in live]
            offered.sort(key=lambda choice: choice.term in theirs)
            if satisfy(smt, formulas.substitute(case, imitate(mine, offered))) is not None:
                return False
        return True

    def _frozen_guesses(self) -> Iterator[Guess]:
        """Values for the source's freezes that do not depend on how the result is used."""
        settled = [choice for choice in self.source.choices if choice.settled]
        yield imitate(settled, [choice for choice in self.target.choices if choice.settled])
        for value in (0, -1, 1):
            yield {c.variable: self.formulas.const(c.variable.bits, value) for c in settled}

    def _refutation(self, model: Model, guess: Guess) -> Verdict:
        guessed = run(reachable(guess.values()), model)
        model = model | {variable: guessed[node] for variable, node in guess.items()}
        results = (*self.source_results, *self.target_results)
        nodes = [node for value in results for lane in value for node in lane]
        values = run(reachable([self.target_undefined, *nodes]), model)

        def shown(observed: list[Value]) -> Term:
            lanes: list[ConstantLane] = []
            for uses in zip(*observed, strict=True):
                words = {values[lane.word] for lane in uses}
                poison = any(values[lane.poison] for lane in uses)
                lanes.append("poison" if poison else "undef" if len(words) > 1 else words.pop())
            return constant_lanes(self.claim.source.result.type, lanes)

        before, after = shown(self.source_results), shown(self.target_results)
        inputs = {term: self.inputs.constant(term, model) for term in self.claim.inputs}
        verdict = Verdict("refuted", "the results differ", inputs, results=(before, after))
        if values[self.target_undefined]:
            reason = "the target has undefined behaviour where the source has none"
            return replace(verdict, reason=reason, results=(before, None))
        for flaw in ("poison", "undef"):
            if any(
                b == flaw and a not in (flaw, "poison")
                for a, b in zip(before.detail, after.detail, strict=True)
            ):
                return replace(verdict, reason=f"the target is {flaw} where the source is not")
        if self.unfreezes and before is after:
            verdict = replace(verdict, reason="the target varies where the source is frozen")
        if self.source.relaxations:
            reason = "the results differ, but the source's fast-math flags may allow that"
            return replace(verdict, status="undecided", reason=reason)
        return verdict
