"""The source files that a profile names, as far as they can still be found."""

from __future__ import annotations

import codecs
import os
from pathlib import PurePosixPath

from eqsel.errors import InputError
from eqsel.files import file_size, read_bytes

_LARGEST = 32 << 20


class Sources:
    def __init__(self, root: str | None) -> None:
        """`root` is where to look first, for a project that has moved since it was built."""
        self._root = root
        self.found: dict[str, str] = {}  # the path that was read for each file
        self._lines: dict[str, list[bytes] | None] = {}

    @property
    def missing(self) -> list[str]:
        return [file for file, lines in self._lines.items() if lines is None]

    def line(self, file: str, number: int) -> str | None:
        if file not in self._lines:
            self._lines[file] = self._read(file)
        lines = self._lines[file] or []
        if not 0 < number <= len(lines):
            return None
        try:
            return lines[number - 1].decode()
        except UnicodeDecodeError:
            return lines[number - 1].decode("cp1252", "replace")  # which takes in Latin-1

    def _read(self, file: str) -> list[bytes] | None:
        parts = PurePosixPath(file).relative_to(PurePosixPath(file).anchor).parts
        moved = [os.path.join(self._root, *parts[n:]) for n in range(len(parts)) if self._root]
        # Only a regular file: a pipe or a device might never end.
        path = next(filter(os.path.isfile, [*moved, file]), None)
        if not path or file_size(path) > _LARGEST:
            return None
        try:
            data = read_bytes(os.path.abspath(path))
        except InputError:
            return None
        self.found[file] = path
        # As bytes, lines end just where clang ends them: at LF, CRLF and CR.
        return data.removeprefix(codecs.BOM_UTF8).splitlines()
