"""`eqsel cc`."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import NoReturn

import click

from eqsel.batch.jobs import Job, Limits, Outcome
from eqsel.batch.runner import Runner, local_executor
from eqsel.batch.settings import files_read
from eqsel.build.launcher import Improver, StepError, steps_to_improve
from eqsel.build.tuning.calls import log_call
from eqsel.cli.common import (
    optimizer_options,
    say,
    unwinding_on_signals,
    warn_if_unmatched,
    worker_options,
)
from eqsel.errors import InputError
from eqsel.files import STREAM, make_parent, refuse_overwriting
from eqsel.options import Options
from eqsel.report.document import file_report
from eqsel.report.folder import ReportFolder
from eqsel.report.summary import changed_branches, describe


@dataclass(frozen=True)
class Settings:
    template: Job
    use_cache: bool
    verbose: bool
    report: str | None  # a folder
    is_off: bool

    @property
    def uses_profile(self) -> bool:
        return self.template.action == "instrument" or bool(self.template.options.profile)

    def tell(self, source: str, outcome: Outcome) -> None:
        if outcome.status == "passed-through":
            say(f"warning: {outcome.error}")
        elif outcome.error:
            say(f"warning: kept the compiler's output: {source}: {outcome.error.cause}")
        # Notes on the profile matter to whoever asked for it; the rest would flood a build's log.
        if self.verbose or self.template.options.profile:
            for note in outcome.result.notes:
                say(f"note: {source}: {note}")
        if not self.verbose and (names := [each.name for each in outcome.result.functions]):
            warn_if_unmatched(self.template.options, names, f" in {source}")
        if self.verbose and not outcome.error:
            functions = file_report(source, None, outcome)["functions"]
            if self.template.action == "instrument":
                say(f"{source}: {'instrumented' if outcome.status == 'changed' else 'no sites'}")
            else:
                say(f"{source}: {describe(functions)}")
                for line in changed_branches(source, functions):
                    say(line)


@click.command("EQSEL_FLAGS", add_help_option=False)
@optimizer_options()
@click.option("--instrument", is_flag=True)
@click.option("--off", is_flag=True)
@click.option("-v", "--verbose", is_flag=True)
@click.option("--report", type=click.Path(file_okay=False))
@worker_options
def _flags(
    options: Options,
    instrument: bool,
    off: bool,
    verbose: bool,
    report: str | None,
    no_cache: bool,
    limits: Limits,
) -> Settings:
    if instrument and options.profile:
        raise click.UsageError("--instrument and --profile belong to different builds")
    if report in ("", STREAM):
        raise click.UsageError("--report needs the name of a folder")
    job = Job("", b"", options, "instrument" if instrument else "recompile", limits=limits)
    return Settings(job, not no_cache, verbose, None if instrument else report, off)


def read_settings() -> Settings:
    try:
        words = shlex.split(os.environ.get("EQSEL_FLAGS", ""))
        settings: Settings = _flags.invoke(_flags.make_context("EQSEL_FLAGS", words))
    except click.UsageError as error:
        raise InputError(error.format_message(), "EQSEL_FLAGS") from None
    except ValueError as error:
        raise InputError(str(error), "EQSEL_FLAGS") from None
    return settings


@click.command("cc", context_settings={"allow_interspersed_args": False})
@click.argument("compiler", metavar="CLANG [ARGUMENT]...", nargs=-1, required=True)
def command(compiler: tuple[str, ...]) -> None:
    """Run a clang 22 command, with eqsel between its optimizer and back end.

    \b
        make CC="eqsel cc clang-22"
        cmake -DCMAKE_C_COMPILER=clang-22 -DCMAKE_C_COMPILER_LAUNCHER="eqsel;cc" ..

    $EQSEL_FLAGS may hold the flags of `eqsel opt` that steer the optimizer, --instrument for a
    training build, --verbose for a line on each file and changed branch, --report FOLDER, and
    --off to run the compiler alone.
    """
    settings = read_settings()
    try:
        steps, note = steps_to_improve(compiler, settings.uses_profile or settings.is_off)
        log_call(compiler, (step.output for step in steps), note)
        if settings.is_off or not steps:
            if note and not settings.is_off:
                _decline(note)
            _become(compiler)
    except OSError as error:
        raise InputError(f"cannot run the compiler: {error.strerror}", compiler[0]) from None

    products = {file for step in steps for file in step.products().values()}
    sources = [step.source for step in steps if step.is_compile]
    folder = ReportFolder(settings.report, steps) if settings.report else None
    reports = set(folder.paths.values()) if folder else set()
    refuse_overwriting(
        [("the compiler", file) for file in products] + [("--report", file) for file in reports],
        chain([("a source file", file) for file in sources], files_read(settings.template.options)),
    )
    for file in reports:
        make_parent(file)
    told: dict[str, Outcome] = {}
    reasons = [""]

    def tell(source: str, outcome: Outcome) -> None:
        told[source] = outcome
        settings.tell(source, outcome)

    def decline(reason: str) -> None:
        reasons.append(reason)
        _decline(reason)

    with unwinding_on_signals():
        if code := subprocess.call(compiler, close_fds=False):
            sys.exit(code if code > 0 else 128 - code)
        try:
            with closing(Runner(local_executor(1), settings.use_cache)) as runner:
                needs_lines = settings.verbose or bool(folder)
                Improver(settings.template, runner, tell, decline, needs_lines).improve(steps)
        except (StepError, OSError) as error:
            reasons.append(str(error))
            say(f"warning: kept the compiler's output: {error}")
        except BaseException:
            # Left in place, the outputs would look up to date and never be optimized.
            for step in steps:
                if os.path.isfile(step.output):
                    os.unlink(step.output)
            raise
    if folder:
        folder.write(told, reasons[-1], settings.template.options)


def _decline(reason: str) -> None:
    say(f"note: not optimized by eqsel: {reason}")


def _become(compiler: tuple[str, ...]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(compiler[0], compiler)
