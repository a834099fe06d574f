"""Add profiles up into one that has a line for each thing, in a fixed order."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from eqsel.errors import InputError
from eqsel.profile.lines import CONDITION_KINDS, HEADER, check_value, format_line, subject
from eqsel.profile.reader import Line, extrapolated, lines_of, parse_profile

_MOST = 2**64 - 1
_FIRST = ("function", "outline", "plain")  # of a function's lines


def merge(inputs: Iterable[tuple[str, bytes, float]]) -> str:
    """Each input is a name, a profile and a weight. The later of two tuned choices counts."""
    totals: dict[tuple[Any, ...], Line] = {}
    for name, data, weight in inputs:
        verdicts = [
            Line("plain", [], json.loads(subject(function, hashed)))
            for function, hashed, body in parse_profile(data, name).bodies()
            if body.is_plain
        ]
        lines = (line for _, line in lines_of(data, name) if line and line.kind != "plain")
        for line in (*lines, *verdicts):
            numbers = _weighted(line, weight)
            earlier = totals.get(key := _key(line))
            if earlier and line.kind != "choice":
                if len(earlier.numbers) != len(numbers):
                    raise InputError("an earlier profile gives a condition other outcomes", name)
                numbers = [a + b for a, b in zip(earlier.numbers, numbers, strict=True)]
            if max(numbers, default=0) > _MOST:
                raise InputError("the counts would be too large: use smaller weights", name)
            about = max(earlier.about, line.about, key=_detail) if earlier else line.about
            totals[key] = Line(line.kind, numbers, about)
    ordered = [totals[key] for key in sorted(totals)]
    new = "".join(_text(line) for line in ordered if line.kind != "site")
    old = "".join(_version_1_text(line) for line in ordered if line.kind == "site")
    return f"{HEADER}\n{new}" * bool(new or not old) + f"eqsel-profile 1\n{old}" * bool(old)


def _weighted(line: Line, weight: float) -> list[int]:
    numbers = line.numbers
    if line.kind == "choice":
        return numbers
    if line.kind in CONDITION_KINDS:  # each run's sample speaks for that run's counts alone
        seen = extrapolated(numbers)
        pairs = zip(_scaled(seen.counts, weight), _scaled(seen.mispredicts, weight), strict=True)
        return [number for count, wrong in pairs for number in (count, count - wrong, wrong)]
    return _scaled(numbers, weight)


def _scaled(numbers: Iterable[int], weight: float) -> list[int]:
    """What ran at all still has run."""
    above, below = weight.as_integer_ratio()
    return [number and max(1, (2 * number * above + below) // (2 * below)) for number in numbers]


def _key(line: Line) -> tuple[Any, ...]:
    """What it is about. Lines of a kind that a later release adds may hold anything."""
    about = line.about
    body = str(about.get("function", "")), str(about.get("fingerprint", ""))
    rank = _FIRST.index(line.kind) if line.kind in _FIRST else len(_FIRST)
    place = about.get("place")
    place = [n for n in place if isinstance(n, int)] if isinstance(place, list) else []
    is_known = line.kind in (*CONDITION_KINDS, "outline")
    rest = "" if is_known else json.dumps([about, len(line.numbers)])
    return body, rank, tuple(place), line.kind, rest


def _detail(about: dict[str, Any]) -> tuple[int, str]:
    """Of two subjects, the one with source lines is kept, whichever came first."""
    return len(text := json.dumps(about)), text


def _text(line: Line) -> str:
    return format_line(line.kind, line.numbers, json.dumps(line.about, separators=(",", ":")))


def _version_1_text(line: Line) -> str:
    about = line.about
    where = "{} {}.{}".format(about["fingerprint"], *about["place"])
    check = check_value(f"{where} {about['function']}", line.numbers)
    return f"site {where} {' '.join(map(str, line.numbers))} {check:08x} {about['function']}\n"
