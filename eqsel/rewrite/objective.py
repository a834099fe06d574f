"""What to minimize in a function."""

from __future__ import annotations

from eqsel.ir.text.module import Function, Module
from eqsel.options import Options


def objective_of(module: Module, function: Function, options: Options) -> str:
    """`--objective` decides if it is given, and else the function's attributes."""
    wants_size = not {"optsize", "minsize"}.isdisjoint(module.attributes(function))
    return options.objective or ("size" if wants_size else "speed")


def optimizes_for_size(module: Module, function: Function, options: Options) -> bool:
    return objective_of(module, function, options) == "size"
