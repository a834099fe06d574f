"""`eqsel flags`, and the flags that it shares with `EQSEL_FLAGS`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from eqsel.batch.jobs import Limits
from eqsel.build.commands import pass_over
from eqsel.build.compilers import linker_obstacle, lld_of
from eqsel.build.settings import Settings, set_up
from eqsel.build.tuning.calls import TUNE_LOG, log_call
from eqsel.cli.common import optimizer_options, worker_options
from eqsel.errors import InputError
from eqsel.files import STREAM
from eqsel.options import Options


@click.command("EQSEL_FLAGS", add_help_option=False)
@optimizer_options()
@click.option("--instrument", is_flag=True, help="Build a program that records a profile.")
@click.option("--off", is_flag=True, help="Leave the compiler alone.")
@click.option("--strict", is_flag=True, help="Fail on a stale profile, or on code passed over.")
@click.option("-v", "--verbose", is_flag=True, help="Print a line on each file and changed branch.")
@click.option(
    "--report",
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Write a report on each file, for `eqsel hotspots`.",
)
@click.option("--trial", hidden=True)
@worker_options
def _flags(
    options: Options,
    instrument: bool,
    off: bool,
    strict: bool,
    verbose: bool,
    report: str | None,
    trial: str | None,
    no_cache: bool,
    limits: Limits,
) -> Settings:
    if instrument and options.profile:
        raise click.UsageError("--instrument and --profile belong to different builds")
    if report in ("", STREAM):
        raise click.UsageError("--report needs the name of a folder")
    report = os.path.abspath(report) if report and not instrument else None
    return Settings(options, limits, instrument, not no_cache, verbose, report, strict, off, trial)


def _parsed(words: list[str]) -> Settings:
    settings: Settings = _flags.invoke(_flags.make_context("EQSEL_FLAGS", words))
    return settings


def read_settings(more: Sequence[str] = ()) -> Settings:
    """Those of `EQSEL_FLAGS`, and then of `more`."""
    try:
        settings = _parsed(list(words := shlex.split(os.environ.get("EQSEL_FLAGS", ""))))
    except click.UsageError as error:
        raise InputError(error.format_message(), "EQSEL_FLAGS") from None
    except ValueError as error:
        raise InputError(str(error), "EQSEL_FLAGS") from None
    try:
        return _parsed([*words, *more]) if more else settings
    except click.UsageError as error:
        raise click.UsageError(error.format_message()) from None


class _WithSharedHelp(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = (each.get_help_record(ctx) for each in (*self.get_params(ctx), *_flags.params))
        with formatter.section("Options"):
            formatter.write_dl(list(filter(None, records)))


@click.command("flags", cls=_WithSharedHelp, context_settings={"ignore_unknown_options": True})
@click.option("--link", is_flag=True, help="Print the linker's flags, which LTO needs.")
@click.argument("words", metavar="COMPILER [FLAG]...", nargs=-1, required=True)
def command(words: tuple[str, ...], link: bool) -> None:
    """Print the flags that make clang run eqsel, for any build system.

    \b
        make CC=clang-22 CFLAGS="-O2 $(eqsel flags clang-22 --profile app.eqprof)"

    They change whenever the settings or the profile do. Flags in $EQSEL_FLAGS count too.
    """
    compiler, *flags = words
    if compiler.startswith("-"):
        raise click.UsageError("name the compiler first, as in `eqsel flags clang-22 --instrument`")
    settings = read_settings(flags)
    setup = set_up(settings, [compiler], is_lasting=TUNE_LOG not in os.environ)
    log_call([], False)
    obstacle, printed = setup.obstacle, setup.for_compiler()
    if link:
        printed = ["-fuse-ld=lld", *setup.link_flags]
    if link and setup.library:
        obstacle = linker_obstacle(lld_of([compiler]), Path(setup.library))
    if obstacle:
        pass_over(obstacle, "warning", settings.is_strict)
    click.echo(os.fsencode("" if obstacle else shlex.join(printed)))
