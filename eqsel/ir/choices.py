"""Which operations choose between values. Slices are cut around these."""

from __future__ import annotations

from eqsel.ir.terms import Term

HIDDEN_SELECTS = frozenset(
    [
        *("smin", "smax", "umin", "umax", "abs", "scmp", "ucmp", "fabs", "copysign"),
        *("uadd.sat", "usub.sat", "sadd.sat", "ssub.sat"),
        *("minnum", "maxnum", "minimum", "maximum", "minimumnum", "maximumnum"),
    ]
)
_ON_TRUTH_VALUES = {"and", "or", "xor", "sext", "zext"}
_SHIFTS = {"ashr", "lshr"}
CHOOSING_OPCODES = {"select", "call", *_ON_TRUTH_VALUES, *_SHIFTS}


def is_choice(term: Term) -> bool:
    """A select, an operator that hides one, logic on truth values, or a shift down to the sign."""
    if term.op in _SHIFTS:
        return term.args[1].op == "const" and term.type.bits - 1 in term.args[1].detail
    if term.op in _ON_TRUTH_VALUES:
        return term.args[0].type.is_bool
    return term.op == "select" or term.op in HIDDEN_SELECTS
