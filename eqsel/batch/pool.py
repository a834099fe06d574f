"""Run jobs on this machine's workers, so that a crash, hang or blow-up costs only that job."""

from __future__ import annotations

import os
import re
import selectors
import signal
from dataclasses import dataclass, replace

from eqsel.batch.jobs import Job, Limits, Outcome, Receiver
from eqsel.batch.usage import Usage, usage_by_group, usage_of
from eqsel.batch.worker import Worker
from eqsel.errors import InputError
from eqsel.files import is_bitcode

_TICK_SECONDS = 0.05
_ROUNDS_PER_CENSUS = 20  # reading all of /proc is too slow to do on each tick
_STALLED = "stopped making progress"
_STALL_FACTOR = 20  # a job that is stuck without using the CPU gets this many times its limit
_LAST_WORDS = re.compile(r"LLVM ERROR: .*|Assertion .* failed|memory allocation of .*")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class _Attempt:
    job: Job
    receiver: Receiver
    ticks: int = 0  # counted, not read from a clock, which would run on under Ctrl-Z
    first_seen: float | None = None  # the group's CPU time when it was first added up

    def excess(self, worker: Usage, group: Usage | None) -> str:
        """The limit that the job has passed, if any. A worker times only itself."""
        limits = self.job.limits
        if (group or worker).megabytes > limits.megabytes:
            return f"needed over {limits.megabytes} MB (see --memory-limit)"
        if group:
            self.first_seen = group.seconds if self.first_seen is None else self.first_seen
            if group.seconds - self.first_seen > limits.seconds:
                return _too_slow(limits)
        return _STALLED if self.ticks * _TICK_SECONDS > _STALL_FACTOR * limits.seconds else ""


def _too_slow(limits: Limits) -> str:
    return f"took over {limits.seconds:g} s of CPU time (see --timeout)"


class Pool:
    """An Executor. Workers start when needed and stay warm until `close`."""

    def __init__(self, size: int, may_fork: bool) -> None:
        self._size, self._may_fork = size, may_fork
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Attempt] = {}
        self._rounds = 0

    def submit(self, job: Job, receiver: Receiver) -> None:
        while len(self._busy) >= self._size:
            self._watch()
        self._start(job, receiver, self._idle.pop() if self._idle else None)

    def finish(self) -> None:
        while self._busy:
            self._watch()

    def close(self) -> None:
        busy = set(self._busy)
        for worker in self._release():
            if worker in busy:
                worker.stop()
            else:
                worker.retire()

    def disown(self) -> None:
        """Forget the workers in the child of a fork, leaving them to the parent."""
        for worker in self._release():
            worker.disown()

    def _release(self) -> list[Worker]:
        workers = [*self._idle, *self._busy]
        self._idle, self._busy = [], {}
        return workers

    def _start(self, job: Job, receiver: Receiver, worker: Worker | None = None) -> None:
        try:
            worker = worker or Worker(self._may_fork)
        except OSError as error:
            raise InputError(f"cannot start a worker process: {error.strerror}") from None
        self._busy[worker] = _Attempt(job, receiver)
        worker.send(job)

    def _watch(self) -> None:
        """Wait a moment, then deal with each worker that has answered or overstepped."""
        with selectors.PollSelector() as selector:
            for worker in self._busy:
                selector.register(worker.results, selectors.EVENT_READ)
                selector.register(worker.log, selectors.EVENT_READ)
            ready = {key.fd for key, _ in selector.select(_TICK_SECONDS)}
        self._rounds += 1
        groups = usage_by_group() if self._rounds % _ROUNDS_PER_CENSUS == 0 else {}
        for worker, attempt in list(self._busy.items()):
            attempt.ticks += not ready
            if worker.log in ready:
                worker.read_log()
            if worker.results in ready:
                self._collect(worker)
            elif excess := attempt.excess(usage_of(worker.pid), groups.get(worker.pid)):
                self._fail(worker, excess)

    def _collect(self, worker: Worker) -> None:
        answer = worker.receive()
        if not isinstance(answer, Outcome):
            self._fail(worker, answer)
            return
        if "ignoring debug info" in worker.read_log():
            answer.result.notes.append("its debug info is invalid, and was dropped")
        attempt = self._busy.pop(worker)
        if usage_of(worker.pid).megabytes > attempt.job.limits.megabytes // 4:
            worker.retire()
        else:
            self._idle.append(worker)
        attempt.receiver(answer)

    def _fail(self, worker: Worker, reason: str | None) -> None:
        attempt = self._busy.pop(worker)
        job, log, was_warm = attempt.job, worker.read_log(), worker.was_warm
        code = worker.stop()
        if code == -signal.SIGPROF:
            reason = _too_slow(job.limits)
        reason = reason or _describe_death(code, log)
        if was_warm and reason not in (_STALLED, _too_slow(job.limits)):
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
        warning = InputError(f"passed through unchanged: optimizing it {reason}", job.name)
        receiver(
            Outcome("passed-through", job.source if same_format else copy.output, error=warning)
        )

    usual = Limits()
    limits = Limits(
        max(job.limits.seconds, usual.seconds), max(job.limits.megabytes, usual.megabytes)
    )
    return replace(job, action="copy", limits=limits), receive


def _describe_death(code: int, log: str) -> str:
    if last_words := _LAST_WORDS.search(log):
        return f"crashed ({last_words[0][:300]})"
    if code < 0:
        return f"crashed ({signal.strsignal(-code)})"
    last_line = log.strip().rpartition("\n")[2][:300]
    return f"crashed ({last_line or f'exit code {code}'})"


def _unreadable(job: Job, reason: str) -> InputError:
    if job.emit in ("asm", "obj"):
        return InputError(f"reading or compiling it with LLVM {reason}", job.name)
    guess = "damaged" if is_bitcode(job.source) else "nested too deeply, or malformed"
    return InputError(f"reading it with LLVM {reason}; it may be {guess}", job.name)
