"""`eqsel compare`."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory

import click

from eqsel.backend.worker import BackEndError, isolated
from eqsel.batch.plan import plan
from eqsel.batch.settings import check_options, files_read
from eqsel.cli.common import check_outputs, load_module, optimizer_options, say, warn_if_unmatched
from eqsel.errors import InputError
from eqsel.files import STREAM, display_name, make_parent, write_output
from eqsel.lab.compare import ModuleComparison, compare_module
from eqsel.options import Options
from eqsel.report.compare.document import (
    OPTIONS,
    Json,
    add_sweep,
    conclusion,
    document,
    file_entry,
    page,
)
from eqsel.report.summary import progress_bar
from eqsel.rules.catalog import load_rules
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model, model_for
from eqsel.targets.sweeps import parse_sweep, write_variant

_CPUS = "x86-64,znver3,neoverse-v2,sifive-p670"


@click.command("compare")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--cpu",
    "cpus",
    metavar="NAME,...",
    multiple=True,
    help=f"CPUs or model files.  [default: {_CPUS}; the first alone with --sweep]",
)
@click.option(
    "--sweep",
    metavar="KEY=FROM..TO",
    help="Show where the best form flips as this figure of each model moves.",
)
@click.option(
    "--json", "json_file", metavar="FILE", help="Write all the data, with IR and assembly."
)
@click.option("--html", "html_file", metavar="FILE", help="Write a self-contained page.")
@optimizer_options(*OPTIONS)
def command(
    inputs: tuple[str, ...],
    cpus: tuple[str, ...],
    sweep: str | None,
    json_file: str | None,
    html_file: str | None,
    options: Options,
) -> None:
    """Show how each function's best form differs between CPUs, beside InstCombine's.

    INPUT is a text or bitcode file, - for standard input, or a folder. No module is written.
    """
    key, values = parse_sweep(sweep) if sweep is not None else ("", [])
    models = _models(cpus or [_CPUS.partition(",")[0] if key else _CPUS])
    rules = load_rules(options.rules)
    check_options(options)
    work = plan(inputs, None, None, dry_run=True)
    paths = work.sources
    if not paths:
        raise InputError("found no .ll, .bc or other bitcode files", ", ".join(inputs))
    check_outputs({"--json": json_file, "--html": html_file}, paths, files_read(options, *models))
    for path in filter(None, (json_file, html_file)):
        make_parent(path)
    for note in rules.notes:
        say(f"note: {note}")
    files = []
    points = {f"{cpu} {key}={value}": (cpu, value) for cpu in models for value in values}
    with TemporaryDirectory(prefix="eqsel-") as scratch, progress_bar(len(paths)) as advance:
        specs = {name: write_variant(scratch, name, key, *point) for name, point in points.items()}
        models = {name: load_model(file) for name, file in specs.items()} or models
        for path in paths:
            files.append(_entry(path, specs or {cpu: cpu for cpu in models}, options))
            advance()
    for file in files:
        if problem := file["problem"]:
            error = InputError(problem["cause"], file["input"], problem["line"], problem["column"])
            if not work.is_batch:
                raise error
            say(f"error: {error}")
        for note in file["notes"]:
            say(f"note: {file['input']}: {note}")
    if not any(file["problem"] or file["functions"] for file in files):
        warn_if_unmatched(options, ())
    report = document(files, models, options)
    if key:
        add_sweep(report, key, points)
    if json_file:
        write_output(json_file, json.dumps(report, indent=2) + "\n")
    if html_file:
        write_output(html_file, page(report))
    if STREAM in (json_file, html_file):
        say(conclusion(report))
    else:
        from eqsel.report.compare.table import print_tables, sweep_lines

        click.echo("\n".join(sweep_lines(report))) if key else print_tables(report)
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


def _entry(path: str, cpus: Mapping[str, str], options: Options) -> Json:
    """The work is done in another process, so that a crash or a hang costs only this module."""
    name = display_name(path)
    try:
        text = load_module(path).text()
        entry: Json = json.loads(isolated(_compare, text, name, cpus, options))
        return entry
    except BackEndError as error:
        return file_entry(ModuleComparison(name, error=InputError(f"comparing failed: {error}")))
    except InputError as error:
        return file_entry(ModuleComparison(name, error=error))


def _compare(text: str, name: str, cpus: Mapping[str, str], options: Options) -> bytes:
    comparison = compare_module(text, name, cpus, load_rules(options.rules), options)
    return json.dumps(file_entry(comparison)).encode()
