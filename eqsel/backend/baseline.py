"""LLVM's InstCombine, as a baseline for reports. It never proposes eqsel's own output."""

from __future__ import annotations

from eqsel.backend.codegen import combine
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize


def instcombine(module_text: str) -> str:
    try:
        return normalize(isolated(combine, module_text).decode())
    except BackEndError as error:
        raise InputError(f"InstCombine failed: {error}") from None
