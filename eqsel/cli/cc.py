"""`eqsel cc`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

import click

from eqsel.batch.jobs import Outcome
from eqsel.batch.runner import Runner
from eqsel.batch.settings import files_read
from eqsel.build import server
from eqsel.build.caller import Bereaved, Caller
from eqsel.build.ccache import refuse_blind_ccache
from eqsel.build.clang import WITH_LOCATIONS, with_flags
from eqsel.build.launcher import Improver
from eqsel.build.plan import Plan, plan_for
from eqsel.build.rebuild import StepError
from eqsel.build.tuning.calls import log_call
from eqsel.cli import main as eqsel
from eqsel.cli.build_flags import Settings, read_settings
from eqsel.cli.common import say, unwinding_on_signals
from eqsel.errors import InputError
from eqsel.files import make_parent, refuse_overwriting

if TYPE_CHECKING:
    from eqsel.report.folder import ReportFolder


@click.command("cc", context_settings={"allow_interspersed_args": False})
@click.option("--identify", is_flag=True, help="Print a hash of all that steers eqsel, for ccache.")
@click.option("--distribute", type=(int, str), hidden=True)  # how lld calls it, for ThinLTO
@click.option("--resume", hidden=True)  # the scratch folder of a server that died
@click.argument("compiler", metavar="CLANG [ARGUMENT]...", nargs=-1, required=True)
@click.pass_obj
def command(
    client: Caller | None,
    compiler: tuple[str, ...],
    identify: bool,
    distribute: tuple[int, str] | None,
    resume: str | None,
) -> None:
    """Run a clang command, with eqsel between its optimizer and back end.

    \b
        make CC="eqsel cc clang-22"
        cmake -DCMAKE_C_COMPILER=clang-22 -DCMAKE_C_COMPILER_LAUNCHER="eqsel;cc" ..

    $EQSEL_FLAGS may hold the flags of `eqsel opt` that steer the optimizer, --instrument for a
    training build, --verbose for a line on each file and changed branch, --report FOLDER, and
    --off to run the compiler alone.
    """
    if distribute:
        from eqsel.build.lto import thin

        sys.exit(0 if thin.distribute(*distribute, compiler[0]) else 1)
    settings = read_settings()
    if identify:
        is_fresh = settings.report or not settings.use_cache  # a hit would do neither
        click.echo(os.urandom(16).hex() if is_fresh else settings.identity(compiler[0]))
        return
    # A server that has removed its scratch folder may have removed the outputs too.
    caller = client or (Bereaved(resume) if resume and os.path.isdir(resume) else Caller())
    try:
        plan = plan_for(compiler, settings.uses_profile or settings.is_off)
        log_call(compiler, (step.output for step in plan.steps), plan.note)
        if plan.steps:
            refuse_blind_ccache(caller.parent)
        if settings.is_off:
            caller.become(compiler)
        if not plan.steps:
            if plan.note:
                _decline(plan.note)
            needs_lines = settings.explains or settings.template.action == "instrument"
            caller.become(
                with_flags(compiler, [WITH_LOCATIONS] * (needs_lines and plan.lacks_lines))
            )
    except OSError as error:
        raise InputError(f"cannot run the compiler: {error.strerror}", compiler[0]) from None
    _carry_out(plan, compiler, settings, caller)


def _carry_out(plan: Plan, compiler: Sequence[str], settings: Settings, caller: Caller) -> None:
    folder = _checked_outputs(plan, settings)
    told: dict[str, Outcome] = {}
    reasons = [""]

    def tell(source: str, outcome: Outcome) -> None:
        told[source] = outcome
        settings.tell(source, outcome)

    def decline(reason: str) -> None:
        reasons.append(reason)
        _decline(reason)

    with (
        unwinding_on_signals(),
        caller.scratch() as scratch,
        caller.executor(settings.template.options) as executor,
    ):
        runner = Runner(executor, settings.use_cache)
        improver = Improver(
            *(plan, scratch, settings.template, runner, runner.cache),
            *(tell, decline, settings.explains),
        )
        caller.start(improver.command(compiler), scratch)
        try:
            improver.work_ahead(lambda patience: caller.exit_code(patience) is None)
            if not (code := caller.exit_code()):
                improver.improve()
        except (StepError, OSError) as error:
            code = caller.exit_code()
            reasons.append(str(error))
            say(f"warning: kept the compiler's output: {error}")
        except BaseException:
            # Left in place, the outputs would look up to date and never be optimized.
            for step in plan.steps:
                if os.path.isfile(step.output):
                    os.unlink(step.output)
            raise
    if code:
        sys.exit(code)
    if folder and (told or reasons[-1]):  # ThinLTO's jobs have written their own
        folder.write(told, reasons[-1], settings.template.options)


def _checked_outputs(plan: Plan, settings: Settings) -> ReportFolder | None:
    """Refuse a command that would write over what it reads, and make room for the reports."""
    folder = None
    if settings.report:
        from eqsel.report.folder import ReportFolder

        folder = ReportFolder(settings.report, plan.units)
    reports = set(folder.paths.values()) if folder else set()
    products = {file for step in plan.steps for file in step.products().values()}
    sources = [("a source file", step.source) for step in plan.steps if step.is_compile]
    refuse_overwriting(
        [("the compiler", file) for file in products] + [("--report", file) for file in reports],
        chain(sources, files_read(settings.template.options)),
    )
    for file in reports:
        make_parent(file)
    return folder


def serve(descriptor: int, slot: str, idle_seconds: float) -> None:
    """What the client starts."""

    def handle(compiler: Sequence[str], client: Caller) -> None:
        eqsel(["cc", *compiler], prog_name="eqsel", obj=client)

    server.serve(descriptor, slot, idle_seconds, handle)


def _decline(reason: str) -> None:
    say(f"note: not optimized by eqsel: {reason}")
