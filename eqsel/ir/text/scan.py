"""Scan a function's text, so that most large functions are never parsed."""

from __future__ import annotations

import re

from eqsel.ir.text.module import Function

# What `choices.is_choice` could accept, at the usual widths.
_CHOICE = re.compile(
    r"= (?:select |(?:and|or|xor|[sz]ext) (?:\w+ )?(?:<\d+ x )?i1\b|[al]shr .*(?:7|15|31|63)\b)"
    r"|@llvm\.(?:[su]m(?:in|ax)|abs|[su](?:add|sub)\.sat|[su]cmp|m(?:in|ax)|copysign|fabs)"
)
_OUTSIZED = (re.compile(r"i(?<=[ (]i)\d{5,}\b"), re.compile(r"<\d{4,} x "))
_WIDE_TYPE = re.compile(r"[ (<](?:(\d{2,}) x (?=\w+>)|(?=i\d{4}))(?:i(\d+)\b)?")


def may_have_choices(function: Function) -> bool:
    return bool(_CHOICE.search(function.text()))


def may_call(function: Function, callee: str) -> bool:
    return f"@{callee}" in function.source


def instruction_count(function: Function) -> int:
    return len(re.findall(r"^  [^ \]]", function.text(), re.M))


def line_count(function: Function) -> int:
    """Without debug records."""
    return function.source.count("\n") - function.source.count("#dbg_")


def has_outsized_type(function: Function) -> bool:
    """Whether it has an integer of 10,000 bits or more, or a vector of 1,000 lanes or more."""
    return any(pattern.search(function.source) for pattern in _OUTSIZED)


def wide_types(definition: str) -> list[tuple[int, int]]:
    """The lanes and bits of its long vectors and wide integers. What is not known counts as 1."""
    return [(int(lanes or 1), int(bits or 1)) for lanes, bits in _WIDE_TYPE.findall(definition)]
