"""Models that differ in one figure."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from eqsel.errors import InputError, near_names
from eqsel.targets.files import VERSION
from eqsel.targets.select import load_model, model_files
from eqsel.targets.user_files import RANGES

_MOST_POINTS = 100


def parse_sweep(text: str) -> tuple[str, list[int]]:
    """`KEY=FROM..TO`, or `KEY=FROM..TO:STEP`."""
    if not (match := re.fullmatch(r"([\w-]+)=(\d{1,9})\.\.(\d{1,9})(?::([1-9]\d{0,8}))?", text)):
        raise InputError(
            f"--sweep takes KEY=FROM..TO, such as mispredict-penalty=5..30, not `{text}`"
        )
    key, start, end = match[1].lower().replace("_", "-"), int(match[2]), int(match[3])
    if key not in RANGES:
        raise InputError(f"--sweep: a model has no figure `{key}`; {near_names(key, RANGES)}")
    if not RANGES[key][0] <= start <= end <= RANGES[key][1]:
        raise InputError(
            "--sweep: {} must rise, from {} at least to {} at most".format(key, *RANGES[key])
        )
    if len(values := range(start, end + 1, int(match[4] or 1))) > _MOST_POINTS:
        raise InputError(
            f"--sweep takes at most {_MOST_POINTS} values; add a step, as in 0..900:10"
        )
    return key, list(values)


def write_variant(folder: str, name: str, key: str, cpu: str, value: int) -> str:
    """A model file that extends whatever `--cpu` takes."""
    base = os.path.abspath(cpu) if model_files(cpu) else cpu
    path = Path(folder, f"{len(os.listdir(folder))}.toml")
    settings = {"version": VERSION, "name": name, "extends": base, key: value}
    lines = (
        f"{each} = {json.dumps(text, ensure_ascii=False)}\n" for each, text in settings.items()
    )
    path.write_text("".join(lines), "utf-8")
    try:
        load_model(str(path))
    except InputError as error:
        raise InputError(f"--sweep cannot vary {cpu}: {error.cause.partition(': ')[2]}") from None
    return str(path)
