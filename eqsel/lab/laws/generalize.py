"""From one true rewrite to the most general rule that can be proved."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import NamedTuple
from zlib import crc32

import numpy as np

from eqsel.errors import InputError
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import (
    Term,
    apply,
    constant,
    inputs_of,
    postorder,
    substitute,
    transform,
    variable,
)
from eqsel.ir.text.constants import float_value
from eqsel.ir.types import Type, signed
from eqsel.lab.laws.constants import SYMBOLS, Generalizer, landmarks
from eqsel.lab.laws.reduce import Rewrite, flags_on, needs
from eqsel.lab.laws.rule_text import Statement, mirrors, state, title, with_letters
from eqsel.propose.synthesis.simulation import is_simulated
from eqsel.rules.catalog import parse_text
from eqsel.rules.pattern import Rule
from eqsel.rules.prove import Counterexample, RuleProof, prove_rule
from eqsel.rules.verdicts import Entry, remember
from eqsel.verify.prover import Prover

_MOST_DRAFTS, _MOST_REPAIRS = 3, 5


class Law(NamedTuple):
    statement: Statement
    rules: list[Rule]  # its members, proved


def generalize(rewrite: Rewrite, prover: Prover, flaws: list[str] | None = None) -> Iterator[Law]:
    """Proved rules that cover the rewrite, ending with one for its own types and constants.

    `flaws` is told why each of the others is no rule.
    """
    rewrite, tried = _essence(rewrite, prover), set()
    leaves = {term.detail.name: term.type for term in rewrite.inputs}
    defined = tuple(f"(defined {t.detail.name})" for t in rewrite.inputs if t.detail.noundef)
    # An input may seem to need `defined` only because the solver gave up at the example's width.
    for draft, guards in ((each, guards) for each in _drafts(rewrite) for guards in ((), defined)):
        statement: Statement | None = draft._replace(conditions=guards + draft.conditions)
        for _ in range(_MOST_REPAIRS):
            if not statement or statement in tried:
                break
            tried.add(statement)
            if (proof := _prove(statement, prover)).holds:
                yield _with_mirror_images(statement, proof, title(rewrite.before), prover)
                break
            example = proof.counterexample
            if flaws is not None:
                values = f" ({'; '.join(example.lines())})" if example else ""
                flaws.append(f"as a rule it is {proof.status}: {proof.reason}{values}")
            statement = _narrowed(statement, example, leaves) if example else None


def _essence(rewrite: Rewrite, prover: Prover) -> Rewrite:
    """With only the operations, constants, flags, facts and `noundef` that it relies on."""
    rewrite = with_letters(rewrite)
    rewrite = rewrite.with_noundef(rewrite.inputs)
    rewrite = _innermost(rewrite.trimmed(needs("fact", rewrite.facts), prover), prover)
    if _is_lanewise(rewrite):
        rewrite = Rewrite.of(transform(rewrite.terms, _as_scalar))
    # A lane's index must stay a constant, which gives it a type.
    matched = [term for term in postorder([rewrite.before]) if term.args]
    numbers = (a for t in matched for a in t.args if a.op == "const" and "element" not in t.op)
    rewrite = rewrite.trimmed(needs("value", dict.fromkeys(numbers)), prover)
    rewrite = with_letters(rewrite.trimmed(flags_on(postorder([rewrite.before])), prover))
    kept = rewrite.trimmed(needs("noundef", rewrite.inputs), prover)
    read = {term.detail.name for term in inputs_of([kept.after])}
    unread = (term for term in kept.inputs if term.detail.name not in read)
    return kept.with_terms({term: variable(term.detail.name, term.type) for term in unread})


def _is_lanewise(rewrite: Rewrite) -> bool:
    return all(is_simulated(term) for term in postorder(rewrite.terms) if term.args)


def _innermost(rewrite: Rewrite, prover: Prover) -> Rewrite:
    """Without the outer operations that both sides share, unless the rewrite relies on them."""
    before, after, facts = rewrite
    if facts or before.with_args(after.args) is not after:
        return rewrite
    changed = [Rewrite(a, b) for a, b in zip(before.args, after.args, strict=True) if a is not b]
    is_alone = len(changed) == 1 and changed[0].before.args and changed[0].holds(prover)
    return _innermost(changed[0], prover) if is_alone else rewrite


def _as_scalar(term: Term) -> Term:
    """A rule holds lane by lane, and has its constants on the right."""
    if term.op == "const":
        return constant(term.type.scalar, term.detail[0])
    is_backwards = term.args and OPERATORS[term.op].commutative and term.args[0].op == "const"
    args = term.args[::-1] if is_backwards else term.args
    return Term(term.op, term.type.scalar, args, term.flags, term.detail)


def _drafts(rewrite: Rewrite) -> Iterator[Statement]:
    """Name as many constants as will work; then keep them and vary the widths; last, pin those."""
    terms = postorder(rewrite.terms)
    names = {term.type: term.detail.name for term in reversed(inputs_of([rewrite.before]))}
    numbers = [t for t in terms if t.op == "const" and t.type.kind == "int" and t.type.bits > 1]
    marks = {n: m for n in numbers if (m := landmarks(n.type, names).get(n.detail[0]))}
    if _is_lanewise(rewrite) and all(term.type.kind == "int" for term in terms):
        yield from map(state, _with_named_integers(rewrite, names, marks))
    floats = [t for t in postorder([rewrite.before]) if t.op == "const" and t.type.kind == "float"]
    odd = (t for t in floats if abs(float_value(t.type, t.detail[0])) not in (0, 1, np.inf))
    symbols = {t: variable(name, t.type, True) for t, name in zip(odd, SYMBOLS, strict=False)}
    yield state(rewrite.with_terms(marks | symbols))
    wide = []
    for type, name in names.items():
        if bits := [signed(n.detail[0], type.bits).bit_length() for n in numbers if n.type is type]:
            least = min(max(7, *bits) + 1, type.bits)
            wide.append(f"(icmp uge (the i32 (width {name})) {least})")
    for statement in (state(rewrite.with_terms(marks)), state(rewrite)):
        yield from (statement, statement._replace(conditions=tuple(wide)))
    yield state(rewrite, is_exact=True)


def _with_named_integers(
    rewrite: Rewrite, names: Mapping[Type, str], marks: Mapping[Term, Term]
) -> Iterator[Rewrite]:
    """The facts go along as the condition of a select, so that their constants get formulas."""
    before, after, facts = rewrite
    after = apply("select", reduce(partial(apply, "and"), facts), after, before) if facts else after
    numbers = [t for t in postorder([before]) if t.op == "const" and not t.type.is_bool]
    plain, marked = ([n for n in numbers if (n in marks) == is_mark] for is_mark in (False, True))
    extras = (c for n in range(len(marked), -1, -1) for c in itertools.combinations(marked, n))
    plans = [named for extra in extras if len(named := [*plain, *extra]) <= len(SYMBOLS)]
    intricate: list[Rewrite] = []
    for named in plans[:3] + plans[3:][-1:]:
        named = sorted(named, key=numbers.index)
        symbols = {n: variable(s, n.type, True) for n, s in zip(named, SYMBOLS, strict=False)}
        (pattern,) = substitute([before], {**marks, **symbols})
        values = {symbol: number.detail[0] for number, symbol in symbols.items()}
        with np.errstate(all="ignore"):
            drafts = Generalizer(pattern, after, values, names).drafts()
        # A long guard is often a roundabout way of saying that a constant must be 0 or 1.
        simple = [draft for draft in drafts if len(draft.facts) <= 2]
        yield from (_with_facts_apart(draft, len(facts)) for draft in simple[:_MOST_DRAFTS])
        intricate += [draft for draft in drafts if len(draft.facts) > 2]
    yield from (_with_facts_apart(draft, len(facts)) for draft in intricate[::-1][:_MOST_DRAFTS])


def _with_facts_apart(draft: Rewrite, count: int) -> Rewrite:
    if not count:
        return draft
    tests = [draft.after.args[0]]
    for _ in range(count - 1):
        tests[:1] = tests[0].args
    return Rewrite(draft.before, draft.after.args[1], (*tests, *draft.facts))


def _prove(statement: Statement, prover: Prover) -> RuleProof:
    try:
        return prove_rule(parse_text(statement.text()).rules[0], prover)
    except InputError as error:
        return RuleProof("unproved", reason=f"the rule language cannot say it: {error.cause}")


def _narrowed(
    statement: Statement, example: Counterexample, leaves: Mapping[str, Type]
) -> Statement | None:
    """Rule out the types of the counterexample, if they are pointers or very narrow."""
    types = {name: type for name, (type, _) in example.inputs.items() if name in leaves}
    for name, type in types.items():
        if leaves[name].kind == "int" and not leaves[name].lanes and type[0] != "i":
            return statement.pinned(name, "int")
    narrow = [(int(type[1:]), name) for name, type in types.items() if type in ("i1", "i2", "i3")]
    for bits, name in sorted(narrow):
        if bits < leaves[name].bits:
            wider = f"(icmp ugt (the i32 (width {name})) {bits})" if bits > 1 else None
            about = (f"(multi-bit {name})", f"(icmp ugt (the i32 (width {name}))")
            others = [each for each in statement.conditions if not each.startswith(about)]
            return statement._replace(conditions=(*others, wider or about[0]))
    return None


def _with_mirror_images(statement: Statement, proof: RuleProof, stem: str, prover: Prover) -> Law:
    proofs, images, seen = [proof], [], {statement}
    for alternatives in mirrors():
        for words in alternatives:
            if (image := statement.translated(words)) in seen:
                continue
            seen.add(image)
            if (proof := _prove(image, prover)).holds:
                proofs.append(proof)
                images.append(words)
                break
    name = f"{stem}-{crc32(statement.text().encode()):08x}"
    statement = statement.as_family(images)._replace(name=name)
    rules = parse_text(statement.text()).rules
    for rule, proof in zip(rules, proofs, strict=True):
        rule.kind = "equality" if proof.status == "equality" else "refinement"
        remember(rule, Entry(rule.kind, proof.proved_at, proof.open_at))
    return Law(statement, rules)
