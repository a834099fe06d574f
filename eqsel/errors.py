"""The errors that eqsel reports to people, as opposed to its own bugs."""

from __future__ import annotations

from collections.abc import Iterable


class InputError(Exception):
    """A module, rule file, model, profile or option that cannot be used."""

    def __init__(self, cause: str, file: str = "", line: int = 0, column: int = 0) -> None:
        super().__init__(cause, file, line, column)
        self.cause, self.file, self.line, self.column = cause, file, line, column

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return f"{place}: {self.cause}" if place else self.cause


class WrongRuleError(InputError):
    """A well-formed rule that has a counterexample."""


def near_names(name: str, known: Iterable[str]) -> str:
    """The tail of an "unknown name" message: the closest names, or else all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    close = get_close_matches(name, names, n=4, cutoff=0.6)
    if close:
        return f"did you mean {', '.join(close)}?"
    return f"known: {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}"
