"""`eqsel hotspots`."""

from __future__ import annotations

import json

import click

from eqsel.batch.settings import files_read
from eqsel.cli.common import check_outputs, say
from eqsel.errors import InputError
from eqsel.files import STREAM, write_output
from eqsel.options import Options
from eqsel.profile.reader import read_profile
from eqsel.report.hotspots.builds import Build, report_paths
from eqsel.report.hotspots.document import conclusions, document
from eqsel.report.hotspots.outlook import penalty_model
from eqsel.report.hotspots.page import page
from eqsel.report.hotspots.sources import Sources
from eqsel.report.hotspots.table import print_tables
from eqsel.report.names import printable
from eqsel.targets.files import shipped_names
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model

_IN_TABLE, _IN_PAGE = 10, 25


@click.command("hotspots")
@click.argument("profile_file", metavar="PROFILE")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"How many to list.  [default: {_IN_TABLE}, {_IN_PAGE} in the page, all in JSON]",
)
@click.option("--reports", metavar="FOLDER", help="Add what the build that wrote these did.")
@click.option("--json", "json_file", metavar="FILE", help="Write the data.")
@click.option("--html", "html_file", metavar="FILE", help="Write a self-contained page.")
@click.option(
    "--cpu",
    metavar="NAME",
    help="Whose mispredict penalty to use.  [default: the reports' CPU, or this machine's]",
)
@click.option(
    "--sources",
    "root",
    type=click.Path(exists=True, file_okay=False),
    metavar="FOLDER",
    help="Where the project is now, if it has moved since it was built.",
)
def command(
    profile_file: str,
    top: int | None,
    reports: str | None,
    json_file: str | None,
    html_file: str | None,
    cpu: str | None,
    root: str | None,
) -> None:
    """List the conditions of a profile by the cycles that their mispredicts lose."""
    profile, sources = read_profile(profile_file), Sources(root)
    build = None if reports is None else Build(report_paths(reports), profile)
    if reports is not None and build and not build.files:
        raise InputError("found no reports; --report FOLDER in EQSEL_FLAGS writes them", reports)
    report = document(profile, build, _model(cpu, build), sources, top)
    named = {place.file for each in profile.conditions() for place in each.source}
    inputs = [
        ("the profile", profile_file),
        *(("a report", path) for path in (build.paths if build else ())),
        *(("a source file", path) for path in {*named, *sources.found.values()}),
        *files_read(Options(cpu=cpu)),
    ]
    check_outputs({"--json": json_file, "--html": html_file}, [], inputs)
    if json_file:
        write_output(json_file, json.dumps(report, indent=2) + "\n")
    if html_file:
        write_output(html_file, page(report, sources, top or _IN_PAGE))
    if STREAM in (json_file, html_file):
        for line in conclusions(report):
            say(printable(line))
    else:
        print_tables(report, top or _IN_TABLE)
    for note in report["notes"]:
        say(f"note: {printable(note)}")


def _model(cpu: str | None, build: Build | None) -> CpuModel:
    if cpu and not load_model(cpu).mispredict_penalty:
        raise InputError(f"--cpu {cpu} has no mispredict penalty; `eqsel targets` lists CPUs")
    return penalty_model(cpu or (build.cpu if build and build.cpu in shipped_names() else None))
