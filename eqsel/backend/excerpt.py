"""Excerpts of a module, with the code generator that compiles them for a CPU."""

from __future__ import annotations

import platform
from weakref import WeakKeyDictionary

from eqsel.backend.codegen import Machine
from eqsel.ir.module import Module
from eqsel.ir.text.excerpt import Cutter, is_position_independent
from eqsel.targets.model import CpuModel, architecture_of


class Excerpts(Cutter):
    """Cuts functions out of one module. Get one from `excerpts_of`."""

    def __init__(self, module: Module, model: CpuModel) -> None:
        foreign = architecture_of(module.triple) != model.architecture
        # llvmlite can parse inline assembly only for the machine that it runs on.
        keeps_asm = not foreign and architecture_of(platform.machine()) == model.architecture
        self._triple = model.triple if foreign else module.triple
        super().__init__(module, foreign, keeps_asm)
        self._position_independent = is_position_independent(module)

    def machine(self, model: CpuModel) -> Machine:
        return Machine(self._triple, model.cpu, self._position_independent)


_known: WeakKeyDictionary[Module, dict[str, Excerpts]] = WeakKeyDictionary()


def excerpts_of(module: Module, model: CpuModel) -> Excerpts:
    known = _known.setdefault(module, {})
    if model.triple not in known:
        known[model.triple] = Excerpts(module, model)
    return known[model.triple]
