"""A rule set in the form that the engine runs.

Parsing and compiling the shipped rules takes longer than optimizing most modules, so the package's
build does it once. `python -m eqsel.egraph.rulebook` does the same in a checkout.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from eqsel.egraph.conversions import Conversion, compile_conversion
from eqsel.egraph.schema import CompiledRule
from eqsel.paths import PREBUILT
from eqsel.rules.catalog import RuleSet, load_rules, rules_digest
from eqsel.rules.verdicts import shipped_ledger

_COMPILER_FOLDERS = ("ir", "rules", "egraph")


@dataclass(frozen=True, eq=False)
class Rulebook:
    rules: Sequence[CompiledRule] = ()
    mechanisms: Sequence[str] = ()
    notes: Sequence[str] = ()
    conversions: Sequence[Conversion] = ()

    @classmethod
    def of(cls, rules: RuleSet) -> Rulebook:
        from eqsel.egraph.compiler import compile_rule

        compiled = list(map(compile_rule, rules.rules))
        conversions = list(map(compile_conversion, rules.conversions))
        return cls(compiled, sorted(rules.mechanisms), rules.notes, conversions)


def load_rulebook(specs: Sequence[str]) -> Rulebook:
    """The rules that `specs` select. Raises WrongRuleError if one has a counterexample."""
    return _load(tuple(specs), rules_digest(specs))


@lru_cache(maxsize=8)
def _load(specs: tuple[str, ...], digest: str) -> Rulebook:
    with suppress(OSError, ValueError, TypeError):
        stamp, _, content = PREBUILT.read_text(encoding="ascii").partition("\n")
        if stamp == _stamp(digest, content):
            rules, mechanisms, notes, conversions = json.loads(content)
            conversions = list(map(Conversion._make, conversions))
            return Rulebook(list(map(CompiledRule._make, rules)), mechanisms, notes, conversions)
    return Rulebook.of(load_rules(specs))


def _stamp(digest: str, content: str) -> str:
    """It changes with all that the file was made from, and with the file itself."""
    package = Path(__file__).parent.parent
    sources = [
        file for name in _COMPILER_FOLDERS for file in sorted((package / name).rglob("*.py"))
    ]
    stamp = hashlib.sha256(f"{digest}{content}".encode())
    for file in (*sources, shipped_ledger()):
        stamp.update(file.read_bytes())
    return json.dumps(stamp.hexdigest())


def prebuild() -> None:
    book = Rulebook.of(load_rules(["default"]))
    content = json.dumps([book.rules, book.mechanisms, book.notes, book.conversions])
    PREBUILT.write_text(f"{_stamp(rules_digest(['default']), content)}\n{content}", "ascii")


if __name__ == "__main__":
    prebuild()
