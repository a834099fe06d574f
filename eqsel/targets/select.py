"""Choose the model for a name, a file or a function."""

from __future__ import annotations

from collections.abc import Mapping

from eqsel.errors import InputError, near_names
from eqsel.targets.files import shipped_model, shipped_names
from eqsel.targets.model import CANONICAL, CpuModel, architecture_of


def load_model(name: str) -> CpuModel:
    if name == "canonical":
        return CANONICAL
    if name not in shipped_names():
        raise InputError(f"unknown CPU `{name}`; {near_names(name, shipped_names())}")
    return shipped_model(name)


def model_for(cpu: str | None, triple: str, attributes: Mapping[str, str]) -> tuple[CpuModel, str]:
    if cpu:
        return load_model(cpu), ""
    if attributes.get("target-cpu") in shipped_names():
        return load_model(attributes["target-cpu"]), ""
    defaults = {"x86_64": "x86-64", "aarch64": "kryo", "riscv64": "sifive-p670"}
    return load_model(defaults.get(architecture_of(triple), "canonical")), ""


def describes_architecture(attributes: Mapping[str, str], architecture: str) -> bool:
    cpu = attributes.get("target-cpu", "")
    return cpu in shipped_names() and load_model(cpu).architecture == architecture
