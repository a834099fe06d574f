"""Build IR as it stands into a program for any of the three architectures, and run it."""

import platform
import re

import pytest
from commands import needs_to_run, run

from eqsel.targets.select import load_model

CPUS = [
    pytest.param(cpu, marks=needs_to_run(architecture, "llc-22", "llvm-link-22"))
    for cpu, architecture in (
        ("x86-64", "x86_64"),
        ("neoverse-v2", "aarch64"),
        ("sifive-p670", "riscv64"),
    )
]
# In the place of each function's own CPU and features, which qemu may lack.
_FEATURES = {"riscv64": ["-mattr=+m,+a,+f,+d,+c", "-target-abi=lp64d"]}


def run_program(folder, cpu, modules, main, *flags):
    """Link the texts in `modules`, which only the back end sees, with the C file `main`."""
    triple = load_model(cpu).triple
    architecture = triple.partition("-")[0]
    paths = [folder / f"{index}.ll" for index in range(len(modules))]
    for path, text in zip(paths, modules, strict=True):
        path.write_text(re.sub(r'"target-(cpu|features)"="[^"]*"', "", text))
    linked = run("llvm-link-22", *paths, check=0).stdout
    settings = "-O2", "-filetype=obj", *_FEATURES.get(architecture, ())
    run("llc-22", *settings, "-o", folder / "ir.o", stdin=linked, check=0)
    compiler = "clang-22", f"--target={architecture}-linux-gnu", "-O1", "-static", "-fuse-ld=lld"
    run(*compiler, *flags, main, folder / "ir.o", "-o", folder / "program", check=0)
    emulator = [f"qemu-{architecture}"] * (architecture != platform.machine())
    return run(*emulator, folder / "program")
