"""The answer to "does the target refine the source?", as data and as text for people."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from eqsel.ir.meaning.domain import PROVENANCE_BITS
from eqsel.ir.terms import ConstantLane, Term
from eqsel.ir.text.constants import float_value, render_constant
from eqsel.ir.types import Type, signed


@dataclass(frozen=True)
class Verdict:
    status: Literal["proved", "refuted", "undecided"]
    reason: str = ""
    # A constant for each input. An undecided verdict may have one too, as a likely culprit.
    counterexample: dict[Term, Term] = field(default_factory=dict)
    # Set when the pair holds for poison but was not proved for undef: the inputs to freeze.
    undef_inputs: tuple[Term, ...] = ()
    # What the source and the target give on the counterexample; None for undefined behaviour.
    results: tuple[Term | None, Term | None] = (None, None)
    example: tuple[str, ...] = ()  # a counterexample that involves memory, as lines of text

    @property
    def proved(self) -> bool:
        return self.status == "proved"


class Undecided(Exception):
    """Ends a proof that has met a limit, or something that is not modelled. Holds the reason."""


PROVED = Verdict("proved")

# Ends the reason of a refutation that needs this reading.
IF_SIGNALLING_WINS = "on machines whose minnum and maxnum return a NaN for a signalling one"


def describe(verdict: Verdict, void: bool = False) -> list[str]:
    """The status with its reason, then any counterexample, indented."""
    lines = [f"{verdict.status}: {verdict.reason}" if verdict.reason else verdict.status]
    if verdict.results[0] is None:
        return lines + [f"  {line}" for line in verdict.example]
    for term, value in verdict.counterexample.items():
        lines.append(f"  {term.type} {term.detail.name} = {show_value(value)}")
    for side, result in zip(("source", "target"), verdict.results, strict=True):
        outcome = "has undefined behaviour" if result is None else "returns"
        lines.append(f"  {side} {outcome}{f' {show_value(result)}' if result and not void else ''}")
    return lines


def show_value(value: Term) -> str:
    """A constant, with its bit pattern wherever the number alone would hide it."""
    type = value.type
    lanes = ", ".join(map(_show_lane, type.lane_types, value.detail))
    if type.is_bool and not type.lanes:
        return render_constant(value)
    return f"{{ {lanes} }}" if type.fields else f"<{lanes}>" if type.lanes else lanes


def _show_lane(type: Type, lane: ConstantLane) -> str:
    if isinstance(lane, str):
        return lane
    bits = f"0x{lane:0{(type.bits + 3) // 4}x}"
    if type.kind == "ptr":
        address, origin = divmod(lane, 1 << PROVENANCE_BITS)
        return f"address {address:#x} of object {origin}" if lane else "null"
    if type.kind == "float":
        if lane & ~type.sign_bit <= type.infinity:
            return f"{float_value(type, lane)!r} ({bits})"
        return f"{'' if lane & type.quiet_bit else 'signalling '}NaN ({bits})"
    number = lane if type.bits == 1 else signed(lane, type.bits)
    return str(number) if -2 < number < 10 else f"{number} ({bits})"
