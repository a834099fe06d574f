"""Split a term on one of its conditions, so that each case can be simplified by itself."""

from __future__ import annotations

from eqsel.extract.greedy import Program
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import Term, apply, constant, postorder, substitute, transform

_LARGEST = 16  # terms, since each case is a copy


def by_cases(root: Term) -> list[Program]:
    """`select c, root with c true, root with c false`, for the last condition below the root."""
    terms = postorder([root])
    conditions = [
        term.args[0]
        for term in terms[:-1]
        if term.op in ("select", "zext", "sext") and term.args[0].type.is_bool
    ]
    usable = [c for c in conditions if c.op != "const" and c.type.lanes in (0, root.type.lanes)]
    if not usable or len(terms) > _LARGEST or any(map(can_trap, terms)):
        return []
    condition = usable[-1]
    arms = [
        transform(substitute([root], {condition: constant(condition.type, value)}), _settled)[0]
        for value in (1, 0)
    ]
    return [(apply("select", condition, *arms),)]


def _settled(term: Term) -> Term:
    if term.op == "select" and (choice := term.args[0].splat) is not None:
        return term.args[1 if choice else 2]
    return fold(term)
