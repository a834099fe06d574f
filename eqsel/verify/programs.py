"""What a proof compares: two programs made of terms, and what is known of their inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, postorder, variable
from eqsel.ir.types import Type

# Operators that only proofs use.
# (DEFINED reached value): the value, which when `reached` must be neither undef nor poison.
DEFINED = "defined"
# (FORBID condition): undefined behaviour when the condition is true.
FORBID = "forbid"
# (MATCH reached value input): undefined behaviour when `reached`, unless value refines input.
MATCH = "match"
# (PROMISE value), with a test of `subject` as its detail: poison in the lanes that fail the test.
PROMISE = "promise"

SETTLING = ("freeze", DEFINED)  # every use of these sees the same value


def subject(type: Type) -> Term:
    return variable("subject", type)


@dataclass(frozen=True)
class Side:
    result: Term
    effects: tuple[Term, ...] = ()  # these run too, and may be undefined behaviour

    @cached_property
    def terms(self) -> list[Term]:
        return postorder([self.result, *self.effects])


@dataclass(frozen=True)
class Claim:
    """That `target` refines `source`. `Prover.refines` describes the other fields."""

    source: Side
    target: Side
    facts: tuple[Term, ...] = ()
    executed: tuple[Term, ...] = ()
    poison_implies: tuple[tuple[Term, Term], ...] = ()

    @cached_property
    def context(self) -> list[Term]:
        """The terms that the assumptions mention."""
        pairs = [term for pair in self.poison_implies for term in pair]
        return postorder([*self.facts, *self.executed, *pairs])

    @cached_property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys([*self.source.terms, *self.target.terms, *self.context]))

    @cached_property
    def inputs(self) -> list[Term]:
        return [term for term in self.terms if term.op == "input"]


def makes_choices(term: Term) -> bool:
    """Whether this one operation may give any of several results."""
    operator = OPERATORS.get(term.op)
    if not operator or term.op == "fcmp":
        return False
    return operator.hazard == "choice" or bool(term.flags & F.NSZ)


def repeats(shuffle: Term) -> int:
    """How often a shuffle reads its most-read lane. Each reading of an undef lane may differ."""
    return max(Counter(lane for lane in shuffle.detail if lane >= 0).values(), default=1)


def varying_terms(terms: Sequence[Term], undef_inputs: Collection[Term]) -> set[Term]:
    """Those of `terms`, listed operands first, that may differ from one use to the next."""
    varying = set(undef_inputs)
    for term in terms:
        if term.op == "const":
            if "undef" in term.detail:
                varying.add(term)
        elif varying and term.op not in SETTLING and not varying.isdisjoint(term.args):
            varying.add(term)
    return varying


def unfolded_size(claim: Claim, undef_inputs: Collection[Term]) -> int:
    """How many steps it takes to run the two results when each use of undef is its own."""
    varying = varying_terms(claim.terms, undef_inputs)
    steps: dict[Term, int] = {}
    for term in claim.terms:
        if term in varying:
            # Lanes count once an operation mixes them, since one lane no longer stands for all.
            mixes = term.args and OPERATORS[term.op].shape in ("other", "reduce")
            own = max(term.type.lanes, term.args[0].type.lanes, 1) if mixes else 1
            steps[term] = own + sum(steps.get(arg, 0) for arg in term.args)
    return sum(steps.get(program.result, 0) for program in (claim.source, claim.target))


def undef_sensitive_inputs(claim: Claim) -> list[Term]:
    """The inputs for which a proof with poison does not cover undef.

    When the target reads an input once, each use in the source may see that same value, unless
    a freeze there has already settled on another.
    """
    uses = Counter([claim.target.result, *claim.target.effects])
    for term in reversed(claim.target.terms):
        times = 1 if term.op == "freeze" else 2 if term.op == DEFINED else uses[term]
        for arg in term.args:
            uses[arg] += min(times, 2) * (repeats(term) if term.op == "shufflevector" else 1)
    freezes = [term for term in (*claim.source.terms, *claim.context) if term.op == "freeze"]
    frozen = set(postorder([*freezes, *(term for term in claim.terms if term.op == MATCH)]))
    if any(term not in uses for term in freezes if term not in claim.context):
        # The proof may have matched a frozen value to an input, which as undef has no one value.
        frozen.update(postorder([claim.target.result]))
    return [
        term
        for term in claim.inputs
        if not term.detail.noundef and (uses[term] > 1 or term in frozen)
    ]
