"""Small scanners over the text that LLVM's printer writes."""

from __future__ import annotations

import re
from collections.abc import Callable

NAME = r'(?:[-\w$.]+|"[^"]*")'

# Strings, globals and block addresses come first so that a `%` inside them is passed over.
_LOCAL = re.compile(rf'blockaddress\(@{NAME}, %{NAME}\)|(%{NAME})|"[^"]*"')
_PLAIN_LOCAL = re.compile(r"%[-\w$.]+")
_NESTING = re.compile(r'"[^"]*"|[<(\[{]|[>)\]}]|, | ')
_OPENER = re.compile(r'[<(\[{"]')


def local_names(text: str) -> list[str]:
    """Every `%name` in `text`: values, labels and named types."""
    if '"' in text or "blockaddress(" in text:
        return [name for name in _LOCAL.findall(text) if name]
    return _PLAIN_LOCAL.findall(text)


def substitute_locals(text: str, replacement: Callable[[str], str]) -> str:
    return _LOCAL.sub(lambda match: replacement(match[1]) if match[1] else match[0], text)


def split_commas(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and strings."""
    return _split(text, ", ")


def split_words(text: str) -> list[str]:
    """Split at the spaces that are outside all brackets and strings."""
    return _split(text, " ")


def _split(text: str, separator: str) -> list[str]:
    if not _OPENER.search(text):
        return text.split(separator) if text else []
    parts, start, depth = [], 0, 0
    for match in _NESTING.finditer(text):
        token = match[0]
        if token in "<([{":
            depth += 1
        elif token in ">)]}":
            depth -= 1
        elif token == separator and not depth:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def last_bracket(text: str) -> int:
    """Where the last outermost bracket opens."""
    start = depth = 0
    for match in _NESTING.finditer(text):
        if match[0] in "<([{":
            start, depth = start if depth else match.start(), depth + 1
        elif match[0] in ">)]}":
            depth -= 1
    return start


def split_attachments(text: str) -> tuple[str, dict[str, str]]:
    """An instruction without its trailing `, !kind !N` list, and that list as {kind: "!N"}."""
    attachments: dict[str, str] = {}
    while ", !" in text:
        head, _, tail = text.rpartition(", !")
        kind, _, node = tail.partition(" ")
        if not (node.startswith("!") and node[1:].isdigit()):
            break
        text, attachments = head, {kind: node, **attachments}
    return text, attachments


def join_attachments(text: str, attachments: dict[str, str]) -> str:
    return text + "".join(f", !{kind} {node}" for kind, node in attachments.items())
