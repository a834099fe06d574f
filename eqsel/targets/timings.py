"""A model's `[instructions]` and `[units]`: how the CPU runs each machine instruction."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsel.errors import near_names

_TIMING = re.compile(r"([0-9]{1,4})(?:/([0-9]{1,4}))? ([0-9]{1,4})((?: \S+)*)")
_USE = re.compile(r"(\w+)(?:\*([1-9][0-9]{0,3}))?")


class Timing(NamedTuple):
    latency: int
    register_latency: int  # less than `latency` where the registers are not needed at the start
    micro_ops: int
    uses: tuple[tuple[int, int], ...]  # a bit set of the pipes that will do, and the cycles held


def parse_pipes(text: str) -> int:
    words = text.split()
    if not words or not all(re.fullmatch(r"[0-9]{1,2}", word) for word in words):
        raise ValueError("expected pipe numbers from 0 to 99, such as `0 1 5`")
    return sum({1 << int(word) for word in words})


def parse_timing(text: str, units: Mapping[str, str]) -> Timing:
    """Read `LATENCY[/REGISTER_LATENCY] MICRO_OPS UNIT[*CYCLES]...`."""
    if not (match := _TIMING.fullmatch(text)):
        raise ValueError("expected `LATENCY MICRO_OPS UNIT...`, such as `3 1 Multiplier*2`")
    uses = []
    for word in match[4].split():
        use = _USE.fullmatch(word)
        if not use or use[1] not in units:
            raise ValueError(f"unknown unit `{word}`; {near_names(word, units)}")
        uses.append((parse_pipes(units[use[1]]), int(use[2] or 1)))
    return Timing(int(match[1]), int(match[2] or match[1]), int(match[3]), tuple(uses))


def retimed(
    instructions: Mapping[str, str], changes: Sequence[tuple[str, Sequence[str]]]
) -> dict[str, str]:
    """`instructions`, with the keys of each change moved to its timing."""
    moved = {key for _, keys in changes for key in keys}
    result = {
        timing: " ".join(key for key in keys.split() if key not in moved)
        for timing, keys in instructions.items()
    }
    for timing, keys in changes:
        result[timing] = " ".join([result.get(timing, ""), *keys]).strip()
    return result


class Timings:
    """Timings by instruction key: a mnemonic and its kinds of operand, such as `addl:m,r`."""

    def __init__(
        self, instructions: Mapping[str, str], units: Mapping[str, str], load_latency: int
    ) -> None:
        self._units, self._load_latency = units, load_latency
        self._texts = {key: text for text, keys in instructions.items() for key in keys.split()}
        self._similar: dict[str, list[str]] = {}
        self._known: dict[str, Timing] = {}

    def __getitem__(self, key: str) -> Timing:
        timing = self._known.get(key)
        if timing is None:
            text = self._texts.get(key)
            timing = parse_timing(text, self._units) if text else self._by_analogy(key)
            self._known[key] = timing
        return timing

    def _by_analogy(self, key: str) -> Timing:
        """An instruction that was not calibrated runs like the one that is spelled most like it."""
        if not self._similar:
            for known in self._texts:
                self._similar.setdefault(known.partition(":")[0], []).append(known)
        mnemonic, _, kinds = key.partition(":")
        operands = kinds.split(",")
        spellings = (mnemonic, f"v{mnemonic}", *(mnemonic[:-1] + end for end in "lqvx"))
        similar = next((self._similar[name] for name in spellings if name in self._similar), [])

        def similarity(other: str) -> tuple[bool, int]:
            theirs = other.partition(":")[2].split(",")
            same = sum(mine == kind for mine, kind in zip(operands, theirs, strict=False))
            return ("m" in theirs) == ("m" in operands), same

        nearest = max(similar, key=similarity, default="")
        timing = self[nearest] if nearest else Timing(1, 1, 1, ())
        if "m" in operands and not similarity(nearest)[0]:
            return timing._replace(latency=timing.latency + self._load_latency)
        return timing
