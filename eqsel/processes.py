"""Child processes that run calls one at a time, because LLVM and egglog abort, hang and bloat.

A child leads a process group of its own, and the kernel ends that group if the parent dies.
"""

from __future__ import annotations

import atexit
import fcntl
import gc
import os
import pickle
import re
import select
import signal
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

_LOG_BYTES = 16_384
_LAST_WORDS = re.compile(r"LLVM ERROR: .*|Assertion .* failed|memory allocation of .*|\berror: .*")
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}

_living: set[Child] = set()


class Failure(NamedTuple):
    """Why a call gave no result."""

    reason: str  # completes "optimizing it ..."
    timed_out: bool = False
    last_words: str = ""  # the error that it printed as it died


class Usage(NamedTuple):
    seconds: float = 0  # of CPU time, in all
    megabytes: int = 0  # resident, in the largest process


class Child:
    """Forking is quick; without it the child is a new interpreter, which is safe in any program."""

    def __init__(self, fork: bool) -> None:
        requests, self._requests = _pipe()
        self._results, results = _pipe()
        self._log, log = _pipe()
        lifeline, self._lifeline = _pipe()
        self.calls = 0
        self._printed = b""
        self._spawned = None if fork else _spawn(requests, results, log, lifeline)
        self.pid = self._spawned.pid if self._spawned else _fork(requests, results, log, lifeline)
        _living.add(self)
        _die_with_parent(lifeline, self.pid)
        os.set_blocking(self._log, False)
        for descriptor in (requests, results, log, lifeline):
            os.close(descriptor)

    @property
    def is_usable(self) -> bool:
        """False once it is stopped, and in a fork of the process that started it."""
        return self in _living

    def call(self, seconds: float, function: Callable[..., object], *arguments: object) -> None:
        """Start a module-level function, which may use this much CPU time."""
        self.calls += 1
        self.printed()
        self._printed = b""
        with suppress(BrokenPipeError):  # `result` will report the death
            _send(self._requests, (seconds, function, arguments))

    def result(self) -> Any:
        """Wait for what the function returns, or a Failure."""
        while not answered([self]):
            pass
        if answer := _receive(self._results):
            return answer[0]
        log, code = self.printed(), self.stop()
        last_words = found[0][:300] if (found := _LAST_WORDS.search(log)) else ""
        if code < 0:
            cause = str(signal.strsignal(-code))
        else:
            cause = log.strip().rpartition("\n")[2] or f"exit code {code}"
        return Failure(
            f"crashed ({last_words or cause[:300]})", code == -signal.SIGPROF, last_words
        )

    def printed(self) -> str:
        """The end of what the child has printed during this call."""
        with suppress(BlockingIOError):
            self._printed = (self._printed + os.read(self._log, 1 << 20))[-_LOG_BYTES:]
        return self._printed.decode(errors="replace")

    def usage(self, with_descendants: bool = False) -> Usage:
        """Finding descendants reads the whole process table, so it is too slow to do often."""
        import psutil

        seconds, largest = 0.0, 0
        with suppress(psutil.Error):
            root = psutil.Process(self.pid)
            for process in [root, *(root.children(recursive=True) if with_descendants else ())]:
                seconds += sum(process.cpu_times()[:4])
                largest = max(largest, process.memory_info().rss)
        return Usage(seconds, largest >> 20)

    def retire(self) -> None:
        """Stop an idle child, first letting it wait for its own so that their time is counted."""
        if self.is_usable:
            with suppress(BrokenPipeError):
                _send(self._requests, None)
            answered([self], 1)
            self.stop()

    def stop(self) -> int:
        """End the child and its own children. Returns its exit code, or minus its signal."""
        if not self.is_usable:
            return 0
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._disown()
        if self._spawned:
            return int(self._spawned.wait())
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            return 1

    def _disown(self) -> None:
        _living.discard(self)
        for descriptor in (self._requests, self._results, self._log, self._lifeline):
            os.close(descriptor)


def answered(children: Collection[Child], seconds: float | None = None) -> list[Child]:
    """Wait for any of them to answer, die or print. Returns those whose `result` is ready."""
    waiting = select.poll()
    for child in children:
        waiting.register(child._results, select.POLLIN)
        waiting.register(child._log, select.POLLIN)
    ready = dict(waiting.poll(None if seconds is None else seconds * 1000))
    for child in children:
        child.printed()  # a full pipe would block it
    return [child for child in children if child._results in ready]


@atexit.register
def _retire_all() -> None:
    for child in list(_living):
        child.retire()


def _disown_all() -> None:
    for child in list(_living):
        child._disown()


os.register_at_fork(after_in_child=_disown_all)


def _pipe() -> list[int]:
    """Its ends avoid 0 to 2, which are free if we were started with a standard stream closed."""
    ends = os.pipe()
    moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends]
    for end in ends:
        os.close(end)
    return moved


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


def _fork(requests: int, results: int, log: int, lifeline: int) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the caller has thought of threads
        pid = os.fork()
    with suppress(OSError):  # both do this, since either may come first
        os.setpgid(pid, pid)
    if pid:
        return pid
    try:
        gc.freeze()  # the parent's files are about to be closed under their objects
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2}:
            if descriptor not in (requests, results, lifeline):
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
    # Modules and terms are many small objects that live to the end of the call.
    gc.set_threshold(200_000, 20, 20)
    while request := _receive(requests):
        seconds, function, arguments = request
        signal.setitimer(signal.ITIMER_PROF, seconds)
        answer = _attempt(function, arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)
        _send(results, [answer])
    _retire_all()
    os._exit(0)


def _attempt(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except MemoryError:
        return Failure("ran out of memory")
    except BaseException as error:  # a panic in egglog is not an Exception
        from traceback import extract_tb

        frame = extract_tb(error.__traceback__)[-1]
        what = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        return Failure(f"hit a bug in eqsel ({what}, at {place})")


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
