"""`eqsel cc`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import closing
from itertools import chain
from typing import NoReturn

import click

from eqsel.batch.jobs import Outcome
from eqsel.batch.runner import Runner, local_executor
from eqsel.batch.settings import files_read
from eqsel.build.ccache import refuse_blind_ccache
from eqsel.build.launcher import Improver, StepError, steps_to_improve
from eqsel.cli import main as eqsel
from eqsel.cli.build_flags import read_settings
from eqsel.cli.common import say, unwinding_on_signals
from eqsel.errors import InputError
from eqsel.files import make_parent, refuse_overwriting
from eqsel.report.folder import ReportFolder


@click.command("cc", context_settings={"allow_interspersed_args": False})
@click.option("--identify", is_flag=True, help="Print a hash of all that steers eqsel, for ccache.")
@click.argument("compiler", metavar="CLANG [ARGUMENT]...", nargs=-1, required=True)
def command(compiler: tuple[str, ...], identify: bool) -> None:
    """Run a clang 22 command, with eqsel between its optimizer and back end.

    \b
        make CC="eqsel cc clang-22"
        cmake -DCMAKE_C_COMPILER=clang-22 -DCMAKE_C_COMPILER_LAUNCHER="eqsel;cc" ..

    $EQSEL_FLAGS may hold the flags of `eqsel opt` that steer the optimizer, --instrument for a
    training build, --verbose for a line on each file and changed branch, and --report FOLDER.
    """
    settings = read_settings()
    if identify:
        click.echo(settings.identity(compiler[0]))
        return
    try:
        steps, note = steps_to_improve(compiler, settings.uses_profile)
        if not steps:
            if note:
                _decline(note)
            _become(compiler)
    except OSError as error:
        raise InputError(f"cannot run the compiler: {error.strerror}", compiler[0]) from None

    refuse_blind_ccache()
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


def main() -> None:
    """`eqsel-cc`, for tools that take one word."""
    eqsel(["cc", *sys.argv[1:]], prog_name="eqsel")


def _decline(reason: str) -> None:
    say(f"note: not optimized by eqsel: {reason}")


def _become(compiler: tuple[str, ...]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(compiler[0], compiler)
