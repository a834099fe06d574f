"""S-expressions that remember where they were written."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from eqsel.errors import InputError

_TOKEN = re.compile(r"\n|;[^\n]*|[()]|[^\s();]+")
_DEEPEST = 60
_LARGEST = 5000  # macros that call macros can double a form at each step


class Position(NamedTuple):
    file: str
    line: int
    column: int

    def error(self, cause: str) -> InputError:
        return InputError(cause, *self)


class Sexpr(NamedTuple):
    """A word, or (when `word` is empty) a list of forms."""

    place: Position
    word: str = ""
    items: tuple[Sexpr, ...] = ()

    def __str__(self) -> str:
        return self.word or f"({' '.join(map(str, self.items))})"

    @property
    def head(self) -> str:
        return self.items[0].word if self.items else ""

    def substitute(self, bindings: Mapping[str, Sexpr]) -> Sexpr:
        if self.word:
            return bindings.get(self.word, self)
        return Sexpr(self.place, "", tuple([item.substitute(bindings) for item in self.items]))

    def moved(self, place: Position) -> Sexpr:
        return Sexpr(place, self.word, tuple([item.moved(place) for item in self.items]))

    def check_size(self) -> None:
        level, count = [self], 0
        for _ in range(_DEEPEST):
            level = [item for form in level for item in form.items]
            count += len(level)
            if not level:
                return
            if count > _LARGEST:
                break
        raise self.place.error("this expression is too large")


def read_sexprs(text: str, file: str) -> list[Sexpr]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    stack: list[tuple[Position, list[Sexpr]]] = [(Position(file, 1, 1), [])]
    line, line_start = 1, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line, line_start = line + 1, match.end()
        elif token[0] != ";":
            place = Position(file, line, match.start() - line_start + 1)
            if token == "(":
                stack.append((place, []))
                if len(stack) > _DEEPEST:
                    raise place.error(f"nested more than {_DEEPEST} deep")
            elif token != ")":
                stack[-1][1].append(Sexpr(place, token))
            elif len(stack) == 1:
                raise place.error("this ')' closes nothing")
            else:
                opened, items = stack.pop()
                stack[-1][1].append(Sexpr(opened, "", tuple(items)))
    if len(stack) > 1:
        raise stack[1][0].error("this '(' is never closed")
    return stack[0][1]
