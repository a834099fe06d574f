"""A process that outlives a command, because a build starts one command for each file.

It takes on each client's folder and environment, and does all of `eqsel cc` but run the user's own
command. Whatever goes wrong, it ends, and the client does the rest.
"""

from __future__ import annotations

import fcntl
import gc
import io
import marshal
import os
import select
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NoReturn

from eqsel.batch.cache import installation_stamps
from eqsel.batch.jobs import Executor
from eqsel.batch.pool import Pool
from eqsel.batch.settings import named_files
from eqsel.build.caller import Caller
from eqsel.build.client import locked
from eqsel.options import Options
from eqsel.paths import cache_directory

Handler = Callable[[Sequence[str], Caller], object]


class _AbandonedError(BaseException):
    """The client has gone, so its work is not wanted."""


class _Worker:
    """It keeps the files that it has read, so it is replaced when those differ."""

    def __init__(self) -> None:
        self.pool = Pool(1, may_fork=True)
        self._setting: object = None

    def suit(self, options: Options) -> None:
        files = named_files(options)
        names = [*files, str(cache_directory())]
        home = None if all(map(os.path.isabs, names)) else (os.getcwd(), os.stat(".").st_ino)
        if (setting := (home, cache_directory(), files)) != self._setting:
            self.pool.close()
            self._setting = setting


class _Client(Caller):
    def __init__(self, connection: socket.socket, worker: _Worker, installed: object) -> None:
        super().__init__()
        self._connection, self._worker, self._installed = connection, worker, installed
        self._printed, self._said = io.StringIO(), io.StringIO()
        self._code: int | None = None
        self._is_released = False

    def answer(self, handle: Handler) -> None:
        with self._connection.makefile("rb") as request:
            command, folder, environment, mask, self.parent = marshal.load(request)
        os.chdir(folder)
        os.umask(mask)
        if environment != os.environb:
            os.environb.clear()
            os.environb.update(environment)
            tempfile.tempdir = None
        try:
            with redirect_stdout(self._printed), redirect_stderr(self._said), self._watched():
                handle(command, self)
        except SystemExit as end:
            if self._code is None:
                self._end_if_outdated()
            self._order("exit", end.code)
        os.chdir(os.sep)

    def become(self, command: Sequence[str]) -> NoReturn:
        self._end_if_outdated()
        self._order("become", None, command)
        raise SystemExit(0)

    @contextmanager
    def executor(self, options: Options) -> Iterator[Executor]:
        self._worker.suit(options)
        yield self._worker.pool

    def start(self, command: Sequence[str], scratch: Path) -> None:
        self._order("run", str(scratch), command)
        self._end_if_outdated()  # only now, so that the compiler need not wait for it

    def _end_if_outdated(self) -> None:
        if not self._is_released and installation_stamps() != self._installed:
            os._exit(0)

    def exit_code(self, patience: float | None = None) -> int | None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])  # or it could take what is awaited
        try:
            if self._code is None and select.select([self._connection], [], [], patience)[0]:
                self._listen()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
        return self._code

    def _listen(self, *_: object) -> None:
        """After its request, a client says only whether the compiler succeeded, or hangs up."""
        try:
            while verdict := self._connection.recv(1, socket.MSG_DONTWAIT):
                self._code = 0 if marshal.loads(verdict) else 1
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        if not (self._is_released or self._code):
            self._is_released = True
            raise _AbandonedError

    def _order(self, order: str, detail: str | int | None, command: Sequence[str] = ()) -> None:
        if not self._is_released:
            self._is_released = order != "run"
            said = self._printed.getvalue(), self._said.getvalue()
            self._said.truncate(self._said.seek(0))
            with suppress(ConnectionError):
                self._connection.sendall(marshal.dumps((said, order, detail, list(command))))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        signal.signal(signal.SIGIO, self._listen)
        fcntl.fcntl(self._connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._connection, fcntl.F_SETFL, os.O_ASYNC)
        try:
            yield
        finally:
            signal.signal(signal.SIGIO, signal.SIG_IGN)


def serve(descriptor: int, slot: str, idle_seconds: float, handle: Handler) -> None:
    """A server's whole life. `handle` ends by raising SystemExit."""
    listener, worker = socket.socket(fileno=descriptor), _Worker()
    listener.settimeout(idle_seconds)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(1))  # the client needs what is left
    installed = installation_stamps()
    gc.freeze()
    try:
        while True:
            with listener.accept()[0] as connection:
                _Client(connection, worker, installed).answer(handle)
    finally:
        if locked(slot) is not None:  # otherwise a client may be binding the name anew
            os.unlink(listener.getsockname())
        os._exit(0)  # the kernel ends the worker
