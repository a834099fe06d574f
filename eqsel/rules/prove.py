"""Prove a rule under poison semantics: whether it also holds backwards, or what would mend it."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.evaluate import evaluate, step
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, constant, constant_lanes, inputs_of
from eqsel.ir.text.render import show
from eqsel.ir.types import Type
from eqsel.rules.instances import Instance, detail_assignments, instantiate, type_assignments
from eqsel.rules.pattern import Node, Rule
from eqsel.rules.types import infer_types
from eqsel.verify.prover import Prover, Verdict
from eqsel.verify.verdict import show_value

# Two predicate variables make hundreds of cases. Past the first typings, they take turns.
_EXHAUSTIVE_TYPINGS, _CASES_AT_A_TIME = 2, 16
_FIRST_EFFORT, _EFFORT_AFTER_GIVING_UP = 30, 0.1
_MOST_TRIED, _MOST_SUGGESTED = 60, 3
_PROMISES = F.NUW | F.NSW | F.EXACT | F.DISJOINT | F.NNEG | F.NNAN | F.NINF | F.NSZ

Repair = tuple[str, Rule]


@dataclass
class Counterexample:
    inputs: dict[str, tuple[str, str]]  # each name's type and value
    left: tuple[str, str]  # the term, and what it gives
    right: tuple[str, str]

    def lines(self) -> list[str]:
        return [
            *(f"{type} {name} = {value}" for name, (type, value) in self.inputs.items()),
            "left:  {} gives {}".format(*self.left),
            "right: {} gives {}".format(*self.right),
        ]


@dataclass
class RuleProof:
    status: Literal["equality", "refinement", "refuted", "unproved"]
    proved_at: list[str] = field(default_factory=list)  # typings, such as "i8" or "i4,i8"
    open_at: list[str] = field(default_factory=list)  # typings that the solver gave up on
    counterexample: Counterexample | None = None
    reason: str = ""

    @property
    def holds(self) -> bool:
        return self.status in ("equality", "refinement")


def prove_rule(rule: Rule, prover: Prover, effort_backwards: float = 1) -> RuleProof:
    """A rule is proved when no typing refutes it and the first at which it applies is settled.

    It is an equality if `effort_backwards` is enough to prove the other direction there too.
    """
    if rule.converts:
        from eqsel.rules.code_proof import WIDTH, prove_conversion

        verdict = prove_conversion(rule, prover)
        if verdict.proved:
            return RuleProof("refinement", [f"i{WIDTH}"])
        return RuleProof(
            "refuted" if verdict.status == "refuted" else "unproved", reason=verdict.reason
        )
    typing, details = infer_types(rule), detail_assignments(rule)
    proof = RuleProof("refinement" if rule.infers else "equality")
    stride = (len(details) - 1) // _CASES_AT_A_TIME + 1
    for index, types in enumerate(type_assignments(rule, typing)):
        is_early = len(proof.proved_at) < _EXHAUSTIVE_TYPINGS
        tried = details if is_early else details[index % stride :: stride]
        group = [each for d in tried if (each := instantiate(rule, typing, types, d))]
        if any(_applies(instance, prover) for instance in group):
            _prove_group(group, prover, proof, effort_backwards)
        if not proof.holds:
            return proof
    if not proof.proved_at and not proof.open_at:
        reason = "at each type tried, its guards never hold or its left side is always poison"
        return RuleProof("unproved", reason=reason)
    return proof


def _prove_group(
    group: Sequence[Instance], prover: Prover, proof: RuleProof, effort_backwards: float
) -> None:
    """Add one typing's outcome to `proof`."""
    label = ",".join(map(_compact, group[0].types))
    is_first = not proof.proved_at and not proof.open_at
    effort = _FIRST_EFFORT if is_first else _EFFORT_AFTER_GIVING_UP if proof.open_at else 1
    settled = True
    for instance in group:
        source, target = instance.source, instance.target
        verdict = _refines(prover, instance, source, target, instance.executed, effort)
        if verdict.status == "refuted":
            proof.status, proof.reason = "refuted", verdict.reason
            proof.counterexample = _counterexample(instance, verdict)
            return
        if not verdict.proved:
            settled, effort = False, _EFFORT_AFTER_GIVING_UP
            if is_first:
                proof.status, proof.reason = "unproved", verdict.reason
        elif proof.status == "equality":
            allowed = effort_backwards if is_first else effort
            back = _refines(prover, instance, target, source, instance.executed[1:], allowed)
            if back.status == "refuted" or (is_first and not back.proved):
                proof.status = "refinement"
    labels = proof.proved_at if settled else proof.open_at
    labels += [label] * (label not in labels)


def _compact(type: Type) -> str:
    """As one word, such as `4xi8`."""
    return "struct" if type.fields else f"{type.lanes}x{type.scalar}" if type.lanes else type.text


def _refines(
    prover: Prover, case: Instance, old: Term, new: Term, executed: list[Term], effort: float
) -> Verdict:
    return prover.refines(
        old,
        new,
        case.facts,
        executed=executed,
        poison_implies=case.poison_implies,
        undef=False,
        effort=effort,
    )


def _applies(instance: Instance, prover: Prover) -> bool:
    """A proof says nothing where poison would do as the right side."""
    poison = constant(instance.source.type, "poison")
    return not _refines(prover, instance, instance.source, poison, instance.executed, 0.1).proved


def _counterexample(instance: Instance, verdict: Verdict) -> Counterexample:
    inputs = inputs_of([instance.source, instance.target, *instance.facts])
    chosen = {term: verdict.counterexample.get(term) or constant(term.type, 0) for term in inputs}
    results = verdict.results
    if results[0] is None:
        results = _run(instance.source, chosen), _run(instance.target, chosen)
    left, right = (show_value(each) if each else "undefined behaviour" for each in results)
    return Counterexample(
        {term.detail.name: (str(term.type), show_value(value)) for term, value in chosen.items()},
        (show(instance.source), left),
        (show(instance.target), right),
    )


def _run(root: Term, inputs: dict[Term, Term]) -> Term | None:
    d = Concrete()
    values = {term: step(d, value, ()) for term, value in inputs.items()}
    if evaluate(d, [root], values):
        return None
    return constant_lanes(root.type, ["poison" if x.poison else x.word for x in values[root]])


def suggestions(rule: Rule, prover: Prover) -> list[str]:
    """Small changes, each of which is proved to mend the rule. The mildest comes first."""
    if rule.converts:
        return []
    for repairs in (_small_repairs(rule), _larger_repairs(rule)):
        tried = itertools.islice(repairs, _MOST_TRIED)
        good = (advice for advice, changed in tried if _is_proved(changed, prover))
        if found := list(itertools.islice(good, _MOST_SUGGESTED)):
            return found
    return []


def refutation(proof: RuleProof, advice: list[str]) -> list[str]:
    """The lines that tell an author what is wrong."""
    lines = proof.counterexample.lines() if proof.counterexample else []
    return [*lines, *(f"it holds if you {each}" for each in advice)]


def _is_proved(rule: Rule, prover: Prover) -> bool:
    try:
        return prove_rule(rule, prover).holds
    except InputError:
        return False


def _variables(rule: Rule) -> list[str]:
    return list(dict.fromkeys(node.name for node in rule.left.walk() if node.kind == "variable"))


def _guarded(rule: Rule, *guards: tuple[str, ...]) -> Repair:
    nodes = [
        Node("property", name, rule.place, tuple(Node("variable", v, rule.place) for v in args))
        for name, *args in guards
    ]
    text = " ".join(f"({' '.join(guard)})" for guard in guards)
    return f"add :when {text}", replace(rule, guards=(*rule.guards, *nodes))


def _reflagged(rule: Rule, changes: dict[Node, int]) -> Rule:
    changed = copy.deepcopy(rule)
    for old, new in zip(rule.nodes(), changed.nodes(), strict=True):
        new.flags = old.flags ^ changes.get(old, 0)
    return changed


def _free_flags(rule: Rule) -> Iterator[tuple[Node, str]]:
    for node in rule.left.walk():
        if node.kind == "operator" and node.name in OPERATORS and not node.is_constant:
            unused = OPERATORS[node.name].flags & _PROMISES & ~node.flags
            yield from ((node, flag) for flag in F.flag_names(unused))


def _where(node: Node) -> str:
    return f"the {node.name} at {node.place.line}:{node.place.column}"


def _small_repairs(rule: Rule) -> Iterator[Repair]:
    for node in rule.right.walk():
        for flag in F.flag_names(node.flags):
            yield f"drop {flag} from {_where(node)}", _reflagged(rule, {node: F.FLAGS[flag]})
    for pair in itertools.permutations(_variables(rule), 2):
        yield _guarded(rule, ("implies-poison", *pair))
    for name in _variables(rule):
        yield _guarded(rule, ("defined", name))
    for node, flag in _free_flags(rule):
        yield f"require {flag} on {_where(node)}", _reflagged(rule, {node: F.FLAGS[flag]})


def _larger_repairs(rule: Rule) -> Iterator[Repair]:
    if flagged := {node: node.flags for node in rule.right.walk() if node.flags}:
        yield "drop all flags from the right side", _reflagged(rule, flagged)
    names = _variables(rule)
    for chosen in dict.fromkeys([*itertools.combinations(names, 2), tuple(names)]):
        yield _guarded(rule, *(("defined", name) for name in chosen))
    for (a, first), (b, second) in itertools.combinations(_free_flags(rule), 2):
        changes = {a: F.FLAGS[first]}
        changes[b] = changes.get(b, 0) | F.FLAGS[second]
        advice = f"require {first} on {_where(a)} and {second} on {_where(b)}"
        yield advice, _reflagged(rule, changes)
