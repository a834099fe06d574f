"""`eqsel rules`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eqsel.batch.plan import plan
from eqsel.batch.settings import files_read
from eqsel.cli.common import (
    check_outputs,
    load_module,
    optimizer_options,
    reject_nan,
    say,
    warn_if_unmatched,
)
from eqsel.cli.pairs import export_rules, import_pairs
from eqsel.errors import InputError
from eqsel.files import STREAM, write_output
from eqsel.options import Options
from eqsel.rules.catalog import RuleSet, load_rules, read_rules

if TYPE_CHECKING:
    from eqsel.ir.text.module import Module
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


def _modules(inputs: Sequence[str], options: Options) -> list[Module]:
    if not (tasks := plan(inputs, None, None, dry_run=True).tasks):
        raise InputError("there are no modules here", inputs[0])
    modules = [load_module(task.source) for task in tasks]
    warn_if_unmatched(options, (each.name for module in modules for each in module.functions))
    return modules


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
@optimizer_options("cpu", *_TUNING)
def stats(inputs: tuple[str, ...], options: Options) -> None:
    """Show each rule's matches and time, and the gain that is lost without it."""
    from eqsel.lab.rules.stats import measure_usage
    from eqsel.lab.rules.trial import Specimen
    from eqsel.report.rules import usage_lines

    rules = _load(options.rules)
    specimens = (Specimen(module, options) for module in _modules(inputs, options))
    click.echo("\n".join(usage_lines(measure_usage(specimens, rules, say))))
    if "search" in rules.mechanisms:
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
def diff(
    inputs: tuple[str, ...], against: tuple[str, ...], cpus: tuple[str, ...], options: Options
) -> None:
    """Show the functions that --rules makes better or worse than --against does."""
    from eqsel.lab.rules.stats import Difference, differences
    from eqsel.lab.rules.trial import Specimen
    from eqsel.report.rules import difference_lines
    from eqsel.targets.select import model_for

    rules, other, modules = _load(options.rules), _load(_split(against)), _modules(inputs, options)
    for cpu in _split(cpus):
        model_for(cpu, "", {})  # refuse a bad name before the work starts
    choices: list[str | None] = [*_split(cpus)]
    for chosen in choices or [None]:
        by_cpu: dict[str, list[Difference]] = {}
        for module in modules:
            specimen = Specimen(module, replace(options, cpu=chosen))
            for function in specimen.functions:
                by_cpu.setdefault(specimen.model_of(function).name, [])
            for each in differences(specimen, rules, other):
                by_cpu[each.cpu].append(each)
        for name, found in by_cpu.items():
            click.echo("\n".join(difference_lines(name, found)))
        if not by_cpu:
            say("no function has anything for rules to work on")


@command.command()
@_inputs_argument
@click.option("-o", "--output", metavar="FILE", required=True, help="The rule file to write.")
@_time_limit_option(300)
@optimizer_options("cpu", *_TUNING)
def discover(inputs: tuple[str, ...], output: str, time_limit: float, options: Options) -> None:
    """Find rules that would improve these modules, and write them ranked by gain.

    FILE is brought up to date after each find, so an interrupted run keeps them.
    """
    from eqsel.lab.discover.missing import Discovery
    from eqsel.lab.rules.trial import Specimen

    rules, target = _load(options.rules), Path(output).resolve()
    discovery = Discovery(rules, time_limit, say)
    modules = _modules(inputs, options)
    sources = plan(inputs, None, None, dry_run=True).sources
    check_outputs({"-o": output}, sources, files_read(options))
    if output != STREAM and not target.is_file():
        write_output(output, discovery.text())  # find out now if it cannot be written
    try:
        for _ in discovery.run(Specimen(module, options) for module in modules):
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
