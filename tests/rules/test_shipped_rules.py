"""Every shipped rule is proved afresh, and its recorded verdict is true."""

from pathlib import Path

import pytest

from eqsel.rules.catalog import read_rules, shipped_sets
from eqsel.rules.prove import prove_rule
from eqsel.rules.verdicts import read_ledger, shipped_ledger
from eqsel.verify.prover import Prover

# For the reverse of every rule. The ledger is written at 1, so this leaves a margin.
EFFORT_BACKWARDS = 1.5


@pytest.mark.parametrize("name", shipped_sets())
def test_the_set_is_proved_as_recorded(name):
    found, recorded = read_rules([name]), read_ledger(shipped_ledger())
    assert found.every_rule or found.mechanisms
    for rule in found.every_rule:
        proof = prove_rule(rule, Prover(), EFFORT_BACKWARDS)
        # "Refinement" claims only the forward direction, so it is also true of an equality. To
        # demand that the reverse proof fail would test where the solver gives up, which varies.
        assert proof.status in (recorded[rule.digest].kind, "equality"), (rule.label, proof)
        assert recorded[rule.digest].kind != "unproved", rule.label


def test_no_verdict_is_recorded_for_a_rule_that_is_gone():
    digests = {rule.digest for rule in read_rules(["default"]).every_rule}
    assert set(read_ledger(shipped_ledger())) == digests


def test_the_manual_lists_every_set():
    page = (Path(__file__).parents[2] / "docs/rules/language.md").read_text()
    assert [name for name in shipped_sets() if f"| `{name}` |" not in page] == []
