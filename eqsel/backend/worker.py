"""Run LLVM in a child process, because it aborts on code that it cannot compile.

The child is forked on first use and serves until it dies or its parent goes away.
"""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NoReturn

# CPU seconds for one job. Only a code generator that loops for ever gets near it.
_PATIENCE = 600


class BackEndError(Exception):
    """LLVM refused a job, or died of it."""


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # needs no writable folder
        return open(os.memfd_create("eqsel"), "w+b", buffering=0)
    import tempfile

    return tempfile.TemporaryFile(buffering=0)


class _Worker:
    def __init__(self) -> None:
        self.log = _scratch_file()
        (their_jobs, jobs), (results, their_results) = os.pipe(), os.pipe()
        with warnings.catch_warnings():
            # The child needs no lock that another thread could be holding.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if not self.pid:
            _serve(their_jobs, their_results, self.log.fileno())
        os.close(their_jobs)
        os.close(their_results)
        self.jobs, self.results = jobs, results

    def run(self, job: tuple[Any, ...]) -> bytes | str:
        _send(self.jobs, job)
        result: bytes | str = _receive(self.results)
        return result

    def last_words(self) -> str:
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").splitlines()
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or ["LLVM's code generator crashed"])[-1]

    def let_go(self) -> None:
        os.close(self.jobs)
        os.close(self.results)
        self.log.close()


_worker: _Worker | None = None
_lock = threading.Lock()


def isolated(function: Callable[..., bytes], *arguments: object) -> bytes:
    """The result of a module-level function, which may crash without harm to the caller."""
    global _worker
    job = (function, *arguments)
    if not hasattr(os, "fork"):
        result = _attempt(job)
    else:
        with _lock:
            _worker = worker = _worker or _Worker()
            try:
                result = worker.run(job)
            except (EOFError, BrokenPipeError):
                result = worker.last_words()
                stop()
            except BaseException:  # interrupted, so its answer would be taken for the next job's
                stop()
                raise
    if isinstance(result, str):
        raise BackEndError(result)
    return result


@atexit.register
def stop() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker:
        worker.let_go()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(worker.pid, signal.SIGKILL)
            os.waitpid(worker.pid, 0)


def _disown() -> None:
    global _worker, _lock
    if _worker:
        _worker.let_go()
    _worker, _lock = None, threading.Lock()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_disown)


def _attempt(job: tuple[Any, ...]) -> bytes | str:
    try:
        return bytes(job[0](*job[1:]))
    except RuntimeError as error:
        return " ".join(str(error).split())


def _serve(jobs: int, results: int, log: int) -> NoReturn:
    try:
        _detach(jobs, results, log)
        while True:
            job = _receive(jobs)
            signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
            _send(results, _attempt(job))
    except Exception as error:
        os.write(2, f"error: {error!r}\n".encode())
    finally:
        os._exit(0)


def _detach(jobs: int, results: int, log: int) -> None:
    """Keep none of the parent's files, handlers or garbage, and leave no core dump."""
    import faulthandler
    import gc
    import resource

    gc.freeze()
    faulthandler.disable()
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for stream in {0, 1, 2} - {jobs, results}:
        os.dup2(log, stream)
    low, high = sorted((jobs, results))
    for start, end in ((3, low), (low + 1, high), (high + 1, 4096)):
        os.closerange(max(start, 3), end)


def _send(pipe: int, value: object) -> None:
    data = pickle.dumps(value)
    unsent = memoryview(len(data).to_bytes(8) + data)
    while unsent:
        unsent = unsent[os.write(pipe, unsent) :]


def _receive(pipe: int) -> Any:
    return pickle.loads(_read(pipe, int.from_bytes(_read(pipe, 8))))


def _read(pipe: int, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        if not (chunk := os.read(pipe, min(count - len(data), 1 << 16))):
            raise EOFError
        data += chunk
    return data
