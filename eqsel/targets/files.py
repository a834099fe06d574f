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
from eqsel.targets.timings import retimed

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
    "overrides": "form = 'TYPES: SIZE LATENCY THROUGHPUT | ...', which beat more exact forms",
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
    operations, overrides = dict(base.operations), dict(base.overrides)
    added = [*data.get("operations", {}).items(), *data.get("overrides", {}).items()]
    for form, row in added:
        if not (known := operations.get(form, "")).endswith(f" {row}") and known != row:
            operations[form] = f"{known} | {row}" if known else row
    for form, row in added if "extends" in data else data.get("overrides", {}).items():
        overrides[form] = f"{overrides[form]} | {row}" if form in overrides else row
    instructions = data.get("instructions", {})
    if base.instructions:
        moved = [(timing, keys.split()) for timing, keys in instructions.items()]
        instructions = retimed(base.instructions, moved)
    return replace(
        base,
        **changes,
        operations=operations,
        overrides=overrides,
        units={**base.units, **data.get("units", {})},
        instructions=instructions,
    )


def format_model(model: CpuModel, comment: str = "") -> str:
    """A file that loads as `model`."""
    import json

    lines = [f"# {line}" for line in comment.splitlines()] + [f"version = {VERSION}"]
    for key in SETTINGS:
        value = getattr(model, key.replace("-", "_"))
        lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    for table, legend in TABLES.items():
        entries = getattr(model, table).items()
        lines += ["", f"[{table}]", f"# {legend}"] if entries else []
        # Literal strings, because they load several times faster.
        lines += [f"'{key}' = '{' '.join(text.split())}'" for key, text in entries if text]
    return "\n".join(lines) + "\n"
