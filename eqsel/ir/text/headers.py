"""Read a function's header, and the attributes of a function or a call."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from eqsel.ir.instructions import Attribute, Attributes
from eqsel.ir.text.calls import CONVENTION, all_attributes
from eqsel.ir.text.lexing import split_commas, split_words
from eqsel.ir.text.structure import split_header

_LINKAGE = re.compile(
    "private|internal|available_externally|linkonce(_odr)?|weak(_odr)?|external|dso_local"
    "|dso_preemptable|hidden|protected|dllexport"
)
_PLACEMENT = re.compile(r'(local_)?unnamed_addr|#\d+|!.*|align|\d+|comdat.*|section|".*"|\{')
_ATTRIBUTE = re.compile(r'("[^"]*")(?:="([^"]*)")?|(\w+)(?:\(((?:[^()]|\([^)]*\))*)\))?')


@dataclass(frozen=True)
class Signature:
    result: str
    attributes: Attributes  # of the result
    convention: str
    is_variadic: bool
    extras: tuple[str, ...]  # words such as `personality` and `gc`, which may change behaviour


def result_words(header: str) -> list[str]:
    """What a call of it has before the name: a convention, attributes and a type."""
    words = takewhile(lambda word: not word.startswith("@"), split_words(header)[1:])
    return [word for word in words if not _LINKAGE.fullmatch(word)]


def parse_header(header: str) -> Signature:
    words = split_words(header)[1:]
    end = next(index for index, word in enumerate(words) if word.startswith("@"))
    extras = tuple(word for word in words[end + 1 :] if not _PLACEMENT.fullmatch(word))
    *attributes, result = result_words(header)
    convention = attributes.pop(0) if attributes and CONVENTION.fullmatch(attributes[0]) else ""
    is_variadic = words[end].endswith("...)")
    return Signature(result, all_attributes(attributes), convention, is_variadic, extras)


def plain_declaration(texts: Iterable[str], name: str) -> tuple[list[str], str] | None:
    """The types of the result and the parameters, and the attribute group, of a C function."""
    pattern = re.compile(rf"^declare (?:!\w+ !\d+ )*(.* {re.escape(name)}\(.*)", re.M)
    found = next(filter(None, map(pattern.search, texts)), None)
    if not found or "extern_weak" in found[0]:
        return None
    header = f"define {found[1]} {{"
    signature, (_, parameters, group) = parse_header(header), split_header(header)
    if signature.convention or signature.is_variadic or signature.extras:
        return None
    return [signature.result, *(part.split()[0] for part in split_commas(parameters))], group


def parse_group(text: str) -> Attributes:
    """The name of a string attribute keeps its quotes."""
    return tuple(Attribute(a or c, b or d) for a, b, c, d in _ATTRIBUTE.findall(text))


def memory_access(argument: str | None, location: str) -> str:
    """What `memory(argument)` allows there: "none", "read", "write" or "readwrite"."""
    if argument is None:
        return "readwrite"
    kinds = dict(part.rpartition(": ")[::2] for part in split_commas(argument))
    return kinds.get(location, kinds.get("", "none"))
