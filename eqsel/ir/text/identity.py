"""Recognize a function again: in another module, or in another build of the same source."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from eqsel.ir.text.lexing import NAME, split_attachments, substitute_locals
from eqsel.ir.text.module import Block, Function, Module

_DEBUG_INFO = re.compile(r'"[^"]*"|(^ +#dbg_.*\n|,? !dbg !\d+|; preds = .*)', re.M)
_INTRINSIC = re.compile(r"@llvm\.[\w.]+(?=\()")
_REFERENCE = re.compile(rf'[@%]{NAME}|"[^"]*"|[#!]\d+')
# Numbers that follow from the rest of the module, or from `-g`.
_INCIDENTAL = re.compile(r" #\d+|!\d+|(?<=@)\d+|(?<=@\.str)\.\d+")
# ThinLTO adds a hash of the whole module to the name of a local that other modules come to use.
PROMOTION = re.compile(r"\.llvm\.\d+")
_TYPE_SUFFIX = re.compile(r'\.\d+(?="?$)')


class Fingerprints:
    def __init__(self, module: Module) -> None:
        self.module = module

    @cached_property
    def _definitions(self) -> dict[str, str]:
        module, outside = self.module, "".join(self.module.gaps)
        found = {**module.attribute_groups, **module.metadata}
        found.update(re.findall(rf"^([@%]{NAME}) = (.*)", outside, re.M))
        for line in re.finditer(rf"^declare [^@\n]*(@{NAME}).*", outside, re.M):
            found[line[1]] = line[0]
        found.update((f"@{function.name}", function.header) for function in module.functions)
        # Debug info says nothing of behaviour.
        return {name: text for name, text in found.items() if "!DI" not in text[:12]}

    def of(self, function: Function) -> list[str]:
        """Its text and that of all it refers to, short of other bodies, renumbered."""
        return self._closure(function.text())

    def agree_on(self, other: Fingerprints, function: Function) -> bool:
        """Whether the globals, types and groups in a body mean the same in both modules."""
        text = " ".join(each.with_attachments({}).text for each in function.instructions())
        text = _INTRINSIC.sub("", text)  # LLVM defines these, whether or not a module declares them
        return self._closure(text) == other._closure(text)

    def _closure(self, start: str) -> list[str]:
        texts = [start]
        numbers: dict[str, int] = {}

        def follow(match: re.Match[str]) -> str:
            name = match[0]
            if name not in numbers and name in self._definitions:
                numbers[name] = len(texts)
                texts.append(self._definitions[name])
            return f"{name[0]}{numbers.get(name)}" if name[0] in "#!" else name

        for index, text in enumerate(texts):
            bare = _DEBUG_INFO.sub(lambda match: "" if match[1] else match[0], text)
            texts[index] = _REFERENCE.sub(follow, bare)
        return [self.module.data_layout, self.module.triple, *texts]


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
