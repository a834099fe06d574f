"""How a profile knows a function again, and knows that it has not changed."""

from __future__ import annotations

import hashlib
import re

from eqsel.ir.module import Function, Module
from eqsel.ir.text.lexing import split_attachments, substitute_locals

# Numbers that follow from the rest of the module, or from `-g`.
_INCIDENTAL = re.compile(r" #\d+|!\d+|(?<=@)\d+|(?<=@\.str)\.\d+")
_TYPE_SUFFIX = re.compile(r'\.\d+(?="?$)')


def profile_name(module: Module, function: Function) -> str:
    """The symbol, after the name of its source file if no other module can see it."""
    if not function.header.startswith(("define internal ", "define private ")):
        return function.name
    source = re.search(r'^source_filename = "(?:.*(?:/|\\\\))?(.*)"', module.gaps[0], re.M)
    return f"{source[1] if source else ''}:{function.name}"


def fingerprint(function: Function) -> int:
    """A hash of the instructions that ignores metadata and the names of locals."""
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
    digest = hashlib.blake2b(_INCIDENTAL.sub("", text).encode(), digest_size=8).digest()
    return int.from_bytes(digest)
