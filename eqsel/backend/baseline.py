"""LLVM's own passes, as a baseline for reports. They never propose eqsel's own output."""

from __future__ import annotations

from eqsel.backend.codegen import combine, optimize
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize


def instcombine(module_text: str) -> str:
    try:
        return normalize(isolated(combine, module_text).decode())
    except BackEndError as error:
        raise InputError(f"InstCombine failed: {error}") from None


def optimized(module_text: str, triple: str, cpu: str) -> str:
    try:
        return normalize(isolated(optimize, module_text, triple, cpu).decode())
    except BackEndError as error:
        raise InputError(f"opt -O2 failed: {error}") from None
