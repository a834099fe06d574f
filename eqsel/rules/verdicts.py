"""Remembered verdicts on rules, by content, so that loading a known rule needs no solver.

The shipped rules' verdicts are in `rulesets/verdicts.txt`; `python -m eqsel.rules.ledger`
brings it up to date, and the tests prove every line again.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from eqsel.errors import WrongRuleError
from eqsel.paths import cache_directory, shipped_folder
from eqsel.rules.pattern import Rule

Kind = Literal["equality", "refinement", "unproved"]
_KINDS: dict[str, Kind] = {kind: kind for kind in get_args(Kind)}


class Entry(NamedTuple):
    kind: Kind
    proved_at: list[str]
    open_at: list[str]


def shipped_ledger() -> Path:
    return shipped_folder() / "verdicts.txt"


def read_ledger(path: Path) -> dict[str, Entry]:
    """By digest. A missing or damaged line only means that its rule is proved again."""
    try:
        lines = [line.split("\t") for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {
        cells[0]: Entry(_KINDS[cells[1]], cells[3].split(), cells[4].split())
        for cells in lines
        if len(cells) == 5 and cells[1] in _KINDS
    }


def ledger_line(rule: Rule, entry: Entry) -> str:
    types = (" ".join(entry.proved_at), " ".join(entry.open_at))
    return "\t".join([rule.digest, entry.kind, rule.label, *types]) + "\n"


def _cached_ledger() -> Path:
    return cache_directory() / "rule-verdicts-4.txt"


def remember(rule: Rule, entry: Entry) -> None:
    with contextlib.suppress(OSError):
        _cached_ledger().parent.mkdir(parents=True, exist_ok=True)
        # One short append is atomic, so concurrent builds can share the file.
        descriptor = os.open(_cached_ledger(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(ledger_line(rule, entry))


def classify(rules: Sequence[Rule]) -> list[Entry]:
    """Set each rule's `kind`, proving those not seen before."""
    known = read_ledger(shipped_ledger())
    if any(rule.digest not in known for rule in rules):
        known = read_ledger(_cached_ledger()) | known
    for rule in rules:
        if rule.digest not in known:
            known[rule.digest] = _prove(rule)
            if known[rule.digest].kind != "unproved" or not rule.as_values:
                remember(rule, known[rule.digest])
        rule.kind = known[rule.digest].kind
    return [known[rule.digest] for rule in rules]


def _prove(rule: Rule) -> Entry:
    from eqsel.rules.prove import prove_rule, refutation, suggestions
    from eqsel.rules.spelling import doubts
    from eqsel.verify.prover import Prover
    from eqsel.verify.verdict import IF_SIGNALLING_WINS

    prover = Prover()
    proof = prove_rule(rule, prover)
    if proof.status == "refuted":
        if proof.reason.endswith(IF_SIGNALLING_WINS):
            return Entry("unproved", [], [])  # it serves where a use is proved to meet no such NaN
        if rule.as_values:
            return Entry("unproved", [], [])  # it may hold as it is written, of constants
        advice = [*refutation(proof, suggestions(rule, prover)), *doubts(rule)]
        lines = "".join(f"\n  {line}" for line in advice)
        raise WrongRuleError(f"rule '{rule.label}' is wrong: {proof.reason}{lines}", *rule.place)
    return Entry(proof.status, proof.proved_at, proof.open_at)
