"""`eqsel mine`."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from pathlib import Path

import click

from eqsel.batch.plan import module_paths
from eqsel.batch.settings import check_options, files_read
from eqsel.cli.batches import Batch, batch_options
from eqsel.cli.common import check_outputs, json_option, optimizer_options, say
from eqsel.errors import InputError
from eqsel.files import STREAM, make_parent, refuse_overwriting, write_output
from eqsel.options import Options

_SHOWN = 10


@click.command("mine")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FOLDER", required=True, help="Where the findings go.")
@click.option(
    "--cpu",
    "lists",
    metavar="NAME,...",
    multiple=True,
    help="Search and measure for these.  [default: search for each function's own, "
    "and measure on four more]",
)
@json_option
@optimizer_options("rules", "effort", "profile", "function")
@batch_options
def command(
    inputs: tuple[str, ...],
    output: str,
    lists: tuple[str, ...],
    json_file: str | None,
    options: Options,
    batch: Batch,
) -> None:
    """Find what opt -O2 misses in these modules.

    Each distinct rewrite becomes a minimal pair of @src and @tgt, and a page for a bug report.
    They are ranked by occurrences, or by runs in the --profile.
    """
    from eqsel.lab.mine.findings import mine
    from eqsel.report.document import json_text
    from eqsel.report.mine import (
        earlier_findings,
        findings_document,
        frequency,
        prepare,
        savings,
        summary,
        write_findings,
    )
    from eqsel.report.names import printable
    from eqsel.report.summary import count

    if output in ("", STREAM):
        raise InputError("-o needs the name of a folder")
    cpus = list(dict.fromkeys(name for text in lists for name in text.split(",") if name))
    for cpu in cpus or [""]:
        check_options(replace(options, cpu=cpu or None))
    folder = Path(output)
    earlier = [str(path.resolve()) for path in earlier_findings(folder)]
    # With `mine . -o .`, the last run's pairs are not input unless they are named.
    paths = module_paths(inputs, output, passed_over=earlier)
    read = [*(("a module", path) for path in paths), *files_read(options, *cpus)]
    refuse_overwriting((("a new finding", path) for path in earlier), read)
    check_outputs({"--json": json_file}, paths, files_read(options, *cpus))
    make_parent(json_file or "")
    prepare(folder)
    with batch.studies(options, paths) as studies:
        if (findings := mine(studies, paths, options, cpus)) is None:
            return
        front, named = write_findings(folder, findings)
        if json_file:
            write_output(json_file, json_text("mine", options, findings_document(named)))
        for stem, each in islice(named.items(), _SHOWN * (json_file != STREAM)):
            drawbacks = f" ({', '.join(each.drawbacks)})" * bool(each.drawbacks)
            click.echo(f"{stem}{drawbacks}: {frequency(each)}; instructions: {savings(each)}")
            click.echo(f"  {summary(each)}")
        places = count(sum(len(each.occurrences) for each in findings), "place")
        say(f"{count(len(findings), 'finding')} in {places}: see {printable(str(front))}")
