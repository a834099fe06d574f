"""Make a claim smaller by what its two sides share, which a proof seldom needs to see."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from eqsel.ir.operators import ASSOCIATIVE, OPERATORS, can_make_poison, can_trap
from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.verify.programs import Claim, Side, makes_choices, varying_terms

# What these say of their operands is usually the point of a rewrite.
_TELLING = ("icmp", "fcmp", "zext", "sext")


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
