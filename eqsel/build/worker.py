"""The process that the plugin asks. Its other side is plugin/worker.h.

Loading eqsel takes longer than compiling most files, so a worker stays for a while. Its address is
a hash of its settings and of all that it inherited, so it serves only compilers that would have
started one just like it.
"""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

IDLE_SECONDS = 15
_GREETING = b"\0"


class Question(NamedTuple):
    key: str  # under which the plugin will look for the answer next time
    level: int  # of the back end
    cold: set[int]  # the functions, by index, that are not to change
    process: int  # the compiler or linker
    folder: str  # its working directory
    name: str  # of the module
    source_file: str
    text: bytes


class Answer(NamedTuple):
    remarks: Sequence[str] = ()  # for standard error
    refusal: str = ""  # an error that fails the command
    failure: str = ""  # why there is no answer
    changed: Sequence[int] = ()  # the functions to take from `text`, by index
    text: bytes = b""

    def encoded(self) -> bytes:
        remarks = "".join(f"eqsel: {remark}\n" for remark in self.remarks)
        fields = remarks, self.refusal, self.failure, " ".join(map(str, self.changed))
        return b"\0".join([*(os.fsencode(each.replace("\0", "")) for each in fields), self.text])


def serve(address: str, slots: int, answer: Callable[[Question], Answer]) -> None:
    """The first compiler is on standard input. With no `address`, it is also the last."""
    connection: socket.socket | None = socket.socket(fileno=os.dup(0))
    quiet = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1) if os.environ.get("EQSEL_DEBUG") else (0, 1, 2):
        os.dup2(quiet, stream)
    while connection:
        with connection, suppress(ConnectionError):
            connection.sendall(_GREETING)
            if question := _receive(connection):
                reply = _unless_abandoned(connection, answer, question).encoded()
                connection.sendall(b"%d\n" % len(reply) + reply)
        connection = _next_compiler(address, slots) if address else None


def _receive(connection: socket.socket) -> Question | None:
    with connection.makefile("rb") as stream:
        size = int(stream.readline() or 0)
        if not size or len(message := stream.read(size)) < size:
            return None
    *fields, text = message.split(b"\0", len(Question._fields) - 1)
    key, level, cold, process, folder, name, source_file = map(os.fsdecode, fields)
    indices = set(map(int, cold.split()))
    return Question(key, int(level), indices, int(process), folder, name, source_file, text)


def _unless_abandoned(
    connection: socket.socket, answer: Callable[[Question], Answer], question: Question
) -> Answer:
    """End at once if the compiler hangs up. The kernel then ends this process's children."""

    def check(*_: object) -> None:
        with suppress(BlockingIOError):
            if not connection.recv(1, socket.MSG_DONTWAIT):
                os._exit(0)

    signal.signal(signal.SIGIO, check)
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    try:
        check()
        return answer(question)
    except Exception as error:
        if os.environ.get("EQSEL_DEBUG"):
            raise
        return Answer(failure=f"its worker failed ({type(error).__name__}: {error})")
    finally:
        signal.signal(signal.SIGIO, signal.SIG_IGN)


def _next_compiler(address: str, slots: int) -> socket.socket | None:
    """Wait in the first free slot, and give it up while at work."""
    for slot in range(slots):
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(f"\0{address}-{slot}")
            except OSError:
                continue
            listener.listen()
            listener.settimeout(IDLE_SECONDS)
            with suppress(TimeoutError):
                while not _is_own(connection := listener.accept()[0]):
                    connection.close()
                return connection
            break
    return None


def _is_own(connection: socket.socket) -> bool:
    """Any user can reach an abstract name."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", peer)[1] == os.geteuid())
