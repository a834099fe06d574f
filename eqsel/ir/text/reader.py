"""LLVM's parser, verifier and printer, by way of llvmlite. A complaint gets a place and a cause."""

from __future__ import annotations

import re
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from eqsel.errors import InputError
from eqsel.files import decode_text, display_name, is_bitcode, read_bytes
from eqsel.ir.text.lexing import NAME
from eqsel.ir.text.module import Module

_PLACEHOLDERS = re.compile(r"""\A(; ModuleID = .*\n)?(source_filename = "<string>"\n)?\n*""")
_DEBUG_VERSION = '!"Debug Info Version", i32 {}}}'
# Contexts are held here until their modules are gone. Were both garbage in one cycle, Python could
# free the context first, and freeing the module would then crash.
_contexts: list[tuple[weakref.ref[Any], Any]] = []
_MAKE_IR = "make IR with `clang -O2 -S -emit-llvm`"
_OTHER_FORMATS = {
    (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\x64\x86"): f"machine code, not LLVM IR; {_MAKE_IR}",
    (b"!<arch>\n", b"!<thin>\n", b"PK\x03\x04"): "an archive, not LLVM IR; unpack it first",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
}

# Each pattern is tried on the line where parsing stopped.
_OTHER_LANGUAGES = {
    r"(pub |unsafe )*(fn|mod|impl) |use \w+::|#!?\[|//!": (
        "Rust source, not LLVM IR; make IR with `rustc -O --emit=llvm-ir`"
    ),
    r"#\s*(include|define|if|pragma)|/[*/]|(typedef|static|extern|struct|enum|const|inline"
    r"|namespace|template|class|using|void|int|unsigned|long|short|char|float|double|bool"
    r"|\w+_t)\b": f"C or C++ source, not LLVM IR; {_MAKE_IR}, or build with `eqsel cc`",
    r"\.(text|file|section|globl|att_syntax)\b": f"assembly code, not LLVM IR; {_MAKE_IR}",
    r"\S+\.(ll|bc)$": "a file name, not LLVM IR; in Python, give a file as a pathlib.Path",
}
_OLD_SYNTAX = re.compile(
    r"no longer supported|expected comma after (load|getelementptr)'s type"
    r"|unexpected type in metadata definition|invalid metadata-value-metadata roundtrip"
)
_UNKNOWN_SYNTAX = re.compile(
    r"expected instruction opcode|expected type|invalid field|unterminated attribute group"
    r"|expected metadata type|expected '[{(]' in function|expected value token"
)
_TOO_OLD = (
    "this syntax is too old for LLVM 22; compile the source again with a newer compiler,"
    " or give bitcode from that release's llvm-as"
)
_TOO_NEW = "eqsel reads LLVM 22's IR; use a compiler based on LLVM 22 or older"


def parse(source: str | bytes, name: str = "<module>") -> Any:
    """llvmlite's verified module, in a context of its own so that struct names survive."""
    text = "" if is_bitcode(source) else _as_text(source, name)
    try:
        parsed = _load(source if is_bitcode(source) else text)
    except (RuntimeError, UnicodeError) as error:
        if is_bitcode(source):
            raise _bitcode_error(str(error), name) from None
        raise _syntax_error(str(error), text, name) from None
    try:
        parsed.verify()
    except (RuntimeError, UnicodeError) as error:
        printed = str(parsed)
        if repaired := _without_debug_info(printed):
            return repaired
        raise _verifier_error(str(error), printed, text, name) from None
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
    _refuse_other_formats(data, name)
    text = decode_text(data)
    if "\0" in text:  # llvmlite would take it for the end, and lose the rest
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("a NUL byte: this is neither LLVM IR text nor bitcode", name, line)
    return text


def _refuse_other_formats(source: bytes, name: str) -> None:
    for signatures, description in _OTHER_FORMATS.items():
        if source.startswith(signatures):
            raise InputError(f"this file is {description}", name)


def _syntax_error(message: str, text: str, name: str) -> InputError:
    found = re.search(r"<string>:(\d+):(\d+): error: (.*)", message)
    if not found:
        return InputError(_one_line(message), name)
    line, column, cause = int(found[1]), int(found[2]), _one_line(found[3])
    culprit = "".join(text.split("\n", line)[line - 1 : line]).strip()[:200]
    looks_like_ir = re.search(r"^(define|declare|target|source_filename) ", text, re.M)
    for pattern, description in _OTHER_LANGUAGES.items():
        if not looks_like_ir and re.match(pattern, culprit):
            return InputError(f"this looks like {description}", name, line)
    producer = re.search(r'!"[^"\n]{0,40}clang version (\d{1,3})\.', text)
    if "\x1b[" in culprit:
        cause += " (the line holds a terminal's colour codes; remove them)"
    elif _OLD_SYNTAX.search(cause):
        cause += f" ({_TOO_OLD})"
    elif producer and int(producer[1]) > 22:
        cause += f" (written by clang {producer[1]}, which is too new: {_TOO_NEW})"
    elif cause == "expected top-level entity" and not looks_like_ir:
        cause += f" (this does not look like LLVM IR; {_MAKE_IR})"
    elif _UNKNOWN_SYNTAX.match(cause) and culprit:
        cause += " (a mistake, or syntax too new for LLVM 22, whose IR eqsel reads)"
    return InputError(cause, name, line, column)


def _bitcode_error(message: str, name: str) -> InputError:
    cause = _one_line(message.removeprefix("LLVM bitcode parsing error"))
    producer = re.search(r"Producer: '(LLVM(\d+)[^']*)'", cause)
    if producer and int(producer[2]) > 22:
        return InputError(f"bitcode from {producer[1]} is too new: {_TOO_NEW}", name)
    return InputError(f"damaged bitcode: {cause}", name)


def _verifier_error(message: str, printed: str, text: str, name: str) -> InputError:
    """`printed` is the module as the verifier quotes it; `text` is how the user wrote it."""
    cause, *rest = message.strip().split("\n")
    quoted: list[str] = []
    for line in rest:
        if line[:1].isupper():  # the next complaint
            break
        quoted.append(line)
    instructions = [line for line in quoted if line.startswith("  ")]
    symbols = re.findall(rf"(?:@|in function ')({NAME})", "\n".join([cause, *quoted]))
    owners = (
        function.name
        for function in Module(printed[printed.find("\n") :]).functions
        if instructions and all(f"\n{line}\n" in function.source for line in instructions)
    )
    symbol = next(owners, symbols[0] if symbols else "")
    culprit = instructions[-1].strip() if instructions else ""
    cause = f"invalid IR{f' in @{symbol}' if symbol else ''}: {cause.rstrip('!')}"
    if culprit:
        cause += f": {culprit}"
    return InputError(_one_line(cause), name, _line_of(text, symbol, culprit))


def _line_of(text: str, symbol: str, instruction: str) -> int:
    """The instruction's line if it can be told, else that of its global, else 0."""
    spelled = re.escape(f"@{symbol}")
    header = re.search(rf"^[ \t]*(?:(?:define|declare)\b.*{spelled} *\(|{spelled} *=)", text, re.M)
    if not symbol or not header:
        return 0
    first = text.count("\n", 0, header.start()) + 1
    body = re.split(r"\n[ \t]*\}", text[header.start() :], maxsplit=1)[0]
    result, assigns, _ = instruction.partition(" = ")
    wanted = (result + assigns if assigns else instruction.split(", !")[0]).replace(" ", "")
    for offset, line in enumerate(body.split("\n")):
        if wanted and "".join(line.split()).startswith(wanted):
            return first + offset
    return first


def _one_line(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= 400 else f"{line[:400]}..."
