"""Load a user's model file, and say what is wrong with a bad one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from eqsel.errors import InputError, near_names
from eqsel.ir.operators import OPERATORS
from eqsel.targets.conditional_moves import with_move_latency
from eqsel.targets.files import (
    SETTINGS,
    TABLES,
    VERSION,
    extend,
    read_toml,
    shipped_model,
    shipped_names,
)
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import Signature, parse_row, signature_name
from eqsel.targets.timings import parse_pipes, parse_timing
from eqsel.targets.words import (
    COMPARISONS,
    CONSTANT_WORDS,
    INTEGER_TESTS,
    form_mistake,
    is_conversion,
)

_ARCHITECTURES = ("x86_64", "aarch64", "riscv64")
_MOVE_LATENCY = "conditional-move-latency"
RANGES = {
    "mispredict-penalty": (0, 1000),
    "load-latency": (0, 1000),
    _MOVE_LATENCY: (1, 1000),
    "issue-width": (1, 64),
    "vector-bits": (0, 65536),
}
_WORD = re.compile(r"[\w.+-]+", re.ASCII)
_INSTRUCTION_KEY = re.compile(r"[\w.]+:[^\s']*", re.ASCII)
_DEEPEST = 16


def load_file(
    path: Path, named: Callable[[str], CpuModel], children: tuple[Path, ...] = ()
) -> tuple[CpuModel, tuple[Path, ...], list[str]]:
    """The model, all the files that it came from, and notes on entries that have no effect.

    `named` finds the model for a CPU's name; `children` are the files that extend this one.
    """
    data = read_toml(path)
    checker = _Checker(path, data)
    checker.check_settings()
    base, files = CpuModel(""), (*children, path)
    notes: list[str] = []
    if (parent := data.get("extends")) is not None:
        file = path.parent / parent
        if not is_file_name(parent):
            try:
                base = named(parent)
            except InputError as error:
                checker.fail("extends", error.cause)
            if base.is_canonical:
                checker.fail("extends", f"`{parent}` has no machine costs to extend")
        elif file in files or len(children) >= _DEEPEST:
            checker.fail("extends", "the file extends itself")
        elif not is_readable(file):
            checker.fail("extends", f"cannot read `{parent}`")
        else:
            base, files, notes = load_file(file, named, files)
    checker.check_tables(base)
    model = extend(replace(base, name=path.stem), data)
    if not model.triple:
        checker.fail("extends", "missing; name a model to start from, or give a `triple`")
    if model.architecture not in _ARCHITECTURES:
        checker.fail("triple", f"the architecture must be one of {', '.join(_ARCHITECTURES)}")
    if base.triple and base.architecture != model.architecture:
        checker.fail("triple", f"`{parent}` is a model for {base.architecture}")
    if _MOVE_LATENCY in data:
        try:
            model = with_move_latency(model, data[_MOVE_LATENCY])
        except ValueError as error:
            checker.fail(_MOVE_LATENCY, str(error))
    if parent is not None:
        notes += [f"{path}: {note}" for note in idle_entries(data, model)]
    return model, files, notes


def is_file_name(name: str) -> bool:
    return name.endswith(".toml") or "/" in name


def is_readable(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False


class _Checker:
    def __init__(self, path: Path, data: Mapping[str, Any]) -> None:
        self._path, self._data = path, data

    def fail(self, key: str, cause: str) -> NoReturn:
        raise InputError(" ".join(f"key `{key}`: {cause}".split()), str(self._path)) from None

    def check_settings(self) -> None:
        version = self._data.get("version")
        if type(version) is not int or version != VERSION:
            found = "missing" if version is None else "not one that this eqsel reads"
            self.fail("version", f"{found}; write `version = {VERSION}`")
        known = ("version", "extends", _MOVE_LATENCY, *SETTINGS, *TABLES)
        for key, value in self._data.items():
            if key not in known:
                self.fail(key, f"unknown key; {near_names(key, known)}")
            if mistake := _setting_mistake(key, value):
                self.fail(key, mistake)

    def check_tables(self, base: CpuModel) -> None:
        units = {**base.units, **self._data.get("units", {})}
        checks: dict[str, Callable[[str, str], object]] = {
            "operations": _check_operation,
            "overrides": _check_operation,
            "units": _check_unit,
            "instructions": lambda timing, keys: _check_instructions(timing, keys, units),
        }
        for table, check in checks.items():
            for key, text in self._data.get(table, {}).items():
                try:
                    if not isinstance(text, str):
                        raise ValueError(f"expected text, as in {TABLES[table]}")
                    check(key, text)
                except ValueError as error:
                    self.fail(f"{table}.'{key}'", str(error))


def _setting_mistake(key: str, value: object) -> str:
    if key in RANGES:
        low, high = RANGES[key]
        valid = type(value) is int and low <= value <= high
        return "" if valid else f"expected a whole number from {low} to {high}"
    if key in TABLES:
        return "" if isinstance(value, dict) else f"expected a table, under `[{key}]`"
    if key == "in-order":
        return "" if isinstance(value, bool) else "expected true or false"
    if key == "features":
        valid = isinstance(value, list) and all(map(_is_word, value))
        return "" if valid else 'expected a list of names, such as ["avx2"]'
    if key in ("extends", "name"):
        valid = isinstance(value, str) and value.isprintable() and bool(value)
        return "" if valid else "expected a name in quotes"
    return "" if key == "version" or _is_word(value) else "expected one word in quotes"


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(_WORD.fullmatch(value))


def _check_operation(form: str, text: str) -> None:
    if mistake := form_mistake(form):
        raise ValueError(mistake)
    converts = is_conversion(form.partition(" ")[0])
    if any(len(signature) != 1 + converts for signature in parse_row(text)):
        raise ValueError(
            "a conversion takes pairs of types, such as i8>i32"
            if converts
            else "only a conversion takes pairs of types"
        )


def _check_unit(name: str, text: str) -> None:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise ValueError("a unit's name is letters, digits and `_`")
    parse_pipes(text)


def _check_instructions(timing: str, keys: str, units: Mapping[str, str]) -> None:
    parse_timing(timing, units)
    for key in keys.split() or [""]:
        if not _INSTRUCTION_KEY.fullmatch(key):
            raise ValueError(f"`{key}` is not `MNEMONIC:OPERANDS`, such as `imull:r,r`")


_FLOAT_WORDS = ("x", "0", "c", "lanes", "computed", "fneg", "select")


def idle_entries(data: Mapping[str, Any], model: CpuModel) -> Iterator[str]:
    """Notes on the entries of a valid file that nothing will ever look up."""
    for table in ("operations", "overrides"):
        for form, text in data.get(table, {}).items():
            for signature in parse_row(text):
                if cause := _why_never(form, signature):
                    yield f"`{form}` never applies to {signature_name(signature)}: {cause}"
    used = {word.partition("*")[0] for timing in model.instructions for word in timing.split()}
    for unit in data.get("units", {}):
        if unit not in used:
            yield f"no instruction uses the unit `{unit}`"
    if listed := " ".join(data.get("instructions", {}).values()).split():
        known = _instruction_keys(model.architecture)
        for key in listed:
            if key not in known:
                hint = near_names(key, known)
                hint = f"; {hint}" if hint.startswith("did you mean") else ""
                yield f"no {model.architecture} model has `{key}`, so it may never apply{hint}"


def _instruction_keys(architecture: str) -> set[str]:
    models = [m for m in map(shipped_model, shipped_names()) if m.architecture == architecture]
    return {key for model in models for keys in model.instructions.values() for key in keys.split()}


def _why_never(form: str, signature: Signature) -> str:
    head, *words = form.removeprefix("value.").removeprefix("copy.").split()
    operator = OPERATORS.get(head) or OPERATORS.get(head.rpartition(".")[0])
    type = signature[0]
    if operator is None:
        return "" if words[0] in CONSTANT_WORDS else "it is priced by a word for a constant"
    if len(signature) == 2 and words[0] in (*INTEGER_TESTS, "fcmp"):
        return ""  # it goes by the type that is compared
    if operator.operand_kind not in ("any", type.kind):
        return f"`{operator.name}` does not take such operands"
    if operator.name == "select":
        words = words[1:]
    elif operator.shape not in ("same", "test"):
        return ""
    for word in words:
        is_test = word in (*COMPARISONS, "icmps", "fcmps", "carry")
        if (
            (word == "lanes" and not type.lanes)
            or (is_test and type.bits > 1)
            or (type.kind == "float" and word not in _FLOAT_WORDS)
        ):
            return f"no operand of that type is `{word}`"
    return ""
