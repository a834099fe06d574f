"""A child process that runs jobs one at a time, and the parent's handle on it."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import select
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

from eqsel.batch.jobs import Job

_LOG_BYTES = 16_384
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}


class Worker:
    """`results` and `log` are pipes to wait on. `log` carries all that the child prints."""

    def __init__(self, may_fork: bool) -> None:
        requests, self._requests = _pipe()
        self.results, results = _pipe()
        self.log, log = _pipe()
        lifeline, self._lifeline = _pipe()
        self._jobs = 0
        self._printed = b""
        self._process: Any = None
        if may_fork and _single_threaded():
            self.pid = os.fork()
            if not self.pid:
                _become_worker(requests, results, log, lifeline)
            with suppress(OSError):  # the child does this too, and either may come first
                os.setpgid(self.pid, self.pid)
        else:
            self._process = _spawn(requests, results, log, lifeline)
            self.pid = self._process.pid
        _die_with_parent(lifeline, self.pid)
        os.set_blocking(self.log, False)
        for descriptor in (requests, results, log, lifeline):
            os.close(descriptor)

    @property
    def was_warm(self) -> bool:
        """Whether it had run other jobs before the current one."""
        return self._jobs > 1

    def send(self, job: Job) -> None:
        self._jobs += 1
        self.read_log()
        self._printed = b""
        with suppress(BrokenPipeError):  # `receive` will report the death
            _send(self._requests, job)

    def receive(self) -> Any:
        """An Outcome, the description of a bug, or None if the child has died."""
        return _receive(self.results)

    def read_log(self) -> str:
        """The end of what the child has printed during this job."""
        with suppress(BlockingIOError):
            self._printed = (self._printed + os.read(self.log, 1 << 20))[-_LOG_BYTES:]
        return self._printed.decode(errors="replace")

    def retire(self) -> None:
        """Stop an idle child, first letting it wait for its own so that their time is counted."""
        with suppress(BrokenPipeError):
            _send(self._requests, None)
        leaving = select.poll()
        leaving.register(self.results)
        leaving.poll(1000)
        self.stop()

    def stop(self) -> int:
        """End the child and its own children. Returns its exit code, or minus its signal."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.disown()
        if self._process:
            return int(self._process.wait())
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            return 1

    def disown(self) -> None:
        for descriptor in (self._requests, self.results, self.log, self._lifeline):
            os.close(descriptor)


def _pipe() -> list[int]:
    """Its ends avoid 0 to 2, which are free if we were started with a standard stream closed."""
    ends = os.pipe()
    moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends]
    for end in ends:
        os.close(end)
    return moved


def _single_threaded() -> bool:
    """Native threads count too: a fork would leave their locks held for ever."""
    try:
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _die_with_parent(lifeline: int, group: int) -> None:
    """Have the kernel kill the group when the pipe's other end closes, as it does on SIGKILL."""
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
        if hasattr(fcntl, "F_SETSIG"):
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _spawn(requests: int, results: int, log: int, lifeline: int) -> Any:
    import subprocess

    program = (
        f"import sys; sys.path[:] = {[str(entry) for entry in sys.path]!r}\n"
        f"from {__name__} import serve; serve({requests}, {results})"
    )
    return subprocess.Popen(
        [sys.executable, "-c", program],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=(requests, results, lifeline),
        process_group=0,
    )


def _become_worker(requests: int, results: int, log: int, lifeline: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        gc.freeze()  # the parent's files are about to be closed under their objects
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor not in (0, 1, 2, requests, results, lifeline):
                with suppress(OSError):
                    os.close(descriptor)
        serve(requests, results)
    finally:
        os._exit(1)


def serve(requests: int, results: int) -> NoReturn:
    """The child's whole life."""
    import faulthandler
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGPROF, signal.SIGIO):
        signal.signal(number, signal.SIG_DFL)
    os.environ.update(_ONE_THREAD)
    # Modules and terms are many small objects that live to the end of the job.
    gc.set_threshold(200_000, 20, 20)
    while job := _receive(requests):
        signal.setitimer(signal.ITIMER_PROF, job.limits.seconds)
        answer = _attempt(job)
        signal.setitimer(signal.ITIMER_PROF, 0)
        _send(results, answer)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _attempt(job: Job) -> Any:
    try:
        from eqsel.batch.work import run_job

        return run_job(job)
    except MemoryError:
        return "ran out of memory"
    except BaseException as error:  # a panic in egglog is not an Exception
        from traceback import extract_tb

        frame = extract_tb(error.__traceback__)[-1]
        what = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return f"hit a bug in eqsel ({what}, at {os.path.basename(frame.filename)}:{frame.lineno})"


def _send(descriptor: int, message: object) -> None:
    with open(descriptor, "wb", closefd=False) as pipe:
        pickle.dump(message, pipe)


def _receive(descriptor: int) -> Any:
    # Requests and answers alternate, so the buffer never reads into the next message.
    with open(descriptor, "rb", closefd=False) as pipe:
        try:
            return pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            return None
