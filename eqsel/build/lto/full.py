"""Full LTO: link again with the one optimized module in place of all the bitcode.

lld generates the code both times, so no flag is lost. The module comes first, because every
definition that is left in it won in the first link.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from eqsel.build.clang import Step
from eqsel.build.lto.archives import native_part
from eqsel.build.lto.link import starts_as_bitcode
from eqsel.build.rebuild import run_step
from eqsel.ir.text.structure import target_setting

LAST_PASS = "alloc-token"
_NO_PASSES = "--lto-newpm-passes=verify"
_NO_CODE = (_NO_PASSES, "--lto-emit-llvm")


class Relink:
    """`link` writes its output aside."""

    def __init__(self, link: Step, clang: str, scratch: Path) -> None:
        self._clang, self._scratch = clang, scratch
        self._link = Step((*link.words, f"--dependency-file={scratch / 'dependencies'}"))
        self._substitutes = self._find_substitutes()

    def output(self, module: bytes, is_final: bool) -> bytes:
        """Only the final link may write the map that the user asked for."""
        text, bitcode = self._scratch / "linked.ll", str(self._scratch / "linked.bc")
        text.write_bytes(module)
        triple = target_setting(module.decode(errors="replace"), "triple")
        assemble = ("-cc1", "-triple", triple, "-emit-llvm-bc", "-emit-llvm-uselists")
        run_step(Step((self._clang, *assemble, "-disable-llvm-passes", "-o", bitcode, str(text))))
        linker, *words = self._link.words
        words += [*self._substitutes, _NO_PASSES, *([] if is_final else [f"-Map={os.devnull}"])]
        run_step(Step((linker, bitcode, *words)))
        return Path(self._link.output).read_bytes()

    def _find_substitutes(self) -> list[str]:
        reasons = self._scratch / "reasons"
        asking = ("--trace", f"--why-extract={reasons}", "--no-demangle", f"-Map={os.devnull}")
        loaded = os.fsdecode(run_step(Step((*self._link.words, *asking, *_NO_CODE))))
        options, archives = [], set()
        for name in dict.fromkeys(loaded.splitlines()):
            if starts_as_bitcode(name):
                options.append(_remap(name, os.devnull))
            elif not os.path.isfile(name):
                archives.add(_archive_of(name))
        for index, archive in enumerate(sorted(archives)):
            if (rest := native_part(archive)) is not None:
                # `--exclude-libs` goes by the archive's name.
                copy = self._scratch / f"archive-{index}" / os.path.basename(archive)
                copy.parent.mkdir()
                copy.write_bytes(rest)
                options.append(_remap(archive, str(copy)))
        # A member stays linked, with its constructors, though LTO has removed the reference to it.
        for line in os.fsdecode(reasons.read_bytes()).splitlines()[1:]:
            options.append(f"--undefined={line.rpartition(chr(9))[2]}")
        return options


def _archive_of(member: str) -> str:
    """Of `libx.a(x.o)`, where both names may hold parentheses."""
    starts = (member[: found.start()] for found in re.finditer(r"\(", member))
    return next(filter(os.path.isfile, starts), member)


def _remap(path: str, substitute: str) -> str:
    pattern = re.sub(r"[][*?{}\\]", r"\\\g<0>", path).replace("=", "?")
    return f"--remap-inputs={pattern}={substitute}"
