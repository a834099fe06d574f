"""One function on its way through the expression pipeline."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eqsel.ir.slices import Site
from eqsel.ir.slicing import SMALL_FUNCTION
from eqsel.ir.text.module import Function
from eqsel.rewrite.results import FunctionResult
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement
    from eqsel.profile.heat import Heat
    from eqsel.rewrite.explore import Exploration


@dataclass(eq=False)
class Work:
    function: Function
    result: FunctionResult
    model: CpuModel
    objective: str
    size: int
    heat: Heat | None = None  # None if no profile knows the function
    shares: bool = True  # whether a slice of its hot code may have several roots
    sites: list[tuple[Site, Exploration]] = field(default_factory=list)
    first_code: Measurement | None = None  # before any change, so that small losses cannot add up

    @property
    def is_timed(self) -> bool:
        """Whether it is judged by the cycles of a profiled run."""
        return bool(self.heat) and self.objective != "size" and not self.model.is_canonical

    @property
    def is_small(self) -> bool:
        """Small functions are compiled whole for each candidate; in others, only the slice is."""
        return self.size <= SMALL_FUNCTION


def count_instructions(function: Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)
