"""Static archives without their bitcode."""

from __future__ import annotations

import os
from pathlib import Path

from eqsel.files import is_bitcode

_MAGIC, _THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"
_HEADER = 60
_SIZE = slice(48, 58)


def native_part(path: str) -> bytes | None:
    """An archive of the other members, or None if none is bitcode. lld needs no symbol table."""
    data, kept, has_bitcode = Path(path).read_bytes(), [_MAGIC], False
    position, long_names = len(_MAGIC), b""
    while len(header := data[position : position + _HEADER]) == _HEADER:
        name, size = header[:16].rstrip(), int(header[_SIZE])
        position += _HEADER
        is_table = name in (b"/", b"/SYM64/", b"//")
        if data.startswith(_THIN_MAGIC) and not is_table:
            member = long_names[int(name[1:].rstrip(b" /")) :].partition(b"/\n")[0]
            body = Path(path).parent.joinpath(os.fsdecode(member)).read_bytes()
        else:
            body = data[position : position + size]
            position += size + size % 2
        if name == b"//":
            long_names = body
        elif is_table:
            continue
        elif is_bitcode(body[int(name[3:]) :] if name.startswith(b"#1/") else body):
            has_bitcode = True
            continue
        kept += [header[: _SIZE.start], b"%-10d`\n" % len(body), body, b"\n" * (len(body) % 2)]
    return b"".join(kept) if has_bitcode else None
