"""Run LLVM in a child process, because it aborts on code that it cannot compile."""

from __future__ import annotations

import threading
from collections.abc import Callable

from eqsel.processes import Child, Failure

# CPU seconds for one call. Only a code generator that loops for ever gets near it.
_PATIENCE = 600
_own = threading.local()  # `child` is forked on first use, and serves until it fails


class BackEndError(Exception):
    """LLVM refused a call, or died of it."""


def isolated(function: Callable[..., bytes], *arguments: object) -> bytes:
    """The result of a module-level function, which may crash without harm to the caller."""
    child = getattr(_own, "child", None)
    if not (child and child.is_usable):
        # The child needs no lock that another thread could be holding.
        child = _own.child = Child(fork=True)
    try:
        child.call(_PATIENCE, _refusal_as_text, function, *arguments)
        result = child.result()
    except BaseException:  # interrupted, so its answer would be taken for the next call's
        child.stop()
        raise
    if isinstance(result, Failure):
        child.stop()  # a panic can leave a library unusable
        result = result.last_words or f"it {result.reason}"
    if isinstance(result, str):
        raise BackEndError(result)
    return bytes(result)


def _refusal_as_text(function: Callable[..., bytes], *arguments: object) -> bytes | str:
    try:
        return function(*arguments)
    except RuntimeError as error:  # how llvmlite reports what LLVM says
        return " ".join(str(error).split())
