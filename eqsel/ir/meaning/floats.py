"""What floating-point operators compute on one lane, as bit patterns.

A NaN that arithmetic produces has any sign, and is the preferred NaN or carries an operand's
payload, quieted or not. Machines differ on whether minnum and maxnum pass over a signalling NaN or
return a NaN for it, so the domain says which reading it has.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsel.ir import flags as F
from eqsel.ir.meaning.domain import Domain, NanPart, Truth, Word, any_of
from eqsel.ir.meaning.integers import Meaning, Outcome, as_bit, is_negative, operand_words
from eqsel.ir.terms import Term
from eqsel.ir.types import Type

SEE_SIGNALLING = ("minnum", "maxnum", "reduce.fmin", "reduce.fmax")


class Floats:
    """Tests on one float format that need only integer operations."""

    def __init__(self, d: Domain, type: Type) -> None:
        self.d, self.type, self.n = d, type.scalar, d.words(type.bits)

    @property
    def one(self) -> Word:
        return self.n.const(self.type.infinity >> 1 & self.type.infinity)

    def magnitude(self, a: Word) -> Word:
        return self.n.and_(a, self.n.const(self.type.sign_bit - 1))

    def sign(self, a: Word) -> Word:
        return self.n.and_(a, self.n.const(self.type.sign_bit))

    def negate(self, a: Word) -> Word:
        return self.n.xor(a, self.n.const(self.type.sign_bit))

    def is_nan(self, a: Word) -> Truth:
        return self.n.ult(self.n.const(self.type.infinity), self.magnitude(a))

    def is_signalling(self, a: Word) -> Truth:
        quiet = self.n.const(self.type.infinity | self.type.quiet_bit)
        return self.is_nan(a) & self.n.ult(self.magnitude(a), quiet)

    def is_infinite(self, a: Word) -> Truth:
        return self.n.eq(self.magnitude(a), self.n.const(self.type.infinity))

    def is_zero(self, a: Word) -> Truth:
        return self.n.eq(self.magnitude(a), self.n.const(0))

    def less(self, a: Word, b: Word) -> Truth:
        """For operands that are not NaN. A solver finds magnitudes easier than negations."""
        d, n, left, right = self.d, self.n, self.magnitude(a), self.magnitude(b)
        across = d.not_(self.is_zero(a) & self.is_zero(b))
        return d.pick(
            is_negative(n, a),
            d.pick(is_negative(n, b), n.ult(right, left), across),
            d.not_(is_negative(n, b)) & n.ult(left, right),
        )

    def equal(self, a: Word, b: Word) -> Truth:
        same_sign = self.d.not_(is_negative(self.n, a) ^ is_negative(self.n, b))
        return self.n.eq(self.magnitude(a), self.magnitude(b)) & (same_sign | self.is_zero(a))

    def coin(self, part: NanPart | None = None) -> Truth:
        return self.d.words(1).eq(self.d.choose(1, part), self.d.words(1).const(1))

    def any_zero(self, a: Word) -> Word:
        return self.d.pick(self.is_zero(a) & self.coin(), self.negate(a), a)

    def forbidden(self, flags: int, words: Sequence[Word]) -> list[Truth]:
        nans = [self.is_nan(word) for word in words] if flags & F.NNAN else []
        return nans + ([self.is_infinite(word) for word in words] if flags & F.NINF else [])

    def payload(self, source: Floats, a: Word) -> Word:
        """The fraction of `a`, or its leading bits, in this format."""
        n, grow = self.n, self.type.fraction_bits - source.type.fraction_bits
        fraction = source.n.and_(a, source.n.const(2 * source.type.quiet_bit - 1))
        fraction = source.n.lshr(fraction, source.n.const(max(-grow, 0)))
        return n.shl(source.n.resize(fraction, n.bits), n.const(max(grow, 0)))

    def any_nan(self, result: Word, source: Floats, operands: Sequence[Word], quiet: bool) -> Word:
        d, n, type = self.d, self.n, self.type
        preferred = payload = n.const(type.quiet_bit)
        offers = [d.pick(source.is_nan(a), self.payload(source, a), preferred) for a in operands]
        if len(offers) > 1:  # so that the same choices give the same NaN when operands commute
            a, b = offers[:2]
            offers[:2] = d.pick(n.ult(a, b), a, b), d.pick(n.ult(a, b), b, a)
        for offer in offers:
            payload = d.pick(self.coin(NanPart("payload", offer)), offer, payload)
        quieted = n.or_(payload, preferred)
        if not quiet:
            stays = self.coin(NanPart("signalling")) & d.not_(n.eq(payload, n.const(0)))
            quieted = d.pick(stays, payload, quieted)
        nan = n.or_(quieted, n.const(type.infinity))
        nan = d.pick(self.coin(NanPart("sign")), self.negate(nan), nan)
        return d.pick(self.is_nan(result), nan, result)


def _with_flags(compute: Callable[..., Word], makes_nans: bool) -> Meaning:
    """Add fast-math and NaN rules to `compute(floats, term, *words)`."""

    def meaning(d: Domain, term: Term, *words: Word) -> Outcome:
        source, target = Floats(d, term.args[0].type), Floats(d, term.type)
        # Elsewhere the sign of a zero operand decides no more than the sign of a zero result.
        signs_matter = term.flags & F.NSZ and term.op in ("fdiv", "copysign")
        loose = [source.any_zero(word) for word in words] if signs_matter else words
        result = compute(source, term, *loose)
        poison = source.forbidden(term.flags, words) + target.forbidden(term.flags, [result])
        if term.flags & F.RELAXED and makes_nans:
            result = d.relax(term.flags & F.RELAXED, target.type, result)
        if term.flags & F.NSZ:
            result = target.any_zero(result)
        if makes_nans and not term.flags & F.NNAN:
            result = target.any_nan(result, source, words, quiet=term.op == "canonicalize")
        return result, poison

    return meaning


def arithmetic(name: str) -> Meaning:
    return _with_flags(lambda f, _, *words: f.d.float_op(name, f.type, *words), True)


def _fmuladd(f: Floats, _: Term, a: Word, b: Word, c: Word) -> Word:
    apart = f.d.float_op("add", f.type, f.d.float_op("mul", f.type, a, b), c)
    return f.d.pick(f.coin(), apart, f.d.float_op("fma", f.type, a, b, c))


fmuladd = _with_flags(_fmuladd, True)
fneg = _with_flags(lambda f, _, a: f.negate(a), False)
fabs = _with_flags(lambda f, _, a: f.magnitude(a), False)
copysign = _with_flags(lambda f, _, a, b: f.n.or_(f.magnitude(a), f.sign(b)), False)
canonicalize = _with_flags(lambda f, _, a: a, True)
convert = _with_flags(lambda f, term, a: f.d.float_to_float(f.type, term.type.scalar, a), True)


def extreme(least: bool, ordered_zeros: bool, nan_wins: bool) -> Meaning:
    def compute(f: Floats, term: Term, a: Word, b: Word) -> Word:
        d, n = f.d, f.n
        tie = (n.or_ if least else n.and_)(a, b)
        if not ordered_zeros:
            tie = d.pick(f.coin(), (n.and_ if least else n.or_)(a, b), tie)
        low, high = (a, b) if least else (b, a)
        result = d.pick(f.less(a, b), low, d.pick(f.less(b, a), high, tie))
        if nan_wins:
            return d.pick(f.is_nan(a), a, d.pick(f.is_nan(b), b, result))
        result = d.pick(f.is_nan(a), b, d.pick(f.is_nan(b), a, result))
        if d.signalling_wins and term.op in SEE_SIGNALLING:
            signals = f.is_signalling(a) | f.is_signalling(b)
            if term.op.startswith("reduce."):  # in an order of the machine's choosing
                signals = signals & d.not_(f.coin())
            return d.pick(signals, n.const(f.type.infinity | f.type.quiet_bit), result)
        return result

    return _with_flags(compute, True)


def fcmp(d: Domain, term: Term, a: Word, b: Word) -> Outcome:
    f = Floats(d, term.args[0].type)
    tests: dict[int, Callable[[], Truth]] = {
        F.EQUAL: lambda: f.equal(a, b),
        F.GREATER: lambda: f.less(b, a),
        F.LESS: lambda: f.less(a, b),
    }
    ordered = any_of(d, [test() for outcome, test in tests.items() if term.detail & outcome])
    unordered = f.is_nan(a) | f.is_nan(b)
    truth = unordered | ordered if term.detail & F.UNORDERED else d.not_(unordered) & ordered
    return as_bit(d, truth), f.forbidden(term.flags, [a, b])


def is_fpclass(d: Domain, term: Term, a: Word) -> Outcome:
    f = Floats(d, term.args[0].type)
    n, type, size = f.n, f.type, f.magnitude(a)
    normal = 1 << type.fraction_bits

    def within(low: int, high: int) -> Truth:
        return d.not_(n.ult(size, n.const(low))) & d.not_(n.ult(n.const(high), size))

    quiet = type.infinity | type.quiet_bit
    nans = [(type.infinity + 1, quiet - 1), (quiet, type.sign_bit - 1)]
    sizes = [(type.infinity, type.infinity), (normal, type.infinity - 1), (1, normal - 1), (0, 0)]
    tests = [within(*bounds) for bit, bounds in enumerate(nans) if term.detail >> bit & 1]
    for index, bounds in enumerate(sizes):
        if term.detail >> 2 + index & 1:
            tests.append(is_negative(n, a) & within(*bounds))
        if term.detail >> 9 - index & 1:
            tests.append(d.not_(is_negative(n, a)) & within(*bounds))
    return as_bit(d, any_of(d, tests)), []


def from_int(signed: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word) -> Outcome:
        n = operand_words(d, term)
        negative = [is_negative(n, a)] if term.flags & F.NNEG else []
        return d.int_to_float(n.bits, signed, term.type.scalar, a), negative

    return meaning


def to_int(signed: bool, saturate: bool) -> Meaning:
    def meaning(d: Domain, term: Term, a: Word) -> Outcome:
        f, out = Floats(d, term.args[0].type), d.words(term.type.bits)
        result, fits = d.float_to_int(f.type, out.bits, signed, a)
        if not saturate:
            return result, [d.not_(fits)]
        lowest = term.type.sign_bit if signed else 0
        limit = d.pick(is_negative(f.n, a), out.const(lowest), out.const(lowest - 1))
        return d.pick(fits, result, d.pick(f.is_nan(a), out.const(0), limit)), []

    return meaning
