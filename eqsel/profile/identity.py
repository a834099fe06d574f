"""How a profile knows a function again, and knows that it has not changed."""

from __future__ import annotations

import hashlib
from functools import lru_cache

from eqsel.ir.text.identity import PROMOTION, anonymous_text
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.symbols import is_local, source_base_name


def profile_name(module: Module, function: Function) -> str:
    """The symbol, after the name of its source file if no other module can see it."""
    name = PROMOTION.sub("", function.name)
    is_own = is_local(function) or name != function.name
    return f"{source_base_name(module)}:{name}" if is_own else name


def fingerprint(function: Function) -> int:
    return _fingerprint(function, function.text())


@lru_cache(maxsize=1)
def _fingerprint(function: Function, _text: str) -> int:
    """Several questions in a row ask for it. The text tells whether it was edited in between."""
    digest = hashlib.blake2b(anonymous_text(function).encode(), digest_size=8).digest()
    return int.from_bytes(digest)
