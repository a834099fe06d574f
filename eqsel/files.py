"""Reading and writing whole files, with errors fit for people. `-` is a standard stream."""

from __future__ import annotations

import codecs
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path

import webencodings

from eqsel.errors import InputError

STREAM = "-"
MAX_FILE_BYTES = 256 << 20
_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")


def display_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == STREAM else str(path)


def is_bitcode(source: str | bytes) -> bool:
    return isinstance(source, bytes) and source.startswith((b"BC\xc0\xde", b"\xde\xc0\x17\x0b"))


def is_stream(path: str | Path) -> bool:
    """Whether it names a pipe or an open descriptor, which a second reader would find used up."""
    with suppress(OSError):
        return str(path).startswith(_DESCRIPTORS) or stat.S_ISFIFO(os.stat(path).st_mode)
    return False


def file_size(path: str) -> int:
    """0 for a file that cannot be read: reading it will say why."""
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def read_bytes(path: str | Path) -> bytes:
    if str(path) == STREAM and sys.stdin is None:
        raise InputError("cannot read: it is closed", display_name(path))
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == STREAM else open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror}", display_name(path)) from None
    if len(data) > MAX_FILE_BYTES:
        cause = (
            f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB; llvm-split can divide a module"
        )
        raise InputError(cause, display_name(path))
    return data


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that a byte order mark announces. A stray byte becomes `\\E9`."""
    return str(webencodings.decode(data, webencodings.UTF8, "eqsel-escape")[0])


def _escape(error: UnicodeError) -> tuple[str, int]:
    """LLVM allows any byte in a string or comment, and reads this escape as the byte itself."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(f"\\{byte:02X}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("eqsel-escape", _escape)


def refuse_overwriting(
    outputs: Iterable[tuple[str, str]], inputs: Iterable[tuple[str, str]]
) -> None:
    """Raise unless each output is apart from the inputs and the other outputs.

    Each is a description and a path. `inputs` is not looked at if all the outputs are new.
    """
    writers: dict[object, tuple[str, str]] = {}
    for writer, path in outputs:
        place = path if path == STREAM else _identity(path) or os.path.realpath(path)
        if place in writers and place != os.devnull:
            cause = f"both {writers[place][0]} and {writer} would be written here"
            raise InputError(f"{cause}, and cannot share one place", "" if path == STREAM else path)
        writers[place] = writer, path
    if any(os.path.isfile(path) for _, path in writers.values()):
        for kind, path in inputs:
            if found := writers.get(_identity(path)):
                cause = (
                    f"{found[0]} would overwrite {kind}: this run reads it, so cannot also write it"
                )
                raise InputError(cause, found[1])


def same_file(source: str, destination: str) -> bool:
    found = _identity(source)
    return found is not None and destination != STREAM and found == _identity(destination)


def _identity(path: str) -> tuple[int, int] | None:
    """Equal for all the names of one regular file, which standard input may also be."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(0 if path == STREAM else path)).st_mode):
            return found.st_dev, found.st_ino
    return None


def make_parent(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make its folder: {error.strerror}", path) from None


def write_output(path: str | Path | None, content: str | bytes) -> None:
    """Write to standard output, or replace a file so that it is never seen half written."""
    data = content.encode() if isinstance(content, str) else content
    to_stream = path is None or str(path) == STREAM
    if to_stream and sys.stdout is None:
        raise InputError("cannot write: it is closed", "<stdout>")
    try:
        if path is None or to_stream:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        else:
            replace_file(Path(path), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "<stdout>" if to_stream else str(path)
        raise InputError(f"cannot write: {error.strerror}", name) from None


def replace_file(path: Path, data: bytes, is_precious: bool = True) -> None:
    """All of `data` or none of it. An existing file keeps its mode, and links to it stay links."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    if is_stream(path) or (mode is not None and not stat.S_ISREG(mode)):
        with open(path, "ab") as stream:  # a device, a pipe or a redirection must not be replaced
            stream.write(data)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".eqsel-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            if mode is not None and is_precious:
                file.flush()
                os.fsync(file.fileno())  # the old content is about to go
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
