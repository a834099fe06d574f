"""`eqsel rules`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eqsel.batch.plan import module_paths
from eqsel.batch.settings import files_read
from eqsel.cli.batches import Batch, batch_options
from eqsel.cli.common import check_outputs, optimizer_options, reject_nan, say
from eqsel.cli.pairs import export_rules, import_pairs
from eqsel.files import STREAM, write_output
from eqsel.options import Options
from eqsel.rules.catalog import RuleSet, load_rules, read_rules

if TYPE_CHECKING:
    from eqsel.lab.rules.check import Checked

_TUNING = ("rules", "objective", "effort", "keep_cfg", "function")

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


def _show(families: Iterable[list[Checked]], as_json: bool) -> list[list[Checked]]:
    from eqsel.report.rules import check_document, check_summary, family_lines

    shown = []
    for family in families:
        shown.append(family)
        if not as_json:
            click.echo("\n".join(family_lines(family)))
    click.echo(json.dumps(check_document(shown), indent=2) if as_json else check_summary(shown))
    return shown


@click.group("rules")
def command() -> None:
    """List, check, measure and discover rewrite rules."""


command.add_command(import_pairs)
command.add_command(export_rules)


@command.command("list")
@_sets_argument
@_json_option
def list_rules(sets: tuple[str, ...], as_json: bool) -> None:
    """Show rules with their remembered verdicts."""
    from eqsel.lab.rules.check import recall

    _show(recall(read_rules(_split(sets)).every_rule), as_json)


@command.command()
@_sets_argument
@_json_option
def check(sets: tuple[str, ...], as_json: bool) -> None:
    """Prove rules, and show a counterexample for each wrong one.

    Exits 1 if a rule is wrong, or else 3 if one is not proved.
    """
    from eqsel.lab.rules import check as rules_check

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
@optimizer_options("cpu", *_TUNING)
@batch_options
def stats(inputs: tuple[str, ...], places: int, options: Options, batch: Batch) -> None:
    """Show where each rule fires, its matches and time, and the gain that is lost without it."""
    from eqsel.lab.rules.stats import measure_usage
    from eqsel.report.rules import usage_lines

    rules, paths = _load(options.rules), module_paths(inputs)
    with batch.studies(options, paths) as studies:
        if found := studies.ask_of_modules(paths, measure_usage, [options]):
            by_module = {name: answer for name, (answer,) in found.items()}
            click.echo("\n".join(usage_lines(rules, by_module, places)))
        if found and "search" in rules.mechanisms:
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
@optimizer_options(*_TUNING)
@batch_options
def diff(
    inputs: tuple[str, ...],
    against: tuple[str, ...],
    cpus: tuple[str, ...],
    options: Options,
    batch: Batch,
) -> None:
    """Show the functions that --rules makes better or worse than --against does."""
    from eqsel.lab.rules.diff import differences, rewrite_all
    from eqsel.report.rules import difference_lines
    from eqsel.targets.select import load_model

    sides = tuple(_split(against)) or Options.rules, options.rules
    for rules in sides:
        _load(rules)
    for cpu in _split(cpus):
        load_model(cpu)  # refuse a bad name before the work starts
    choices: list[str | None] = [*dict.fromkeys(_split(cpus))] or [None]
    settings = [replace(options, cpu=cpu, rules=rules) for cpu in choices for rules in sides]
    with batch.studies(options, paths := module_paths(inputs)) as studies:
        found = studies.ask_of_modules(paths, rewrite_all, settings)
        for name, changes in (by_cpu := differences(found)).items():
            click.echo("\n".join(difference_lines(name, changes)))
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
    from eqsel.lab.discover.missing import Discovery

    _load(options.rules)
    paths, target = module_paths(inputs), Path(output).resolve()
    check_outputs({"-o": output}, paths, files_read(options))
    with batch.studies(options, paths) as studies:
        discovery = Discovery(studies, options, time_limit)
        if not discovery.harvest(paths) and studies.failures:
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
