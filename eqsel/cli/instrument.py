"""`eqsel instrument`."""

from __future__ import annotations

import click

from eqsel.cli.common import load_module, output_option, say
from eqsel.files import write_output


@click.command("instrument")
@click.argument("source", metavar="INPUT")
@output_option
def command(source: str, output: str | None) -> None:
    """Make a module measure how predictable its conditions are.

    The program built from OUTPUT appends to $EQSEL_PROFILE_FILE (or default.eqprof) when it
    exits. Give that file, and the same INPUT, to `eqsel opt --profile`.
    """
    from eqsel.ir.text.reader import normalize
    from eqsel.profile.instrument import instrument_module

    module = load_module(source)
    watched = instrument_module(module)
    write_output(output, normalize(module.text(), module.name))
    say(f"{module.name}: watching {watched} condition{'s' * (watched != 1)}")
