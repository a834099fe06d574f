"""Model files: TOML in, TOML out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from eqsel.errors import InputError
from eqsel.files import decode_text, read_bytes
from eqsel.targets.model import CpuModel

VERSION = 1
MODELS = Path(__file__).parent / "models"
SETTINGS = (
    "name",
    "triple",
    "cpu",
    "features",
    "mispredict-penalty",
    "load-latency",
    "issue-width",
    "in-order",
    "vector-bits",
)
TABLES = {
    "operations": "form = 'TYPES: SIZE LATENCY THROUGHPUT | ...'",
    "units": "unit = 'the pipes that belong to it'",
    "instructions": "'LATENCY[/FROM_REGISTERS] MICRO_OPS UNIT[*CYCLES]...' = 'instructions'",
}


@cache
def shipped_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in MODELS.glob("*.toml")))


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(decode_text(read_bytes(path)))
    except RecursionError:
        raise InputError("not a model file: it is nested too deeply", str(path)) from None
    except ValueError as error:
        place = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error), re.S)
        if place:
            cause = f"not valid TOML: {place[1]}"
            raise InputError(cause, str(path), int(place[2]), int(place[3])) from None
        raise InputError(f"not valid TOML: {error}", str(path)) from None


@cache
def shipped_model(name: str) -> CpuModel:
    """The tests validate these files, so loading does not."""
    return extend(CpuModel(name), read_toml(MODELS / f"{name}.toml"))


def extend(base: CpuModel, data: Mapping[str, Any]) -> CpuModel:
    """`base` with the settings and entries of a valid file laid over its own."""
    changes = {key.replace("-", "_"): data[key] for key in SETTINGS if key in data}
    changes["features"] = tuple(changes.get("features", base.features))
    operations = dict(base.operations)
    for form, row in data.get("operations", {}).items():
        operations[form] = f"{operations[form]} | {row}" if form in operations else row
    added = data.get("instructions", {})
    retimed = {key for keys in added.values() for key in keys.split()} if base.instructions else ()
    instructions = {
        timing: " ".join(key for key in keys.split() if key not in retimed)
        for timing, keys in base.instructions.items()
    }
    for timing, keys in added.items():
        instructions[timing] = f"{instructions.get(timing, '')} {keys}".strip()
    units = {**base.units, **data.get("units", {})}
    return replace(base, **changes, operations=operations, units=units, instructions=instructions)


def format_model(model: CpuModel, comment: str = "") -> str:
    """A file that loads as `model`."""
    import json

    lines = [f"# {line}" for line in comment.splitlines()] + [f"version = {VERSION}"]
    for key in SETTINGS:
        value = getattr(model, key.replace("-", "_"))
        lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    for table, legend in TABLES.items():
        lines += ["", f"[{table}]", f"# {legend}"]
        # Literal strings, because they load several times faster.
        entries = getattr(model, table).items()
        lines += [f"'{key}' = '{' '.join(text.split())}'" for key, text in entries if text]
    return "\n".join(lines) + "\n"
