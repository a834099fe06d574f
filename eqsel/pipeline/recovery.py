"""An error in eqsel itself costs only the functions that cause it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from eqsel.errors import InputError

_Output = TypeVar("_Output")
Attempt = Callable[[Mapping[str, str]], _Output]  # given the functions to skip, each with a reason
_MOST_CULPRITS = 8  # with more, the fault is hardly theirs


def without_culprits(attempt: Attempt[_Output], names: Callable[[], Sequence[str]]) -> _Output:
    """What `attempt` gives once the functions that make it fail are left out. They are found by
    bisection, since only the whole module is verified."""
    try:
        return attempt({})
    except (InputError, MemoryError):
        raise
    except Exception as first:
        everything, error = names(), first
    culprits: dict[str, str] = {}

    def error_with(part: Sequence[str]) -> Exception | None:
        try:
            attempt(dict.fromkeys({*everything} - {*part}, "not tried"))
        except Exception as caught:
            return caught
        return None

    pending = [] if error_with(()) else [(everything, error)]
    while pending and len(culprits) < _MOST_CULPRITS:
        part, cause = pending.pop()
        if len(part) == 1:
            culprits[part[0]] = f"a bug in eqsel ({type(cause).__name__}: {cause})"
            continue
        halves = part[: len(part) // 2], part[len(part) // 2 :]
        pending += [(half, found) for half in halves if (found := error_with(half))]
    if pending or not culprits:
        raise error
    return attempt(culprits)
