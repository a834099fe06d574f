"""Where in the source an instruction comes from, by its `!dbg`."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple

from eqsel.ir.text.module import Instruction, Module

_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|([^,)]*))')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2})|\\(\\)")


class Location(NamedTuple):
    file: str
    line: int  # 0 for code that the optimizer merged from several lines
    column: int
    function: str  # as the source names it


def source_chain(module: Module, instruction: Instruction) -> tuple[Location, ...]:
    """Its own place, then each call that it was inlined at. Empty without debug locations."""
    chain: dict[str, Location] = {}
    node = instruction.attachments.get("dbg", "")
    while node and node not in chain:
        place = _fields(module, node)
        scope = _fields(module, place.get("scope", ""))
        file = _fields(module, scope.get("file", ""))
        while scope and "name" not in scope and "unit" not in scope:  # a lexical block
            scope = _fields(module, scope.get("scope", ""))
        path = posixpath.join(file.get("directory", ""), file.get("filename", ""))
        line, column = (int(place.get(key, 0)) for key in ("line", "column"))
        chain[node] = Location(unescaped(path), line, column, unescaped(scope.get("name", "")))
        node = place.get("inlinedAt", "")
    return tuple(chain.values())


def source_line(module: Module, instruction: Instruction) -> tuple[str | None, int | None]:
    """The innermost file and line that are known."""
    known = ((each.file, each.line) for each in source_chain(module, instruction) if each.line)
    return next(known, (None, None))


def _fields(module: Module, node: str) -> dict[str, str]:
    return _split(module.metadata.get(node, ""))


@lru_cache(maxsize=4096)  # neighbours share their scopes, files and calls
def _split(text: str) -> dict[str, str]:
    return {key: string or word for key, string, word in _FIELD.findall(text)}


def unescaped(text: str) -> str:
    data = _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 16)]), text.encode())
    return data.decode(errors="surrogateescape")
