"""LLVM's parser, verifier and printer, by way of llvmlite."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from eqsel.errors import InputError
from eqsel.ir.module import Module

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_DIAGNOSTIC = re.compile(r"<string>:(\d+):(\d+): error: (.*)")
_PLACEHOLDERS = re.compile(r"""\A(; ModuleID = .*\n)?(source_filename = "<string>"\n)?\n*""")


def parse(source: str | bytes, name: str = "<module>") -> Any:
    """llvmlite's verified module, in a context of its own so that struct names survive."""
    import llvmlite.binding as llvm

    try:
        if isinstance(source, bytes) and source.startswith(_BITCODE_MAGIC):
            parsed = llvm.parse_bitcode(source, llvm.create_context())
        else:
            text = source.decode("utf-8-sig") if isinstance(source, bytes) else source
            parsed = llvm.parse_assembly(text, llvm.create_context())
        parsed.verify()
    except (RuntimeError, UnicodeDecodeError) as error:
        if found := _DIAGNOSTIC.search(str(error)):
            raise InputError(found[3], name, int(found[1]), int(found[2])) from None
        raise InputError(" ".join(str(error).split()), name) from None
    return parsed


def normalize(source: str | bytes, name: str = "<module>") -> str:
    """Upgrade and verify text or bitcode, and print it the way LLVM does."""
    return _PLACEHOLDERS.sub("", str(parse(source, name)))


def read_module(source: str | bytes, name: str = "<module>") -> Module:
    return Module(normalize(source, name), name)


def read_file(path: str | Path) -> Module:
    try:
        return read_module(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(error.strerror or "cannot be read", str(path)) from None
