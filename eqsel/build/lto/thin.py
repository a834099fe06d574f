"""ThinLTO: lld hands a distributor one clang command for each module, and eqsel is that program."""

from __future__ import annotations

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eqsel.batch.pool import usable_cores
from eqsel.build.clang import Step
from eqsel.build.lto.link import clang_flags, setting
from eqsel.files import read_bytes

EQSEL_CC = (sys.executable, "-P", "-m", "eqsel", "cc")
_MARK = "distributed"


def distributing(link: Step, clang: str, scratch: Path) -> list[str]:
    """lld's options. Its cache is turned off: that would serve one build's objects to another."""
    jobs = setting(link, "thinlto-jobs=|plugin-opt=jobs=", 0) or usable_cores()
    program, *words = (*EQSEL_CC, "--distribute", str(jobs), str(scratch))
    return [
        f"--thinlto-distributor={program}",
        *(f"--thinlto-distributor-arg={word}" for word in words),
        f"--thinlto-remote-compiler={clang}",
        *(f"--thinlto-remote-compiler-arg={word}" for word in clang_flags(link)),
        "--thinlto-cache-dir=",
    ]


def was_distributed(scratch: Path) -> bool:
    return (scratch / _MARK).exists()


def distribute(jobs: int, scratch: str, listing: str) -> bool:
    """Run each command in lld's listing through `eqsel cc`. Returns whether all succeeded."""
    work = json.loads(read_bytes(listing))
    commands = [[*EQSEL_CC, *work["common"]["args"], *job["args"]] for job in work["jobs"]]
    if commands:
        Path(scratch, _MARK).touch()
    with ThreadPoolExecutor(jobs) as pool:
        return not any(pool.map(subprocess.call, commands))
