"""A function's code, without what differs between two builds of the same source."""

from __future__ import annotations

import re
from collections.abc import Iterable

from eqsel.ir.text.lexing import split_attachments, substitute_locals
from eqsel.ir.text.module import Block, Function

# Numbers that follow from the rest of the module, or from `-g`.
_INCIDENTAL = re.compile(r" #\d+|!\d+|(?<=@)\d+|(?<=@\.str)\.\d+")
# ThinLTO adds a hash of the whole module to the name of a local that other modules come to use.
PROMOTION = re.compile(r"\.llvm\.\d+")
_TYPE_SUFFIX = re.compile(r'\.\d+(?="?$)')


def anonymous_text(function: Function) -> str:
    """Its instructions, with no metadata and numbers for locals. Stored profiles depend on it."""
    names = [parameter.name for parameter in function.parameters]
    for block in function.blocks:
        names += [block.name, *(each.name for each in block.instructions if each.name)]
    numbers = {name: f"%{number}" for number, name in enumerate(names)}

    def anonymous(local: str) -> str:
        return numbers.get(local) or _TYPE_SUFFIX.sub("", local)

    text = "\n".join(
        substitute_locals(split_attachments(each.text)[0], anonymous)
        for each in function.instructions()
    )
    return without_incidentals(text)


def anonymous_part(blocks: Iterable[Block]) -> str:
    """The code of some blocks, with locals numbered as they first appear."""
    numbers: dict[str, str] = {}

    def numbered(local: str) -> str:
        return numbers.setdefault(local, f"%{len(numbers)}")

    lines = []
    for block in blocks:
        lines.append(numbered(block.name))
        lines += (f"{numbered(each.name)} {each.spelling(numbered)}" for each in block.instructions)
    return without_incidentals("\n".join(lines))


def without_incidentals(text: str) -> str:
    return _INCIDENTAL.sub("", PROMOTION.sub("", text))
