"""One machine instruction, as the scheduler sees it."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Role = Literal["", "copy", "branch", "call", "return", "partial"]
FLAGS = "flags"
_OPERAND = re.compile(r"(?:[^,(\[{]|[(\[{][^)\]}]*[)\]}])+")


class Step(NamedTuple):
    text: str
    key: str  # the mnemonic and the kinds of its operands, such as `addl:m,r`
    reads: tuple[str, ...]  # registers, each under the name of its widest form
    writes: tuple[str, ...]
    address: tuple[str, ...] = ()  # the registers that its memory operand reads
    role: Role = ""


def split_instruction(line: str) -> tuple[str, list[str]]:
    mnemonic, *rest = line.split(None, 1)
    return mnemonic, [operand.strip() for operand in _OPERAND.findall("".join(rest))]
