"""Drop a select whose special case is what the other arm gives anyway.

Such a select often guards an arm that is poison in that case, like a count of zero's bits or a
shift by the width. So the arm is first made to have a value there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, constant, postorder, substitute, transform

Program = tuple[Term, ...]


def _unflagged(term: Term) -> Term:
    return term.with_flags(0) if term.flags & ~F.FAST else term


def _wrapping(term: Term) -> Term:
    """With a shift that takes its amount modulo the width, as machines do."""
    if not term.args or OPERATORS[term.op].hazard != "shift" or term.args[1].op == "const":
        return term
    amount = apply("and", term.args[1], constant(term.type, term.type.bits - 1))
    return term.with_args((term.args[0], amount)) if term.type.bits.bit_count() == 1 else term


def _never_of_zero(term: Term) -> Term:
    """With a count that takes zero for the value whose only set bit is the last one counted."""
    if term.op not in ("ctlz", "cttz"):
        return term
    last = constant(term.type, 1 if term.op == "ctlz" else term.type.sign_bit)
    return apply(term.op, apply("or", term.args[0], last), flags=F.EDGE)


def _subtracting(term: Term) -> Term:
    """With `count ^ 31` as `31 - count`, which differs only for the count of zero."""
    is_position = term.op == "xor" and term.args[0].op in ("ctlz", "cttz")
    if is_position and term.args[1].splat == term.type.bits - 1 and term.type.bits.bit_count() == 1:
        return apply("sub", *term.args[::-1])
    return term


def unguarded(program: Program, among: Iterable[Term]) -> Iterator[tuple[Term, Term, Program]]:
    """Each such select, an arm made more defined, and the program with that arm in its place."""
    for select in (term for term in among if term.op == "select"):
        for arm in (arm for arm in select.args[1:] if arm.args):
            terms = postorder([arm])
            plain = dict(zip(terms, transform(terms, _unflagged), strict=True))
            steps = (_unflagged, _wrapping, _subtracting, _never_of_zero)
            for total in dict.fromkeys(transform([plain[arm]], step)[0] for step in steps):
                yield select, total, tuple(substitute(program, plain | {select: total}))


def without_special_cases(program: Program) -> list[Program]:
    """Where the case is `x == C`, folding constants settles it with no search."""
    selects = filter(_pinned, postorder(program))
    return [new for select, arm, new in unguarded(program, selects) if _agrees(select, arm)][:2]


def _pinned(select: Term) -> Sequence[Term]:
    """The value that a select tests for equality, and the constant."""
    test = select.args[0] if select.op == "select" else select
    is_equality = test is not select and test.op == "icmp" and test.detail in F.EQUALITIES
    return test.args if is_equality and test.args[1].splat is not None else ()


def _agrees(select: Term, arm: Term) -> bool:
    special = select.args[1 if select.args[0].detail == F.EQUAL else 2]
    value, limit = transform(_pinned(select), _unflagged)
    (special,) = transform([special], _unflagged)
    wanted, found = transform(substitute([special, arm], {value: limit}), fold)
    return special is not arm and wanted is found and wanted.splat is not None
