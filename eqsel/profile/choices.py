"""What `eqsel tune` settled by timing, which a profile stores to overrule the cost model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.profile.lines import format_line, subject
from eqsel.profile.reader import parse_profile


class SiteName(NamedTuple):
    function: str  # as `profile_name` gives it
    fingerprint: int
    instruction: int


@dataclass(frozen=True)
class Choices:
    forced: Mapping[SiteName, bool] = field(default_factory=dict)  # whether each is converted
    is_plain: bool = False  # whether nothing that ran is to change

    def added_to(self, counts: bytes) -> bytes:
        """The profile with these choices. Each names its function, so others can be joined on."""
        lines = [
            format_line("choice", [int(converts)], subject(function, hashed, place=[index, 0]))
            for (function, hashed, index), converts in sorted(self.forced.items())
        ]
        for name, hashed, measured in parse_profile(counts).bodies() if self.is_plain else ():
            if measured.entries or measured.conditions:
                lines.append(format_line("plain", [], subject(name, hashed)))
        return counts + "".join(lines).encode()
