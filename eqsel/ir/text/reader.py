"""LLVM's parser, verifier and printer, by way of llvmlite."""

from __future__ import annotations

import re
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from eqsel.errors import InputError
from eqsel.files import decode_text, display_name, is_bitcode, read_bytes
from eqsel.ir.text import diagnosis
from eqsel.ir.text.module import Module

_PLACEHOLDERS = re.compile(r"""\A(; ModuleID = .*\n)?(source_filename = "<string>"\n)?\n*""")
_DEBUG_VERSION = '!"Debug Info Version", i32 {}}}'
# Contexts are held here until their modules are gone. Were both garbage in one cycle, Python could
# free the context first, and freeing the module would then crash.
_contexts: list[tuple[weakref.ref[Any], Any]] = []


def parse(source: str | bytes, name: str = "<module>") -> Any:
    """llvmlite's verified module, in a context of its own so that struct names survive."""
    text = "" if is_bitcode(source) else _as_text(source, name)
    try:
        parsed = _load(source if is_bitcode(source) else text)
    except (RuntimeError, UnicodeError) as error:
        if is_bitcode(source):
            raise diagnosis.bitcode_error(str(error), name) from None
        raise diagnosis.syntax_error(str(error), text, name) from None
    try:
        parsed.verify()
    except (RuntimeError, UnicodeError) as error:
        printed = str(parsed)
        if repaired := _without_debug_info(printed):
            return repaired
        raise diagnosis.verifier_error(str(error), printed, text, name) from None
    return parsed


def normalize(source: str | bytes, name: str = "<module>") -> str:
    """Upgrade and verify text or bitcode, and print it the way LLVM does."""
    return _PLACEHOLDERS.sub("", str(parse(source, name)), count=1)


def read_module(source: str | bytes, name: str = "<module>") -> Module:
    return Module(normalize(source, name), name)


def read_file(path: str | Path) -> Module:
    return read_module(read_bytes(path), display_name(path))


@cache
def _binding() -> Any:
    import llvmlite.binding as llvm

    # The upgrade verifies the module itself, and ends the process when that fails.
    llvm.set_option("eqsel", "--disable-auto-upgrade-debug-info=true")
    return llvm


def _load(source: str | bytes) -> Any:
    llvm = _binding()
    _contexts[:] = [entry for entry in _contexts if entry[0]() is not None]
    context = llvm.create_context()
    parsed = (llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode)(
        source, context
    )
    _contexts.append((weakref.ref(parsed), context))
    return parsed


def _without_debug_info(printed: str) -> Any:
    """Drop the debug info, as LLVM's tools do when nothing else is wrong. None if more is."""
    if "!dbg" not in printed and "!DI" not in printed:
        return None
    llvm = _binding()
    # Told that the version is unknown, the upgrade strips without verifying first.
    text = printed.replace(_DEBUG_VERSION.format(3), _DEBUG_VERSION.format(0))
    if re.search(r'!"Debug Info Version", i\d+ 3\}', text):
        return None
    llvm.set_option("eqsel", "--disable-auto-upgrade-debug-info=false")
    try:
        stripped = _load(text)
        stripped.verify()
    except RuntimeError:
        return None
    finally:
        llvm.set_option("eqsel", "--disable-auto-upgrade-debug-info=true")
    text = str(stripped).replace(_DEBUG_VERSION.format(0), _DEBUG_VERSION.format(3))
    return _load(text)


def _as_text(source: str | bytes, name: str) -> str:
    data = source.encode(errors="surrogateescape") if isinstance(source, str) else source
    diagnosis.refuse_other_formats(data, name)
    text = decode_text(data)
    if "\0" in text:  # llvmlite would take it for the end, and lose the rest
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("a NUL byte: this is neither LLVM IR text nor bitcode", name, line)
    return text
