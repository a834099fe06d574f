"""What a linker's command says about LTO."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from contextlib import suppress
from itertools import pairwise

from eqsel.build.clang import LLVM_MAJOR, Step
from eqsel.files import is_bitcode

_ABOUT_LTO = re.compile(r"--?(plugin-opt|lto|thinlto|load-pass-plugin|save-temps)")
_FOR_LLVM = re.compile(r"--?(?:plugin-opt=(?=-)|mllvm=)(.*)")
_PROFILE = re.compile(r"--?(?:plugin-opt=cs-profile-path|lto-cs-profile-file)=(.*)")
# lld hands its distributor none of the others.
_CARRIED = re.compile(
    r"--?plugin-opt=(O\d|mcpu=.*|thinlto|jobs=.*|-(function|data)-sections=.*|-debugger-tune=gdb)"
    r"|--?(lto-O\d|lto-whole-program-visibility|thinlto-(jobs|cache-dir|cache-policy)=.*)"
)


def has_bitcode(link: Step) -> bool:
    """Whether it is told to do LTO, or is given an object that needs it."""
    return any(
        word.startswith("-plugin-opt=") or (word.endswith(".o") and starts_as_bitcode(word))
        for flag, word in pairwise(link.words)
        if flag != "-o"
    )


def starts_as_bitcode(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return is_bitcode(file.read(4))
    return False


def setting(link: Step, pattern: str, default: int) -> int:
    """The number after the last option that matches."""
    found = [re.fullmatch(rf"--?(?:{pattern})(\d+)", word) for word in link.words]
    return next((int(each[1]) for each in reversed(found) if each), default)


def level_of(link: Step) -> int:
    return setting(link, "plugin-opt=O|lto-O", 2)


def clang_flags(link: Step) -> list[str]:
    """Its options for LLVM itself, and for PGO, as clang takes them."""
    flags = []
    for word in _uncarried(link):
        if option := _FOR_LLVM.fullmatch(word):
            flags += ["-mllvm", option[1]]
        elif profile := _PROFILE.fullmatch(word):
            flags.append(f"-fprofile-use={profile[1]}")
    return flags


def _uncarried(link: Step) -> list[str]:
    words = [
        f"-mllvm={word}" if flag in ("-mllvm", "--mllvm") else word
        for flag, word in pairwise(link.words)
    ]
    about = [word for word in words if _ABOUT_LTO.match(word) or _FOR_LLVM.match(word)]
    return [word for word in about if not _CARRIED.fullmatch(word)]


def obstacle_to(link: Step, clang: str) -> str:
    """Why eqsel cannot come between this link's optimizer and back end, if it cannot."""
    linker = shutil.which(link.words[0])
    asked = subprocess.run([linker, "--version"], capture_output=True).stdout if linker else b""
    if not re.search(rb"LLD %d\..*compatible with GNU" % LLVM_MAJOR, asked):
        return f"for LTO, link an ELF target with lld {LLVM_MAJOR}: pass -fuse-ld=lld"
    if {"-r", "--relocatable"} & set(link.words):
        return "it is a partial link"
    lost = [
        word for word in _uncarried(link) if not (_FOR_LLVM.match(word) or _PROFILE.match(word))
    ]
    if not lost and (flags := clang_flags(link)):
        # Only lld and llc have some of these.
        trial = [clang, *flags, "-c", "-xc", os.devnull, "-o", os.devnull]
        lost = flags if subprocess.run(trial, capture_output=True).returncode else []
    return f"the linker's {' '.join(lost)} cannot be carried through LTO" if lost else ""
