"""Run terms in any domain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsel.ir.meaning.domain import PROVENANCE_BITS, Domain, Lane, Truth, any_of
from eqsel.ir.meaning.integers import division_traps
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.terms import Term, postorder
from eqsel.ir.types import Type


def step(d: Domain, term: Term, operands: Sequence[Value]) -> Value:
    """The value of a constant, or of one operation on these operand values."""
    if term.op != "const":
        return OPERATORS[term.op].meaning(d, term, *operands)
    return [
        Lane(d.choose(type.bits), d.truth(False))
        if lane == "undef"
        else Lane(
            d.words(type.bits).const(0 if lane == "poison" else lane), d.truth(lane == "poison")
        )
        for lane, type in zip(term.detail, term.type.lane_types, strict=True)
    ]


def traps(d: Domain, term: Term, operands: Sequence[Value]) -> Truth:
    """Whether one operation on these operand values is undefined behaviour."""
    if not can_trap(term):
        return d.truth(False)
    causes = [
        b.poison | division_traps(d, term, a.word, a.poison, b.word)
        for a, b in zip(*operands, strict=True)
    ]
    return any_of(d, causes)


def evaluate(d: Domain, roots: Iterable[Term], values: dict[Term, Value]) -> Truth:
    """Add each subterm's value to `values`, which holds the inputs', and say whether any traps.

    Each distinct term runs once, so this gives one execution, in which undef does not vary.
    """
    trapped = []
    for term in postorder(roots):
        if term not in values:
            values[term] = step(d, term, [values[arg] for arg in term.args])
        if can_trap(term):
            trapped.append(traps(d, term, [values[arg] for arg in term.args]))
    return any_of(d, trapped)


def lane_refines(d: Domain, type: Type, source: Lane, target: Lane) -> Truth:
    """Whether `target` may stand in for `source`."""
    n = d.words(type.bits)
    same = n.eq(source.word, target.word)
    if type.kind == "ptr":
        # Null grants no access, so any pointer with its address is as good.
        null = n.eq(source.word, n.const(0))
        same = same | null & n.ult(target.word, n.const(1 << PROVENANCE_BITS))
    return source.poison | d.not_(target.poison) & same
