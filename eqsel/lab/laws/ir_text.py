"""Names made from people's words that are safe in a rule file, in IR, or as a file's name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.constants import render_constant
from eqsel.ir.text.render import render_operation, spell_out
from eqsel.ir.types import I1, Type

_LONGEST = 80


class Names:
    """Hands out each name once, whatever its letter case."""

    def __init__(self, separator: str, fallback: str) -> None:
        self._separator, self._fallback = separator, fallback
        self._taken: set[str] = set()

    def fresh(self, words: str) -> str:
        stem = self._separator.join(re.findall(r"[A-Za-z0-9]+", words))[:_LONGEST]
        name = stem = stem if stem[:1].isalpha() else f"{self._fallback}{stem}"
        number = 1
        while name.lower() in self._taken:
            number += 1
            name = f"{stem}{self._separator}{number}"
        self._taken.add(name.lower())
        return name


class Body(NamedTuple):
    result: Term
    assumed: Sequence[Term] = ()
    used: Sequence[Term] = ()  # values that are also passed to a call


def use_function(type: Type) -> str:
    return f"@use.{Names('', 'type').fresh(f'v{type.text}' if type.lanes else type.text)}"


def listing(name: str, inputs: Sequence[Term], body: Body) -> list[str]:
    """The lines of a definition."""
    names, lines = Names("_", "v"), []
    named = {term: f"%{names.fresh(term.detail.name)}" for term in inputs}
    parameters = (f"{t.type}{' noundef' * t.detail.noundef} {named[t]}" for t in inputs)
    header = f"define {body.result.type} @{name}({', '.join(parameters)}) {{"

    def operand(root: Term) -> str:
        (root,) = spell_out([root])
        for term in (term for term in postorder([root]) if term not in named):
            if term.args:
                named[term] = f"%{names.fresh(term.op)}"
                text = render_operation(term, [named[arg] for arg in term.args])
                lines.append(f"  {named[term]} = {text}")
            else:
                named[term] = render_constant(term)
        return f"{root.type} {named[root]}"

    for test in body.assumed:
        in_every_lane = Term("reduce.and", I1, (test,)) if test.type.lanes else test
        lines.append(f"  call void @llvm.assume({operand(in_every_lane)})")
    for value in body.used:
        lines.append(f"  call void {use_function(value.type)}({operand(value)})")
    result = operand(body.result)
    return [header, *lines, f"  ret {result}", "}"]
