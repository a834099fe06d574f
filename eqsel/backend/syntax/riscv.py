"""RISC-V, where the destination comes first and `vsetvli` shapes the vector instructions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from eqsel.backend.syntax.step import Step, split_instruction

_REGISTER = re.compile(r"(?:^|\()(f?[ast]\d+|v\d+|ra|[sgt]p)(?:\.t|\))?$")
_STORE = re.compile(r"f?s[bhwd]$|vs(s?e\d|[ou]xei|m\.v|\dr)|tail")
_KEEPS_DESTINATION = re.compile(r"vf?w?n?m(acc|add|sac|sub)|vslideup|vf?mv\.s\.")
_BRANCH = re.compile(r"b(eq|ne|[lg][te])|jr?$")
_COPY = re.compile(r"mv$|fmv\.[hsd]$|vmv\dr\.v|vmv\.v\.v")
_SHAPE = re.compile(r"(e\d+), (mf?\d)")


def read_all(lines: Iterable[str]) -> list[Step]:
    steps, shape = [], "e8,m1"
    for line in lines:
        if line.startswith("\tvset") and (found := _SHAPE.search(line)):
            shape = f"{found[1]},{found[2]}"
        steps.append(_read(line, shape if line[1] == "v" else ""))
    return steps


def _registers(operands: list[str]) -> list[str]:
    return [name for operand in operands for name in _REGISTER.findall(operand)]


@lru_cache(maxsize=1 << 15)
def _read(line: str, shape: str) -> Step:
    mnemonic, operands = split_instruction(line)
    results = 0 if _STORE.match(mnemonic) or _BRANCH.match(mnemonic) else 1
    reads, writes = _registers(operands[results:]), _registers(operands[:results])
    if _KEEPS_DESTINATION.match(mnemonic):
        reads += writes
    if mnemonic.startswith("vset"):
        shape, writes = "", [*writes, "vtype"]
    step = Step(line, f"{mnemonic}:{shape}", tuple(reads), tuple(writes))
    if mnemonic == "ret":
        return step._replace(reads=("ra",), role="return")
    if mnemonic in ("call", "jalr", "tail"):
        return step._replace(writes=("ra",), role="call")
    if _BRANCH.match(mnemonic):
        return step._replace(role="branch")
    if shape:
        step = step._replace(address=("vtype",))
    return step._replace(role="copy") if _COPY.match(mnemonic) and reads else step
