"""Symbols, paths and other text from users, as people should see them."""

from __future__ import annotations

import os
import re
from contextlib import suppress


def demangled(symbol: str) -> str:
    """`symbol` is spelled as in the IR, without `@`."""
    from eqsel.ir.text.locations import unescaped  # loads the parser, which a cached run can spare

    name = unescaped(symbol.strip('"')).removeprefix("\x01")
    # LLVM's demangler would also take a C function `i` for the type `int`.
    if name.startswith(("_Z", "_R", "?")) and name.isascii():
        import pycxxfilt
        import pyderust

        # Rust's older names are valid C++ too, but only its own demangler makes them readable.
        for demangle in (pyderust.demangle, pycxxfilt.demangle):
            with suppress(ValueError):
                return demangle(name) or name
    return name


def printable(text: str) -> str:
    """With escapes for what could steer a terminal, reorder a line or fail to encode."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def brief(name: str, most: int) -> str:
    """A demangled name in `most` characters: template arguments go first, from the inside out."""
    found = 1
    while found and len(name.replace("\0", "<...>")) > most:
        name, found = re.subn(r"<[^<>]*>", "\0", name)
    return shortened(name.replace("\0", "<...>"), most)


def place_text(file: str, line: int | None) -> str:
    """`file:line`, from the working directory if the file is under it."""
    with suppress(OSError):
        file = os.path.normpath(file).removeprefix(os.path.join(os.getcwd(), ""))
    return f"{file}:{line}" if line else file


def located(module: str, function: str, value: str, file: str | None, line: int | None) -> str:
    """`a.ll @f %value at a.c:12`, as far as that is known."""
    name, source = brief(demangled(function), 80), file and f"at {place_text(file, line)}"
    return printable(" ".join(filter(None, [module, f"@{name}", value, source])))
