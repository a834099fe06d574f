"""One function on its way through the expression pipeline."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from eqsel.ir.slices import Site
from eqsel.ir.text.module import Function, Module
from eqsel.options import Options
from eqsel.rewrite.budget import Budget, function_budget
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.profile.heat import Heat
    from eqsel.rewrite.explore import Exploration


@dataclass(eq=False)
class Work:
    function: Function
    result: FunctionResult
    model: CpuModel
    objective: str
    # The bodies that a change must beat. The first stays, so that small losses cannot add up.
    baselines: tuple[Function, ...]
    heat: Heat | None = None  # None if no profile knows the function
    shares: bool = True  # whether a slice of its hot code may have several roots
    unconfirmed: list[Rewrite] = field(default_factory=list)  # that `function` has had already
    sites: list[tuple[Site, Exploration]] = field(default_factory=list, init=False)

    @cached_property
    def size(self) -> int:
        return count_instructions(self.function)

    @cached_property
    def budget(self) -> Budget:
        return function_budget(self.size)

    @property
    def goes_by_the_model(self) -> bool:
        """If not, a user's function ranks its forms, and the back end checks only their safety."""
        return all(each.weights.is_the_models for _, each in self.sites)

    @property
    def is_timed(self) -> bool:
        """Whether it is judged by the cycles of a profiled run."""
        return bool(self.heat) and self.objective != "size" and not self.model.is_canonical


def count_instructions(function: Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def objective_of(module: Module, function: Function, options: Options) -> str:
    """`--objective` decides if it is given, and else the function's attributes."""
    wants_size = not {"optsize", "minsize"}.isdisjoint(module.attributes(function))
    return options.objective or ("size" if wants_size else "speed")


def optimizes_for_size(module: Module, function: Function, options: Options) -> bool:
    return objective_of(module, function, options) == "size"
