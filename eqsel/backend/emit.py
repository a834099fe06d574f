"""Compile a whole module to assembly or an object file."""

from __future__ import annotations

import re
from typing import Literal

from eqsel.backend.codegen import Machine, generate, machine_for, object_format
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.text.declarations import has_thread_locals
from eqsel.ir.text.module import Module
from eqsel.ir.text.startup import with_init_arrays
from eqsel.targets.model import architecture_of
from eqsel.targets.select import model_for

# Systems whose thread-local variables need a setting of the back end that llvmlite lacks.
_OTHER_TLS = re.compile(r"android(?!29|[3-9]\d)|riscv.*android|fuchsia|openbsd|cyg|ohos|liteos")


def emit(text: str, kind: Literal["asm", "obj"], cpu: str | None = None, level: int = 2) -> bytes:
    """What `llc` gives. `cpu` applies to the functions that name none of their own."""
    module = Module(text)
    triple, module.codegen_level = module.triple, level
    model, _ = model_for(cpu, triple, {})
    if triple and model.triple and architecture_of(triple) != model.architecture:
        raise InputError(f"cannot compile a module for {triple} with --cpu {cpu}")
    if not (triple := triple or model.triple):
        raise InputError("cannot compile a module that has no target triple; name a CPU with --cpu")
    machine = machine_for(module, triple, model.cpu)
    if machine.code_model == "tiny":
        raise _beyond(machine, "the tiny code model")
    if _OTHER_TLS.search(triple) and has_thread_locals(text):
        raise _beyond(machine, "thread-local variables")
    if object_format(triple) == "ELF":
        text = with_init_arrays(text)  # llvmlite would write `.ctors`, which lld never runs
    try:
        return isolated(generate, text, machine, kind)
    except BackEndError as error:
        if "have an asm parser" in str(error):
            raise _beyond(machine, "inline assembly") from None
        raise InputError(f"cannot compile for {triple}: {error}") from None


def _beyond(machine: Machine, feature: str) -> InputError:
    return InputError(
        f"the embedded back end cannot compile {feature} for {machine.triple};"
        " write IR, and give that to llc"
    )
