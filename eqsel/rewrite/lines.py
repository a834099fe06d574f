"""Give rewrites their places in the source."""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.text.lexing import local_names
from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Function, Module
from eqsel.rewrite.results import Rewrite


def locate(rewrites: Sequence[Rewrite], module: Module, bodies: Sequence[Function]) -> None:
    """Each takes the first line that its values have, in any of a function's `bodies`."""
    defined = [{each.name: each for each in body.instructions()} for body in bodies]
    for rewrite in (each for each in rewrites if not each.line):
        names = local_names(rewrite.value)
        lines = (source_line(module, body[n]) for n in names for body in defined if n in body)
        rewrite.file, rewrite.line = next((each for each in lines if each[1]), (None, None))
