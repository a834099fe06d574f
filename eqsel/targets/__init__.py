"""CPU models, as data."""

from eqsel.targets.cost import Cost
from eqsel.targets.model import CANONICAL, CpuModel
from eqsel.targets.select import load_model

__all__ = ["CANONICAL", "Cost", "CpuModel", "load_model"]
