"""Excerpts of a module, with the code generator that compiles them: eqsel's own, or a clang's."""

from __future__ import annotations

import platform
import re
import subprocess
from weakref import WeakKeyDictionary

from eqsel.backend.codegen import Machine, machine_for
from eqsel.ir.text.dialects import LLVM_MAJOR, Clang, to_dialect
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


def assembly_by_clang(module_text: str, machine: Machine, clang: Clang) -> str | None:
    """None if it fails. Each function's attributes name its CPU."""
    flags = [f"--target={machine.triple}", f"-O{machine.level}"]
    flags += ["-fPIC" if machine.position_independent else "-fno-pic"]
    flags += ["-Xclang", f"-mcmodel={machine.code_model}", "-Xclang", "-disable-llvm-passes"]
    flags += [f"-mabi={abi}" for abi in re.findall(r'!"target-abi", !"(\w+)"', module_text)]
    done = subprocess.run(
        [clang.path, "--no-default-config", *flags, "-fno-verbose-asm", "-S", "-xir", "-", "-o-"],
        input=to_dialect(module_text, clang.version).encode(),
        capture_output=True,
    )
    return None if done.returncode else done.stdout.decode(errors="replace")
