"""The lines of a profile, as docs/builds/profiles.md describes them."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Sequence

VERSION = 2
HEADER = f"eqsel-profile {VERSION}"
CHECK_MULTIPLIER = 1_000_003
CONDITION_KINDS = ("branch", "switch", "select", "part")
MARK = re.compile(
    r"(\d{1,9})\.([0-4])([+-])(\d{1,9}):(.{3})(.{3})(.{4})(.{3})(.{5}|)"
)  # of an outline


def subject(function: str, fingerprint: int, **more: object) -> str:
    """The end of a line, which says what its numbers are about."""
    fields = {"function": function, "fingerprint": f"{fingerprint:016x}", **more}
    return json.dumps(fields, separators=(",", ":"))


def format_line(kind: str, numbers: Sequence[int], about: str) -> str:
    check = check_value(f"{kind} {about}", numbers)
    return " ".join([kind, *map(str, numbers), f"{check:08x}", about]) + "\n"


def check_value(text: str, numbers: Iterable[int] = ()) -> int:
    """Made so that the instrumenter can do the text, and the program go on with the numbers."""
    value = zlib.crc32(text.encode())
    for number in numbers:
        value = (value * CHECK_MULTIPLIER + number) % 2**32
    return value
