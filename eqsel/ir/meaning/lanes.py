"""Operators that move whole lanes, or decide for themselves which poison gets through."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir import flags as F
from eqsel.ir.meaning.domain import Domain, Lane, Truth, Word, any_of
from eqsel.ir.meaning.floats import Floats
from eqsel.ir.meaning.integers import Meaning, as_bit, operand_words, overflows
from eqsel.ir.terms import Term
from eqsel.ir.types import Type

Value = list[Lane]
ValueMeaning = Callable[..., Value]  # (domain, term, *operand values)


def lanewise(meaning: Meaning) -> ValueMeaning:
    """Apply `meaning` to each lane; a poison operand poisons that lane."""

    def on_values(d: Domain, term: Term, *operands: Value) -> Value:
        result = []
        for lanes in zip(*operands, strict=True):
            word, made = meaning(d, term, *[lane.word for lane in lanes])
            result.append(Lane(word, any_of(d, [lane.poison for lane in lanes] + made)))
        return result

    return on_values


def _pick(d: Domain, truth: Truth, a: Lane, b: Lane) -> Lane:
    return Lane(d.pick(truth, a.word, b.word), d.pick(truth, a.poison, b.poison))


def select(d: Domain, term: Term, condition: Value, on_true: Value, on_false: Value) -> Value:
    bit, result = d.words(1), []
    types = term.type.lane_types
    for index, arms in enumerate(zip(on_true, on_false, strict=True)):
        test = condition[index if len(condition) > 1 else 0]
        word, poison = _pick(d, bit.eq(test.word, bit.const(1)), *arms)
        causes = [test.poison, poison]
        if term.flags and types[index].kind == "float":
            floats = Floats(d, types[index])
            causes += floats.forbidden(term.flags, [word])
            word = floats.any_zero(word) if term.flags & F.NSZ else word
        result.append(Lane(word, any_of(d, causes)))
    return result


def freeze(d: Domain, term: Term, value: Value) -> Value:
    return [
        Lane(d.pick(lane.poison, d.choose(type.bits), lane.word), d.truth(False))
        for lane, type in zip(value, term.type.lane_types, strict=True)
    ]


def bitcast(d: Domain, term: Term, value: Value) -> Value:
    source, target = operand_words(d, term), d.words(term.type.bits)
    if source.bits == target.bits:
        return value
    ordered, result = value[::-1] if d.big_endian else value, []
    for low in range(0, source.bits * len(value), target.bits):
        word, poison = target.const(0), []
        for index in range(low // source.bits, (low + target.bits - 1) // source.bits + 1):
            offset = index * source.bits - low
            piece = source.lshr(ordered[index].word, source.const(max(-offset, 0)))
            piece = target.shl(source.resize(piece, target.bits), target.const(max(offset, 0)))
            word = target.or_(word, piece)
            poison.append(ordered[index].poison)
        result.append(Lane(word, any_of(d, poison)))
    return result[::-1] if d.big_endian else result


def _lane_tests(d: Domain, type: Type, index: Word, count: int) -> list[Truth]:
    n = d.words(type.bits)
    return [
        n.eq(index, n.const(lane)) if lane <= type.mask else d.truth(False) for lane in range(count)
    ]


def extractelement(d: Domain, term: Term, vector: Value, index: Value) -> Value:
    result = Lane(vector[0].word, d.truth(True))
    tests = _lane_tests(d, term.args[1].type, index[0].word, len(vector))
    for test, lane in zip(tests, vector, strict=True):
        result = _pick(d, test, lane, result)
    return [Lane(result.word, result.poison | index[0].poison)]


def insertelement(d: Domain, term: Term, vector: Value, element: Value, index: Value) -> Value:
    tests = _lane_tests(d, term.args[2].type, index[0].word, len(vector))
    astray = index[0].poison | d.not_(any_of(d, tests))
    lanes = [_pick(d, test, element[0], lane) for test, lane in zip(tests, vector, strict=True)]
    return [Lane(lane.word, lane.poison | astray) for lane in lanes]


def shufflevector(d: Domain, term: Term, first: Value, second: Value) -> Value:
    lanes = [*first, *second, Lane(first[0].word, d.truth(True))]
    return [lanes[index] for index in term.detail]


def _field_start(type: Type, indices: tuple[int, ...]) -> int:
    start = 0
    for index in indices:
        start += sum(len(field.lane_types) for field in type.fields[:index])
        type = type.fields[index]
    return start


def extractvalue(d: Domain, term: Term, struct: Value) -> Value:
    start = _field_start(term.args[0].type, term.detail)
    return struct[start : start + len(term.type.lane_types)]


def insertvalue(d: Domain, term: Term, struct: Value, field: Value) -> Value:
    start = _field_start(term.type, term.detail)
    return struct[:start] + field + struct[start + len(field) :]


def with_overflow(op: str, signed: bool) -> ValueMeaning:
    def meaning(d: Domain, term: Term, left: Value, right: Value) -> Value:
        n, results, bits = operand_words(d, term), [], []
        for a, b in zip(left, right, strict=True):
            poison = a.poison | b.poison
            results.append(Lane(getattr(n, op)(a.word, b.word), poison))
            bits.append(Lane(as_bit(d, overflows(d, n, op, signed, a.word, b.word)), poison))
        return results + bits

    return meaning


def reduction(step: Meaning) -> ValueMeaning:
    """Fold left to right over a start value, if there is one, and then the lanes."""

    def meaning(d: Domain, term: Term, *operands: Value) -> Value:
        first, *rest = [lane for operand in operands for lane in operand]
        for lane in rest:
            first = lanewise(step)(d, term, [first], [lane])[0]
        return [first]

    return meaning
