"""`eqsel.optimize`: what `eqsel opt` does for one module, as a function."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from typing import Literal, NamedTuple

from eqsel.batch.jobs import Job, Limits
from eqsel.batch.runner import Runner, borrowed_pool, outcome_of
from eqsel.errors import InputError, near_names
from eqsel.files import decode_text, read_bytes
from eqsel.options import Options
from eqsel.report.document import FileReport, file_report

_CHOICES = {
    "objective": (None, "speed", "latency", "size"),
    "extractor": ("greedy", "ilp"),
    "effort": ("normal", "high"),
}


class Optimized(NamedTuple):
    module: str  # LLVM IR text
    report: FileReport


def optimize(
    source: str | bytes | os.PathLike[str],
    *,
    cpu: str | os.PathLike[str] | None = None,
    rules: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = Options.rules,
    objective: Literal["speed", "latency", "size"] | None = None,
    extractor: Literal["greedy", "ilp"] = Options.extractor,
    effort: Literal["normal", "high"] = Options.effort,
    keep_cfg: bool = False,
    branch_on_masks: bool = False,
    backend_check: bool = True,
    codegen_level: int = Options.codegen_level,
    mispredict_rate: float | None = Options.mispredict_rate,
    profile: str | os.PathLike[str] | None = None,
    function: str | None = None,
    rewrite_limit: int | None = None,
    cache: bool = True,
    timeout: float = Limits.seconds,
    memory_limit: int = Limits.megabytes,
) -> Optimized:
    """Optimize IR text, the bytes of text or bitcode, or the file at a path object.

    The keywords are the flags of `eqsel opt`. Bad input raises InputError. The work is done in a
    child process; if that fails on a valid module, it comes back unchanged with a RuntimeWarning.
    """
    if isinstance(rules, str | os.PathLike):
        rules = rules.split(",") if isinstance(rules, str) else [rules]
    options = Options(
        cpu=None if cpu is None else os.fspath(cpu),
        rules=tuple(os.fspath(spec) for spec in rules),
        objective=objective,
        extractor=extractor,
        effort=effort,
        keep_cfg=keep_cfg,
        branch_on_masks=branch_on_masks,
        backend_check=backend_check,
        codegen_level=codegen_level,
        mispredict_rate=mispredict_rate,
        profile=None if profile is None else os.fspath(profile),
        function=function,
        rewrite_limit=rewrite_limit,
    )
    limits = Limits(timeout, memory_limit)
    _check_values(options, limits)
    job = Job(*_read(source), options, limits=limits)
    with borrowed_pool(job) as pool:
        outcome = outcome_of(job, Runner(pool, use_cache=cache))
    if outcome.error and outcome.status == "error":
        raise outcome.error
    if outcome.error:
        warnings.warn(str(outcome.error), RuntimeWarning, stacklevel=2)
    return Optimized(decode_text(outcome.output), file_report(job.name, None, outcome))


def _read(source: object) -> tuple[str, bytes]:
    if isinstance(source, os.PathLike):
        return os.fspath(source), read_bytes(os.fspath(source))
    if isinstance(source, str):
        return "<module>", source.encode("utf-8", "surrogateescape")
    if isinstance(source, bytes | bytearray):
        return "<module>", bytes(source)
    raise TypeError(f"source must be str, bytes or a path, not {type(source).__name__}")


def _check_values(options: Options, limits: Limits) -> None:
    for name, choices in _CHOICES.items():
        if (value := getattr(options, name)) not in choices:
            hint = near_names(str(value), filter(None, choices))
            raise InputError(f"unknown {name} {value!r}; {hint}")
    requirements = {
        "rules must name a set or a file": bool(options.rules),
        "codegen_level must be 1, 2 or 3": options.codegen_level in (1, 2, 3),
        "mispredict_rate must be from 0 to 1": 0 <= (options.mispredict_rate or 0) <= 1,
        "rewrite_limit must not be negative": (options.rewrite_limit or 0) >= 0,
        "timeout must be from 0.001 to 1e6 seconds": 0.001 <= limits.seconds <= 1e6,
        "memory_limit must be positive": limits.megabytes > 0,
    }
    for requirement, holds in requirements.items():
        if not holds:
            raise InputError(requirement)
    try:
        re.compile(options.function or "")
    except re.error as error:
        raise InputError(f"function is not a regular expression: {error}") from None
