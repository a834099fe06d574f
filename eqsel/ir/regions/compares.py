"""Logic on compares of the same two operands is one compare: `!(a < b) && !(b < a)` is a tie."""

from __future__ import annotations

from eqsel.ir import flags as F
from eqsel.ir.terms import FALSE, TRUE, Term, compare, postorder, reachable

_LOGIC = ("select", "xor")


def as_one_compare(condition: Term) -> Term | None:
    if condition.op not in _LOGIC or not condition.type.is_bool:
        return None
    terms = reachable(condition, lambda term: term.args if term.op in _LOGIC else ())
    tests = [term for term in terms if term.op not in _LOGIC and term not in (TRUE, FALSE)]
    if not tests or (op := tests[0].op) not in F.PREDICATES:
        return None
    if any(test.op != op or {*test.args} != {*tests[0].args} for test in tests):
        return None
    ordered = {test.detail & F.SIGNED for test in tests if test.detail not in F.EQUALITIES}
    if op == "icmp" and len(ordered) > 1:
        return None
    every = F.inverse(op, 0)
    outcomes = {TRUE: every, FALSE: 0}
    for test in tests:
        outcomes[test] = (
            test.detail if test.args == tests[0].args else F.swapped(test.detail)
        ) & every
    for term in postorder([condition]):
        if term in terms and term.op in _LOGIC:
            first, second, *last = (outcomes[arg] for arg in term.args)
            outcomes[term] = first & second | ~first & last[0] if last else first ^ second
    if (predicate := outcomes[condition]) in (0, every):
        return None
    if op == "icmp" and predicate not in F.EQUALITIES:
        predicate |= max(ordered)
    return compare(op, predicate, tests[0].args[0], tests[0].args[1])


def tie_of(test: Term | None) -> frozenset[Term] | None:
    """The operands, if `test` asks only whether two integers are equal."""
    is_tie = test and test.op == "icmp" and test.detail in F.EQUALITIES
    return frozenset(test.args) if test and is_tie else None
