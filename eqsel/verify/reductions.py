"""Restate a claim as smaller ones: without what its sides share, lane by lane, or on integers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from eqsel.ir.meaning.domain import PROVENANCE_BITS
from eqsel.ir.operators import ASSOCIATIVE, OPERATORS, can_make_poison, can_trap
from eqsel.ir.terms import (
    Term,
    apply,
    constant,
    constant_lanes,
    inputs_of,
    postorder,
    substitute,
    variable,
)
from eqsel.ir.types import Type, int_type, struct_type
from eqsel.verify.programs import Claim, Side, makes_choices, varying_terms
from eqsel.verify.verdict import Verdict

# What these say of their operands is usually the point of a rewrite.
_TELLING = ("icmp", "fcmp", "zext", "sext")
_WIDE = int_type(64 + PROVENANCE_BITS)


@dataclass(frozen=True)
class General:
    """A claim that implies the one it was made from."""

    claim: Claim
    hidden: dict[Term, Term]  # each new input, and the term that it stands for
    steady: frozenset[Term]  # the new inputs that may be poison but never undef

    def origins(self, inputs: tuple[Term, ...]) -> tuple[Term, ...]:
        """The original's inputs that can make these undef."""
        below = inputs_of(self.hidden.get(term, term) for term in inputs)
        return tuple(term for term in below if not term.detail.noundef)


def differing_parts(source: Term, target: Term) -> list[tuple[Term, Term]]:
    """The pairs in which two terms differ, if a multiply or a divide above them is the same.

    An operation refines itself when its operands do, so it is enough to prove those.
    """
    if any(map(makes_choices, postorder([source, target]))):
        return []  # two uses of one choice would have to be proved together
    pairs, parts, is_hard = [(source, target)], [], False
    for a, b in pairs:
        if (
            not a.args
            or [t.type for t in a.args] != [t.type for t in b.args]
            or a.with_args(b.args) is not b
        ):
            parts.append((a, b))
            continue
        is_hard |= a.op == "mul" or OPERATORS[a.op].traps
        pairs += [
            p for p in zip(a.args, b.args, strict=True) if p[0] is not p[1] and p not in pairs
        ]
    return parts if is_hard else []


def generalize(claim: Claim) -> General | None:
    """Replace the largest terms that both sides share with inputs. None if there are none."""
    if varying_terms(claim.terms, ()):
        return None  # an input could not stand for an undef constant when undef is ruled out
    shared = set(claim.source.terms).intersection(claim.target.terms)
    visible = {claim.source.result, claim.target.result}
    frontier = []
    for term in reversed(claim.terms):
        if term in visible and term.args:
            if term in shared and term.op not in _TELLING:
                frontier.append(term)
            else:
                visible.update(term.args)
    if not frontier:
        return None
    flawed: set[Term] = set()
    for term in claim.terms:
        if term.op != "freeze" and (can_make_poison(term) or not flawed.isdisjoint(term.args)):
            flawed.add(term)
    new = {t: variable(f"shared {i}", t.type, t not in flawed) for i, t in enumerate(frontier)}
    varying = varying_terms(claim.terms, flawed.intersection(claim.inputs))
    source, target = substitute([claim.source.result, claim.target.result], new)
    general = Claim(
        Side(source),
        Side(target),
        tuple(substitute(claim.facts, new)),
        tuple(filter(can_trap, substitute(claim.executed, new))),
        tuple((a, b) for a, b in (substitute(pair, new) for pair in claim.poison_implies)),
    )
    steady = frozenset(new[term] for term in frontier if term not in varying)
    return General(general, {input: term for term, input in new.items()}, steady)


def only_regroups(source: Term, target: Term) -> bool:
    """Whether the two are the same but for the order of operands, and flags that `target` drops."""
    kept = set(postorder([target]))
    numbers: dict[object, int] = {}
    number: dict[Term, int] = {}
    operands: dict[Term, Counter[int]] = {}
    for term in postorder([source, target]):
        key: object = term  # a leaf, or an operation with a free choice, equals only itself
        if term.op in ASSOCIATIVE and not (term.flags and term in kept):
            operands[term] = Counter()
            for arg in term.args:
                is_link = arg.op == term.op and arg in operands
                operands[term].update(operands[arg] if is_link else [number[arg]])
            key = term.op, frozenset(operands[term].items())
        elif term.op in OPERATORS and _is_determined(term):
            key = term.op, term.type, term.flags, term.detail, *map(number.get, term.args)
        number[term] = numbers.setdefault(key, len(numbers))
    return number[source] == number[target]


def _is_determined(term: Term) -> bool:
    is_integer = all(each.type.kind == "int" for each in (term, *term.args))
    return is_integer and OPERATORS[term.op].hazard != "choice"


def lane_input(term: Term) -> Term:
    """The input that stands for any one lane of `term`."""
    if not term.type.lanes:
        return term
    return variable(f"{term.detail.name} of {term.type}", term.type.scalar, term.detail.noundef)


def _keeps_lanes_apart(term: Term, lanes: int, undef: Collection[Term]) -> bool:
    if term.type.fields or term.type.lanes not in (0, lanes):
        return False
    if not term.args:  # all lanes must agree on a scalar, so it may hold no choice
        return bool(term.type.lanes) or not (term in undef or term.detail == ("undef",))
    operator = OPERATORS.get(term.op)
    if not operator or (not term.type.lanes and makes_choices(term)):
        return False
    if term.op == "bitcast":
        return term.args[0].type.lanes == term.type.lanes
    return operator.shape in ("same", "test", "convert", "select")


def single_lanes(claim: Claim, undef: Collection[Term]) -> list[Claim]:
    """A claim for each distinct lane of the constants, which together imply `claim`; or none."""
    lanes = claim.source.result.type.lanes
    if lanes < 2 or not all(_keeps_lanes_apart(term, lanes, undef) for term in claim.terms):
        return []
    constants = [term for term in claim.terms if term.op == "const" and term.type.lanes]
    distinct = {tuple(term.detail[lane] for term in constants): lane for lane in range(lanes)}
    claims = [_project(claim, lane) for lane in distinct.values()]
    return [each for each in claims if each] if all(claims) else []


def _project(claim: Claim, lane: int) -> Claim | None:
    new: dict[Term, Term] = {}
    for term in claim.terms:
        if not term.type.lanes:
            new[term] = term
        elif term.op == "input":
            new[term] = lane_input(term)
        elif term.op == "const":
            new[term] = constant_lanes(term.type.scalar, [term.detail[lane]])
        else:
            args = tuple(new[arg] for arg in term.args)
            new[term] = Term(term.op, term.type.scalar, args, term.flags, term.detail)
    # Operations that differ only in another lane must not come to share their choices.
    choosers = list(filter(makes_choices, claim.terms))
    if len({new[term] for term in choosers}) < len(choosers):
        return None
    source, target = (
        Side(new[program.result], tuple(new[effect] for effect in program.effects))
        for program in (claim.source, claim.target)
    )
    return Claim(
        source,
        target,
        tuple(new[fact] for fact in claim.facts),
        tuple(filter(can_trap, (new[term] for term in claim.executed))),
        tuple((new[a], new[b]) for a, b in claim.poison_implies if a.type.lanes == b.type.lanes),
    )


# A pointer's usual word gives part of its 64 bits to provenance, which is enough to compare and
# select pointers, but would hide the top bits of an offset.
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
