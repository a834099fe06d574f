"""Reduce a claim about vectors whose lanes never meet to claims about single lanes."""

from __future__ import annotations

from collections.abc import Collection

from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.terms import Term, constant_lanes, variable
from eqsel.verify.programs import Claim, Side, makes_choices


def lane_input(term: Term) -> Term:
    """The input that stands for any one lane of `term`."""
    if not term.type.lanes:
        return term
    return variable(f"{term.detail.name} of {term.type}", term.type.scalar, term.detail.noundef)


def _keeps_lanes_apart(term: Term, lanes: int, undef: Collection[Term]) -> bool:
    if term.type.fields or term.type.lanes not in (0, lanes):
        return False
    if not term.args:  # all lanes must agree on a scalar, so it may hold no choice
        return bool(term.type.lanes) or not (term in undef or term.detail == ("undef",))
    operator = OPERATORS.get(term.op)
    if not operator or (not term.type.lanes and makes_choices(term)):
        return False
    if term.op == "bitcast":
        return term.args[0].type.lanes == term.type.lanes
    return operator.shape in ("same", "test", "convert", "select")


def single_lanes(claim: Claim, undef: Collection[Term]) -> list[Claim]:
    """A claim for each distinct lane of the constants, which together imply `claim`; or none."""
    lanes = claim.source.result.type.lanes
    if lanes < 2 or not all(_keeps_lanes_apart(term, lanes, undef) for term in claim.terms):
        return []
    constants = [term for term in claim.terms if term.op == "const" and term.type.lanes]
    distinct = {tuple(term.detail[lane] for term in constants): lane for lane in range(lanes)}
    claims = [_project(claim, lane) for lane in distinct.values()]
    return [each for each in claims if each] if all(claims) else []


def _project(claim: Claim, lane: int) -> Claim | None:
    new: dict[Term, Term] = {}
    for term in claim.terms:
        if not term.type.lanes:
            new[term] = term
        elif term.op == "input":
            new[term] = lane_input(term)
        elif term.op == "const":
            new[term] = constant_lanes(term.type.scalar, [term.detail[lane]])
        else:
            args = tuple(new[arg] for arg in term.args)
            new[term] = Term(term.op, term.type.scalar, args, term.flags, term.detail)
    # Operations that differ only in another lane must not come to share their choices.
    choosers = list(filter(makes_choices, claim.terms))
    if len({new[term] for term in choosers}) < len(choosers):
        return None
    source, target = (
        Side(new[program.result], tuple(new[effect] for effect in program.effects))
        for program in (claim.source, claim.target)
    )
    return Claim(
        source,
        target,
        tuple(new[fact] for fact in claim.facts),
        tuple(filter(can_trap, (new[term] for term in claim.executed))),
        tuple((new[a], new[b]) for a, b in claim.poison_implies if a.type.lanes == b.type.lanes),
    )
