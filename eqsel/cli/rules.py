"""`eqsel rules`."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eqsel.batch.plan import module_paths, plan
from eqsel.batch.settings import files_read
from eqsel.cli.batches import Batch, batch_options
from eqsel.cli.common import (
    check_outputs,
    json_option,
    load_module,
    optimizer_options,
    reject_nan,
    say,
)
from eqsel.errors import InputError
from eqsel.files import (
    STREAM,
    decode_text,
    is_bitcode,
    make_parent,
    read_bytes,
    refuse_overwriting,
    write_output,
)
from eqsel.options import Options
from eqsel.report.document import json_text
from eqsel.rules.catalog import RuleSet, load_rules, read_rules, rule_files

if TYPE_CHECKING:
    from eqsel.ir.text.module import Module
    from eqsel.lab.check import Checked


@click.group("rules")
def command() -> None:
    """List, check, measure and discover rewrite rules."""


def _load_pasted(path: str) -> Module:
    from eqsel.lab.pairs.pasted import pasted_ir

    source = read_bytes(path)
    try:
        return load_module(path, source)
    except InputError:
        if is_bitcode(source) or not (text := pasted_ir(decode_text(source))):
            raise
    return load_module(path, text.encode(errors="surrogateescape"))


@command.command("import")
@click.argument("inputs", metavar="PAIR.ll...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", default=STREAM, help="The rule file to write.")
def import_pairs(inputs: tuple[str, ...], output: str) -> None:
    """Turn pairs of @src and @tgt into proved, generalized rules.

    A file may also hold alive-tv's output, a page of `eqsel mine`, or functions cut from a module.
    Exits 1 if a pair is wrong, or else 3 if one does not become a rule. The others are written.
    """
    from eqsel.lab.laws.ir_text import Names
    from eqsel.lab.pairs.importing import import_pair
    from eqsel.lab.pairs.reading import find_pairs

    if not (sources := plan(inputs, None, None, dry_run=True).sources):
        raise InputError("there are no modules here", inputs[0])
    check_outputs({"-o": output}, sources, [("a rule file", each) for each in rule_files([])])
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise InputError("cannot write: No such file or directory", output)
    pairs = [pair for source in sources for pair in find_pairs(_load_pasted(source))]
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


@command.command("export")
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
    from eqsel.lab.laws.ir_text import Names
    from eqsel.lab.pairs.exporting import pair_text
    from eqsel.lab.pairs.lit import lit_test
    from eqsel.rules.verdicts import classify

    if output in ("", STREAM) or (os.path.exists(output) and not os.path.isdir(output)):
        raise InputError("-o needs the name of a folder", output)
    specs = [word for text in sets for word in text.split(",") if word]
    selected, names = read_rules(specs), Names("-", "rule")
    if not (rules := selected.rules if form == "lit" else selected.every_rule):
        raise InputError(f"there is no rule{' on values' * (form == 'lit')} to export", sets[0])
    classify(rules)
    stems = {rule: os.path.join(output, names.fresh(rule.label)) for rule in rules}
    suffixes = (".ll", ".baseline.ll") if form == "lit" else (".ll",)
    refuse_overwriting(
        [(f"the file for {rule.label}", stems[rule] + end) for rule in rules for end in suffixes],
        [("a rule file", each) for each in rule_files(specs)],
    )
    make_parent(stems[rules[0]])
    written = 0
    for rule, stem in stems.items():
        name, texts = os.path.basename(stem), []
        if form == "pair":
            texts = list(filter(None, [pair_text(rule, name)]))
        elif test := lit_test(rule, name):
            texts = [test.expected, test.baseline]
            if test.note:
                say(f"{name}: {test.note}")
        if not texts:
            say(f"{name}: not written: no types or constants were found at which it applies")
        for suffix, text in zip(suffixes, texts, strict=False):
            write_output(stem + suffix, text)
        written += len(texts)
    say(f"wrote {written} file{'s' * (written != 1)} to {output}")
    sys.exit(3 if written < len(rules) * len(suffixes) else 0)


_TUNING = ("rules", "objective", "effort", "keep_cfg", "branch_on_masks", "function")
_EVIDENCE = ("profile", "mispredict_rate")

_sets_argument = click.argument("sets", metavar="[SET_OR_FILE]...", nargs=-1)
_json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON.")
_inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)


def _time_limit_option(seconds: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--time-limit",
        type=click.FloatRange(0),
        metavar="SECONDS",
        default=seconds,
        show_default=True,
        callback=reject_nan,
        help="Stop searching after this long.",
    )


def _split(lists: Iterable[str]) -> list[str]:
    return [word for text in lists for word in text.split(",") if word]


def _load(specs: Sequence[str]) -> RuleSet:
    rules = load_rules(specs)
    for note in rules.notes:
        say(note)
    return rules


def _tell(lines: Iterable[str], json_file: str | None, data: str) -> None:
    if json_file:
        write_output(json_file, data)
    for line in lines if json_file != STREAM else ():
        click.echo(line)


def _show(families: Iterable[list[Checked]], as_json: bool) -> list[list[Checked]]:
    from eqsel.report.rules import check_document, check_summary, family_lines

    shown = []
    for family in families:
        shown.append(family)
        if not as_json:
            click.echo("\n".join(family_lines(family)))
    click.echo(json.dumps(check_document(shown), indent=2) if as_json else check_summary(shown))
    return shown


@command.command("list")
@_sets_argument
@_json_option
def list_rules(sets: tuple[str, ...], as_json: bool) -> None:
    """Show rules with their remembered verdicts."""
    from eqsel.lab.check import recall

    _show(recall(read_rules(_split(sets)).every_rule), as_json)


@command.command()
@_sets_argument
@_json_option
def check(sets: tuple[str, ...], as_json: bool) -> None:
    """Prove rules, and show a counterexample for each wrong one.

    Exits 1 if a rule is wrong, or else 3 if one is not proved.
    """
    from eqsel.lab import check as rules_check

    counts = rules_check.tally(
        _show(rules_check.check(read_rules(_split(sets)).every_rule), as_json)
    )
    sys.exit(1 if counts["refuted"] else 3 if counts["unproved"] else 0)


@command.command()
@_inputs_argument
@click.option(
    "--places",
    type=click.IntRange(min=0),
    metavar="N",
    default=3,
    show_default=True,
    help="How many of the places where a rule fired to list.",
)
@json_option
@optimizer_options("cpu", *_TUNING, *_EVIDENCE)
@batch_options
def stats(
    inputs: tuple[str, ...], places: int, json_file: str | None, options: Options, batch: Batch
) -> None:
    """Show where each rule fires, its matches and time, and the gain that is lost without it."""
    from eqsel.lab.ablation import measure_usage
    from eqsel.report.rules import usage_document, usage_lines

    rules, paths = _load(options.rules), module_paths(inputs)
    check_outputs({"--json": json_file}, paths, files_read(options))
    make_parent(json_file or "")
    with batch.studies(options, paths) as studies:
        if found := studies.ask_of_modules(paths, measure_usage, [options]):
            by_module = {name: answer for name, (answer,) in found.items()}
            document = usage_document(rules, by_module)
            _tell(usage_lines(document, places), json_file, json_text("stats", options, document))
        if found and "synthesis" in rules.mechanisms:
            say("the search stands in for many rules; add -search to --rules to measure them alone")


@command.command()
@_inputs_argument
@click.option(
    "--against",
    metavar="SET_OR_FILE,...",
    multiple=True,
    help="The rules to compare with.  [default: default]",
)
@click.option(
    "--cpu", "cpus", metavar="NAME,...", multiple=True, help="[default: each function's own]"
)
@json_option
@optimizer_options(*_TUNING, *_EVIDENCE)
@batch_options
def diff(
    inputs: tuple[str, ...],
    against: tuple[str, ...],
    cpus: tuple[str, ...],
    json_file: str | None,
    options: Options,
    batch: Batch,
) -> None:
    """Show the functions that --rules makes better or worse than --against does."""
    from eqsel.lab.ablation import differences, rewrite_all
    from eqsel.report.rules import difference_document, difference_lines
    from eqsel.targets.select import load_model

    sides = tuple(_split(against)) or Options.rules, options.rules
    for rules in sides:
        _load(rules)
    for cpu in _split(cpus):
        load_model(cpu)  # refuse a bad name before the work starts
    choices: list[str | None] = [*dict.fromkeys(_split(cpus))] or [None]
    settings = [replace(options, cpu=cpu, rules=rules) for cpu in choices for rules in sides]
    paths = module_paths(inputs)
    check_outputs({"--json": json_file}, paths, (f for each in settings for f in files_read(each)))
    make_parent(json_file or "")
    with batch.studies(options, paths) as studies:
        by_cpu = differences(found := studies.ask_of_modules(paths, rewrite_all, settings))
        document = {"against": sides[0], "cpus": difference_document(by_cpu)}
        if found:
            _tell(difference_lines(by_cpu), json_file, json_text("diff", options, document))
        if found and not by_cpu:
            say("no function has anything for rules to work on")


@command.command()
@_inputs_argument
@click.option("-o", "--output", metavar="FILE", required=True, help="The rule file to write.")
@_time_limit_option(300)
@optimizer_options("cpu", *_TUNING)
@batch_options
def discover(
    inputs: tuple[str, ...], output: str, time_limit: float, options: Options, batch: Batch
) -> None:
    """Find rules that would improve these modules, and write them ranked by gain.

    FILE is brought up to date after each find, so an interrupted run keeps them.
    """
    from eqsel.lab.discover.discovery import Discovery

    _load(options.rules)
    paths, target = module_paths(inputs), Path(output).resolve()
    check_outputs({"-o": output}, paths, files_read(options))
    with batch.studies(options, paths) as studies:
        discovery = Discovery(studies, options, time_limit)
        if not discovery.collect_slices(paths) and studies.failures:
            return
        if output != STREAM and not target.is_file():
            write_output(output, discovery.text())  # find out now if it cannot be written
        try:
            for _ in discovery.run():
                if target.is_file() and output != STREAM:
                    write_output(output, discovery.text())
        except KeyboardInterrupt:
            if discovery.finds:
                write_output(output, discovery.text())
            say(discovery.summary())
            raise
        write_output(output, discovery.text())
        say(discovery.summary())


@command.command()
@_time_limit_option(300)
@click.option("--seed", type=int, default=0, show_default=True, help="For the generated code.")
@click.option(
    "--functions",
    type=click.IntRange(min=1),
    metavar="N",
    default=600,
    show_default=True,
    help="How many to train on. Half as many others are the test.",
)
@click.option("--cpu", metavar="NAME", default="x86-64-v3", show_default=True)
def benchmark(time_limit: float, seed: int, functions: int, cpu: str) -> None:
    """Leave out the min/max rules, and see how much of their gain discover wins back.

    Exits 1 if that is under 80%.
    """
    from eqsel.lab.discover.benchmark import GOAL, run_benchmark

    score = run_benchmark(cpu, seed, functions, time_limit, say)
    click.echo("\n".join(score.lines()))
    sys.exit(0 if score.share >= GOAL else 1)
