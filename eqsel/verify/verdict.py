"""The answer to "does the target refine the source?"."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from eqsel.ir.terms import Term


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
