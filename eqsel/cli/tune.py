"""`eqsel tune`."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from eqsel.build.tuning.cycle import Cycle, Result
from eqsel.build.tuning.products import SCRATCH_PREFIX
from eqsel.build.tuning.project import Project, Recipe
from eqsel.cli.common import check_outputs, reject_nan, say, unwinding_on_signals
from eqsel.cli.flags import read_settings
from eqsel.errors import InputError
from eqsel.files import STREAM, is_stream, make_parent, write_output
from eqsel.profile.choices import Choices
from eqsel.profile.reader import parse_profile
from eqsel.report.hotspots.outlook import WORTHWHILE, outlook_of, penalty_model, uninstrumented_note
from eqsel.report.names import printable


def _not_blank(_: click.Context, __: click.Parameter, line: str | None) -> str | None:
    if line is not None and not line.strip():
        raise click.BadParameter("the command is empty")
    return line


def _shell_option(name: str, help: str, required: bool = False) -> click.Option:
    return click.Option([name], metavar="CMD", help=help, required=required, callback=_not_blank)


@click.command(
    "tune",
    params=[
        _shell_option("--build", "Rebuilds everything, compiling with `eqsel cc`.", required=True),
        _shell_option("--run", "Runs the program on typical input. It is timed.", required=True),
        _shell_option("--train", "Runs it to record the profile.  [default: as --run]"),
        _shell_option("--check", "Must succeed on each build that is kept."),
    ],
)
@click.option("-o", "--output", metavar="PROFILE", required=True, help="The profile to write.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, 1e7),
    metavar="SECONDS",
    default=300,
    show_default=True,
    callback=reject_nan,
    help="Try other forms only as long as the whole command can end within this time.",
)
@click.option(
    "--together",
    is_flag=True,
    help="Time two builds at once on one core: more precise, if the runs can share their files.",
)
@click.option("--anyway", is_flag=True, help="Go on even if the profile promises no gain.")
@click.option("--wall-clock", is_flag=True, help="Compare elapsed time instead of CPU time.")
@click.option(
    "--watch",
    metavar="FOLDER",
    multiple=True,
    help="Another folder into which the build puts programs or libraries.",
)
def command(
    build: str,
    run: str,
    train: str | None,
    check: str | None,
    output: str,
    time_limit: float,
    together: bool,
    anyway: bool,
    wall_clock: bool,
    watch: tuple[str, ...],
) -> None:
    """Profile a program, optimize it, and keep the choices that measure faster.

    \b
        eqsel tune --build 'make -B CC="eqsel cc clang-22"' --run './app input' -o app.eqprof

    It leaves the best build in place. `--profile PROFILE` in $EQSEL_FLAGS makes it again.
    """
    if together and wall_clock:
        raise click.UsageError("--together compares CPU time, so cannot go with --wall-clock")
    settings = read_settings()
    if settings.uses_profile or settings.is_off:
        cause = "take out --profile, --instrument and --off, which `eqsel tune` sets itself"
        raise InputError(cause, "EQSEL_FLAGS")
    _check_output(output)
    flags, start = os.environ.get("EQSEL_FLAGS", ""), time.monotonic()
    recipe = Recipe(build, run, train or run, check, flags, watch, together, wall_clock)

    def progress(message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        say(f"[{minutes}:{seconds:02}] " + "\n".join(map(printable, message.splitlines())))

    with unwinding_on_signals(), TemporaryDirectory(prefix=SCRATCH_PREFIX) as scratch:
        project = Project(recipe, Path(scratch), progress)
        try:
            is_worth_it = cache(partial(_tell_outlook, project, settings.options.cpu, progress))
            result = Cycle(project, time_limit, progress).run(lambda: is_worth_it() or anyway)
            _check_output(output)  # the build may have made this file, or removed its folder
            write_output(output, project.profile(result.best.choices))
        except BaseException as error:
            project.abandon()
            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                raise InputError(str(error.strerror), error.filename or "") from None
            raise
    again = f"{flags} --profile {shlex.quote(os.path.abspath(output))}".lstrip()
    click.echo(_summary(result, "elapsed" if wall_clock else "CPU", is_worth_it() or anyway))
    click.echo(f"To make it again, build with EQSEL_FLAGS={shlex.quote(again)}")


def _tell_outlook(project: Project, cpu: str | None, say: Callable[[str], None]) -> bool:
    """Returns whether there may be something to gain."""
    profile = parse_profile(project.profile(Choices()))
    if outlook := outlook_of(profile, penalty_model(cpu).mispredict_penalty):
        say(str(outlook))
    if note := uninstrumented_note(profile.uninstrumented or project.uninstrumented):
        say(f"note: {note}")
    return not outlook or outlook.reachable >= WORTHWHILE


def _check_output(path: str) -> None:
    if path == STREAM or is_stream(path):
        raise InputError("-o needs the name of a file")
    check_outputs({"-o": path}, ())
    make_parent(path)
    if os.path.isfile(path):
        with click.open_file(path, "rb", lazy=True) as file:
            if (start := file.read(32)) and b"eqsel-profile" not in start:
                raise InputError("-o would overwrite a file that is not a profile", path)
    elif not os.access(os.path.dirname(path) or os.curdir, os.W_OK):
        raise InputError("cannot write in its folder", path)


def _summary(result: Result, clock: str, has_tried: bool) -> str:
    choices, found = result.best.choices, result.speedup
    if not choices.is_plain:
        lines = [f"Speed-up over the plain build, in {clock} time: {found}."]
        lines += [f"Timing overruled {len(choices.forced)} of the model's choices."] * bool(
            choices.forced
        )
    elif not has_tried:
        lines = ["No speed-up to expect, so none was tried: --anyway goes on regardless."]
    elif found:
        lines = [f"No speed-up: against the plain build, eqsel's best measured {found}."]
    elif result.is_rejected:
        lines = ["No speed-up: the optimized build does not pass --check."]
    else:
        lines = ["No speed-up: eqsel found nothing to change that makes this program faster."]
    if result.is_rejected:
        lines.append("A build failed --check, and was not kept: its output is above.")
    if not result.has_trial:
        lines.append("There was no time to try other forms than the model's.")
    if result.untried:
        lines.append(f"Hot decisions left untried at the time limit: {result.untried}.")
    lines.append(f"The {'plain' if choices.is_plain else 'tuned'} build is in place.")
    return "\n".join(lines)
