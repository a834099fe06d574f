"""Follow each lane back to where it is made, so that shuffles merge or vanish.

Rules cannot do this, since they do not compute with masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.slices import Program
from eqsel.ir.terms import Term, constant, constant_lanes, postorder, transform
from eqsel.ir.types import int_type, vector_type

Source = tuple[Term, int] | None  # a lane of a vector; None for one that may be anything

_MOVES = ("shufflevector", "extractelement", "insertelement")
_INDEX = int_type(64)


def with_lanes_traced(program: Program) -> list[Program]:
    if not any(term.op in _MOVES for term in postorder(program)):
        return []
    traced = tuple(transform(program, _traced))
    return [] if traced == program else [traced]


def _traced(term: Term) -> Term:
    if term.op == "extractelement" and (lane := _index(term)) is not None:
        scalar = _lane(term.args[0], lane)
        return term if scalar.args[:1] == term.args[:1] else scalar
    if term.op in ("shufflevector", "insertelement"):
        for depth in (term.type.lanes + 1, 1):
            sources = [_source(term, lane, depth) for lane in range(term.type.lanes)]
            if (gathered := _gathered(term, sources)) and _size(gathered) <= _size(term):
                return gathered
    return term


def _index(term: Term) -> int | None:
    lane = term.args[-1].splat
    return lane if lane is not None and lane < term.args[0].type.lanes else None


def _size(term: Term) -> int:
    return sum(bool(each.args) for each in postorder([term]))


def _source(vector: Term, lane: int, depth: int) -> Source:
    """The same lane, up to `depth` moves earlier."""
    if vector.op == "const" and vector.detail[lane] == "poison":
        return None
    if depth and vector.op == "shufflevector":
        side, lane = divmod(vector.detail[lane], vector.args[0].type.lanes)
        return None if side < 0 else _source(vector.args[side], lane, depth - 1)
    if depth and vector.op == "insertelement" and (place := _index(vector)) is not None:
        base, value = vector.args[:2]
        if place != lane:
            return _source(base, lane, depth - 1)
        if value.op == "extractelement" and (taken := _index(value)) is not None:
            return _source(value.args[0], taken, depth - 1)
    return vector, lane


def _gathered(term: Term, sources: Sequence[Source]) -> Term | None:
    """`term` as one shuffle, if its lanes come from at most two vectors of one type."""
    vectors = list(dict.fromkeys(each[0] for each in sources if each))
    if not 0 < len(vectors) <= 2 or term in vectors or vectors[0].type is not vectors[-1].type:
        return None
    count = vectors[0].type.lanes
    mask = tuple(each[1] + count * vectors.index(each[0]) if each else -1 for each in sources)
    if len(vectors) == 1:
        return _shuffled(vectors[0], mask)
    return Term("shufflevector", term.type, tuple(vectors), 0, mask)


def _is_lanewise(term: Term) -> bool:
    is_apart = term.args and (term.op == "select" or OPERATORS[term.op].is_strict)
    return bool(is_apart) and not can_trap(term)


@lru_cache(maxsize=1 << 10)
def _shuffled(vector: Term, mask: tuple[int, ...]) -> Term:
    """These lanes of one vector, by the fewest operations."""
    type = vector_type(vector.type.scalar, len(mask))
    if type is vector.type and all(lane in (index, -1) for index, lane in enumerate(mask)):
        return vector
    if vector.op == "const":
        return constant_lanes(
            type, [vector.detail[lane if lane >= 0 else max(mask)] for lane in mask]
        )
    plain = Term("shufflevector", type, (vector, constant(vector.type, "poison")), 0, mask)
    if vector.op == "shufflevector":
        sources = [_source(vector, lane, 1) if lane >= 0 else None for lane in mask]
        return _gathered(plain, sources) or plain
    if not _is_lanewise(vector):
        return plain
    args = tuple(_shuffled(arg, mask) if arg.type.lanes else arg for arg in vector.args)
    return min(plain, Term(vector.op, type, args, vector.flags, vector.detail), key=_size)


@lru_cache(maxsize=1 << 10)
def _lane(vector: Term, lane: int) -> Term:
    """One lane as a scalar, by the fewest operations."""
    type = vector.type.scalar
    if not (source := _source(vector, lane, vector.type.lanes + 1)):
        return constant(type, "poison")
    vector, lane = source
    if vector.op == "const":
        return constant(type, vector.detail[lane])
    if vector.op == "insertelement" and _index(vector) == lane:
        return vector.args[1]
    plain = Term("extractelement", type, (vector, constant(_INDEX, lane)))
    if not _is_lanewise(vector):
        return plain
    args = tuple(_lane(arg, lane) if arg.type.lanes else arg for arg in vector.args)
    return min(plain, Term(vector.op, type, args, vector.flags, vector.detail), key=_size)
