"""The work on one module, and how it ended, as data that can cross a pipe or a network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from eqsel.errors import InputError
from eqsel.ir.text.dialects import Clang
from eqsel.options import Options
from eqsel.rewrite.results import ModuleResult

Format = Literal["ll", "bc", "asm", "obj"]
Status = Literal["changed", "unchanged", "passed-through", "error"]


@dataclass(frozen=True)
class Limits:
    """What one module may use. Time is CPU time, so that a busy machine changes nothing."""

    seconds: float = 600
    megabytes: int = 4096


@dataclass(frozen=True)
class Job:
    name: str  # for messages
    source: bytes = field(repr=False)
    options: Options = field(default_factory=Options)
    action: Literal["optimize", "instrument", "copy", "study"] = "optimize"
    emit: Format = "ll"
    print_loops: bool = False
    limits: Limits = Limits()
    caches_slices: bool = False
    clang: Clang | None = None  # that is running, whose text is edited as it came
    study: Callable[[Any], object] | None = None  # its answer is the output: see studies.py

    @property
    def dialect(self) -> int | None:
        return self.clang.version if self.clang else None


@dataclass
class Outcome:
    status: Status
    output: bytes = field(default=b"", repr=False)
    result: ModuleResult = field(default_factory=ModuleResult)
    error: InputError | None = None  # why the status is "error" or "passed-through"
    fatal: bool = False  # the options are at fault, so every other job would fail too
    cached: bool = False

    @property
    def failed(self) -> bool:
        return self.error is not None


Receiver = Callable[[Outcome], None]


class Executor(Protocol):
    """Runs jobs somewhere. Receivers are called from inside `submit` and `finish`."""

    def submit(self, job: Job, receiver: Receiver) -> None:
        """Start a job, first waiting for room."""

    def finish(self) -> None:
        """Wait for every job."""

    def close(self) -> None:
        """Abandon what is still running."""
