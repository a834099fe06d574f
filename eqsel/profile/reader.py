"""The profile format, as docs/profiles.md describes it."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from eqsel.errors import InputError
from eqsel.files import display_name, read_bytes

VERSION = 1
HEADER = f"eqsel-profile {VERSION}"
CHECK_MULTIPLIER = 1_000_003

_HEADER = re.compile(r"eqsel-profile ([0-9]{1,9})")
_SITE = re.compile(
    r"site ([0-9a-f]{16}) ([0-9]{1,10})\.([0-2]) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20})"
    r" ([0-9a-f]{8}) ([ -~]+)"
)


class Place(NamedTuple):
    """A condition within a function."""

    instruction: int  # counted from the start of the function
    part: int = 0  # 1 and 2 are the operands of a logical and/or


class Counts(NamedTuple):
    runs: int = 0
    true: int = 0
    mispredicted: int = 0

    def plus(self, other: Counts) -> Counts:
        return Counts(*map(sum, zip(self, other, strict=True)))


@dataclass
class Profile:
    name: str  # for messages
    # By function, then by the fingerprint of its body.
    functions: dict[str, dict[int, dict[Place, Counts]]] = field(default_factory=dict)


def check_seed(function: str, fingerprint: int, place: Place) -> int:
    return zlib.crc32(f"{fingerprint:016x} {place.instruction}.{place.part} {function}".encode())


def check_value(seed: int, counts: Counts) -> int:
    for number in counts:
        seed = (seed * CHECK_MULTIPLIER + number) % 2**32
    return seed


def read_profile(path: str | Path) -> Profile:
    return parse_profile(read_bytes(path), display_name(path))


def parse_profile(data: bytes, name: str = "<profile>") -> Profile:
    """Add up all the runs in a file. Any damage rejects the whole of it."""
    *lines, unfinished = data.decode("latin-1").replace("\r\n", "\n").split("\n")
    if not lines or not _HEADER.fullmatch(lines[0]):
        cause = (
            "not a profile written by an `eqsel instrument` program" if data else "empty profile"
        )
        raise InputError(cause, name, 1)
    profile = Profile(name)
    for number, line in enumerate(lines, 1):
        if problem := _take_line(line, profile):
            raise InputError(problem, name, number)
    if unfinished:
        raise InputError(_damaged("the last line is cut short"), name, len(lines) + 1)
    return profile


def _damaged(cause: str) -> str:
    return f"damaged profile: {cause}; delete the file and run the instrumented program again"


def _take_line(line: str, profile: Profile) -> str:
    """Add one line to `profile`, or say what is wrong with it."""
    if header := _HEADER.fullmatch(line):
        known = int(header[1]) == VERSION
        return "" if known else f"profile version {header[1]}; this eqsel reads version {VERSION}"
    site = _SITE.fullmatch(line)
    if not site:
        return _damaged("this line is neither a header nor a site")
    function, fingerprint, place = site[8], int(site[1], 16), Place(int(site[2]), int(site[3]))
    counts = Counts(int(site[4]), int(site[5]), int(site[6]))
    if check_value(check_seed(function, fingerprint, place), counts) != int(site[7], 16):
        return _damaged("the line does not match its check value")
    if not counts.runs or max(counts) > counts.runs:
        return _damaged("the counts are impossible")
    places = profile.functions.setdefault(function, {}).setdefault(fingerprint, {})
    places[place] = counts.plus(places.get(place, Counts()))
    return ""
