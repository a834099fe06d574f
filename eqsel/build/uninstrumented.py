"""Have a training program name, in its profile, the objects that were linked in with no probes."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from eqsel.build.commands import Command
from eqsel.build.compilers import NoEntryError, homes, link_inputs, new_folder, prune
from eqsel.profile.lines import HEADER, format_line

_FOR_THE_TARGET = re.compile(r"--target=|--sysroot=|--config=|-fcf-protection|-m(?!llvm)")
_WRITER = """
char *getenv(const char *);
void *fopen(const char *, const char *);
int fputs(const char *, void *), fclose(void *);
__attribute__((destructor)) static void eqsel_uninstrumented(void) {
  const char *path = getenv("EQSEL_PROFILE_FILE");
  void *file = fopen(path && *path ? path : "default.eqprof", "a");
  if (file) fputs(%s, file), fclose(file);
}
"""
_MOST_BYTES = 4000  # so that one write appends them
_ARCHIVE, _MEMBER_HEADER = b"!<arch>\n", 60


def flags_naming_uninstrumented(command: Command) -> list[str]:
    """One more object for the link, if it needs one. Any trouble only costs the names."""
    with suppress(OSError, ValueError, NoEntryError):
        found = [each for path in link_inputs(command.arguments) for each in _objects_in(path)]
        # An object that holds only data has no unwind tables.
        plain = [name for name, data in found if b".eh_frame" in data and not _has_probes(data)]
        is_training = command.compiles or any(_has_probes(data) for _, data in found)
        if plain and is_training and "-r" not in command.arguments:
            return _writer_of(plain, command)
    return []


def _has_probes(data: bytes) -> bool:
    """Bitcode gets them in the link."""
    return HEADER.encode() in data or data.startswith(b"BC\xc0\xde")


def _objects_in(path: str) -> Iterator[tuple[str, bytes]]:
    if not re.search(r"\.(o|a|so[.\d]*)$", path) or not os.path.isfile(path):
        return
    if not (data := Path(path).read_bytes()).startswith(_ARCHIVE):
        yield os.path.normpath(path), data
        return
    start, long_names = len(_ARCHIVE), b""
    while len(header := data[start : start + _MEMBER_HEADER]) == _MEMBER_HEADER:
        name, size = header[:16].rstrip(), abs(int(header[48:58]))
        member = data[start + _MEMBER_HEADER : start + _MEMBER_HEADER + size]
        start += _MEMBER_HEADER + size + size % 2
        if name == b"//":
            long_names = member
        elif name not in (b"/", b"/SYM64/"):
            name = long_names[int(name[1:]) :].partition(b"\n")[0] if name[:1] == b"/" else name
            yield f"{os.path.normpath(path)}({os.fsdecode(name.rstrip(b'/'))})", member


def _writer_of(names: list[str], command: Command) -> list[str]:
    text = f"{HEADER}\n"
    for name in names:
        line = format_line("uninstrumented", [], json.dumps({"module": name}))
        text += line * (len(text) + len(line) < _MOST_BYTES)
    flags = [f"--target={word}" for flag, word in pairwise(command.arguments) if flag == "-target"]
    flags += filter(_FOR_THE_TARGET.match, command.arguments)
    compile = [*command.compiler, *flags, "-w", "-fPIC", "-fno-builtin", "-c", "-xc", "-", "-o"]
    key = sha256(ascii((compile, text)).encode()).hexdigest()[:24]
    if not (made := homes()[0] / "objects" / key / "uninstrumented.o").exists():
        with new_folder(made.parent) as draft:
            source = (_WRITER % json.dumps(text)).encode()
            if subprocess.run(
                [*compile, draft / made.name], input=source, capture_output=True
            ).returncode:
                raise NoEntryError
        prune(made.parent.parent)
    return ["-Xlinker", str(made)]
