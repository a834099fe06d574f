"""Workers that outlive a command, because a build starts one command for each file.

A command locks one of a few slots, and talks to that slot's server for its settings, starting one
if need be. So a server does one job at a time. Whatever goes wrong, the command does the job.
"""

from __future__ import annotations

import fcntl
import os
import pickle
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir

from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Executor, Job, Outcome, Receiver
from eqsel.batch.pool import Pool, usable_cores
from eqsel.batch.runner import local_executor, outcome_of
from eqsel.batch.settings import named_files
from eqsel.options import Options
from eqsel.paths import cache_directory

IDLE_SECONDS = 15.0
_SPARE_SLOTS = 2  # ninja runs this many more jobs than there are cores


def warm_executor() -> Executor:
    local = local_executor(1)
    is_unwanted = os.environ.get("EQSEL_NO_SERVER") or os.environ.get("EQSEL_DEBUG")
    return local if is_unwanted else _Client(local)


class _Client:
    def __init__(self, fallback: Executor) -> None:
        self._fallback = fallback

    def submit(self, job: Job, receiver: Receiver) -> None:
        try:
            outcome = _ask(job)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._fallback.submit(job, receiver)
        else:
            receiver(outcome)

    def finish(self) -> None:
        self._fallback.finish()

    def close(self) -> None:
        self._fallback.close()


def _ask(job: Job) -> Outcome:
    is_bound_here = not all(map(os.path.isabs, named_files(job.options)))
    home = os.getcwd() if is_bound_here else os.sep
    # A worker keeps the files that it has read, so the key covers their content, and eqsel's own.
    setting = repr((sys.executable, home, os.stat(home).st_ino, cache_directory().absolute()))
    options = replace(job.options, codegen_level=Options.codegen_level)
    key = Cache().key(Job("", b"", options), setting.encode())[:20]
    with _free_slot(_private_folder()) as slot, socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(address := f"{slot}.{key}"):
            _start(address, str(slot), home)
            connection.connect(address)
        connection.sendall(pickle.dumps(job))
        with connection.makefile("rb") as answer:
            outcome: Outcome = pickle.load(answer)
    return outcome


def _private_folder() -> Path:
    """Both sides trust what they are sent, so no other user may reach the sockets."""
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = Path(base if os.path.isabs(base) else gettempdir(), f"eqsel-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder


@contextmanager
def _free_slot(folder: Path) -> Iterator[Path]:
    for number in range(usable_cores() + _SPARE_SLOTS):
        with _locked(slot := folder / str(number)) as is_ours:
            if is_ours:
                yield slot
                return
    raise BlockingIOError("every slot is busy")


@contextmanager
def _locked(slot: Path) -> Iterator[bool]:
    with open(slot, "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield is_ours


def _start(address: str, slot: str, home: str) -> None:
    """The socket listens before the server runs, so there is nothing to wait for."""
    Path(address).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        program = (
            f"import sys; sys.path[:] = {list(map(os.path.abspath, sys.path))!r}\n"
            f"from {__name__} import serve; serve({listener.fileno()}, {slot!r}, {IDLE_SECONDS})"
        )
        # It holds none of the build's pipes, or the build tool would wait for it.
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            cwd=home,
            env=os.environ | {"EQSEL_CACHE_DIR": str(cache_directory().absolute())},
        )


def serve(descriptor: int, slot: str, idle_seconds: float) -> None:
    """A server's whole life."""
    listener = socket.socket(fileno=descriptor)
    listener.settimeout(idle_seconds)
    for number in (signal.SIGIO, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        with closing(Pool(1, may_fork=True)) as pool:
            while True:
                with listener.accept()[0] as connection:
                    _answer(connection, pool)
    finally:
        with _locked(Path(slot)) as is_ours:  # otherwise a command may be binding the name anew
            if is_ours:
                os.unlink(listener.getsockname())


def _answer(connection: socket.socket, pool: Pool) -> None:
    with connection.makefile("rb") as request:
        job = pickle.load(request)
    # A command sends nothing more, so SIGIO means that it has gone, and the job is not wanted.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    outcome = outcome_of(job, pool)
    fcntl.fcntl(connection, fcntl.F_SETFL, 0)
    connection.sendall(pickle.dumps(outcome))
