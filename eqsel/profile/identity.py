"""How a profile knows a function again, and knows that it has not changed."""

from __future__ import annotations

import hashlib

from eqsel.ir.text.anonymous import anonymous_text
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.symbols import is_local, source_base_name


def profile_name(module: Module, function: Function) -> str:
    """The symbol, after the name of its source file if no other module can see it."""
    return f"{source_base_name(module)}:{function.name}" if is_local(function) else function.name


def fingerprint(function: Function) -> int:
    digest = hashlib.blake2b(anonymous_text(function).encode(), digest_size=8).digest()
    return int.from_bytes(digest)
