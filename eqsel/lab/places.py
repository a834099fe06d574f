"""Where in a module, and in its source, something was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Function, Module


class Place(NamedTuple):
    function: str
    value: str = ""
    file: str | None = None
    line: int | None = None


def place_of(module: Module, function: Function, values: Sequence[str]) -> Place:
    """Of the first value. If that has no line, the next one that has lends it."""
    defined = {each.name: each for each in function.instructions() if each.name in values}
    lines = (source_line(module, defined[name]) for name in values)
    return Place(function.name, values[0], *next(filter(all, lines), (None, None)))
