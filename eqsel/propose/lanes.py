"""Vector constants whose lanes differ, and constants that are not values.

Rules and the search compute with uniform constants only. So each lane is explored as if its
constants were uniform, and results that have the same shape in every lane are zipped together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsel.ir.operators import OPERATORS, commuted
from eqsel.ir.slices import Program, Slice, without_flags
from eqsel.ir.terms import (
    Term,
    apply,
    constant,
    constant_lanes,
    postorder,
    substitute,
    transform,
)
from eqsel.ir.types import int_type

_MOST_LANES = 4


def _is_blank(term: Term) -> bool:
    return term.op == "const" and not any(isinstance(lane, int) for lane in term.detail)


def _respelled(term: Term) -> Term:
    if term.op == "shufflevector":
        count = term.args[0].type.lanes
        stay = all(lane in (index, index + count, -1) for index, lane in enumerate(term.detail))
        if stay and count == term.type.lanes:
            mask = constant_lanes(int_type(1, count), [int(lane < count) for lane in term.detail])
            return apply("select", mask, *term.args)
    if not any(map(_is_blank, term.args)) or OPERATORS[term.op].shape == "other":
        return term
    type = term.args[-1].type
    neighbour = next(
        (arg for arg in term.args[::-1] if arg.type is type and not _is_blank(arg)), None
    )
    return term.with_args((_is_blank(a) and a.type is type and neighbour) or a for a in term.args)


def respellings(piece: Slice) -> list[Program]:
    """With blending shuffles as selects, and each undef operand taken to be its neighbour."""
    respelled = tuple(transform(piece.roots, _respelled))
    return [] if respelled == piece.roots else [respelled]


def lane_slices(piece: Slice) -> list[Slice]:
    """One slice for each lane, if the slice is lanewise and its constants are not uniform."""
    terms = postorder([*piece.roots, *piece.staying, *piece.facts])
    mixed = [term for term in terms if term.op == "const" and len(set(term.detail)) > 1]
    filled = without_flags(mixed)
    if all(term.splat is not None for term in filled) or any(
        term.type.lanes > _MOST_LANES
        or (term.args and OPERATORS[term.op].shape in ("other", "reduce"))
        for term in terms
    ):
        return []
    slices = []
    for lane in range(mixed[0].type.lanes):
        uniform = {
            old: constant(old.type, new.detail[lane % len(new.detail)])
            for old, new in zip(mixed, filled, strict=True)
        }
        parts = (piece.roots, piece.staying, piece.facts)
        roots, staying, facts = (tuple(substitute(part, uniform)) for part in parts)
        slices.append(Slice(roots, staying, facts))
    return slices


def _outline(program: Program) -> tuple[Program, Program]:
    """The program with its operands in an order that ignores constants; and with those zeroed."""
    blank: dict[Term, Term] = {}

    def orient(term: Term) -> Term:
        if len(term.args) == 2:
            first, second = ((arg.op == "const", blank[arg].rank) for arg in term.args)
            if first > second:
                term = commuted(term) or term
        is_constant = term.op == "const"
        blank[term] = (
            constant(term.type, 0)
            if is_constant
            else term.with_args(map(blank.__getitem__, term.args))
        )
        return term

    oriented = tuple(transform(program, orient))
    return oriented, tuple(blank[root] for root in oriented)


def _zip(terms: tuple[Term, ...], done: dict[tuple[Term, ...], Term]) -> Term:
    if terms not in done:
        first = terms[0]
        if first.op == "const" and first.type.lanes == len(terms):
            done[terms] = constant_lanes(first.type, [term.detail[0] for term in terms])
        else:
            operands = zip(*(term.args for term in terms), strict=True)
            done[terms] = first.with_args([_zip(each, done) for each in operands])
    return done[terms]


def zip_lanes(ranked: Sequence[Sequence[Program]]) -> Iterator[Program]:
    """Given each lane's programs, those for the whole vector."""
    by_outline: list[dict[Program, Program]] = [{} for _ in ranked]
    for known, programs in zip(by_outline, ranked, strict=True):
        for oriented, outline in map(_outline, programs):
            known.setdefault(outline, oriented)
    for outline in by_outline[0]:
        if all(outline in known for known in by_outline):
            roots = zip(*(known[outline] for known in by_outline), strict=True)
            yield tuple(_zip(each, {}) for each in roots)
