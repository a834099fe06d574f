"""Read assembly just far enough to time it: what each instruction is, reads and writes."""

from __future__ import annotations

from collections.abc import Iterable

from eqsel.backend.syntax import aarch64, riscv, x86
from eqsel.backend.syntax.step import Step


def is_comment(line: str) -> bool:
    return line[1] in "#/;"


def read_steps(assembly: Iterable[str], architecture: str) -> list[Step]:
    lines = [line for line in assembly if not is_comment(line)]
    if architecture == "riscv64":
        return riscv.read_all(lines)
    return list(map(x86.read if architecture == "x86_64" else aarch64.read, lines))
