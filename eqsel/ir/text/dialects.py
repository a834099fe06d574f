"""IR for a clang of another version.

Its own text is edited as it came, never upgraded, so only what eqsel adds can be foreign to it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from eqsel.ir.text.lexing import split_commas

LLVM_MAJOR = 22  # eqsel's own
_FAST_MATH = "(?:fast|reassoc|nnan|ninf|nsz|arcp|contract|afn)"
# The version that brought each flag. Dropping one only takes away poison.
_FLAGS = {
    19: r"(trunc)(?: nuw| nsw)+|(uitofp) nneg|(getelementptr(?: inbounds)?)(?: nusw| nuw)+",
    20: rf"(icmp) samesign|(fptrunc|fpext)(?: {_FAST_MATH})+",
}
_INTRINSICS = {19: r"[su]cmp", 20: r"m(?:in|ax)imumnum"}
# Before records, debug info was calls, and those would stand in the way of every edit.
_FIRST_WITH_RECORDS = 19
_DEBUG_CALL = re.compile(
    r"^  (?:tail )?call void @llvm\.dbg\.(\w+)\((.*)\)[ #\d]*, !dbg (!\d+)$", re.M
)
_DEBUG_RECORD = re.compile(r"^    #dbg_(\w+)\((.*), (!\d+)\)$", re.M)


class Clang(NamedTuple):
    path: str  # of the program itself, behind any wrapper
    version: int  # the major one


def from_dialect(text: str, version: int) -> str:
    def record(call: re.Match[str]) -> str:
        operands = (each.strip().removeprefix("metadata ") for each in split_commas(call[2]))
        return f"    #dbg_{call[1]}({', '.join(operands)}, {call[3]})"

    return _DEBUG_CALL.sub(record, text) if version < _FIRST_WITH_RECORDS else text


def to_dialect(text: str, version: int) -> str:
    def call(record: re.Match[str]) -> str:
        operands = ", ".join(f"metadata {each.strip()}" for each in split_commas(record[2]))
        return f"  call void @llvm.dbg.{record[1]}({operands}), !dbg {record[3]}"

    for since, flags in _FLAGS.items():
        if version < since:
            pattern = rf'^(  %(?:[-\w$.]+|"[^"]*") = )(?:{flags})(?= )'
            text = re.sub(pattern, lambda m: "".join(filter(None, m.groups())), text, flags=re.M)
    return _DEBUG_RECORD.sub(call, text) if version < _FIRST_WITH_RECORDS else text


def calls_newer_intrinsic(text: str, version: int) -> bool:
    return any(
        version < since and re.search(rf"@llvm\.{names}\.", text)
        for since, names in _INTRINSICS.items()
    )
