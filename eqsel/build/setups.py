"""The flags for one compiler, remembered so that the next file need not work them out again."""

import marshal
import os
import sys
from _blake2 import blake2b

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

Stamp = tuple[int, ...] | None


class Setup:
    """What comes of `EQSEL_FLAGS` for one compiler. It holds while its files keep their stamps."""

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.inputs: list[tuple[str, str]] = []  # what kind of file, and its path
        self.compile_flags: list[str] = []
        self.line_flags: list[str] = []  # that make clang track source lines
        self.link_flags: list[str] = []
        self.library = ""  # the plugin with no settings, for trying a linker
        self.obstacle = ""  # why there are no flags
        self.severity = "note"  # of that obstacle
        self.identity = ""  # equal only where a compile would write the same files; "" for never
        self.is_strict = self.instruments = False

    def for_compiler(self, with_lines: bool = True) -> list[str]:
        """Builds also give these to commands that only assemble or link, which must not warn."""
        flags = self.compile_flags + self.line_flags * with_lines
        return flags and ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"]

    def watch(self, paths: "Iterable[str]") -> None:
        self.stamps |= {path: stamp(path) for path in paths}


def stamp(path: str) -> Stamp:
    """It changes when the file is written or replaced."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _memory(compiler: list[str]) -> tuple[str, str]:
    """A key, and one of 256 files to keep its setup in. Any variable may steer a wrapper."""
    seen = compiler, os.getcwd(), dict(os.environb), sys.executable, __file__, os.uname().nodename
    key = blake2b(ascii(seen).encode(), digest_size=16).hexdigest()
    return key, os.path.join(own_folder(), "commands", key[:2])


def own_folder() -> str:
    """This user's part of the cache, which others may share. It holds code to run."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    cache = os.environ.get("EQSEL_CACHE_DIR") or os.path.join(base, "eqsel")
    return os.path.abspath(os.path.join(cache, f"user-{os.geteuid()}"))


def is_private(folder: str) -> bool:
    found = os.lstat(folder)  # a link is open to all
    return found.st_uid == os.geteuid() and not found.st_mode & 0o077


def remember(compiler: list[str], setup: Setup) -> None:
    from contextlib import suppress
    from pathlib import Path

    from eqsel.files import replace_file

    with suppress(OSError):
        key, path = _memory(compiler)
        os.makedirs(own_folder(), 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(Path(path), marshal.dumps((key, vars(setup))), is_precious=False)


def recalled(compiler: list[str]) -> Setup | None:
    setup = Setup()
    try:
        key, path = _memory(compiler)
        if not is_private(own_folder()):
            return None
        with open(path, "rb") as file:
            stored_key, setup.__dict__ = marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None
    is_valid = key == stored_key and all(stamp(p) == old for p, old in setup.stamps.items())
    return setup if is_valid else None
