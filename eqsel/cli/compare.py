"""`eqsel compare`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import click

from eqsel.batch.jobs import Job
from eqsel.batch.plan import plan
from eqsel.batch.runner import local_executor, outcome_of
from eqsel.batch.tasks import make_parent
from eqsel.cli.common import optimizer_options, say
from eqsel.errors import InputError
from eqsel.files import STREAM, display_name, read_bytes, write_output
from eqsel.lab.compare import ModuleComparison, compare_module
from eqsel.options import Options
from eqsel.report.compare import OPTIONS, conclusion, document, file_entry
from eqsel.report.compare_page import page
from eqsel.report.summary import progress_bar
from eqsel.rules.catalog import RuleSet, load_rules
from eqsel.targets.model import CpuModel
from eqsel.targets.select import model_for


@click.command("compare")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--cpu",
    "cpus",
    metavar="NAME,...",
    multiple=True,
    default=["x86-64,znver3,neoverse-v2,sifive-p670"],
    show_default=True,
    help="CPUs or model files.",
)
@click.option(
    "--json", "json_file", metavar="FILE", help="Write all the data, with IR and assembly."
)
@click.option("--html", "html_file", metavar="FILE", help="Write a self-contained page.")
@optimizer_options(*OPTIONS)
def command(
    inputs: tuple[str, ...],
    cpus: tuple[str, ...],
    json_file: str | None,
    html_file: str | None,
    options: Options,
) -> None:
    """Show how each function's best form differs between CPUs, beside InstCombine's.

    INPUT is a text or bitcode file, - for standard input, or a folder. No module is written.
    """
    models, rules = _models(cpus), load_rules(options.rules)
    work = plan(inputs, None, None, dry_run=True)
    paths = [task.source for task in work.tasks]
    if not paths:
        raise InputError("found no .ll, .bc or other bitcode files", ", ".join(inputs))
    _check_destinations([name for name in (json_file, html_file) if name is not None], paths)
    for note in rules.notes:
        say(f"note: {note}")
    files = []
    for comparison in _comparisons(paths, models, rules, options):
        if comparison.error and not work.is_batch:
            raise comparison.error
        if comparison.error:
            say(f"error: {comparison.error}")
        for note in comparison.notes:
            say(f"note: {comparison.name}: {note}")
        files.append(file_entry(comparison))
    report = document(files, models, options)
    if json_file:
        write_output(json_file, json.dumps(report, indent=2) + "\n")
    if html_file:
        write_output(html_file, page(report))
    if STREAM in (json_file, html_file):
        say(conclusion(report))
    else:
        from eqsel.report.compare_table import print_tables

        print_tables(report)
    sys.exit(1 if report["totals"]["errors"] else 0)


def _models(lists: Sequence[str]) -> dict[str, CpuModel]:
    models = {}
    for name in dict.fromkeys(name.strip() for text in lists for name in text.split(",")):
        if name:
            models[name], note = model_for(name, "", {})
            if note:
                say(f"note: {note}")
    if not models:
        raise InputError("--cpu needs at least one CPU; `eqsel targets` lists them")
    return models


def _check_destinations(names: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuse before the work what would fail, or do harm, after it."""
    if len(set(map(os.path.realpath, names))) < len(names):
        raise InputError("--json and --html cannot both go to one place")
    for name in (name for name in names if name != STREAM):
        if not name or os.path.isdir(name):
            raise InputError("--json and --html need the name of a file", name)
        if os.path.realpath(name) in map(os.path.realpath, inputs):
            raise InputError("the comparison would overwrite a module", name)
        make_parent(name)


def _comparisons(
    paths: Sequence[str], models: Mapping[str, CpuModel], rules: RuleSet, options: Options
) -> Iterator[ModuleComparison]:
    # A worker reads each file, because damaged bitcode and deep nesting can crash LLVM.
    with closing(local_executor(1)) as reader, progress_bar(len(paths)) as advance:
        for path in paths:
            name = display_name(path)
            try:
                outcome = outcome_of(Job(name, read_bytes(path), action="copy"), reader)
                if outcome.error:
                    raise outcome.error
                yield compare_module(outcome.output.decode(), name, models, rules, options)
            except InputError as error:
                yield ModuleComparison(name, error=error)
            advance()
