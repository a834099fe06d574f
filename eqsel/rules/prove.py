"""Prove a rule under poison semantics, and find out whether it also holds backwards."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from eqsel.ir.concrete import Concrete
from eqsel.ir.evaluate import evaluate, step
from eqsel.ir.terms import Term, constant, constant_lanes, inputs_of
from eqsel.rules.instances import Instance, instances
from eqsel.rules.pattern import Rule
from eqsel.rules.types import infer_types
from eqsel.verify.prover import Prover

_BACKWARD_TYPINGS = 3
_NARROW = 16


@dataclass
class RuleProof:
    status: Literal["equality", "refinement", "refuted", "unproved"]
    proved_at: list[str] = field(default_factory=list)  # typings, such as "i8" or "i4 i8"
    open_at: list[str] = field(default_factory=list)  # typings that the solver gave up on
    counterexample: list[str] = field(default_factory=list)  # lines for people
    reason: str = ""


def prove_rule(rule: Rule, prover: Prover) -> RuleProof:
    """A rule counts as proved when no typing refutes it and its narrowest ones are all settled."""
    proof = RuleProof("refinement" if rule.infers else "equality")
    for index, group in enumerate(instances(rule, infer_types(rule))):
        label = " ".join(map(str, group[0].types))
        narrow = index == 0 or all(type.bits <= _NARROW for type in group[0].types)
        if not narrow and proof.open_at:
            proof.open_at.append(label)  # wider still would only be harder
            continue
        for instance in group:
            verdict = prover.refines(
                instance.source,
                instance.target,
                instance.facts,
                executed=instance.executed,
                poison_implies=instance.poison_implies,
                undef=False,
                effort=30 if index == 0 else 1,
            )
            if verdict.status == "refuted":
                lines = _describe(instance, verdict.counterexample or {})
                return RuleProof(
                    "refuted", proof.proved_at, counterexample=lines, reason=verdict.reason
                )
            if verdict.status == "undecided":
                if index == 0:
                    return RuleProof("unproved", open_at=[label], reason=verdict.reason)
                proof.open_at.append(label)
                break
            if proof.status == "equality" and index < _BACKWARD_TYPINGS:
                proof.status = "equality" if _holds_backwards(instance, prover) else "refinement"
        else:
            proof.proved_at.append(label)
    if not proof.proved_at:
        raise rule.place.error(f"no types fit both sides of '{rule.label}'")
    return proof


def _holds_backwards(instance: Instance, prover: Prover) -> bool:
    verdict = prover.refines(
        instance.target,
        instance.source,
        instance.facts,
        executed=instance.executed[1:],
        poison_implies=instance.poison_implies,
        undef=False,
    )
    return verdict.status == "proved"


def _describe(instance: Instance, counterexample: dict[Term, Term]) -> list[str]:
    inputs = inputs_of([instance.source, instance.target, *instance.facts])
    chosen = {term: counterexample.get(term) or constant(term.type, 0) for term in inputs}
    lines = [f"{term.detail.name}: {term.type} = {value!r}" for term, value in chosen.items()]
    d = Concrete()
    for side, root in (("left", instance.source), ("right", instance.target)):
        values = {term: step(d, value, ()) for term, value in chosen.items()}
        trapped = evaluate(d, [root], values)
        lanes = constant_lanes(root.type, ["poison" if x.poison else x.word for x in values[root]])
        lines.append(f"{side}: {root!r} = {'undefined behaviour' if trapped else repr(lanes)}")
    return lines
