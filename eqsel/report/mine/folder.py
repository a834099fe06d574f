"""Replace the findings of an earlier run, and touch nothing else.

Each file ends with a checksum of its name and text. One that was edited, copied or renamed no
longer matches, and is the user's from then on.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from eqsel.errors import InputError
from eqsel.files import read_bytes, write_output
from eqsel.lab.mine.findings import Finding
from eqsel.report.mine.pages import index, page, pair_file

_SEALS = {".ll": "; {}\n", ".md": "\n<!-- {} -->\n"}


def _seal(path: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(os.fsencode(path.name) + content).hexdigest()[:16]
    return _SEALS[path.suffix].format(f"eqsel mine {digest}").encode()


def earlier_findings(folder: Path) -> list[Path]:
    found = []
    for path in (path for suffix in _SEALS for path in folder.glob(f"*{suffix}")):
        with suppress(InputError):
            if path.suffix and path.is_file() and not path.is_symlink():
                content, length = read_bytes(path), len(_seal(path, b""))
                found += [path] * content.endswith(_seal(path, content[:-length]))
    return found


def prepare(folder: Path) -> None:
    """Find out before the work whether it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is not a folder" if folder.is_file() else error.strerror
        raise InputError(f"cannot write findings here: {cause}", str(folder)) from None


def write_findings(folder: Path, findings: Sequence[Finding]) -> tuple[Path, dict[str, Finding]]:
    """Gives the index, and the findings by the stem of their files."""
    earlier = set(earlier_findings(folder))

    def free(stem: str, *suffixes: str) -> str:
        stems = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(
            each
            for each in stems
            if all(
                p in earlier or not os.path.lexists(p)
                for p in (folder / f"{each}{s}" for s in suffixes)
            )
        )

    digits = max(3, len(str(len(findings))))
    named = {
        free(f"{rank:0{digits}}-{each.pair.title}", *_SEALS): each
        for rank, each in enumerate(findings, 1)
    }
    texts = {folder / f"{stem}.ll": pair_file(each) for stem, each in named.items()}
    texts |= {folder / f"{stem}.md": page(each) for stem, each in named.items()}
    texts[front := folder / f"{free('index', '.md')}.md"] = index(named)
    for path, text in texts.items():
        write_output(path, text.encode() + _seal(path, text.encode()))
    for path in earlier - texts.keys():
        path.unlink(missing_ok=True)
    return front, named
