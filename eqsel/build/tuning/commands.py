"""Run the user's shell commands, time them, and never leave one running."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

from eqsel.errors import InputError

_MOST_OUTPUT = 1 << 16  # bytes, from the end
_SECONDS_TO_CLEAN_UP = 3


class CommandError(InputError):
    """A command of the user's has failed."""


class Command(NamedTuple):
    role: str  # for messages, such as "the training build"
    line: str
    variables: Mapping[str, str] = {}
    folder: str | None = None


class Finished(NamedTuple):
    cpu_seconds: float  # with the processes that it waited for
    wall_seconds: float
    output: str


def run(command: Command) -> Finished:
    with _started(command, None) as running:
        return running.finish()


def cpu_seconds_together(commands: Sequence[Command]) -> list[float]:
    """They take turns on one core, so that the machine's busy spells slow them all alike."""
    core = max(os.sched_getaffinity(0))
    with ExitStack() as stack:
        started = [stack.enter_context(_started(each, core)) for each in commands]
        return [each.finish().cpu_seconds for each in started]


class _Running(NamedTuple):
    command: Command
    process: subprocess.Popen[bytes]
    log: IO[bytes]
    start: float

    def finish(self) -> Finished:
        _, status, usage = os.wait4(self.process.pid, 0)
        wall = time.monotonic() - self.start
        self.process.returncode = code = os.waitstatus_to_exitcode(status)
        skipped = self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _MOST_OUTPUT))
        output = "..." * bool(skipped) + self.log.read(_MOST_OUTPUT).decode(errors="replace")
        if code:
            how = f"exit code {code}" if code > 0 else signal.strsignal(-code)
            cause = f"{self.command.role} failed ({how}): {self.command.line}\n{output}"
            raise CommandError(cause.rstrip())
        return Finished(usage.ru_utime + usage.ru_stime, wall, output)


@contextmanager
def _started(command: Command, core: int | None) -> Iterator[_Running]:
    with tempfile.TemporaryFile() as log:
        start = time.monotonic()
        process = subprocess.Popen(
            command.line,
            shell=True,
            cwd=command.folder,
            env={**os.environ, **command.variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=None if core is None else partial(os.sched_setaffinity, 0, {core}),
        )
        try:
            yield _Running(command, process, log, start)
        except BaseException:
            _stop(process)
            raise


def _stop(process: subprocess.Popen[bytes]) -> None:
    """All of its group, since a compiler that lived on would write its output later."""
    deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
    try:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            while time.monotonic() < deadline:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.02)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
