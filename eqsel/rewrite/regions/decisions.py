"""What was decided about one branch or group of selects, and how a report gives it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from eqsel.egraph.conversions import Conversion
from eqsel.ir.regions.forms import Odds, walk
from eqsel.ir.regions.region import Region
from eqsel.ir.terms import Term
from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Instruction, Module
from eqsel.rewrite.regions.reasons import Note

Kind = Literal["branch", "switch", "select", "and-or"]


@dataclass(eq=False)
class Decision:
    kind: Kind  # its form in the input
    value: str  # its name in the IR
    origin: Instruction
    place: int | None  # as a profile numbers instructions; None for a branch that eqsel made
    odds: Odds
    is_measured: bool
    wants_branch: bool
    select_cost: float | None = None  # cycles for a turn of the loop, or for the stretch of code
    branch_cost: float | None = None
    gain: float = 0  # cycles each time that it runs
    held: bool | None = None
    note: Note | None = None  # why it stays as it is
    leader: Decision | None = None  # the branch in whose region it was changed
    # Set when it was changed:
    region: Region | None = None
    form: Term | None = None  # as extracted
    unfolding: str | None = None  # the name of the copying that made its region
    readable: frozenset[Term] = frozenset()
    conversions: Sequence[Conversion] = ()  # what `forms_of` was given, for `explain`
    penalty: float = 0
    made: set[str] = field(default_factory=set)  # the names of its new blocks and values

    @property
    def changed(self) -> bool:
        return self.form is not None

    def form_name(self, is_branch: bool) -> str:
        return (("joined", "split") if self.kind == "and-or" else ("select", "branch"))[is_branch]

    def report(self, module: Module) -> dict[str, Any]:
        file, line = source_line(module, self.origin)
        runs = round(self.odds.runs) if self.is_measured else None
        return {
            "kind": self.kind,
            "value": self.value,
            "place": self.place,
            "file": file,
            "line": line,
            "count": runs,
            "bias": round(self.odds.shares[0], 4),
            "mispredict_rate": round(self.odds.rate, 4),
            "select_cost": self.select_cost and round(self.select_cost, 2),
            "branch_cost": self.branch_cost and round(self.branch_cost, 2),
            "cycles_saved": None if runs is None else round(self.gain * runs * self.changed),
            "choice": self.form_name(self.wants_branch),
            "changed": (self.leader or self).changed,
            "branches_left": self.form and len({t for t in walk(self.form) if t.op == "if"}),
            "unfolding": self.unfolding,
            "within": self.leader and self.leader.place,
            "held": (self.leader or self).held,
            "reason": self.note and self.note.why.name.lower(),
            "note": self.note.text if self.note else "",
        }
