"""Excerpts of a module, with the code generator that compiles them for a CPU."""

from __future__ import annotations

import platform
from weakref import WeakKeyDictionary

from eqsel.backend.codegen import Machine, machine_for
from eqsel.ir.text.dialects import LLVM_MAJOR
from eqsel.ir.text.excerpt import Cutter
from eqsel.ir.text.module import Module
from eqsel.targets.model import CpuModel, architecture_of


class Excerpts(Cutter):
    """Cuts functions out of one module. Get one from `excerpts_of`."""

    def __init__(self, module: Module, model: CpuModel) -> None:
        foreign = architecture_of(module.triple) != model.architecture
        # llvmlite can parse inline assembly only for the machine that it runs on.
        keeps_asm = not foreign and architecture_of(platform.machine()) == model.architecture
        self._triple = model.triple if foreign else module.triple
        super().__init__(module, foreign, keeps_asm)
        self._machine = machine_for(module, self._triple, "")
        if module.clang and module.clang.version != LLVM_MAJOR and not foreign:
            self._machine = self._machine._replace(clang=module.clang)

    def machine(self, model: CpuModel) -> Machine:
        return self._machine._replace(cpu=model.cpu)


_known: WeakKeyDictionary[Module, dict[tuple[str, int], Excerpts]] = WeakKeyDictionary()


def excerpts_of(module: Module, model: CpuModel) -> Excerpts:
    known = _known.setdefault(module, {})
    if (key := (model.triple, module.codegen_level)) not in known:
        known[key] = Excerpts(module, model)
    return known[key]
