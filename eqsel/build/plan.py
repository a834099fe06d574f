"""Decide what eqsel can do with a compiler's command."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from eqsel.build.clang import LLVM_MAJOR, Step, ask_driver
from eqsel.files import is_stream

# What autoconf, CMake and Meson compile to learn about the compiler.
_PROBE = re.compile(
    r"(^|/)(conftest|CMakeC(XX)?CompilerId|CMakeC(XX)?CompilerABI)\.(c|cc|cpp)$"
    r"|(^|/)(CMakeFiles/(CMakeScratch|CMakeTmp|cmTC_\w+\.dir)|meson-private)/"
)


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step] = ()  # none when the command is left to the compiler
    note: str = ""  # why it is, if that is news


def plan_for(command: Sequence[str], is_expected: bool) -> Plan:
    """A command without `-O` is news only where the user has asked for something: `is_expected`."""
    if any(word.startswith("@") and is_stream(word[1:]) for word in command):
        return Plan(note="its arguments can be read only once")
    if "-###" in command or any(_PROBE.search(word) for word in command if word[:1] != "-"):
        return Plan()
    version, steps = ask_driver(command)
    if version is None:
        optimizing = "-c" in command and any(word.startswith("-O") for word in command)
        return Plan(note=f"{command[0]} is not clang" if optimizing else "")
    compiles = [step for step in steps if step.optimizes]
    if is_expected and not compiles and any(step.makes_code for step in steps):
        return Plan(note="profiles are recorded and used only at -O1 or higher")
    if not compiles:
        return Plan()
    if version != LLVM_MAJOR:
        return Plan(note=f"it needs clang {LLVM_MAJOR}, and this is clang {version}")
    *firsts, last = steps
    if not all(step.is_compile for step in firsts) or not (last.is_compile or last.is_link):
        return Plan(note="the command has steps other than compiling and linking")
    if obstacle := next((step.obstacle for step in compiles if step.obstacle), ""):
        return Plan(note=obstacle)
    for step in [last] if last.is_link else compiles:
        is_special = os.path.exists(step.output) and not os.path.isfile(step.output)
        if step.output == "-" or is_special or is_stream(step.output):
            return Plan(note="" if step.output == os.devnull else "its output is not a file")
    return Plan(steps)
