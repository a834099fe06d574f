"""Costs, and one form's by type, written `i8 i16: 2 1 0.5 | v4i32: 1 1 0.33`."""

from __future__ import annotations

import math
import re
from functools import cache, lru_cache
from typing import NamedTuple

from eqsel.ir.types import Type, parse_type

Signature = tuple[Type, ...]  # one type, or a conversion's source and result

_TYPE = re.compile(r"(?:v([1-9][0-9]{0,3}))?(i[1-9][0-9]{0,5}|f16|f32|f64|f128)")
_FIGURE = re.compile(r"[0-9]+(\.[0-9]+)?")
_FLOATS = {"f16": "half", "f32": "float", "f64": "double", "f128": "fp128"}
_MOST = 1e6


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
Row = dict[Signature, Cost]


@cache
def parse_signature(text: str) -> Signature:
    types = []
    for name in text.split(">", 1):
        if not (match := _TYPE.fullmatch(name)):
            raise ValueError(f"`{text}` is not a type such as i32, f64, v4i32 or i8>i32")
        scalar = _FLOATS.get(match[2], match[2])
        types.append(parse_type(f"<{match[1]} x {scalar}>" if match[1] else scalar))
    return tuple(types)


def signature_name(signature: Signature) -> str:
    return ">".join(f"{f'v{t.lanes}' if t.lanes else ''}{t.kind[0]}{t.bits}" for t in signature)


def parse_figures(words: list[str]) -> list[float]:
    figures = []
    for word in words:
        if not _FIGURE.fullmatch(word) or float(word) > _MOST:
            raise ValueError(f"`{word}` is not a number from 0 to {_MOST:.0f}")
        figures.append(float(word))
    return figures


def parse_row(text: str) -> Row:
    """A later entry for a type replaces an earlier one."""
    row: Row = {}
    for entry in text.split("|"):
        row.update(_parse_entry(entry.strip()))
    return row


@lru_cache(maxsize=1 << 13)
def _parse_entry(entry: str) -> Row:
    types, _, figures = (part.split() for part in entry.partition(":"))
    if not types or len(figures) != 3:
        raise ValueError(f"`{entry}` is not `TYPES: SIZE LATENCY THROUGHPUT`")
    return dict.fromkeys(map(parse_signature, types), Cost(*parse_figures(figures)))


def format_row(row: Row) -> str:
    groups: dict[str, list[str]] = {}
    for signature, cost in row.items():
        figures = " ".join(f"{round(figure, 2):g}" for figure in cost)
        groups.setdefault(figures, []).append(signature_name(signature))
    return " | ".join(f"{' '.join(names)}: {figures}" for figures, names in groups.items())


def look_up(row: Row, wanted: Signature, vector_bits: int) -> Cost | None:
    """The entry for `wanted`, or else the most similar one, repeated if the type must split."""
    if wanted in row:
        return row[wanted]
    family = _family(wanted)
    similar = [found for found in row if _family(found) == family]
    if not similar:
        return None
    nearest = min(similar, key=lambda found: sum(map(_distance, wanted, found)))
    pairs = zip(wanted, nearest, strict=True)
    return row[nearest].repeated(max(_pieces(mine, found, vector_bits) for mine, found in pairs))


@cache
def _family(signature: Signature) -> tuple[tuple[bool, ...], ...]:
    return tuple(
        (type.kind == "float", type.lanes > 1, type.bits == 1, bool(type.fields))
        for type in signature
    )


@cache
def _distance(wanted: Type, found: Type) -> float:
    def ratio(mine: int, theirs: int) -> float:
        # A type is widened to fit a register, so a wider entry is the better guide.
        return math.log2(theirs / mine) if theirs >= mine else 3 * math.log2(mine / theirs)

    odd_mismatch = (wanted.bits.bit_count() == 1 and wanted.bits >= 8) != (
        found.bits.bit_count() == 1
    )
    lane = ratio(wanted.bits, found.bits) + (4 if odd_mismatch and wanted.bits < 64 else 0)
    return 4 * lane + ratio(wanted.lanes or 1, found.lanes or 1)


def _pieces(wanted: Type, found: Type, vector_bits: int) -> float:
    if wanted.lanes <= 1:
        return math.ceil(wanted.bits / max(found.bits, 64))
    if not vector_bits or wanted.bits > 64:
        return wanted.lanes / found.lanes * math.ceil(wanted.bits / 64)
    return math.ceil(wanted.bits * wanted.lanes / max(found.bits * found.lanes, vector_bits))
