"""Remembered verdicts on rules, by content, so that loading a known rule needs no solver.

The shipped rules' verdicts are in `rulesets/verdicts.txt`; `python -m eqsel.rules.ledger`
brings it up to date, and the tests prove every line again.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from eqsel.errors import WrongRuleError
from eqsel.paths import cache_directory
from eqsel.rules.catalog import load_rules, shipped_folder
from eqsel.rules.pattern import Rule

_KINDS = ("equality", "refinement", "unproved")


def shipped_ledger() -> Path:
    return shipped_folder() / "verdicts.txt"


def read_ledger(path: Path) -> dict[str, str]:
    """A missing or damaged line only means that its rule is proved again."""
    try:
        lines = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {words[0]: words[1] for words in lines if len(words) > 1 and words[1] in _KINDS}


def _line(rule: Rule) -> str:
    return f"{rule.digest} {rule.kind} {rule.label}\n"


def classify(rules: Sequence[Rule]) -> None:
    """Set each rule's `kind`, proving those not seen before."""
    known = read_ledger(shipped_ledger())
    cached = cache_directory() / "rule-verdicts-2.txt"
    if any(rule.digest not in known for rule in rules):
        known = read_ledger(cached) | known
    for rule in rules:
        if rule.digest not in known:
            known[rule.digest] = rule.kind = _prove(rule)  # type: ignore[assignment]
            with contextlib.suppress(OSError):
                cached.parent.mkdir(parents=True, exist_ok=True)
                # One short append is atomic, so concurrent builds can share the file.
                descriptor = os.open(cached, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
                with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                    file.write(_line(rule))
        rule.kind = known[rule.digest]  # type: ignore[assignment]


def _prove(rule: Rule) -> str:
    from eqsel.rules.advice import refutation, suggestions
    from eqsel.rules.prove import prove_rule
    from eqsel.verify.prover import Prover

    prover = Prover()
    proof = prove_rule(rule, prover)
    if proof.status == "refuted":
        lines = "".join(f"\n  {line}" for line in refutation(proof, suggestions(rule, prover)))
        raise WrongRuleError(f"rule '{rule.label}' is wrong:{lines}", *rule.place)
    return proof.status


if __name__ == "__main__":
    shipped_ledger().write_text("".join(map(_line, load_rules(["default"]).rules)))
