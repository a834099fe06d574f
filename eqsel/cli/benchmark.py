"""`eqsel benchmark`."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import click

from eqsel.batch.plan import plan
from eqsel.cli.common import load_module
from eqsel.errors import InputError
from eqsel.files import STREAM, file_size
from eqsel.lab.speed import Benchmark, find_opt


@click.command("benchmark")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--opt", metavar="PROGRAM", help="LLVM's opt.  [default: opt-22, else opt]")
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    metavar="N",
    default=3,
    show_default=True,
    help="Take the fastest of N runs.",
)
def command(inputs: tuple[str, ...], opt: str | None, repeat: int) -> None:
    """Time eqsel against opt -O2 on your modules, or folders of them.

    Times are CPU time of whole commands, one for each module. Exits 1 if a goal is missed.
    """
    files = [task.source for task in plan(inputs, None, None, dry_run=True).tasks]
    if not files or STREAM in files:
        raise InputError("name at least one module file, or a folder that has some")
    peer = find_opt(opt)
    largest = load_module(max(files, key=file_size))
    click.echo(f"Python {sys.version.split()[0]}, {os.uname().machine}, {len(files)} modules")
    missed = False
    with tempfile.TemporaryDirectory(prefix="eqsel-") as scratch:
        for figure in Benchmark(Path(scratch), repeat).figures(files, largest, peer):
            value = f"{figure.value:.{0 if figure.unit == 'MB' else 2}f}"
            verdict = figure.goal and f"{'met' if figure.met else 'MISSED'}: {figure.goal}"
            click.echo(f"{figure.what:50} {value:>7} {figure.unit:3} {verdict}".rstrip())
            missed |= not figure.met
    sys.exit(int(missed))
