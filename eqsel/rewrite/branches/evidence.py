"""What is known about each condition: measured by a profile, or else assumed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsel.ir.module import Instruction
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.sites import (
    BranchSite,
    PairSite,
    SelectSite,
    Site,
    Test,
    anchors,
    orders_alike,
)
from eqsel.profile.counts import FunctionCounts, Outcomes
from eqsel.rewrite.branches.probes import find_probes

_COIN_TOSS = 0.5


class Odds(NamedTuple):
    bias: float  # how often the condition is true
    rate: float  # how often a branch on it is mispredicted
    runs: int | None = None  # None unless measured

    def negated(self) -> Odds:
        return self._replace(bias=1 - self.bias)


@dataclass(eq=False)
class Record:
    """A site as it was when it was measured, or when an early edit made or removed it."""

    site: Site
    parts: dict[int, Odds] = field(default_factory=dict)  # as in `Place`
    report: dict[str, Any] | None = None  # set once it has been decided before the rewrites
    is_flattened: bool = False


def weighted_bias(body: Body, instruction: Instruction) -> float | None:
    node = body.module.metadata.get(instruction.attachments.get("prof", ""), "")
    weights = [int(weight) % 2**32 for weight in re.findall(r"i32 (-?\d+)", node)]
    usable = '"branch_weights"' in node and len(weights) == 2 and any(weights)
    return weights[0] / sum(weights) if usable else None


def is_marked_unpredictable(body: Body, site: Site) -> bool:
    return any(", !unpredictable " in each.text for each in anchors(body, site))


def assumed_odds(body: Body, site: Site, rate: float) -> Odds:
    """Weights cap the rate: always guessing the likelier side is wrong no more often."""
    weighted = (weighted_bias(body, each) for each in anchors(body, site) if "!prof" in each.text)
    bias = next((bias for bias in weighted if bias is not None), None)
    if is_marked_unpredictable(body, site):
        rate = max(rate, _COIN_TOSS)
    return Odds(_COIN_TOSS, rate) if bias is None else Odds(bias, min(rate, bias, 1 - bias))


class Evidence:
    """The records of one function. They find their sites again after rewrites, by name."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._old_names: dict[str, str] = {}
        self._measured_names: set[str] = set()

    @property
    def is_measured(self) -> bool:
        return bool(self._measured_names)

    def add_profile(self, body: Body, counts: FunctionCounts) -> None:
        """`body` must be the very function that was instrumented."""
        self._measured_names = set(body.definitions)
        for place, site in find_probes(body):
            if not place.part:
                self.records.append(Record(site))
            seen = counts.at.get(place, Outcomes((0, 0), (0, 0)))
            runs, true, mispredicted = sum(seen.counts), seen.counts[0], sum(seen.mispredicts)
            odds = Odds(true / runs, mispredicted / runs, runs) if runs else Odds(_COIN_TOSS, 0, 0)
            self.records[-1].parts[place.part] = odds

    def follow(self, renames: dict[str, str]) -> None:
        self._old_names |= {new: self._old(old) for old, new in renames.items()}

    def see_through_freezes(self, body: Body) -> None:
        """A rewrite may have frozen the operands by which a site is known."""
        for each in body.function.instructions() if self._measured_names else ():
            if each.opcode == "freeze" and self._old(each.name) not in self._measured_names:
                self.follow(dict.fromkeys(each.uses, each.name))

    def _old(self, name: str) -> str:
        return self._old_names.get(name, name)

    def find(self, site: Site) -> tuple[Record, bool] | None:
        """The record for a site, and whether its condition has been negated since."""
        if not isinstance(site, SelectSite):
            same = (r for r in self.records if self._same_branch(r.site, site))
            return next(((record, False) for record in same), None)
        # A branch that is still there says nothing about a select on its condition.
        records = [r for r in self.records if isinstance(r.site, SelectSite) or r.is_flattened]
        for relation in (self._by_result, self._by_condition, self._by_test):
            related = [(record, relation(record.site, site)) for record in records]
            matches = [(record, not alike) for record, alike in related if alike is not None]
            local = [match for match in matches if match[0].site.block == site.block]
            if len(local or matches) == 1:
                return (local or matches)[0]
        return None

    def in_measured_order(self, site: PairSite, record: Record) -> PairSite:
        """A rewrite to a plain and/or may have swapped the two tests."""
        assert isinstance(record.site, PairSite)
        was = record.site
        is_swapped = self._old(site.second) == was.first or self._old(site.first) == was.second
        return replace(site, first=site.second, second=site.first) if is_swapped else site

    def _same_branch(self, old: Site, new: BranchSite | PairSite) -> bool:
        if isinstance(old, PairSite) and isinstance(new, PairSite):
            tests = {self._old(new.first), self._old(new.second)}
            same = self._old(new.condition) == old.condition and old.is_and == new.is_and
            # With the same result and one test the same, the other agrees wherever it matters.
            return same and not tests.isdisjoint((old.first, old.second))
        return isinstance(old, BranchSite) and isinstance(new, BranchSite) and old.arms == new.arms

    def _by_result(self, old: Site, new: SelectSite) -> bool | None:
        earlier = {c.name: c for c in old.choices} if isinstance(old, SelectSite) else {}
        for choice in new.choices:
            arms = self._old(choice.if_true), self._old(choice.if_false)
            was = earlier.get(self._old(choice.name))
            if was and arms[0] != arms[1] and set(arms) == {was.if_true, was.if_false}:
                return arms[0] == was.if_true
        return None

    def _by_condition(self, old: Site, new: SelectSite) -> bool | None:
        return True if new.condition and self._old(new.condition) == old.condition else None

    def _by_test(self, old: Site, new: SelectSite) -> bool | None:
        if isinstance(old, PairSite) or not old.test or not new.test:
            return None
        predicate, type, left, right = new.test
        return orders_alike(old.test, Test(predicate, type, self._old(left), self._old(right)))
