"""Compile with a clang of another version, whose back end makes other choices than eqsel's own."""

from __future__ import annotations

import re
import subprocess

from eqsel.backend.codegen import Machine
from eqsel.ir.text.dialects import Clang, to_dialect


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
