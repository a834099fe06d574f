"""IR for a clang of another version.

Its own text is edited as it came, never upgraded, so only what eqsel adds can be foreign to it.
"""

from __future__ import annotations

import re

_USE_LIST_ORDERS = re.compile(r"^ *uselistorder(?:_bb)? .*\n", re.M)
_FAST_MATH = "(?:fast|reassoc|nnan|ninf|nsz|arcp|contract|afn)"
# The version that brought each flag. Dropping one only takes away poison.
_FLAGS = {
    19: r"(trunc)(?: nuw| nsw)+|(uitofp) nneg|(getelementptr(?: inbounds)?)(?: nusw| nuw)+",
    20: rf"(icmp) samesign|(fptrunc|fpext)(?: {_FAST_MATH})+",
}
_INTRINSICS = {19: r"[su]cmp", 20: r"m(?:in|ax)imumnum"}


def without_use_lists(text: str) -> str:
    return _USE_LIST_ORDERS.sub("", text)


def without_newer_flags(text: str, version: int) -> str:
    for since, flags in _FLAGS.items():
        if version < since:
            pattern = rf'^(  %(?:[-\w$.]+|"[^"]*") = )(?:{flags})(?= )'
            text = re.sub(pattern, lambda m: "".join(filter(None, m.groups())), text, flags=re.M)
    return text


def calls_newer_intrinsic(text: str, version: int) -> bool:
    return any(
        version < since and re.search(rf"@llvm\.{names}\.", text)
        for since, names in _INTRINSICS.items()
    )
