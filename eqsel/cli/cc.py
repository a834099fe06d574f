"""`eqsel cc`, for a compiler and settings that it has not met."""

from __future__ import annotations

import click

from eqsel.build import launcher
from eqsel.build.commands import Command
from eqsel.build.settings import set_up
from eqsel.build.setups import remember
from eqsel.cli.flags import read_settings


@click.command("cc", context_settings={"allow_interspersed_args": False})
@click.option("--identify", is_flag=True, help="Print a hash of all that steers eqsel, for ccache.")
@click.argument("words", metavar="CLANG [ARGUMENT]...", nargs=-1, required=True)
def command(words: tuple[str, ...], identify: bool) -> None:
    """Run a clang command, with eqsel as its last pass.

    \b
        make CC="eqsel cc clang-22"
        cmake -DCMAKE_C_COMPILER=clang-22 -DCMAKE_C_COMPILER_LAUNCHER="eqsel;cc" ..

    $EQSEL_FLAGS may hold the flags that `eqsel flags --help` lists, such as --instrument for a
    training build, and --profile FILE for the build after it.
    """
    given = Command(list(words))
    setup = set_up(read_settings(), given.compiler)
    if setup.severity == "note":  # a warning is of something that the user may mend at any time
        remember(given.compiler, setup)
    launcher.identify(setup) if identify else launcher.launch(given, setup)
