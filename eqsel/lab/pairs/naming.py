"""Names made from people's words that are safe in a rule file, in IR, or as a file's name."""

from __future__ import annotations

import re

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
