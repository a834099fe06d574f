"""The log in which `eqsel cc` tells `eqsel tune` what a build asked of it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

LOG_VARIABLE = "EQSEL_TUNE_LOG"


class Call(NamedTuple):
    folder: str
    flags: str  # EQSEL_FLAGS, as they arrived
    named: list[str]  # by `-o`
    outputs: list[str]  # of the steps that eqsel can work on
    note: str  # why there are none


def log_call(command: Sequence[str], outputs: Iterable[str], note: str) -> None:
    if folder := os.environ.get(LOG_VARIABLE):
        named = [os.path.abspath(path) for flag, path in pairwise(command) if flag == "-o"]
        flags = os.environ.get("EQSEL_FLAGS", "")
        call = Call(os.getcwd(), flags, named, list(map(os.path.abspath, outputs)), note)
        # A file each, for builds in parallel.
        Path(folder, os.urandom(8).hex()).write_text(json.dumps(call))


def read_calls(folder: Path) -> list[Call]:
    return [Call(*json.loads(file.read_text())) for file in sorted(folder.iterdir())]
