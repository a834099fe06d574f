"""`eqsel profile`."""

from __future__ import annotations

import click

from eqsel.cli.common import check_outputs, output_option
from eqsel.files import display_name, make_parent, read_bytes, write_output


@click.group("profile")
def command() -> None:
    """Work with the profiles that instrumented programs write."""


def _split_weights(
    _: click.Context, __: click.Parameter, values: tuple[str, ...]
) -> list[tuple[str, float]]:
    found = []
    for value in values:
        number, _comma, path = value.partition(",")
        try:
            weight = float(number)
        except ValueError:
            weight = 0
        if not path or not 0 < weight < float("inf"):
            raise click.BadParameter(f"'{value}' is not a number above 0, a comma and a file")
        found.append((path, weight))
    return found


@command.command()
@click.argument("sources", metavar="[PROFILE]...", nargs=-1)
@click.option(
    "--weighted-input",
    "weighted",
    metavar="WEIGHT,PROFILE",
    multiple=True,
    callback=_split_weights,
    help="Add a profile whose counts are multiplied by WEIGHT, such as 3 or 0.5.",
)
@output_option
def merge(sources: tuple[str, ...], weighted: list[tuple[str, float]], output: str | None) -> None:
    """Add profiles up, into one with a line for each condition, sorted.

    OUTPUT may be one of the inputs: it is replaced once all of them have been read.
    """
    from eqsel.profile.merge import merge

    inputs = [*((path, 1.0) for path in sources), *weighted]
    if not inputs:
        raise click.UsageError("name at least one profile")
    check_outputs({"-o": output}, [])
    text = merge((display_name(path), read_bytes(path), weight) for path, weight in inputs)
    if output:
        make_parent(output)
    write_output(output, text)
