"""egglog keeps no derivations, so the rules behind a result are found by leaving some out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")


def minimal(rules: list[Item], suffice: Callable[[list[Item]], bool]) -> list[Item]:
    """Drop ever smaller runs of `rules` for as long as the rest suffice."""
    size = len(rules)
    while size:
        start, before = 0, len(rules)
        while start < len(rules):
            rest = rules[:start] + rules[start + size :]
            rules, start = (rest, start) if suffice(rest) else (rules, start + size)
        if size > 1 or len(rules) == before:
            size //= 2
    return rules
