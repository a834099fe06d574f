"""Find the choices with which the source matches the target: of undef, `freeze` and NaNs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eqsel.ir.meaning.domain import NanPart
from eqsel.ir.meaning.floats import Floats
from eqsel.ir.meaning.integers import is_negative
from eqsel.ir.terms import Term, postorder
from eqsel.verify.smt.formulas import Model, Node, reachable, run
from eqsel.verify.smt.satisfy import satisfy
from eqsel.verify.smt.solver import Smt
from eqsel.verify.smt.symbolic import Symbolic
from eqsel.verify.verdict import Undecided

Guess = dict[Node, Node]

_MOST_SPLITS = 3
_MOST_ROUNDS = 70
_ROUNDS_BEFORE_QUANTIFIER = 8
_UNITS_PER_NODE = 100


@dataclass(frozen=True, eq=False)
class FreeValue:
    variable: Node
    term: Term  # the operation that makes it, or the input or constant that is undef
    position: Any  # which of that term's choices
    settled: bool  # made once, where an undef in the result is chosen anew at each use
    part: NanPart | None = None


def imitate(source: Sequence[FreeValue], target: Sequence[FreeValue]) -> Guess:
    """Let each choice follow the most similar one of the target's, in order, or else be zero."""

    def keys(choice: FreeValue) -> list[tuple[object, ...]]:
        term, place = choice.term, (choice.position, choice.variable.bits)
        if term.op == "input":
            return [(term, place)]
        alike = [(term,), (term.op, term.detail, term.flags), (term.op,), (term.type.kind,)]
        return [(*key, place) for key in alike]

    offers: dict[tuple[object, ...], list[Node]] = {}
    for choice in target:
        for key in keys(choice):
            offers.setdefault(key, []).append(choice.variable)
    guess = {}
    for choice in source:
        variable = choice.variable
        found = next((offers[key] for key in keys(choice) if key in offers), None)
        if found:
            guess[variable] = found[0]
            found.append(found.pop(0))
        else:
            guess[variable] = variable.formulas.const(variable.bits, choice.position == "relax")
    return guess


def by_cases(
    failure: Node, conditions: Sequence[Node], free: Collection[Node], most: int = _MOST_SPLITS
) -> Iterator[tuple[Node, set[Node]]]:
    """`failure` under each outcome of those conditions that no `free` variable sways, with the
    nodes left in it. A select that has moved is gone then, and like choices pair up."""
    order = reachable([failure])
    picked = {node.args[0] for node in order if node.op == "pick"}
    for index, condition in enumerate(conditions if most else ()):
        if condition in picked and not any(node in free for node in reachable([condition])):
            formulas = failure.formulas
            for known, value in ((condition, formulas.true), (~condition, formulas.false)):
                case = known & formulas.rebuild(order, {condition: value})
                yield from by_cases(case, conditions[index + 1 :], free, most - 1)
            return
    yield failure, set(order)


def defeat(
    smt: Smt,
    failure: Node,
    guess: Guess,
    hints: Sequence[Node],
    quantify: bool,
    second: Callable[[], Guess] | None = None,
) -> Model | None:
    """A model in which `failure` holds for all values of the variables that `guess` replaces.

    `hints` are the words, free of those variables, that a choice is likely to have to equal.
    `second` makes another guess, to try once the first is beaten.
    """
    if not guess:
        return satisfy(smt, failure)
    formulas, order = failure.formulas, reachable([failure])
    free = [node for node in order if node in guess]
    fixed = [node for node in order if node.op == "var" and node not in guess]
    beaten, first = formulas.true, {node: guess[node] for node in free}
    for attempt in range(_MOST_ROUNDS):
        smt.spend(len(order) * _UNITS_PER_NODE)
        beaten &= formulas.rebuild(order, guess)
        model = satisfy(smt, beaten)
        if model is None or not free:
            return model
        if not attempt and second and (other := second()) != guess:
            guess = first = {node: other[node] for node in free}
            continue
        known = {node: formulas.const(node.bits, model.get(node, 0)) for node in fixed}
        guess = _rescue(smt, ~formulas.rebuild(order, known), first, hints, model)
        if not guess:
            return model
        if attempt == _ROUNDS_BEFORE_QUANTIFIER and quantify and any(n.bits > 1 for n in free):
            try:
                model = smt.solve(failure, for_all=set(free), share=0.1)
            except Undecided:
                continue
            if model is None:
                return None
            known = {node: formulas.const(node.bits, model.get(node, 0)) for node in fixed}
            if satisfy(smt, ~formulas.rebuild(order, known)) is None:
                return model
    raise Undecided("the source has too many free choices")


def _rescue(smt: Smt, success: Node, first: Guess, hints: Sequence[Node], model: Model) -> Guess:
    """Choices that make `success` true, or none if there are none.

    To serve for other models too, each is the `first` guess if it can be, or else a hint.
    """
    formulas, order = success.formulas, reachable([success])
    values = run(reachable([*hints, *first.values()]), model)
    named: dict[int, dict[int, Node]] = {node.bits: {} for node in first if node.bits > 1}
    for hint in hints:
        if hint.bits in named:
            named[hint.bits].setdefault(values[hint], hint)
    hinted = formulas.all(
        formulas.any(
            formulas.apply("eq", 0, (node, formulas.const(node.bits, value)))
            for value in (*named[node.bits], 0, -1)
        )
        for node in order
        if node.op == "var" and node.bits > 1
    )
    found = satisfy(smt, success & hinted)
    if found is None and hinted is not formulas.true:
        found = satisfy(smt, success)
    if found is None:
        return {}
    guess = dict(first)
    for node, usual in first.items():
        value = found.get(node, 0)
        if value != values[usual]:
            found[node] = values[usual]
            if not run(order, found)[success]:
                found[node] = value
                guess[node] = named.get(node.bits, {}).get(value) or formulas.const(
                    node.bits, value
                )
    return guess


def aim_at(goal: Node, result: Term, choices: Sequence[FreeValue], guess: Guess) -> Guess:
    """`guess`, changed to carry the payload of `goal`, the target's result, to the source's.

    Inner operations keep a NaN signalling, which leaves every way open. The last one settles the
    quiet bit and the sign. Where the goal is a number, every NaN is quiet.
    """
    makers = {choice.term for choice in choices if choice.part}
    if result.type.kind != "float" or result.type.lanes or not makers:
        return guess
    formulas, f = goal.formulas, Floats(Symbolic(goal.formulas), result.type)
    n, quiet_bit = f.n, f.n.const(f.type.quiet_bit)
    wanted = n.or_(n.and_(goal, n.const(f.type.quiet_bit - 1)), quiet_bit)
    last = _last_makers(result, makers)
    aimed = dict(guess)
    matched: dict[Term, Node] = {}  # whether an earlier operand had the wanted payload
    for choice in choices:
        term, part = choice.term, choice.part
        if not part or term.type.lanes:
            continue
        if part.name == "payload":
            offer = f.payload(Floats(f.d, term.type), part.fraction)
            wish = n.eq(n.or_(offer, quiet_bit), wanted)
            earlier = matched.get(term, formulas.false)
            matched[term] = earlier | wish
            is_signalling = n.ult(offer, quiet_bit)
            wish &= ~earlier | is_signalling
            if term not in last:
                wish |= ~earlier & is_signalling
        elif part.name == "signalling":
            wish = f.is_signalling(goal) if term in last else f.is_nan(goal)
        else:
            wish = is_negative(n, goal) ^ f.d.truth(last.get(term, False))
        aimed[choice.variable] = formulas.substitute(formulas.as_bit(wish), aimed)
    return aimed


def _last_makers(result: Term, makers: set[Term]) -> dict[Term, bool]:
    """Those whose NaN can reach the result as it is, and whether it is negated on the way."""
    negated = {result: False}
    for term in reversed(postorder([result])):
        if term in negated and term not in makers:
            negated |= dict.fromkeys(term.args, negated[term] ^ (term.op == "fneg"))
    return {term: turned for term, turned in negated.items() if term in makers}
