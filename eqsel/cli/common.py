"""Flags and helpers that several commands share."""

from __future__ import annotations

import functools
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from eqsel.batch.jobs import Job, Limits
from eqsel.errors import InputError, near_names
from eqsel.files import STREAM, display_name, read_bytes, refuse_overwriting
from eqsel.options import Options

if TYPE_CHECKING:
    from eqsel.ir.text.module import Module

_DEFAULTS = Options()


def load_module(path: str, source: bytes | None = None) -> Module:
    """The verified module in a text or bitcode file, or on standard input for `-`."""
    from eqsel.batch.runner import run_one
    from eqsel.ir.text.module import Module

    # A worker reads it, because damaged bitcode and deep nesting can crash LLVM.
    source = read_bytes(path) if source is None else source
    outcome = run_one(Job(display_name(path), source, action="copy"), use_cache=False)
    if outcome.error:
        raise outcome.error
    return Module(outcome.output.decode(), display_name(path))


def say(message: str) -> None:
    """Tell the user something, away from the output."""
    click.echo(f"eqsel: {message}", err=True)


def check_outputs(
    flags: Mapping[str, str | None],
    sources: Iterable[str],
    settings: Iterable[tuple[str, str]] = (),
    modules: Iterable[tuple[str, str]] = (),
) -> None:
    """Refuse before the work what would fail, or do harm, after it.

    A command writes the files that `flags` name, and `modules`. It reads `sources` and `settings`.
    """
    named = [(flag, path) for flag, path in flags.items() if path is not None]
    for flag, path in named:
        if path != STREAM and (not path or os.path.isdir(path)):
            raise InputError(f"{flag} needs the name of a file", path)
    refuse_overwriting(
        [*modules, *named], chain((("a module", path) for path in sources), settings)
    )


def warn_if_unmatched(options: Options, names: Iterable[str], where: str = "") -> None:
    """Say so if `--function` picks none of the functions that a command has read."""
    known = {name.strip('"') for name in names}
    if (pattern := options.function) and not any(re.search(pattern, name) for name in known):
        hint = f"; {near_names(pattern, known)}" if known and not where else ""
        say(f"warning: --function '{pattern}' matches no function{where}{hint}")


def _split_rules(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    specs = tuple(spec for text in lists for spec in text.split(",") if spec)
    if lists and not specs:
        raise click.BadParameter("name at least one rule set or file")
    return specs or _DEFAULTS.rules


def _check_pattern(_: click.Context, __: click.Parameter, pattern: str | None) -> str | None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise click.BadParameter(f"not a regular expression: {error}") from None
    return pattern


def reject_nan(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number and math.isnan(number):
        raise click.BadParameter("not a number")
    return number


output_option = click.option(
    "-o", "--output", metavar="OUTPUT", help="Where to write.  [default: standard output]"
)

json_option = click.option(
    "--json", "json_file", metavar="FILE", help="Write the data. With -, it replaces the text."
)

# One flag for each field of Options, under the field's name.
FLAGS = {
    "cpu": click.option(
        "--cpu",
        metavar="NAME",
        help="Cost model: a CPU, a model file, or 'canonical'.  [default: each function's own]",
    ),
    "rules": click.option(
        "--rules",
        metavar="SET_OR_FILE,...",
        multiple=True,
        callback=_split_rules,
        help="Rule sets and files; -NAME leaves one out.  [default: default]",
    ),
    "objective": click.option(
        "--objective",
        type=click.Choice(["speed", "latency", "size"]),
        help="What to minimize.  [default: speed, or size for optsize functions]",
    ),
    "extractor": click.option(
        "--extractor",
        type=click.Choice(["greedy", "ilp"]),
        default=_DEFAULTS.extractor,
        show_default=True,
        help="How to pick the cheapest form.",
    ),
    "effort": click.option(
        "--effort",
        type=click.Choice(["normal", "high"]),
        default=_DEFAULTS.effort,
        show_default=True,
        help="How far to search, and how long to try each proof.",
    ),
    "keep_cfg": click.option(
        "--keep-cfg", is_flag=True, help="Never turn selects into branches, or back."
    ),
    "branch_on_masks": click.option(
        "--branch-on-masks",
        is_flag=True,
        help="Let a well predicted mask or sign bit become a jump. Not for code with secrets.",
    ),
    "backend_check": click.option(
        "--no-backend-check",
        "backend_check",
        is_flag=True,
        callback=lambda _, __, given: not given,
        help="Trust the cost model: do not compile changes to see whether they win.",
    ),
    "codegen_level": click.option(
        "-O",
        "--codegen-level",
        type=click.IntRange(1, 3),
        metavar="LEVEL",
        default=_DEFAULTS.codegen_level,
        show_default=True,
        help="The level at which the back end will compile the output, as for llc.",
    ),
    "mispredict_rate": click.option(
        "--mispredict-rate",
        type=click.FloatRange(0, 1),
        metavar="RATE",
        callback=reject_nan,
        help="Assume this rate of every condition with no profile, and choose branches by it.",
    ),
    "profile": click.option(
        "--profile", metavar="FILE", help="A profile written by an instrumented program."
    ),
    "function": click.option(
        "--function",
        metavar="REGEX",
        callback=_check_pattern,
        help="Work only on functions whose name matches.",
    ),
    "rewrite_limit": click.option(
        "--rewrite-limit",
        type=click.IntRange(min=0),
        metavar="N",
        help="Stop after N rewrites in each module, to bisect a problem.",
    ),
}


def optimizer_options(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command the flags for these fields of Options (or all), as one `options` argument."""
    chosen = names or tuple(field.name for field in fields(Options))

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def gather(*arguments: Any, **values: Any) -> Any:
            options = Options(**{name: values.pop(name) for name in chosen})
            return command(*arguments, options=options, **values)

        decorated: Callable[..., Any] = gather
        for name in reversed(chosen):
            decorated = FLAGS[name](decorated)
        return decorated

    return decorate


def worker_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the arguments `no_cache` and `limits`."""

    @click.option("--no-cache", is_flag=True, help="Neither read nor write the cache of results.")
    @click.option(
        "--timeout",
        type=click.FloatRange(0.001, 1e6),
        metavar="SECONDS",
        default=Limits.seconds,
        callback=reject_nan,
        help=f"CPU time after which a module is given up.  [default: {Limits.seconds}]",
    )
    @click.option(
        "--memory-limit",
        type=click.IntRange(min=1),
        metavar="MB",
        default=Limits.megabytes,
        help=f"The same for a worker's memory.  [default: {Limits.megabytes}]",
    )
    @functools.wraps(command)
    def gather(*arguments: Any, timeout: float, memory_limit: int, **values: Any) -> Any:
        return command(*arguments, limits=Limits(timeout, memory_limit), **values)

    return gather


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Make `kill` remove temporary files, as Ctrl-C does. Only for code that waits on others."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
