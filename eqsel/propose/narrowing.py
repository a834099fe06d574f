"""Integers wider than 64 bits, which rules and the search cannot compute with.

Most rewrites do not depend on the width. So such a slice is also explored at 64 bits, and what is
found there is widened again, to be proved like any other candidate.
"""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Program, Slice
from eqsel.ir.terms import Term, constant, postorder
from eqsel.ir.types import int_type, signed

_NARROW = 64


def _wide_width(piece: Slice) -> int:
    """The slice's one width above 64 bits, if it has no other width near that; else 0."""
    terms = postorder([*piece.roots, *piece.staying, *piece.facts])
    widths = {term.type.bits for term in terms if term.type.bits > _NARROW // 2}
    is_plain = all(
        term.type.kind == "int"
        and (
            OPERATORS[term.op].shape != "other"
            if term.args
            else term.op == "input" or term.splat is not None
        )
        for term in terms
    )
    return widths.pop() if is_plain and len(widths) == 1 and max(widths) > _NARROW else 0


def _moved(word: int, old: int, new: int) -> int:
    """Constants near the width, or near the sign bit, keep their distance from it."""
    if old - 2 <= word <= old:
        return word - old + new
    distance = word - (1 << old - 1)
    return (1 << new - 1) + distance if abs(distance) <= 2 else signed(word, old)


def _resized(roots: Sequence[Term], old: int, new: int) -> Program:
    done: dict[Term, Term] = {}
    for term in postorder(roots):
        type = int_type(new, term.type.lanes) if term.type.bits == old else term.type
        if type is not term.type and (word := term.splat) is not None:
            done[term] = constant(type, _moved(word, old, new))
        else:
            args = tuple(done[arg] for arg in term.args)
            done[term] = Term(term.op, type, args, term.flags, term.detail)
    return tuple(done[root] for root in roots)


def narrowed(piece: Slice) -> list[Slice]:
    """The slice at 64 bits, if it is such a one."""
    if not (width := _wide_width(piece)):
        return []
    parts = piece.roots, piece.staying, piece.facts
    roots, staying, facts = (_resized(each, width, _NARROW) for each in parts)
    return [Slice(roots, staying, facts)]


def widened(piece: Slice, found: Sequence[Sequence[Program]]) -> list[Program]:
    """What was found for each of the `narrowed` slices, at this one's width."""
    width = _wide_width(piece)
    return [_resized(program, _NARROW, width) for programs in found for program in programs]
