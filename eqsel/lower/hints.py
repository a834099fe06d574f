"""Carry `!prof` and `!unpredictable` over to new selects on the same condition."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from eqsel.ir import flags as F
from eqsel.ir.slices import without_flags
from eqsel.ir.terms import Term
from eqsel.ir.text.module import Module
from eqsel.ir.text.weights import swapped_weights
from eqsel.ir.types import signed


def question_of(condition: Term) -> tuple[Hashable, bool]:
    """What a condition asks, however it is spelled, and whether it is true for the answer yes."""
    while condition.op == "freeze":
        condition = condition.args[0]
    if condition.op == "xor" and condition.args[1].splat == 1:
        question, polarity = question_of(condition.args[0])
        return question, not polarity
    if condition.op not in F.PREDICATES:
        return condition, True
    op, predicate, (left, right) = condition.op, condition.detail, condition.args
    if left.op == "const" or (right.op != "const" and id(left) > id(right)):
        predicate, left, right = F.swapped(predicate), right, left
    polarity = not predicate & F.GREATER
    predicate = predicate if polarity else F.inverse(op, predicate)
    if op == "icmp" and predicate & F.LESS and (limit := right.splat) is not None:
        limit = signed(limit, right.type.bits) if predicate & F.SIGNED else limit
        return (left, predicate & F.SIGNED, limit + (predicate & F.EQUAL)), polarity
    return (op, predicate, left, right), polarity


def carried_hints(
    module: Module, term: Term, hinted: Sequence[tuple[Term, dict[str, str]]]
) -> dict[str, str]:
    """The attachments for a new instruction, given each old select's condition and hints."""
    if term.op != "select" or not hinted:
        return {}
    conditions = without_flags([term.args[0], *(condition for condition, _ in hinted)])
    (question, polarity), *others = map(question_of, conditions)
    for (old_question, old_polarity), (_, hints) in zip(others, hinted, strict=True):
        if old_question == question:
            if "prof" in hints and old_polarity != polarity:
                return hints | {"prof": swapped_weights(module, hints["prof"])}
            return hints
    return {}
