"""Find the programs, libraries and objects that a build wrote, keep copies, and put them back.

Builds are timed in alternation, and copying files is far quicker than building again.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eqsel.profile.lines import HEADER

SCRATCH_PREFIX = "eqsel-tune-"
_MAGIC = (b"\x7fELF", b"!<arch>\n")


@dataclass(frozen=True)
class Copy:
    """Two are equal if they have the same content."""

    file: Path
    mode: int = field(compare=False)
    modified: int = field(compare=False)  # kept, so that `make` sees what the build left


Snapshot = Mapping[str, Copy]  # by the path that the build wrote


def machine_code_under(roots: Iterable[str], since: float) -> set[str]:
    """`roots` are files or folders."""
    found = set()
    for path in _files(roots):
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_ctime >= since:
                with open(path, "rb") as file:
                    if file.read(8).startswith(_MAGIC):
                        found.add(path)
    return found


def _files(roots: Iterable[str]) -> Iterator[str]:
    walked = set()
    for root in sorted({os.path.realpath(each) for each in roots} - {os.sep}):
        yield root
        for folder, subfolders, names in () if root in walked else os.walk(root):
            walked.add(folder)
            subfolders[:] = [s for s in subfolders if not s.startswith((".git", SCRATCH_PREFIX))]
            yield from (os.path.join(folder, name) for name in names)


def is_instrumented(path: str) -> bool:
    """Whether it holds the code that writes a profile."""
    return holds(path, HEADER)


def holds(path: str, text: str) -> bool:
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(text.encode()) >= 0
    return False


def take_snapshot(paths: Iterable[str], store: Path) -> Snapshot:
    """A file that is the same in several builds is stored once."""
    snapshot = {}
    for path in paths:
        with open(path, "rb") as file:
            kept = store / hashlib.file_digest(file, "sha256").hexdigest()
            status = os.fstat(file.fileno())
        if not kept.exists():
            shutil.copyfile(path, kept)
        snapshot[path] = Copy(kept, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
    return snapshot


def put_back(snapshot: Snapshot, paths: Iterable[str]) -> None:
    for path in paths:
        _write(snapshot[path], Path(path))


def _write(copy: Copy, path: Path) -> None:
    temporary = path.with_name(f".eqsel-{os.urandom(6).hex()}.tmp")
    try:
        shutil.copyfile(copy.file, temporary)
        os.chmod(temporary, copy.mode)
        os.utime(temporary, ns=(copy.modified, copy.modified))
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def mirror(snapshot: Snapshot, root: Path) -> str:
    """Make `root` a file system of links to the real one, but with this build's files.

    Returns the working directory's counterpart, from which relative paths reach that build.
    """
    shutil.rmtree(root, ignore_errors=True)
    here, files = Path.cwd(), {Path(path): copy for path, copy in snapshot.items()}
    folders = {here, *(parent for path in (here, *files) for parent in path.parents)}

    def inside(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    for folder in sorted(folders):
        inside(folder).mkdir()
        with suppress(PermissionError):
            for entry in set(folder.iterdir()) - folders - files.keys():
                # A relative link, as to a shared library, must lead to the mirror's own file.
                inside(entry).symlink_to(entry.readlink() if entry.is_symlink() else entry)
    for path, copy in files.items():
        _write(copy, inside(path))
    return str(inside(here))
