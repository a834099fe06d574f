"""`python -m eqsel.rules.ledger` brings `rulesets/verdicts.txt` up to date."""

from eqsel.rules.catalog import read_rules
from eqsel.rules.verdicts import classify, ledger_line, shipped_ledger

if __name__ == "__main__":
    shipped = read_rules(["default"]).every_rule
    shipped_ledger().write_text("".join(map(ledger_line, shipped, classify(shipped))))
