"""Verdicts on rules, gathered by the statement that wrote them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from eqsel.rules.pattern import Rule
from eqsel.rules.prove import RuleProof, prove_rule, suggestions
from eqsel.rules.spelling import doubts
from eqsel.rules.verdicts import classify
from eqsel.verify.prover import Prover


@dataclass
class Checked:
    rule: Rule
    proof: RuleProof
    advice: list[str] = field(default_factory=list)

    @property
    def is_partly_undecided(self) -> bool:
        return self.proof.holds and bool(self.proof.open_at)

    @property
    def notes(self) -> list[str]:
        names = ", ".join(self.rule.as_values)
        reading = f"it could not fire on constants alone, so any value may stand for {names}"
        return [reading] * bool(names) + list(doubts(self.rule))


def families(rules: Iterable[Rule]) -> list[list[Rule]]:
    """The rules of each statement: its `:for` members, in both directions for a birewrite."""
    grouped: dict[object, list[Rule]] = {}
    for rule in rules:
        grouped.setdefault(rule.place, []).append(rule)
    return list(grouped.values())


def check(rules: Sequence[Rule]) -> Iterator[list[Checked]]:
    """Prove each family afresh."""
    for family in families(rules):
        checked = [Checked(rule, prove_rule(rule, Prover())) for rule in family]
        for each in [each for each in checked if each.proof.status == "refuted"][:1]:
            each.advice = suggestions(each.rule, Prover())
        yield checked


def recall(rules: Sequence[Rule]) -> Iterator[list[Checked]]:
    """The remembered verdicts. Only a rule never seen before is proved."""
    entries = dict(zip(rules, classify(rules), strict=True))
    for family in families(rules):
        yield [Checked(rule, RuleProof(*entries[rule])) for rule in family]


def tally(checked: Iterable[Sequence[Checked]]) -> Counter[str]:
    return Counter(each.proof.status for family in checked for each in family)
