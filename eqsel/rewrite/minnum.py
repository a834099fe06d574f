"""Float minimums and maximums as machines run them, where LLVM's IR leaves that open or hides it.

A replacement that is proved as IR is proved again under each of these readings that applies.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, postorder, transform
from eqsel.targets.model import architecture_of

Terms = Sequence[Term]

_ORDERED_ZEROS = {"minnum": "minimumnum", "maxnum": "maximumnum"}
_QUIETING = (*_ORDERED_ZEROS, "fpext", "fptrunc")


def selects_become_minnum(*triples: str) -> bool:
    """Whether the back end may compile `x < 1 ? x : 1` to code that minds a signalling NaN."""
    return not {"", "x86_64", "riscv64"}.issuperset(map(architecture_of, triples))


def passes_over_signalling(triple: str, listing: str) -> bool:
    """Whether each minnum in this code gives the other operand for a signalling NaN."""
    is_inline = not re.search(r"\bf(min|max)[fl]?\b(?!\.)", listing)  # libraries differ
    return is_inline and architecture_of(triple) in ("x86_64", "riscv64")


def machine_readings(
    old: Terms, new: Terms, staying: Terms, fuses_selects: bool, minds_signalling: bool
) -> Iterator[list[Terms]]:
    """`old`, `new` and `staying` under each reading that could tell the first two apart."""
    sides = old, new, staying
    extremes = sum(term.op in _ORDERED_ZEROS for term in postorder(old))
    if extremes:  # machines differ on whether minnum puts -0 below +0
        yield [transform(side, _ordered) for side in sides]
    # LLVM lets a signalling NaN through a minnum or a conversion to the next; no machine does.
    if minds_signalling and extremes and sum(term.op in _QUIETING for term in postorder(old)) > 1:
        yield [_quieted(side) for side in sides]
    if fuses_selects and (fused := _fused(new, staying)) != list(new):
        yield [_fused(old, staying), fused, staying]


def _ordered(term: Term) -> Term:
    return Term(_ORDERED_ZEROS.get(term.op, term.op), term.type, term.args, term.flags, term.detail)


def _quieted(roots: Terms) -> Terms:
    """With those results quiet, and each root's too, so that only the numbers can differ."""

    def quiet(term: Term) -> Term:
        return apply("canonicalize", term) if term.type.kind == "float" else term

    inner = transform(roots, lambda term: quiet(term) if term.op in _QUIETING else term)
    return [root if root.op == "canonicalize" else quiet(root) for root in inner]


def _fused(roots: Terms, staying: Terms) -> Terms:
    """As instruction selection sees them: it fuses a compare that nothing but selects use. The
    uses outside the slice may all be selects."""
    others = [term for term in postorder([*roots, *staying]) if term.op != "select"]
    pinned = {*roots, *(arg for term in others for arg in term.args)}
    new: dict[Term, Term] = {}
    for term in postorder(roots):
        new[term] = term.with_args(new[arg] for arg in term.args)
        if term.op == "select" and term.args[0].op == "fcmp" and term.args[0] not in pinned:
            new[term] = _as_minnum(new[term])
    return [new[root] for root in roots]


def _as_minnum(select: Term) -> Term:
    """A choice between the compared values, if it gives the constant one for a NaN."""
    test, yes, no = select.args
    order = test.detail & (F.LESS | F.GREATER)
    bound = yes if test.detail & F.UNORDERED else no
    if {yes, no} != {*test.args} or bound.op != "const" or order not in (F.LESS, F.GREATER):
        return select
    flags = select.flags & F.NSZ | test.flags & (F.NNAN | F.NSZ)
    is_zero = not {0, bound.type.sign_bit}.isdisjoint(bound.detail)
    if is_zero and test.detail & F.EQUAL and not flags & F.NSZ:
        return select  # LLVM minds the sign of a zero only where a tie counts
    is_least = (order == F.LESS) == (yes is test.args[0])
    return apply("minnum" if is_least else "maxnum", yes, no, flags=flags)
