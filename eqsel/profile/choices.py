"""What `eqsel tune` settled by timing, which a profile stores to overrule the cost model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.profile.lines import format_line, subject


class SiteName(NamedTuple):
    function: str  # as `profile_name` gives it
    fingerprint: int
    instruction: int


@dataclass(frozen=True)
class Choices:
    forced: Mapping[SiteName, bool] = field(default_factory=dict)  # whether each is converted
    is_plain: bool = False  # whether nothing at all is to change

    def lines(self) -> str:
        lines = [
            format_line("choice", [int(converts)], subject(function, hashed, place=[index, 0]))
            for (function, hashed, index), converts in sorted(self.forced.items())
        ]
        return "".join(lines) + format_line("plain", [], "{}") * self.is_plain
