"""Guess how the source can arrive at the very NaN that the target gives."""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.meaning.floats import Floats
from eqsel.ir.meaning.integers import is_negative
from eqsel.ir.terms import Term, postorder
from eqsel.verify.smt.choices import FreeValue, Guess
from eqsel.verify.smt.formulas import Node
from eqsel.verify.smt.symbolic import Symbolic


def aim_at(goal: Node, result: Term, choices: Sequence[FreeValue], guess: Guess) -> Guess:
    """`guess`, changed to carry the payload of `goal`, the target's result, to the source's.

    Inner operations keep a NaN signalling, which leaves every way open. The last one settles the
    quiet bit and the sign. Where the goal is a number, every NaN is quiet.
    """
    makers = {choice.term for choice in choices if choice.part}
    if result.type.kind != "float" or result.type.lanes or not makers:
        return guess
    formulas, f = goal.formulas, Floats(Symbolic(goal.formulas), result.type)
    n, quiet_bit = f.n, f.n.const(f.type.quiet_bit)
    wanted = n.or_(n.and_(goal, n.const(f.type.quiet_bit - 1)), quiet_bit)
    last = _last_makers(result, makers)
    aimed = dict(guess)
    matched: dict[Term, Node] = {}  # whether an earlier operand had the wanted payload
    for choice in choices:
        term, part = choice.term, choice.part
        if not part or term.type.lanes:
            continue
        if part.name == "payload":
            offer = f.payload(Floats(f.d, term.type), part.fraction)
            wish = n.eq(n.or_(offer, quiet_bit), wanted)
            earlier = matched.get(term, formulas.false)
            matched[term] = earlier | wish
            is_signalling = n.ult(offer, quiet_bit)
            wish &= ~earlier | is_signalling
            if term not in last:
                wish |= ~earlier & is_signalling
        elif part.name == "signalling":
            wish = f.is_signalling(goal) if term in last else f.is_nan(goal)
        else:
            wish = is_negative(n, goal) ^ f.d.truth(last.get(term, False))
        aimed[choice.variable] = formulas.substitute(formulas.as_bit(wish), aimed)
    return aimed


def _last_makers(result: Term, makers: set[Term]) -> dict[Term, bool]:
    """Those whose NaN can reach the result as it is, and whether it is negated on the way."""
    negated = {result: False}
    for term in reversed(postorder([result])):
        if term in negated and term not in makers:
            negated |= dict.fromkeys(term.args, negated[term] ^ (term.op == "fneg"))
    return {term: turned for term, turned in negated.items() if term in makers}
