"""What an operation or a program costs."""

from __future__ import annotations

from typing import NamedTuple


class Cost(NamedTuple):
    size: float  # machine instructions
    latency: float  # cycles from the operands to the result
    throughput: float  # the instructions' reciprocal throughputs, added up

    def plus(self, other: Cost) -> Cost:
        return Cost(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def beyond(self, other: Cost) -> Cost:
        """What this costs on top of `other`, and never less than nothing."""
        return Cost(*(max(0.0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))

    def repeated(self, times: float) -> Cost:
        """Independent copies, as when a type is split over several registers."""
        return Cost(self.size * times, self.latency, self.throughput * times)


FREE = Cost(0, 0, 0)
