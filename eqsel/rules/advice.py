"""What would make a refuted rule right, when it is wrong only for poison or a flag."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace

from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.rules.pattern import Node, Rule
from eqsel.rules.prove import RuleProof, prove_rule
from eqsel.verify.prover import Prover

_MOST_TRIED, _MOST_SUGGESTED = 60, 3
_PROMISES = F.NUW | F.NSW | F.EXACT | F.DISJOINT | F.NNEG | F.NNAN | F.NINF | F.NSZ

Repair = tuple[str, Rule]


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
