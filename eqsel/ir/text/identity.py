"""Recognize a function that two modules have in common, whatever it contains."""

from __future__ import annotations

import re
from functools import cached_property

from eqsel.ir.text.lexing import NAME
from eqsel.ir.text.module import Function, Module

_DEBUG_INFO = re.compile(r'"[^"]*"|(^ +#dbg_.*\n|,? !dbg !\d+|; preds = .*)', re.M)
_INTRINSIC = re.compile(r"@llvm\.[\w.]+(?=\()")
_REFERENCE = re.compile(rf'[@%]{NAME}|"[^"]*"|[#!]\d+')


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
