"""`EQSEL_FLAGS`, which steers `eqsel cc` and `eqsel cargo`."""

from __future__ import annotations

import hashlib
import os
import shlex
from dataclasses import dataclass

import click

from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Job, Limits, Outcome
from eqsel.build.clang import program_stamp
from eqsel.cli.common import optimizer_options, say, warn_if_unmatched, worker_options
from eqsel.errors import InputError
from eqsel.files import STREAM
from eqsel.options import Options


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

    @property
    def explains(self) -> bool:
        return self.verbose or bool(self.report)

    def identity(self, compiler: str) -> str:
        """For other tools' caches: equal only where a build would write the same files."""
        described = (self, Cache().key(self.template), program_stamp(compiler))
        return hashlib.sha256(repr(described).encode()).hexdigest()[:32]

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
            from eqsel.report.document import file_report
            from eqsel.report.summary import changed_branches, describe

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
