"""Run the commands and prove the rules that the pages on rules show."""

import re
import shlex
import subprocess

import pytest
from commands import EQSEL, ROOT

from eqsel.ir.flags import FLAGS
from eqsel.rules.catalog import parse_text
from eqsel.rules.expressions import ARITY
from eqsel.rules.parser import MECHANISMS
from eqsel.rules.pattern import BOUNDS, PREDICATE_FUNCTIONS, PROPERTIES
from eqsel.rules.prove import prove_rule
from eqsel.verify.prover import Prover

BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.M | re.S)
REFERENCE = (ROOT / "docs/rules/language.md").read_text()


def looks_like(shown, output):
    """`...` stands for any text, and runs of white space are all alike."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(output.split()))


@pytest.mark.parametrize("page", ["tutorial.md", "language.md", "laboratory.md"])
def test_the_commands_print_what_the_page_shows(tmp_path, page):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ran = 0
    for language, label, text in BLOCK.findall((ROOT / "docs/rules" / page).read_text()):
        if label.startswith("file="):
            (tmp_path / label.removeprefix("file=")).write_text(text)
        for example in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else ():
            line, _, shown = example.partition("\n")
            program, *arguments = shlex.split(line)
            command = [*(EQSEL if program == "eqsel" else [program]), *arguments]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(command, cwd=tmp_path, text=True, **streams)
            assert looks_like(shown, done.stdout), f"{line}\n{done.stdout}"
            expected = 2 if "error:" in shown else 1 if "refuted" in done.stdout else 0
            assert done.returncode == expected, f"{line}\n{done.stdout}"
            ran += 1
    assert ran


def test_the_rules_in_the_reference_are_proved():
    texts = [text for _, label, text in BLOCK.findall(REFERENCE) if label == "rules"]
    rules = [
        rule
        for text in texts
        for file in [parse_text(text)]
        for rule in file.rules + file.conversions
    ]
    assert len(rules) > 15
    assert [rule.label for rule in rules if not prove_rule(rule, Prover()).holds] == []


def test_the_reference_names_every_word_of_the_language():
    words = [*ARITY, *FLAGS, *BOUNDS, *PROPERTIES, *PREDICATE_FUNCTIONS, *MECHANISMS]
    assert [w for w in words if not re.search(rf"`\(?{re.escape(w)}[` ]", REFERENCE)] == []
