"""The public functions: `optimize`, `saturate` and `measure`."""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from eqsel.batch.jobs import Job, Limits, Outcome, Status
from eqsel.batch.runner import Runner, borrowed_pool, outcome_of
from eqsel.batch.settings import check_options
from eqsel.errors import InputError, near_names
from eqsel.files import decode_text, read_bytes
from eqsel.options import Options
from eqsel.report.document import FileReport, file_report
from eqsel.rules.catalog import is_text

if TYPE_CHECKING:
    from eqsel.ir.text.module import Module
    from eqsel.lab.ablation import Size
    from eqsel.lab.graphs.graph import Choice, EGraph
    from eqsel.lab.graphs.nodes import Operation

Source = str | bytes | os.PathLike[str]
Name = str | os.PathLike[str]

_in_process = threading.RLock()  # the engines are shared
_CHOICES = {
    "objective": (None, "speed", "latency", "size"),
    "extractor": ("greedy", "ilp"),
    "effort": ("normal", "high"),
}


class Optimized(NamedTuple):
    module: str  # LLVM IR text
    report: FileReport


def optimize(
    source: Source,
    *,
    cpu: Name | None = None,
    rules: Name | Sequence[Name] = Options.rules,
    objective: Literal["speed", "latency", "size"] | None = None,
    cost: Callable[[Operation], float] | None = None,
    extractor: Literal["greedy", "ilp"] | Callable[[EGraph], Choice] = Options.extractor,
    effort: Literal["normal", "high"] = Options.effort,
    keep_cfg: bool = False,
    branch_on_masks: bool = False,
    backend_check: bool = True,
    codegen_level: int = Options.codegen_level,
    mispredict_rate: float | None = Options.mispredict_rate,
    profile: Name | None = None,
    function: str | None = None,
    rewrite_limit: int | None = None,
    cache: bool = True,
    timeout: float = Limits.seconds,
    memory_limit: int = Limits.megabytes,
) -> Optimized:
    """Optimize IR text, the bytes of text or bitcode, or the file at a path object.

    The keywords are the flags of `eqsel opt`. Bad input raises InputError. The work is done in a
    child process; if that fails on a valid module, it comes back unchanged with a RuntimeWarning.

    `cost` prices each operation, and a function as `extractor` chooses each e-graph's nodes. Both
    run in this process, and what they choose is written once it is proved.
    """
    if cost is not None and not callable(cost):
        raise InputError("cost must be a function from an operation to a number")
    options = Options(
        cpu=_name(cpu),
        rules=_specs(rules),
        objective=objective,
        extractor="greedy" if callable(extractor) else extractor,
        effort=effort,
        keep_cfg=keep_cfg,
        branch_on_masks=branch_on_masks,
        backend_check=backend_check,
        codegen_level=codegen_level,
        mispredict_rate=mispredict_rate,
        profile=_name(profile),
        function=function,
        rewrite_limit=rewrite_limit,
    )
    limits = Limits(timeout, memory_limit)
    _check_values(options, limits)
    job = Job(*_read(source), options, limits=limits)
    if cost or callable(extractor):
        from eqsel.ir.text.reader import normalize
        from eqsel.lab.graphs.custom import optimize_with

        module = _module(job)
        with _in_process:
            result = optimize_with(
                module, options, cost, extractor if callable(extractor) else None
            )
        status: Status = "changed" if any(f.changed for f in result.functions) else "unchanged"
        outcome = Outcome(status, normalize(module.text()).encode(), result)
    elif (outcome := _run(job, cache)).error:
        warnings.warn(str(outcome.error), RuntimeWarning, stacklevel=2)
    return Optimized(decode_text(outcome.output), file_report(job.name, None, outcome))


def saturate(
    source: Source,
    *,
    rules: Name | Sequence[Name] = Options.rules,
    iterations: int | None = None,
    nodes: int | None = None,
    cpu: Name | None = None,
    objective: Literal["speed", "latency", "size"] | None = None,
    mispredict_rate: float | None = None,
    profile: Name | None = None,
    function: str | None = None,
) -> list[EGraph]:
    """The e-graph of each region and slice, grown to at most `iterations` and about `nodes`."""
    from eqsel.lab.graphs.custom import graphs_of

    options = Options(
        cpu=_name(cpu),
        rules=_specs(rules),
        objective=objective,
        mispredict_rate=mispredict_rate,
        profile=_name(profile),
        function=function,
    )
    _check_values(options, Limits())
    for name, limit in (("iterations", iterations), ("nodes", nodes)):
        if limit is not None and not (isinstance(limit, int) and limit >= 0):
            raise InputError(f"{name} must be a whole number, 0 or more")
    module = _module(Job(*_read(source), options))
    with _in_process:
        return graphs_of(module, options, iterations, nodes)


def measure(
    source: Source, *, cpu: Name | None = None, codegen_level: int = Options.codegen_level
) -> dict[str, Size]:
    """The instructions and estimated cycles of each function as it stands, by its name."""
    from eqsel.lab.ablation import sizes

    options = Options(cpu=_name(cpu), codegen_level=codegen_level)
    _check_values(options, Limits())
    module = _module(Job(*_read(source), options))
    with _in_process:
        return sizes(module, options)


def _run(job: Job, cache: bool) -> Outcome:
    with borrowed_pool(job) as pool:
        outcome = outcome_of(job, Runner(pool, use_cache=cache))
    if outcome.error and outcome.status == "error":
        raise outcome.error
    return outcome


def _module(job: Job) -> Module:
    """A worker reads it, because damaged bitcode and deep nesting can crash LLVM."""
    from eqsel.ir.text.module import Module

    check_options(job.options)
    if (outcome := _run(replace(job, action="copy", options=Options()), cache=False)).error:
        raise outcome.error
    return Module(decode_text(outcome.output), job.name)


def _name(name: Name | None) -> str | None:
    return None if name is None else os.fspath(name)


def _specs(rules: Name | Sequence[Name]) -> tuple[str, ...]:
    if isinstance(rules, str | os.PathLike):
        rules = rules.split(",") if isinstance(rules, str) and not is_text(rules) else [rules]
    return tuple(os.fspath(spec) for spec in rules)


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
