"""`eqsel cargo`."""

from __future__ import annotations

import os
import shlex

import click

from eqsel.batch.settings import check_options
from eqsel.build.cargo import cargo_environment
from eqsel.build.clang import LLVM_MAJOR
from eqsel.build.client import become
from eqsel.cli.build_flags import read_settings
from eqsel.errors import InputError
from eqsel.paths import cache_directory


@click.command(
    "cargo", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True}
)
@click.option(
    "--clang", default=f"clang-{LLVM_MAJOR}", show_default=True, help="The clang to link with."
)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...], clang: str) -> None:
    """Run cargo, with eqsel between LLVM's optimizer and back end.

    \b
        eqsel cargo build --release

    $EQSEL_FLAGS is as for `eqsel cc`. cargo rebuilds when it, or the profile, changes.
    """
    settings = read_settings()
    check_options(settings.template.options)
    # cargo runs rustc in other folders. Of two such flags, the later one counts.
    for flag, path in (("profile", settings.template.options.profile), ("report", settings.report)):
        if path and not os.path.isabs(path):
            os.environ["EQSEL_FLAGS"] += f" --{flag}={shlex.quote(os.path.abspath(path))}"
    folder = cache_directory().absolute() / "cargo" / read_settings().identity(clang)
    # Debug info can steer rustc, so a training build and the final one both have it.
    needs_lines = settings.uses_profile or settings.explains
    os.environ.update(cargo_environment(arguments, clang, folder, needs_lines))
    try:
        become(["cargo", *arguments])
    except OSError as error:
        raise InputError(f"cannot run it: {error.strerror}", "cargo") from None
