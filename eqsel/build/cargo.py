"""Have cargo's rustc leave code generation to lld, which loads the plugin.

cargo rebuilds when the linker's path changes, yet keeps the names of symbols, which a profile
depends on. So the linker is a script in a folder that is named after eqsel's settings.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from eqsel.build.commands import become, die_of_ctrl_c, pass_over, python_command, restore_locale
from eqsel.build.compilers import NoEntryError, homes, linker_obstacle, lld_of, new_folder, prune
from eqsel.build.setups import Setup
from eqsel.build.tuning.calls import TUNE_LOG, log_call
from eqsel.errors import InputError

_SHOWS_LINKER_MESSAGES = (1, 86)
_DRIVER = "EQSEL_LINK_DRIVER"  # a linker from RUSTFLAGS, on its way from the wrapper to the script
_DYNAMIC = re.compile(r"proc-macro|dylib|prefer-dynamic(=.*)?|build_script_.*")
# What these tell rustc's own passes and code generator must now reach lld's.
_LLVM_OPTIONS = {
    "no-vectorize-loops": "-vectorize-loops=false",
    "no-vectorize-slp": "-vectorize-slp=false",
}
_LOST = ("passes", "no-prepopulate-passes", "split-debuginfo")


def cargo_environment(
    arguments: Sequence[str], clang: str, setup: Setup, needs_lines: bool
) -> dict[str, str]:
    """Write the two scripts, and give the variables that make cargo use them."""
    rustc, host, release, llvm = _ask_rustc([w for w in arguments[:1] if w.startswith("+")])
    lld = lld_of([clang])
    obstacle = setup.obstacle or (setup.library and linker_obstacle(lld, Path(setup.library)))
    if obstacle:
        pass_over(obstacle, "warning", setup.is_strict)
        return {}
    version = re.search(r"LLD (\d+)", _ask([lld, "--version"]))
    if llvm > (most := int(version[1]) if version else 0):
        raise InputError(
            f"its LLVM is {llvm}, and {lld} reads up to {most}; choose an older toolchain,"
            " as in `eqsel cargo +1.95 build`, or see --clang",
            rustc,
        )
    inner = os.environ.get("RUSTC_WRAPPER", "")
    words = [
        "" if Path(inner).name == "rustc-wrapper" else inner,
        "strict" * setup.is_strict,
        "lines" * needs_lines,
        "messages" * (release >= _SHOWS_LINKER_MESSAGES),
    ]
    wrapper = shlex.join([*python_command(__name__, "wrap_rustc"), *words])
    # The first -B wins, and rustc adds one for an lld of its own.
    link = f'"${{{_DRIVER}:-$clang}}" -B"${{0%/*}}" "$@" -fuse-ld=lld '
    link += shlex.join(setup.link_flags)
    scripts = {
        "clang": f"#!/bin/sh\nclang={shlex.quote(clang)}\nexec {link}\n",  # rustc goes by the name
        "rustc-wrapper": f'#!/bin/sh\nexec {wrapper} "${{0%/*}}/clang" "$@"\n',
        "ld.lld": f'#!/bin/sh\nexec {shlex.quote(lld)} "$@"\n',
    }
    # Each build of `eqsel tune` must compile everything.
    key = sha256(repr((scripts, os.environ.get(TUNE_LOG))).encode()).hexdigest()[:24]
    try:
        with new_folder(folder := homes()[0] / "cargo" / key) as draft:
            for name, text in scripts.items():
                (draft / name).write_bytes(os.fsencode(text))
                (draft / name).chmod(0o700)
        os.utime(folder)
    except (NoEntryError, OSError) as error:
        pass_over(str(error), "warning", setup.is_strict)
        return {}
    prune(folder.parent)
    linker = "CARGO_TARGET_{}_LINKER".format(re.sub(r"\W", "_", host).upper())
    return {"RUSTC_WRAPPER": str(folder / "rustc-wrapper"), linker: str(folder / "clang")}


def wrap_rustc() -> None:
    """What cargo runs in place of rustc."""
    die_of_ctrl_c()
    restore_locale()
    inner, is_strict, needs_lines, shows_messages, linker, *command = sys.argv[1:]
    words = [each for word in command for each in _expanded(word)]
    pairs = _codegen_options(words)
    options, flags = dict(pairs), []
    # Even a crate that is not optimized may link the bitcode of others.
    if (
        ("linker", linker) in pairs
        and options["linker"] != linker
        and _is_driver(options["linker"])
    ):
        os.environ[_DRIVER] = options["linker"]
        flags.append(f"-Clinker={linker}")
    # Build scripts and procedural macros have no opt-level, unless a profile gives them one.
    is_optimized = options.get("opt-level", "3" if "-O" in words else "0") != "0"
    is_crate = "--error-format=json" in words  # and no build script's probe of rustc
    if is_optimized and is_crate and not any(map(_DYNAMIC.fullmatch, words)):
        if obstacle := _obstacle(pairs, linker):
            pass_over(obstacle, "note", bool(is_strict))
        else:
            flags += ["-Clinker-plugin-lto", *_for_lld(pairs)]
            flags += ["--force-warn=linker-messages"] * bool(shows_messages)
            if needs_lines and options.get("debuginfo", "0") in ("0", "none"):
                flags.append("-Cdebuginfo=line-tables-only")
            folders = [word for flag, word in pairwise(words) if flag == "--out-dir"]
            log_call([os.path.dirname(folder) for folder in folders], False)
    become([*[inner] * bool(inner), *command, *flags])


def _is_driver(linker: str) -> bool:
    return bool(re.fullmatch(r"(.*-)?(g?cc|[gc]\+\+|clang(\+\+)?)(-[\d.]+)?", Path(linker).name))


def _expanded(word: str) -> list[str]:
    is_file = word.startswith("@") and os.path.isfile(word[1:])
    return os.fsdecode(Path(word[1:]).read_bytes()).splitlines() if is_file else [word]


def _codegen_options(words: Sequence[str]) -> list[tuple[str, str]]:
    found = []
    for before, word in pairwise(words):
        if before in ("-C", "--codegen") or word.startswith(("-C", "--codegen=")):
            name, _, value = word.removeprefix("-C").removeprefix("--codegen=").partition("=")
            found.append((name.replace("_", "-"), value))
    return found


def _obstacle(pairs: Sequence[tuple[str, str]], linker: str) -> str:
    options = dict(pairs)
    if ("linker", linker) not in pairs:
        return "this crate is for another target"
    if not _is_driver(options["linker"]):
        return f"the linker {options['linker']} is neither clang nor gcc"
    lost = [name for name in _LOST if options.get(name, "off") != "off"]
    return f"lld cannot follow -C{lost[0]}" if lost else ""


def _for_lld(pairs: Sequence[tuple[str, str]]) -> list[str]:
    options = [
        option
        for name, value in pairs
        for option in (value if name == "llvm-args" else _LLVM_OPTIONS.get(name, "")).split()
    ]
    return [f"-Clink-arg={word}" for each in options for word in ("-Xlinker", f"-mllvm={each}")]


def _ask_rustc(toolchain: Sequence[str]) -> tuple[str, str, tuple[int, ...], int]:
    """Its name, its host, its release and the major version of its LLVM."""
    rustc = [os.environ["RUSTC"]] if os.environ.get("RUSTC") else ["rustc", *toolchain]
    said = dict(re.findall(r"^([\w ]+): (.*)", _ask([*rustc, "-vV"]), re.M))
    host, llvm = said.get("host", ""), said.get("LLVM version", "").partition(".")[0]
    if "linux" not in host or not llvm.isdigit():
        raise InputError("eqsel cargo needs a rustc for Linux that is based on LLVM", rustc[0])
    release = tuple(map(int, re.findall(r"\d+", said.get("release", ""))[:2]))
    return rustc[0], host, release, int(llvm)


def _ask(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise InputError(f"cannot run it: {error.strerror}", command[0]) from None
    if done.returncode:
        raise InputError(os.fsdecode(done.stderr).strip() or "it failed", command[0])
    return os.fsdecode(done.stdout)
