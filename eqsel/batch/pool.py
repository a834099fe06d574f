"""Run jobs on this machine's workers, so that a crash, hang or blow-up costs only that job."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace

from eqsel.batch.jobs import Job, Limits, Outcome, Receiver
from eqsel.errors import InputError
from eqsel.files import is_bitcode
from eqsel.processes import Child, Failure, answered

_TICK_SECONDS = 0.05
_TICKS_PER_CENSUS = 20
_STALLED = "stopped making progress"
_STALL_FACTOR = 20  # a job that is stuck without using the CPU gets this many times its limit


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class _Attempt:
    job: Job
    receiver: Receiver
    ticks: int = 0  # counted, not read from a clock, which would run on under Ctrl-Z
    first_seen: float | None = None  # the family's CPU time when it was first added up

    def is_watched(self, worker: Child) -> bool:
        """A new worker cannot fill the usual limit at once, so a quick run never loads psutil."""
        is_tight = self.job.limits.megabytes < Limits.megabytes
        return is_tight or worker.calls > 1 or self.ticks >= _TICKS_PER_CENSUS

    def excess(self, worker: Child) -> str:
        """The limit that the job has passed, if any. A worker times only itself."""
        limits = self.job.limits
        if not self.is_watched(worker):
            return ""
        is_census = self.ticks % _TICKS_PER_CENSUS == 0
        usage = worker.usage(with_descendants=is_census)
        if usage.megabytes > limits.megabytes:
            return f"needed over {limits.megabytes} MB (see --memory-limit)"
        if is_census:
            self.first_seen = usage.seconds if self.first_seen is None else self.first_seen
            if usage.seconds - self.first_seen > limits.seconds:
                return _too_slow(limits)
        patience = max(_STALL_FACTOR * limits.seconds, 1)  # a busy machine may not have run it yet
        return _STALLED if self.ticks * _TICK_SECONDS > patience else ""


def _too_slow(limits: Limits) -> str:
    return f"took over {limits.seconds:g} s of CPU time (see --timeout)"


class Pool:
    """An Executor. Workers start when needed and stay warm until `close`."""

    def __init__(self, size: int, may_fork: bool) -> None:
        self._size, self._may_fork = size, may_fork
        self._idle: list[Child] = []
        self._busy: dict[Child, _Attempt] = {}
        self._next_tick = 0.0

    def submit(self, job: Job, receiver: Receiver) -> None:
        while len(self._busy) >= self._size:
            self._watch()
        self._idle = [worker for worker in self._idle if worker.is_usable]
        self._start(job, receiver, self._idle.pop() if self._idle else None)

    def finish(self) -> None:
        while self._busy:
            self._watch()

    def close(self) -> None:
        while self._busy:
            self._busy.popitem()[0].stop()
        while self._idle:
            self._idle.pop().retire()

    def _start(self, job: Job, receiver: Receiver, worker: Child | None = None) -> None:
        try:
            worker = worker or Child(fork=self._may_fork and _single_threaded())
        except OSError as error:
            raise InputError(f"cannot start a worker process: {error.strerror}") from None
        self._busy[worker] = _Attempt(job, receiver)
        worker.call(job.limits.seconds, _work, job)

    def _watch(self) -> None:
        """Wait a moment, then deal with each worker that has answered or overstepped."""
        for worker in answered(self._busy, _TICK_SECONDS):
            self._collect(worker)
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK_SECONDS
            for worker, attempt in list(self._busy.items()):
                attempt.ticks += 1
                if excess := attempt.excess(worker):
                    self._fail(worker, excess)

    def _collect(self, worker: Child) -> None:
        answer, limits = worker.result(), self._busy[worker].job.limits
        if isinstance(answer, Failure):
            self._fail(worker, _too_slow(limits) if answer.timed_out else answer.reason)
            return
        if "ignoring debug info" in worker.printed():
            answer.result.notes.append("its debug info is invalid, and was dropped")
        attempt = self._busy.pop(worker)
        if attempt.is_watched(worker) and worker.usage().megabytes > limits.megabytes // 4:
            worker.retire()
        else:
            self._idle.append(worker)
        attempt.receiver(answer)

    def _fail(self, worker: Child, reason: str) -> None:
        attempt = self._busy.pop(worker)
        job = attempt.job
        worker.stop()
        if worker.calls > 1 and reason not in (_STALLED, _too_slow(job.limits)):
            # What earlier jobs left behind must not decide this one's fate.
            self._start(job, attempt.receiver)
        elif job.action == "copy":
            attempt.receiver(Outcome("error", error=_unreadable(job, reason)))
        else:
            self._start(*pass_through(job, reason, attempt.receiver))


def pass_through(job: Job, reason: str, receiver: Receiver) -> tuple[Job, Receiver]:
    """The job that finds out whether a module that broke its worker is at least valid."""

    def receive(copy: Outcome) -> None:
        if copy.failed:
            receiver(copy)
            return
        same_format = job.emit == ("bc" if is_bitcode(job.source) else "ll")
        fate = "left out: studying" if job.study else "passed through unchanged: optimizing"
        warning = InputError(f"{fate} it {reason}", job.name)
        receiver(
            Outcome("passed-through", job.source if same_format else copy.output, error=warning)
        )

    usual = Limits()
    limits = Limits(
        max(job.limits.seconds, usual.seconds), max(job.limits.megabytes, usual.megabytes)
    )
    return replace(job, action="copy", limits=limits), receive


def _work(job: Job) -> Outcome:
    from eqsel.batch.work import run_job  # only workers pay for its imports

    return run_job(job)


def _single_threaded() -> bool:
    """Native threads count too: a fork would leave their locks held for ever."""
    try:
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _unreadable(job: Job, reason: str) -> InputError:
    if job.emit in ("asm", "obj"):
        return InputError(f"reading or compiling it with LLVM {reason}", job.name)
    guess = "damaged" if is_bitcode(job.source) else "nested too deeply, or malformed"
    return InputError(f"reading it with LLVM {reason}; it may be {guess}", job.name)
