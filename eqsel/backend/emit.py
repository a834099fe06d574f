"""Compile a whole module to assembly or an object file."""

from __future__ import annotations

from typing import Literal

from eqsel.backend.codegen import generate, machine_for
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.module import Module
from eqsel.targets.model import architecture_of
from eqsel.targets.select import model_for


def emit(
    module_text: str, kind: Literal["asm", "obj"], cpu: str | None = None, level: int = 2
) -> bytes:
    """What `llc` gives. `cpu` applies to the functions that name none of their own."""
    module = Module(module_text)
    triple, module.codegen_level = module.triple, level
    model, _ = model_for(cpu, triple, {})
    if triple and model.triple and architecture_of(triple) != model.architecture:
        raise InputError(f"cannot compile a module for {triple} with --cpu {cpu}")
    if not (triple := triple or model.triple):
        raise InputError("cannot compile a module that has no target triple; name a CPU with --cpu")
    machine = machine_for(module, triple, model.cpu)
    try:
        return isolated(generate, module_text, machine, kind)
    except BackEndError as error:
        raise InputError(f"cannot compile for {triple}: {error}") from None
