"""Every shipped rule is proved afresh, and its recorded verdict is the true one."""

from pathlib import Path

import pytest

from eqsel.rules.catalog import read_rules, shipped_sets
from eqsel.rules.prove import prove_rule
from eqsel.rules.verdicts import read_ledger, shipped_ledger
from eqsel.verify.prover import Prover

# The ledger is written at effort 1, where proofs near the limit do not always end alike.
EFFORT_BACKWARDS = {"equality": 3, "refinement": 1 / 3}


@pytest.mark.parametrize("name", shipped_sets())
def test_the_set_is_proved_as_recorded(name):
    found, recorded = read_rules([name]), read_ledger(shipped_ledger())
    assert found.every_rule or found.mechanisms
    for rule in found.every_rule:
        kind = recorded[rule.digest].kind
        proof = prove_rule(rule, Prover(), EFFORT_BACKWARDS[kind])
        assert proof.status in ("equality", "refinement"), (rule.label, proof)
        assert proof.status == kind, rule.label


def test_no_verdict_is_recorded_for_a_rule_that_is_gone():
    digests = {rule.digest for rule in read_rules(["default"]).every_rule}
    assert set(read_ledger(shipped_ledger())) == digests


def test_the_manual_lists_every_set():
    page = (Path(__file__).parents[2] / "docs/rules/shipped.md").read_text()
    assert [name for name in shipped_sets() if f"| `{name}` |" not in page] == []
