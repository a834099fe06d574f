"""Altered copies of a module's text, for experiments."""

from __future__ import annotations

import re

from eqsel.ir.text.lexing import NAME
from eqsel.ir.text.module import Module

# What two functions cannot share.
_UNIQUE = re.compile(
    rf"^    #dbg_.*\n|,? !(?:dbg|DIAssignID) !\d+| comdat\b(?:\(\${NAME}\))?", re.M
)
_CONSTANT = re.compile(r"( = (?:add|sub|and|or|xor|icmp) [a-z ]*i(?:8|16|32|64) %[-\w$.]+, )(\d+)")
_GROUP = re.compile(r"^attributes #.*", re.M)
_CPU_ATTRIBUTE = re.compile(r'"(?:target-cpu|target-features|tune-cpu)"="[^"]*"')


def repeat_functions(module: Module, times: int) -> str:
    """Add copies of each function, with other constants so that their work is not shared."""
    copies = []
    for index, function in enumerate(module.functions):
        source = _UNIQUE.sub("", function.source)
        for copy in range(1, times):
            renamed = source.replace(f"@{function.name}(", f"@eqsel.copy{copy}.{index}(", 1)
            copies.append(_with_other_constants(renamed, copy))
    return module.text() + "".join(copies)


def _with_other_constants(source: str, salt: int) -> str:
    return _CONSTANT.sub(lambda match: f"{match[1]}{int(match[2]) ^ salt}", source)


def without_cpus(text: str) -> str:
    """A function's own CPU would override the one that it is to be compiled for."""
    return _GROUP.sub(lambda group: _CPU_ATTRIBUTE.sub('"any-cpu"', group[0]), text)
