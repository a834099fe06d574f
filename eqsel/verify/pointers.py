"""Address arithmetic is proved on integers that hold a whole address and its provenance.

A pointer's usual word gives part of its 64 bits to provenance, which is enough to compare and
select pointers, but would hide the top bits of an offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsel.ir.meaning.domain import PROVENANCE_BITS
from eqsel.ir.terms import Term, apply, constant, constant_lanes, postorder
from eqsel.ir.types import Type, int_type, struct_type
from eqsel.verify.verdict import Verdict

_WIDE = int_type(64 + PROVENANCE_BITS)


def _widened(type: Type) -> Type:
    if type.fields:
        return struct_type(*map(_widened, type.fields))
    return type.shaped(_WIDE) if type.kind == "ptr" else type


def as_integers(roots: Sequence[Term]) -> dict[Term, Term]:
    """Each term without pointers; or nothing, if none does arithmetic on them."""
    terms = postorder(roots)
    new: dict[Term, Term] = {}
    for term in terms if any(each.op == "ptradd" for each in terms) else ():
        args, type, detail = tuple(new[arg] for arg in term.args), _widened(term.type), term.detail
        if term.op == "ptradd":
            offset = apply("shl", Term("zext", type, args[1:]), constant(type, PROVENANCE_BITS))
            new[term] = apply("add", args[0], offset)
            continue
        if term.op == "icmp" and term.args[0].type.kind == "ptr":
            args = tuple(apply("and", a, constant(a.type, -1 << PROVENANCE_BITS)) for a in args)
        elif term.op == "const":
            detail = tuple(
                lane << PROVENANCE_BITS if kind.kind == "ptr" and isinstance(lane, int) else lane
                for lane, kind in zip(detail, term.type.lane_types, strict=True)
            )
        new[term] = Term(term.op, type, args, term.flags, detail)
    return new


def with_pointers(verdict: Verdict, integers: dict[Term, Term], result: Type) -> Verdict:
    """A verdict on the integers, in the terms that they stand for."""

    def narrowed(value: Term, type: Type) -> Term:
        pairs = zip(value.detail, type.lane_types, strict=True)
        return constant_lanes(type, [x & t.mask if isinstance(x, int) else x for x, t in pairs])

    old = {new: term for term, new in integers.items() if term.op == "input"}
    before, after = (each and narrowed(each, result) for each in verdict.results)
    return replace(
        verdict,
        counterexample={
            old[t]: narrowed(x, old[t].type) for t, x in verdict.counterexample.items()
        },
        undef_inputs=tuple(map(old.__getitem__, verdict.undef_inputs)),
        results=(before, after),
    )
