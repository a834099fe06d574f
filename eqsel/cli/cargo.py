"""`eqsel cargo`."""

from __future__ import annotations

import os

import click

from eqsel.build.cargo import cargo_environment
from eqsel.build.commands import become
from eqsel.build.settings import set_up
from eqsel.build.tuning.calls import log_call
from eqsel.cli.flags import read_settings
from eqsel.ir.text.dialects import LLVM_MAJOR


@click.command(
    "cargo", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True}
)
@click.option(
    "--clang", default=f"clang-{LLVM_MAJOR}", show_default=True, help="The clang to link with."
)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...], clang: str) -> None:
    """Run cargo, with eqsel as LLVM's last pass.

    \b
        eqsel cargo build --release

    $EQSEL_FLAGS is as for `eqsel cc`. cargo rebuilds when it, or the profile, changes.
    """
    settings = read_settings()
    log_call([], False)
    # Debug info can steer rustc, so a training build and the final one both have it.
    needs_lines = settings.uses_profile or settings.explains
    os.environ.update(cargo_environment(arguments, clang, set_up(settings, [clang]), needs_lines))
    become(["cargo", *arguments])
