"""The process that a build starts for each file. It runs clang, and a warm server does the rest.

It locks one of the slots and talks to that slot's server, starting one if need be, so a server has
one client at a time. Every file pays for each import here, so none is of Python code that
start-up has not loaded already.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

IDLE_SECONDS = 15.0
_SLOTS = 256
_OWN_FILES = ("/dev/std", "/dev/fd/", "/proc/")  # these mean something else to a server
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_SECONDS_TO_TIDY = 5


def delegate(command: list[str]) -> str:
    """Returns only if no server finishes the work: with its scratch folder, if clang has run."""
    named = "\0".join([*command, os.environ.get("EQSEL_FLAGS", "")])
    is_unwanted = os.environ.get("EQSEL_NO_SERVER") or os.environ.get("EQSEL_DEBUG")
    if is_unwanted or any(prefix in named for prefix in _OWN_FILES):
        return ""
    scratch = ""
    try:
        with _Connection() as server:
            os.umask(mask := os.umask(0))
            request = command, os.getcwd(), dict(os.environb), mask, os.getppid()
            order, detail, words = server.ask(request)
            if order == "become":
                become(words)
            if order == "run":
                code, scratch = _run(words), detail
                if code:
                    server.tell_of_failure()
                    os._exit(code if code > 0 else 128 - code)
                order, detail, words = server.ask(True)
            os._exit(detail)
    except (OSError, EOFError):
        return scratch


def become(command: list[str]) -> "NoReturn":
    for number in _IGNORED_BY_PYTHON:
        _signal.signal(number, _signal.SIG_DFL)
    os.execvp(command[0], command)


def _run(command: list[str]) -> int:
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # if ignored, there would be no exit code
    child = os.posix_spawnp(command[0], command, os.environb, setsigdef=_IGNORED_BY_PYTHON)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except SystemExit:
        try:
            if not os.waitpid(child, os.WNOHANG)[0]:
                os.kill(child, _signal.SIGTERM)
                os.waitpid(child, 0)
        except ChildProcessError:  # the signal came just as the wait ended
            pass
        raise


class _Connection:
    def __enter__(self) -> "_Connection":
        self._lock, slot = _free_slot(_private_folder())
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._answers = open(self._socket.fileno(), "rb", closefd=False)
        if self._socket.connect_ex(address := f"{slot}.{_surroundings():x}"):
            _start(address, slot)
            self._socket.connect(address)
        self._handlers = {
            number: _signal.signal(number, lambda received, _: sys.exit(128 + received))
            for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
            if _signal.getsignal(number) != _signal.SIG_IGN
        }
        return self

    def ask(self, message: "Any") -> "Any":
        self._socket.sendall(marshal.dumps(message))
        said, *order = marshal.load(self._answers)
        for text, stream in zip(said, (sys.stdout, sys.stderr), strict=True):
            if text and stream:
                print(text, end="", file=stream, flush=True)
        return order

    def tell_of_failure(self) -> None:
        try:  # noqa: SIM105
            self._socket.sendall(marshal.dumps(False))
        except OSError:
            pass

    def __exit__(self, *_: object) -> None:
        """Hang up, and wait while the server removes what it has not finished."""
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)
        try:
            self._socket.shutdown(_socket.SHUT_WR)
            self._socket.settimeout(_SECONDS_TO_TIDY)
            self._socket.recv(1)
        except OSError:
            pass
        os.close(self._lock)


def _private_folder() -> str:
    """Both sides trust what they are sent, so no other user may reach the sockets."""
    bases = (os.environ.get("XDG_RUNTIME_DIR", ""), os.environ.get("TMPDIR", ""), "/tmp")
    folder = os.path.join(next(filter(os.path.isabs, bases)), f"eqsel-{os.geteuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder


def _free_slot(folder: str) -> tuple[int, str]:
    for number in range(_SLOTS):
        if (lock := locked(slot := f"{folder}/{number}")) is not None:
            return lock, slot
    raise BlockingIOError("every slot is busy")


def locked(slot: str) -> int | None:
    """The descriptor that holds the slot, if that was free."""
    lock = os.open(slot, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _surroundings() -> int:
    """Equal for processes that run one eqsel, and to which names mean the same files."""
    views = filter(os.path.exists, ("/", "/proc/self/ns/mnt", "/proc/self/ns/pid"))
    seen = [os.stat(path)[1:3] for path in views], os.getegid(), os.getgroups()
    described = repr((seen, sys.executable, __file__, sys.getfilesystemencoding()))
    return int.from_bytes(described.encode()) % (2**61 - 1)


def _start(address: str, slot: str) -> None:
    """The socket listens before the server runs, so there is nothing to wait for."""
    import subprocess

    if os.path.lexists(address):
        os.unlink(address)
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    descriptor = fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 3)  # 0 to 2 may have been free
    listener.close()
    program = (
        f"import sys; sys.path[:] = {list(map(os.path.abspath, sys.path))!r}\n"
        f"from eqsel.cli.cc import serve; serve({descriptor}, {slot!r}, {IDLE_SECONDS})"
    )
    # It holds none of the build's pipes, or the build tool would wait for it.
    quiet = subprocess.DEVNULL
    try:
        subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            pass_fds=[descriptor],
            start_new_session=True,
        )
    finally:
        os.close(descriptor)
