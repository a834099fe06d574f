"""`eqsel rules import` and `eqsel rules export`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from pathlib import Path

import click

from eqsel.batch.plan import plan
from eqsel.cli.common import check_outputs, load_module, say
from eqsel.errors import InputError
from eqsel.files import STREAM, make_parent, refuse_overwriting, write_output
from eqsel.rules.catalog import read_rules, rule_files


@click.command("import")
@click.argument("inputs", metavar="PAIR.ll...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", default=STREAM, help="The rule file to write.")
def import_pairs(inputs: tuple[str, ...], output: str) -> None:
    """Turn pairs of @src and @tgt into proved, generalized rules.

    Exits 1 if a pair is wrong, or else 3 if one does not become a rule. The others are written.
    """
    from eqsel.lab.pairs.importing import import_pair
    from eqsel.lab.pairs.naming import Names
    from eqsel.lab.pairs.reading import find_pairs

    if not (sources := plan(inputs, None, None, dry_run=True).sources):
        raise InputError("there are no modules here", inputs[0])
    check_outputs({"-o": output}, sources, [("a rule file", each) for each in rule_files([])])
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise InputError("cannot write: No such file or directory", output)
    pairs = [pair for source in sources for pair in find_pairs(load_module(source))]
    names, statements = Names("-", "pair"), []
    counts: Counter[str] = Counter()
    for pair in pairs:
        stem = f"{Path(pair.module.name).stem} {pair.source.name.replace('src', '', 1)}"
        status, lines = import_pair(pair, stem, names)
        counts[status] += 1
        if status == "imported":
            statements += lines
        else:
            say(f"{pair.module.name}: @{pair.source.name}: " + "\n".join(lines))
    if statements:
        write_output(output, "\n\n".join(statements) + "\n")
    tally = ", ".join(f"{number} {status}" for status, number in counts.items())
    say(f"{len(pairs)} pair{'s' * (len(pairs) > 1)}: {tally}")
    sys.exit(1 if counts["refuted"] else 3 if counts["not imported"] else 0)


@click.command("export")
@click.argument("sets", metavar="SET_OR_FILE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FOLDER", required=True, help="Where the files go.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["pair", "lit"]),
    default="pair",
    show_default=True,
    help="@src and @tgt for Alive2, or a test in InstCombine's style.",
)
def export_rules(sets: tuple[str, ...], output: str, form: str) -> None:
    """Write a file of LLVM IR for each rule.

    Exits 1 if a rule is wrong, or else 3 if one could not be written.
    """
    from eqsel.lab.pairs.exporting import pair_text
    from eqsel.lab.pairs.lit import lit_text
    from eqsel.lab.pairs.naming import Names
    from eqsel.rules.verdicts import classify

    if output in ("", STREAM) or (os.path.exists(output) and not os.path.isdir(output)):
        raise InputError("-o needs the name of a folder", output)
    specs = [word for text in sets for word in text.split(",") if word]
    selected, names = read_rules(specs), Names("-", "rule")
    if not (rules := selected.rules if form == "lit" else selected.every_rule):
        raise InputError(f"there is no rule{' on values' * (form == 'lit')} to export", sets[0])
    classify(rules)
    stems = {rule: names.fresh(rule.label) for rule in rules}
    paths = {rule: os.path.join(output, f"{stem}.ll") for rule, stem in stems.items()}
    refuse_overwriting(
        [(f"the file for {stems[rule]}", path) for rule, path in paths.items()],
        [("a rule file", each) for each in rule_files(specs)],
    )
    make_parent(paths[rules[0]])
    written = 0
    for rule, path in paths.items():
        if text := (lit_text if form == "lit" else pair_text)(rule, stems[rule]):
            write_output(path, text)
            written += 1
        else:
            say(f"{stems[rule]}: not written: no types or constants were found at which it applies")
    say(f"wrote {written} file{'s' * (written != 1)} to {output}")
    sys.exit(3 if written < len(rules) else 0)
