"""Forms so much alike that compiling one of them tells nearly all about the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from eqsel.ir import flags as F
from eqsel.ir.operators import commuted
from eqsel.ir.slices import Program, without_flags
from eqsel.ir.terms import Term, compare, postorder, substitute, transform

_WITH_THE_SAME_OPERATIONS = 2


def varied(programs: Iterable[Program]) -> Iterator[Program]:
    """Only the first few of those that are made of the same operations, and end in the same."""
    looks: Counter[object] = Counter()
    for program in programs:
        # Whether a machine has one instruction for a choice of floats depends on the predicate.
        kinds = ((t.op, t.type, t.op == "fcmp" and t.detail) for t in postorder(program) if t.args)
        look = frozenset(Counter(kinds).items()), *(root.op for root in program)
        looks[look] += 1
        if looks[look] <= _WITH_THE_SAME_OPERATIONS:
            yield program


def without_mirror_images(original: Program, programs: Iterable[Program]) -> list[Program]:
    """Drop each that is the original, or an earlier one, with operands or arms exchanged."""
    first: dict[Program, Program] = {}
    for program in (original, *programs):
        first.setdefault(tuple(transform(without_flags(program), _upright)), program)
    return list(first.values())[1:]


def mirror_images(program: Program, fixed: Collection[Term]) -> list[Program]:
    """Each has the operands or arms of one operation exchanged, which can save a move."""
    turned = ((term, _mirrored(term)) for term in postorder(program) if term not in fixed)
    return [tuple(substitute(program, {term: image})) for term, image in turned if image]


def _mirrored(term: Term) -> Term | None:
    if term.op == "select" and (test := term.args[0]).op in F.PREDICATES:
        inverse = compare(test.op, F.inverse(test.op, test.detail), test.args[0], test.args[1])
        return term.with_args([inverse, term.args[2], term.args[1]])
    return commuted(term) if len(term.args) == 2 and term.args[1].op != "const" else None


def _upright(term: Term) -> Term:
    mirrored = commuted(term) if len(term.args) == 2 else None
    if term.op == "select" and (mirrored := _mirrored(term)):
        mirrored = mirrored.with_args([_upright(mirrored.args[0]), *mirrored.args[1:]])
    return mirrored if mirrored and mirrored.rank < term.rank else term
