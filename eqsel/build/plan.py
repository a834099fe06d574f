"""Decide what eqsel can do with a compiler's command."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsel.build.clang import LLVM_MAJOR, Step
from eqsel.build.driver import ask_driver
from eqsel.build.lto.link import has_bitcode, level_of, obstacle_to
from eqsel.files import is_stream

_OLDEST = 18
# What autoconf, CMake and Meson compile to learn about the compiler.
_PROBE = re.compile(
    r"(^|/)(conftest|CMakeC(XX)?CompilerId|CMakeC(XX)?CompilerABI)\.(c|cc|cpp)$"
    r"|(^|/)(CMakeFiles/(CMakeScratch|CMakeTmp|cmTC_\w+\.dir)|meson-private)/"
)


class Unit(NamedTuple):
    """A module that eqsel is to work on."""

    name: str
    output: str
    level: int


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step] = ()  # none when the command is left to the compiler
    note: str = ""  # why it is, if that is news
    lto_clang: str = ""  # for a link that does LTO, the compiler to use in it
    lacks_lines: bool = False  # it compiles for LTO, and nothing makes it track source lines
    dialect: int | None = None  # clang's version, if that is not LLVM_MAJOR

    @property
    def units(self) -> list[Unit]:
        last = self.steps[-1]
        if self.lto_clang:
            return [Unit(last.output, last.output, level_of(last))]
        # Objects that a command goes on to link have a new name each time, as do ThinLTO's.
        return [
            Unit(step.name, _lasting_name(last if last.is_link else step), step.codegen_level)
            for step in self.steps
            if step.optimizes
        ]


def _lasting_name(step: Step) -> str:
    return f"{step.name}.native.o" if step.output.endswith(".native.o") else step.output


def plan_for(command: Sequence[str], is_expected: bool) -> Plan:
    """A command without `-O` is news only where the user has asked for something: `is_expected`."""
    if any(word.startswith("@") and is_stream(word[1:]) for word in command):
        return Plan(note="its arguments can be read only once")
    if "-###" in command or any(_PROBE.search(word) for word in command if word[:1] != "-"):
        return Plan()
    version, steps, clang = ask_driver(command)
    if version is None:
        optimizing = "-c" in command and any(word.startswith("-O") for word in command)
        return Plan(note=f"{command[0]} is not clang" if optimizing else "")
    if not steps:
        return Plan()
    *firsts, last = steps
    compiles = [step for step in steps if step.optimizes]
    for_lto = [step for step in compiles if step.is_for_lto]
    lacks_lines = not all(step.tracks_lines for step in for_lto)
    links_bitcode = last.is_link and (bool(for_lto) or (not compiles and has_bitcode(last)))
    if not (level_of(last) if links_bitcode else compiles):
        is_news = is_expected and (links_bitcode or any(step.makes_code for step in steps))
        return Plan(note="profiles are recorded and used only at -O1 or higher" if is_news else "")
    if version < _OLDEST:
        return Plan(note=f"it needs clang {_OLDEST} or later, and this is clang {version}")
    if version != LLVM_MAJOR and (for_lto or links_bitcode):
        return Plan(note=f"for LTO it needs clang {LLVM_MAJOR}, and this is clang {version}")
    if for_lto and not links_bitcode:
        return Plan(lacks_lines=lacks_lines)
    if not all(step.is_compile for step in firsts) or not (last.is_compile or last.is_link):
        return Plan(note="the command has steps other than compiling and linking")
    if obstacle := next((step.obstacle for step in compiles if step.obstacle), ""):
        return Plan(note=obstacle)
    for step in [last] if last.is_link else compiles:
        is_special = os.path.exists(step.output) and not os.path.isfile(step.output)
        if step.output == "-" or is_special or is_stream(step.output):
            return Plan(note="" if step.output == os.devnull else "its output is not a file")
    if links_bitcode and (obstacle := obstacle_to(last, clang)):
        return Plan(note=obstacle)
    dialect = None if version == LLVM_MAJOR else version
    return Plan(steps, "", clang if links_bitcode else "", lacks_lines, dialect)
