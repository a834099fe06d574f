"""Constants to and from LLVM's syntax."""

from __future__ import annotations

import struct
from functools import lru_cache

from eqsel.ir.meaning import softfloat
from eqsel.ir.terms import ConstantLane, Term, constant, constant_lanes, variable
from eqsel.ir.text.lexing import split_commas, split_words
from eqsel.ir.types import Type, parse_type, signed

_DOUBLE = parse_type("double")
_WORDS: dict[str, ConstantLane] = {
    "true": 1,
    "false": 0,
    "null": 0,
    "zeroinitializer": 0,
    "undef": "undef",
    "poison": "poison",
}
# Python refuses to convert much longer decimals, and no rule gains from them.
_MOST_DIGITS = 4000


def split_typed(text: str) -> tuple[Type, str]:
    """Separate `<2 x i8> %x` into its type and the rest."""
    first = split_words(text)[0]
    if text.startswith(" addrspace(", len(first)):
        first = text[: text.index(")") + 1]
    return parse_type(first), text[len(first) + 1 :]


def leaf(operand: tuple[Type, str]) -> Term:
    """An operand as a constant, or else as an input of that name."""
    return parse_constant(*operand) or variable(operand[1], operand[0])


@lru_cache(maxsize=1 << 14)
def parse_constant(type: Type, text: str) -> Term | None:
    """The constant written as `text`, or None for a name or a constant expression."""
    if text in _WORDS:
        return constant(type, _WORDS[text])
    if text.startswith("splat ("):
        lane = parse_constant(*split_typed(text[7:-1]))
        return lane and constant(type, lane.detail[0])
    if text[0] in "<{":
        lanes: list[ConstantLane] = []
        for part in split_commas(text[1:-1].strip()):
            if not (field := parse_constant(*split_typed(part))):
                return None
            lanes += field.detail
        return constant_lanes(type, lanes)
    if text[0] not in "-0123456789" or len(text) > _MOST_DIGITS:
        return None
    return constant(type, _parse_float(type, text) if type.kind == "float" else int(text))


def parse_constant_cast(type: Type, text: str) -> Term | None:
    """`bitcast (... to ...)` of a constant, which LLVM's parser does not always fold."""
    if not text.startswith("bitcast (") or not text.endswith(ending := f" to {type})"):
        return None
    source, value = split_typed(text[len("bitcast (") : -len(ending)])
    is_numeric = {source.kind, type.kind} <= {"int", "float"}
    found = parse_constant(source, value) if is_numeric else None
    return Term("bitcast", type, (found,)) if found and "undef" not in found.detail else None


def _parse_float(type: Type, text: str) -> int:
    if text.startswith("0xL"):
        return int(text[19:] + text[3:19], 16)
    if text.startswith(("0xH", "0xR")):
        return int(text[3:], 16)
    if text.startswith("0x"):
        return softfloat.convert(_DOUBLE, type, int(text, 16))
    return softfloat.convert(_DOUBLE, type, int.from_bytes(struct.pack(">d", float(text))))


def float_value(type: Type, word: int) -> float:
    return float(struct.unpack(">d", softfloat.convert(type, _DOUBLE, word).to_bytes(8))[0])


def render_lane(type: Type, lane: ConstantLane) -> str:
    if isinstance(lane, str):
        return lane
    if type.kind == "ptr":
        return f"inttoptr (i64 {lane} to ptr)" if lane else "null"
    if type.kind == "int":
        return ("false", "true")[lane] if type.bits == 1 else str(signed(lane, type.bits))
    if type.bits == 16:
        return f"0x{'H' if type.exponent_bits == 5 else 'R'}{lane:04X}"
    if type.bits == 128:
        return f"0xL{lane & (1 << 64) - 1:016X}{lane >> 64:016X}"
    decimal = f"{float_value(type, lane):e}"
    if decimal[-1].isdigit() and float(decimal) == float_value(type, lane):
        return decimal
    return f"0x{softfloat.convert(type, _DOUBLE, lane):016X}"


def render_constant(term: Term) -> str:
    type, lanes = term.type, term.detail
    if isinstance(lanes[0], str) and len(set(lanes)) == 1:
        return lanes[0]
    if type.fields:
        parts, start = [], 0
        for field in type.fields:
            end = start + len(field.lane_types)
            parts.append(f"{field} {render_constant(constant_lanes(field, lanes[start:end]))}")
            start = end
        return "{ " + ", ".join(parts) + " }"
    scalar, first = type.scalar, render_lane(type.scalar, lanes[0])
    if len(set(lanes)) > 1:
        return "<" + ", ".join(f"{scalar} {render_lane(scalar, lane)}" for lane in lanes) + ">"
    if not type.lanes:
        return first
    return f"splat ({scalar} {first})" if lanes[0] else "zeroinitializer"
