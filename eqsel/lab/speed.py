"""Time whole `eqsel opt` commands, start-up included, against `opt -O2` on the same modules."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eqsel.batch.pool import usable_cores
from eqsel.errors import InputError
from eqsel.ir.text.module import Module
from eqsel.ir.text.variations import repeat_functions

_EQSEL = (sys.executable, "-m", "eqsel")
_GROWTH = 10


@dataclass(frozen=True)
class Elapsed:
    cpu: float
    wall: float
    megabytes: int  # of the largest process


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    goal: str = ""
    met: bool = True


def _at_most(what: str, value: float, unit: str, bound: float) -> Figure:
    return Figure(what, value, unit, f"at most {bound:g}", value <= bound)


class Benchmark:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self._scratch, self._repeats = scratch, repeats
        self._output = str(scratch / "output.ll")

    def figures(self, files: Sequence[str], largest: Module, opt: str) -> Iterator[Figure]:
        yield Figure("eqsel --help", self._time(*_EQSEL, "--help").cpu, "s")
        idle = self._write("idle.ll", "define i32 @f(i32 %x) {\n  ret i32 %x\n}\n")
        yield Figure("A module with nothing to do", self._cold(idle).cpu, "s")

        peer = {file: self._time(opt, "-O2", file, "-o", os.devnull).cpu for file in files}
        allowed = sum(peer.values())
        yield Figure("opt -O2", allowed, "s")
        cold = {file: self._cold(file).cpu for file in files}
        yield Figure("eqsel opt, cold cache", sum(cold.values()), "s")
        yield _at_most("  against opt -O2", sum(cold.values()) / allowed, "x", 3)
        unchecked = sum(self._cold(file, "--no-backend-check").cpu for file in files)
        yield _at_most("  with --no-backend-check", unchecked / allowed, "x", 1.5)

        command = (*_EQSEL, "opt", largest.name, "-o", self._output)
        self._once(command)
        cached = self._time(*command).cpu / peer[largest.name]
        yield _at_most(
            f"{Path(largest.name).name} from the cache, against opt -O2", cached, "x", 0.2
        )
        grown = self._cold(self._write("grown.ll", repeat_functions(largest, _GROWTH)))
        yield _at_most(
            f"{_GROWTH} copies of it, against one", grown.cpu / cold[largest.name], "x", 12
        )
        yield _at_most("  peak memory", grown.megabytes, "MB", 2048)

        if len(files) > 1 and usable_cores() > 1:
            speedup = self._batch(files, 1).wall / self._batch(files, 2).wall
            yield Figure(
                "-j 2 against -j 1, wall clock", speedup, "x", "at least 1.7", speedup >= 1.7
            )

    def _cold(self, file: str, *flags: str) -> Elapsed:
        return self._time(*_EQSEL, "opt", file, "-o", self._output, "--no-cache", "-j1", *flags)

    def _batch(self, files: Sequence[str], jobs: int) -> Elapsed:
        return self._time(*_EQSEL, "opt", *files, "--dry-run", "--no-cache", f"-j{jobs}")

    def _write(self, name: str, text: str) -> str:
        (self._scratch / name).write_text(text)
        return str(self._scratch / name)

    def _time(self, *command: str) -> Elapsed:
        runs = [self._once(command) for _ in range(self._repeats)]
        fastest = min(runs, key=lambda run: run.cpu)
        return Elapsed(fastest.cpu, min(run.wall for run in runs), fastest.megabytes)

    def _once(self, command: Sequence[str]) -> Elapsed:
        environment = os.environ | {"EQSEL_CACHE_DIR": str(self._scratch / "cache")}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                log.seek(0)
                raise InputError(f"`{' '.join(command)}` failed: {log.read(500).strip()}")
        megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
        return Elapsed(usage.ru_utime + usage.ru_stime, wall, megabytes)


def find_opt(name: str | None) -> str:
    for candidate in [name] if name else ["opt-22", "opt"]:
        if found := shutil.which(candidate):
            return found
    raise InputError(f"cannot find {name or 'opt-22'}; install LLVM 22, or name its opt with --opt")
