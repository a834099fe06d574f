"""Restate a claim about floats that are only compared, chosen and negated, in a tiny format.

Such operations make no new magnitude, so all that they can see of a few values is their signs,
their order, and which NaN is which. A format with room for every such arrangement holds a
counterexample whenever the real formats do. Widening is exact, so one format stands for them all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from eqsel.ir import flags as F
from eqsel.ir.meaning import softfloat
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, constant, variable
from eqsel.ir.types import Type, parse_type
from eqsel.verify.programs import Claim, Side

_BLIND = {
    *("input", "const", "select", "fcmp", "fneg", "fabs", "copysign", "canonicalize", "fpext"),
    *("minnum", "maxnum", "minimum", "maximum", "minimumnum", "maximumnum", "insertvalue"),
}
_WIDEST = parse_type("fp128")  # it holds the values and payloads of all the others
_NORMALS, _SUBNORMALS = 1 << 3 | 1 << 8, 1 << 4 | 1 << 7  # in the mask of is.fpclass
_MOST_BITS = 12


@cache
def tiny_format(exponent_bits: int, fraction_bits: int) -> Type:
    bits = 1 + exponent_bits + fraction_bits
    return Type(f"e{exponent_bits}m{fraction_bits}", "float", bits, 0, exponent_bits)


def in_miniature(claim: Claim, undef: Collection[Term]) -> tuple[Claim, list[Term]] | None:
    """A claim that implies this one, with its inputs that may be partly undef."""
    floats = [term for term in claim.terms if term.type.kind == "float"]
    if not floats or not all(_is_blind(term, claim) for term in claim.terms):
        return None
    unknowns = sum(term.op in ("input", "freeze") for term in floats)
    if undef:
        if any(term.args and term.op not in OPERATORS for term in claim.terms):
            return None
        uses = Counter([claim.target.result, *claim.target.effects])
        for term in reversed(claim.target.terms):
            uses.update({arg: uses[term] * term.args.count(arg) for arg in term.args})
        unknowns += sum(uses[term] for term in undef if term in floats)
    scale = _Scale([term for term in floats if term.op == "const"], unknowns)
    if scale.type.bits > _MOST_BITS:
        return None
    new: dict[Term, Term] = {}
    for term in claim.terms:
        type = _retyped(term.type, scale.type)
        if term.op == "input" and type is not term.type:
            new[term] = variable(f"{term.detail.name} of {term.type}", type, term.detail.noundef)
        elif term.op == "const" and term.type.kind == "float":
            new[term] = scale.shrink(term)
        else:
            new[term] = Term(
                term.op, type, tuple(map(new.__getitem__, term.args)), term.flags, term.detail
            )
    if len({new[term] for term in floats if term.args}) < sum(bool(term.args) for term in floats):
        return None  # two operations must not come to share their choices
    source, target = (
        Side(new[side.result], tuple(new[effect] for effect in side.effects))
        for side in (claim.source, claim.target)
    )
    facts, executed = (tuple(new[term] for term in each) for each in (claim.facts, claim.executed))
    implications = tuple((new[a], new[b]) for a, b in claim.poison_implies)
    return Claim(source, target, facts, executed, implications), [new[t] for t in undef if t in new]


def _is_blind(term: Term, claim: Claim) -> bool:
    """Whether the operation sees no more of any float than a tiny format keeps."""
    types = [type for each in (term, *term.args) for type in each.type.fields or (each.type,)]
    if not any(type.fields or type.kind == "float" for type in types):
        return True
    if any(type.lanes or type.fields for type in types):
        return False
    if not term.args and term.type.fields:
        return term.op == "const" and not any(term.detail)
    # The source must not be free to pick a value that only the tiny format has room for.
    if term.op == "freeze":
        return term not in claim.source.terms
    if term.op == "const":
        return "undef" not in term.detail
    is_relaxed = term.flags & F.RELAXED and OPERATORS[term.op].hazard == "choice"
    if is_relaxed and (term in claim.target.terms or term in claim.context):
        return False
    if term.op == "is.fpclass":
        normals = term.detail & _NORMALS
        return bool((normals << 1 | normals >> 1) & _SUBNORMALS == term.detail & _SUBNORMALS)
    if term.op in ("fadd", "fsub"):
        return any(arg.splat in (0, term.type.sign_bit) for arg in term.args)
    return _fits(term.args[0], term.type) if term.op == "fptrunc" else term.op in _BLIND


def _fits(wide: Term, type: Type) -> bool:
    """Whether each value of `wide`, whose operations are all blind, is one that `type` holds."""
    pending, seen = [wide], set()
    while pending:
        term = pending.pop()
        if term in seen or term.type is type or term.type.kind != "float":
            continue
        seen.add(term)
        if (word := term.splat) is not None:
            if softfloat.convert(type, term.type, softfloat.convert(term.type, type, word)) != word:
                return False
        elif term.op in ("input", "freeze"):
            return False
        pending += term.args
    return True


@cache
def _retyped(type: Type, tiny: Type) -> Type:
    if not any(field.kind == "float" for field in type.fields):
        return tiny if type.kind == "float" else type
    return _struct(tuple(_retyped(field, tiny) for field in type.fields))


@cache
def _struct(fields: tuple[Type, ...]) -> Type:
    return Type(str(fields), "struct", fields=fields)


class _Scale:
    """A format with room for `unknowns` values between any two constants, and as many payloads."""

    def __init__(self, constants: Sequence[Term], unknowns: int) -> None:
        sizes = {_magnitude(term) for term in constants if term.splat is not None}
        self.step = unknowns + 1
        self.numbers = sorted({0, *(size for size in sizes if size < _WIDEST.infinity)})
        payloads = (size % _WIDEST.quiet_bit for size in sizes if size > _WIDEST.infinity)
        self.payloads = sorted({0, *payloads})
        fraction_bits = (len(self.payloads) - 1 + unknowns).bit_length() + 1
        binades = (len(self.numbers) * self.step >> fraction_bits) + 1
        self.type = tiny_format(max(binades.bit_length(), 2), max(fraction_bits, 2))

    def shrink(self, term: Term) -> Term:
        tiny = self.type
        if term.splat is None:
            return constant(tiny, "poison")
        size = _magnitude(term)
        if size < _WIDEST.infinity:
            word = self.numbers.index(size) * self.step
        else:
            word = tiny.infinity | self.payloads.index(size % _WIDEST.quiet_bit)
            word |= tiny.quiet_bit if size & _WIDEST.quiet_bit else 0
        return constant(tiny, word | (tiny.sign_bit if term.splat & term.type.sign_bit else 0))


def _magnitude(term: Term) -> int:
    return softfloat.convert(term.type, _WIDEST, term.detail[0] & term.type.sign_bit - 1)
