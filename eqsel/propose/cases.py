"""What a condition implies in its arms. No rule can substitute through a term of any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import can_trap
from eqsel.ir.slices import Program, Slice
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
    arms = (_given(root, condition, constant(condition.type, value)) for value in (1, 0))
    return [(apply("select", condition, *arms),)]


def without_guards(
    piece: Slice, forms_of: Callable[[Term], Iterable[Term]] = lambda _: (), simulates: bool = False
) -> Iterator[Program]:
    """Drop each select one of whose arms can be made to serve for the other too.

    That arm is often poison there. So it loses its flags, and may have one operation in another
    of its forms. Folding settles a guard `x == C`; any other takes test rows, if it `simulates`.
    """
    agrees = cache(partial(_tester, piece))
    for select in (term for term in postorder(piece.roots) if term.op == "select"):
        for side in (side for side in (1, 2) if select.args[side].args):
            general, is_pinned = select.args[side], _is_pinned(select.args[0], side)
            terms = postorder([general]) if is_pinned or simulates else []
            plain = dict(zip(terms, transform(terms, _unflagged), strict=True))
            changed = (
                substitute([general], {term: other})[0]
                for term in terms
                if term.args
                for other in forms_of(term)
            )
            for arm in dict.fromkeys(transform([*terms[-1:], *changed], _unflagged)):
                program = tuple(substitute(piece.roots, plain | {select: arm}))
                folds = is_pinned and _folds_to(select.args[3 - side], arm, select.args[0])
                if folds or (simulates and arm is not general and agrees()(program)):
                    yield program


def _is_pinned(test: Term, side: int) -> bool:
    """Whether a select takes its arm at `side` for all but one value of what it tests."""
    is_equality = test.op == "icmp" and test.detail in F.EQUALITIES
    return is_equality and test.args[1].splat is not None and (test.detail == F.EQUAL) == (side > 1)


def _folds_to(special: Term, arm: Term, test: Term) -> bool:
    special, value, limit = transform([special, *test.args], _unflagged)
    wanted = _given(special, value, limit)
    return wanted.splat is not None and _given(arm, value, limit) is wanted


def _tester(piece: Slice) -> Callable[[Program], bool]:
    from eqsel.propose.synthesis.simulation import tester

    return tester(piece)


def _given(root: Term, term: Term, value: Term) -> Term:
    return transform(substitute([root], {term: value}), _settled)[0]


def _settled(term: Term) -> Term:
    if term.op == "select" and (choice := term.args[0].splat) is not None:
        return term.args[1 if choice else 2]
    return fold(term)


def _unflagged(term: Term) -> Term:
    return term.with_flags(0) if term.flags & ~F.FAST else term
