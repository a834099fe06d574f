"""`eqsel opt`."""

from __future__ import annotations

import sys

import click

from eqsel.batch.jobs import Format, Job, Outcome
from eqsel.batch.plan import Plan, Task, plan, run_plan
from eqsel.batch.settings import files_read
from eqsel.cli.batches import Batch, batch_options
from eqsel.cli.common import (
    check_outputs,
    optimizer_options,
    output_option,
    say,
    warn_if_unmatched,
)
from eqsel.errors import InputError
from eqsel.files import STREAM, display_name, make_parent, write_output
from eqsel.options import Options
from eqsel.report.document import FileReport, file_report, report_text
from eqsel.report.summary import describe, describe_batch, print_table, progress_bar


@click.command("opt")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@output_option
@click.option(
    "--emit",
    type=click.Choice(["ll", "bc", "asm", "obj"]),
    help="What to write.  [default: by the output's name, else ll]",
)
@optimizer_options()
@click.option("--report", metavar="FILE.json", help="Write what happened to each function.")
@click.option("--dry-run", is_flag=True, help="Do the work and report, but write no module.")
@click.option("--print-loops", is_flag=True, help="Print the final loops on standard error.")
@batch_options
def command(
    inputs: tuple[str, ...],
    output: str | None,
    emit: Format | None,
    options: Options,
    report: str | None,
    dry_run: bool,
    print_loops: bool,
    batch: Batch,
) -> None:
    """Optimize LLVM IR.

    INPUT is a text or bitcode file, - for standard input, or a folder. With a folder or several
    inputs, OUTPUT is a folder that gets the same file names. It may be the input itself.
    """
    work = plan(inputs, output, emit, dry_run)
    if not dry_run:
        _check_terminal(work)
    written = [] if dry_run else work.outputs()
    check_outputs({"--report": report}, work.sources, files_read(options), written)
    make_parent(report or "")
    template = Job("", b"", options, print_loops=print_loops, limits=batch.limits)
    with batch.runner(options) as runner, progress_bar(len(work.tasks)) as advance:
        outcomes = run_plan(work, template, runner, not dry_run, advance)
    files = [
        file_report(task.source, None if dry_run else task.destination, outcome)
        for task, outcome in outcomes.items()
    ]
    if not any(file["problem"] for file in files):
        warn_if_unmatched(options, (each["name"] for file in files for each in file["functions"]))
    _tell(work, outcomes, files)
    if report:
        write_output(report, report_text(files, options))
    if any(outcome.failed for outcome in outcomes.values()):
        sys.exit(2 if not work.is_batch and files[0]["status"] == "error" else 1)


def _check_terminal(work: Plan) -> None:
    for task in work.tasks:
        if task.destination == STREAM and task.emit in ("bc", "obj") and sys.stdout.isatty():
            raise InputError(f"--emit {task.emit} is binary: give -o FILE, or redirect the output")


def _tell(work: Plan, outcomes: dict[Task, Outcome], files: list[FileReport]) -> None:
    notes: dict[str, list[str]] = {}
    for task, outcome in outcomes.items():
        click.echo(outcome.result.loops, err=True, nl=False)
        for note in dict.fromkeys(outcome.result.notes):
            notes.setdefault(note, []).append(display_name(task.source))
    for note, (first, *others) in notes.items():
        say(f"note: {first}{f' and {len(others)} more' if others else ''}: {note}")
    for outcome in outcomes.values():
        if outcome.error:
            say(f"{'error' if outcome.status == 'error' else 'warning'}: {outcome.error}")
    if work.is_batch:
        print_table(files)
        say(describe_batch(files, sum(outcome.cached for outcome in outcomes.values())))
    elif not files[0]["problem"]:
        say(f"{display_name(files[0]['input'])}: {describe(files[0]['functions'])}")
