"""What integer operators compute on one lane, and when they make poison or trap."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir import flags as F
from eqsel.ir.meaning.domain import PROVENANCE_BITS, Domain, Truth, Word, Words, any_of
from eqsel.ir.terms import Term

# Gives the result, and the conditions under which the operator itself makes it poison.
Outcome = tuple[Word, list[Truth]]
Meaning = Callable[..., Outcome]  # (domain, term, *operand words)


def operand_words(d: Domain, term: Term) -> Words:
    return d.words(term.args[0].type.bits)


def as_bit(d: Domain, truth: Truth) -> Word:
    one = d.words(1)
    return d.pick(truth, one.const(1), one.const(0))


def is_negative(n: Words, a: Word) -> Truth:
    return n.slt(a, n.const(0))


def differs(d: Domain, n: Words, a: Word, b: Word) -> Truth:
    return d.not_(n.eq(a, b))


def overflows(d: Domain, n: Words, op: str, signed: bool, a: Word, b: Word) -> Truth:
    if op == "mul":
        return n.mul_overflows(a, b, signed)
    if op == "shl":
        return differs(d, n, (n.ashr if signed else n.lshr)(n.shl(a, b), b), a)
    if not signed:
        return n.ult(n.add(a, b), a) if op == "add" else n.ult(a, b)
    if op == "add":
        return n.slt(n.add(a, b), a) ^ is_negative(n, b)
    return n.slt(a, b) ^ is_negative(n, n.sub(a, b))


def _too_far(n: Words, amount: Word) -> Truth:
    return n.ult(n.const(n.bits - 1), amount)


def wrapping(op: str) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        poison = [_too_far(n, b)] if op == "shl" else []
        for flag in (F.NUW, F.NSW):
            if term.flags & flag:
                poison.append(overflows(d, n, op, flag == F.NSW, a, b))
        return getattr(n, op)(a, b), poison

    return meaning


def shift_right(op: str) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        result = getattr(n, op)(a, b)
        lost = [differs(d, n, n.shl(result, b), a)] if term.flags & F.EXACT else []
        return result, [_too_far(n, b), *lost]

    return meaning


def division(op: str) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        if not term.flags & F.EXACT:
            return getattr(n, op)(a, b), []
        rest = (n.srem if op == "sdiv" else n.urem)(a, b)
        return getattr(n, op)(a, b), [differs(d, n, rest, n.const(0))]

    return meaning


def bitwise(op: str) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        shared = [differs(d, n, n.and_(a, b), n.const(0))] if term.flags & F.DISJOINT else []
        return getattr(n, op)(a, b), shared

    return meaning


def extreme(signed: bool, least: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        less = (n.slt if signed else n.ult)(a, b)
        return (d.pick(less, a, b) if least else d.pick(less, b, a)), []

    return meaning


def saturating(op: str, signed: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n = operand_words(d, term)
        if signed:
            lowest = 1 << n.bits - 1
            limit = d.pick(is_negative(n, a), n.const(lowest), n.const(lowest - 1))
        else:
            limit = n.const(0 if op == "sub" else -1)
        result = d.pick(overflows(d, n, op, signed, a, b), limit, getattr(n, op)(a, b))
        return result, [_too_far(n, b)] if op == "shl" else []

    return meaning


def overflow_bit(op: str, signed: bool) -> Meaning:
    return lambda d, term, a, b: (
        as_bit(d, overflows(d, operand_words(d, term), op, signed, a, b)),
        [],
    )


def holds(d: Domain, n: Words, predicate: int, a: Word, b: Word) -> Truth:
    less = n.slt if predicate & F.SIGNED else n.ult
    outcomes = predicate & 7
    negated = outcomes.bit_count() == 2
    single = outcomes ^ 7 if negated else outcomes
    truth = n.eq(a, b) if single == F.EQUAL else less(a, b) if single == F.LESS else less(b, a)
    return d.not_(truth) if negated else truth


def icmp(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
    n = operand_words(d, term)
    if term.args[0].type.kind == "ptr":
        address = n.const(-1 << PROVENANCE_BITS)
        a, b = n.and_(a, address), n.and_(b, address)
    mixed = [is_negative(n, n.xor(a, b))] if term.flags & F.SAMESIGN else []
    return as_bit(d, holds(d, n, term.detail, a, b)), mixed


def three_way(signed: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
        n, out = operand_words(d, term), d.words(term.type.bits)
        less = n.slt if signed else n.ult
        return d.pick(less(a, b), out.const(-1), d.pick(less(b, a), out.const(1), out.const(0))), []

    return meaning


def absolute(d: Domain, term: Term, a: Word) -> Outcome:
    n = operand_words(d, term)
    edge = [n.eq(a, n.const(1 << n.bits - 1))] if term.flags & F.EDGE else []
    return d.pick(is_negative(n, a), n.sub(n.const(0), a), a), edge


def ctpop(d: Domain, term: Term, a: Word) -> Outcome:
    return operand_words(d, term).count_ones(a), []


def count_zeros(leading: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word) -> Outcome:
        n = operand_words(d, term)
        zero = count = n.const(0)
        empty = n.eq(a, zero)
        for step in reversed([1 << power for power in range((n.bits - 1).bit_length())]):
            end = (1 << step) - 1 << (n.bits - step if leading else 0)
            clear = n.eq(n.and_(a, n.const(end)), zero)
            a = d.pick(clear, (n.shl if leading else n.lshr)(a, n.const(step)), a)
            count = d.pick(clear, n.or_(count, n.const(step)), count)
        return d.pick(empty, n.const(n.bits), count), [empty] if term.flags & F.EDGE else []

    return meaning


def reverse(unit: int) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word) -> Outcome:
        n = operand_words(d, term)
        result = n.const(0)
        for low in range(0, n.bits, unit):
            piece = n.and_(n.lshr(a, n.const(low)), n.const((1 << unit) - 1))
            result = n.or_(result, n.shl(piece, n.const(n.bits - unit - low)))
        return result, []

    return meaning


def funnel(left: bool) -> Meaning:
    def meaning(d: Domain, term: Term, high: Word, low: Word, amount: Word) -> Outcome:
        n = operand_words(d, term)
        if n.bits == 1:
            return (high if left else low), []
        by = n.urem(amount, n.const(n.bits))
        rest = n.sub(n.const(n.bits), by)
        mixed = n.or_(n.shl(high, by if left else rest), n.lshr(low, rest if left else by))
        return d.pick(n.eq(by, n.const(0)), high if left else low, mixed), []

    return meaning


def extend(signed: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word) -> Outcome:
        n = operand_words(d, term)
        negative = [is_negative(n, a)] if term.flags & F.NNEG else []
        return n.resize(a, term.type.bits, signed), negative

    return meaning


def trunc(d: Domain, term: Term, a: Word) -> Outcome:
    n, out = operand_words(d, term), d.words(term.type.bits)
    result = n.resize(a, out.bits)
    lost = [
        differs(d, n, out.resize(result, n.bits, flag == F.NSW), a)
        for flag in (F.NUW, F.NSW)
        if term.flags & flag
    ]
    return result, lost


def division_traps(d: Domain, term: Term, a: Word, a_poison: Truth, b: Word) -> Truth:
    n = operand_words(d, term)
    causes = [n.eq(b, n.const(0))]
    if term.op[0] == "s":
        causes.append(n.eq(b, n.const(-1)) & (a_poison | n.eq(a, n.const(1 << n.bits - 1))))
    return any_of(d, causes)
