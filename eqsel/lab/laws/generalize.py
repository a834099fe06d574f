"""From one true rewrite to the most general rule that can be proved."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zlib import crc32

import numpy as np

from eqsel.errors import InputError
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, constant, inputs_of, postorder, substitute, transform, variable
from eqsel.ir.types import Type
from eqsel.lab.laws.constants import SYMBOLS, Draft, Generalizer, landmarks
from eqsel.lab.laws.rule_text import as_family, float_literal, mirrors, translate, write
from eqsel.rules.catalog import parse_text
from eqsel.rules.pattern import Rule
from eqsel.rules.prove import Counterexample, RuleProof, prove_rule
from eqsel.rules.verdicts import Entry, remember
from eqsel.verify.prover import Prover

_MOST_DRAFTS, _MOST_REPAIRS = 3, 5


class GeneralRule(NamedTuple):
    text: str
    rules: list[Rule]  # proved


@dataclass(frozen=True)
class _Statement:
    left: str
    right: str
    guards: tuple[str, ...]  # on constants
    conditions: tuple[str, ...]  # on poison and widths, which are the same in a mirror image
    family: str = ""

    def text(self, name: str = "found") -> str:
        guards = " ".join([*self.guards, *self.conditions])
        lines = [f"(rewrite {name}", self.left, self.right, guards and f":when {guards}"]
        return "\n  ".join(filter(None, [*lines, self.family])) + ")"

    @property
    def parts(self) -> list[str]:
        return [self.left, self.right, *self.guards]

    def with_parts(self, parts: Sequence[str]) -> _Statement:
        return replace(self, left=parts[0], right=parts[1], guards=tuple(parts[2:]))

    def pinned(self, name: str, type: object) -> _Statement:
        left = re.sub(rf"(?<= ){name}(?=[ )])", f"(the {type} {name})", self.left, count=1)
        return replace(self, left=left)


def generalize(before: Term, after: Term, prover: Prover) -> Iterator[GeneralRule]:
    """Proved rules that cover the rewrite, ending with one for its own types and constants."""
    left, right = _as_pattern(*_innermost(before, after, prover))
    left, right = _without_idle_constants(left, right, prover)
    left, right = _without_idle_flags(left, right, prover)
    names = {term.type: term.detail.name for term in reversed(inputs_of([left]))}
    conditions = tuple(f"(defined {name})" for name in _must_be_defined(left, right, prover))
    general = ((draft, False) for draft in _drafts(left, right, names))
    for draft, is_exact in itertools.chain(general, [(_with_named_floats(left, right), True)]):
        if proved := _prove_with_repairs(draft, conditions, is_exact, prover):
            yield _with_mirror_images(*proved, left, prover)


def _innermost(before: Term, after: Term, prover: Prover) -> tuple[Term, Term]:
    """Without the outer operations that both sides share, unless the rewrite relies on them."""
    while before is not after and before.args and before.with_args(after.args) is after:
        (old, new), *others = (
            p for p in zip(before.args, after.args, strict=True) if p[0] is not p[1]
        )
        is_closed = old.args and set(inputs_of([new])) <= set(inputs_of([old]))
        if others or not is_closed or not _holds(old, new, inputs_of([old]), prover):
            break
        before, after = old, new
    return before, after


def _as_pattern(before: Term, after: Term) -> list[Term]:
    """On scalars, since a rule holds lane by lane, and with the names that rules use."""
    letters = {True: iter("cdefghij"), False: iter("xyzwabmn")}
    names = {term.detail.name: next(letters[term.type.is_bool]) for term in inputs_of([before])}

    def scalar(term: Term) -> Term:
        if term.op == "input":
            return variable(names[term.detail.name], term.type.scalar)
        if term.op == "const":
            return constant(term.type.scalar, term.detail[0])
        is_backwards = OPERATORS[term.op].commutative and term.args[0].op == "const"
        args = term.args[::-1] if is_backwards else term.args
        return Term(term.op, term.type.scalar, args, term.flags, term.detail)

    return transform([before, after], scalar)


def _holds(left: Term, right: Term, defined: Sequence[Term], prover: Prover) -> bool:
    twins = {term: variable(term.detail.name, term.type, True) for term in defined}
    old, new = substitute([left, right], twins)
    return prover.refines(old, new, undef=False).proved


def _without_idle_constants(left: Term, right: Term, prover: Prover) -> tuple[Term, Term]:
    """A constant whose value does not matter becomes a variable."""
    letters = list("vuts")
    for number in (term for term in postorder([left]) if term.op == "const" and letters):
        old, new = substitute([left, right], {number: variable(letters[0], number.type)})
        if _holds(old, new, inputs_of([old]), prover):
            left, right, letters = old, new, letters[1:]
    return left, right


def _without_idle_flags(left: Term, right: Term, prover: Prover) -> tuple[Term, Term]:
    for index in range(len(postorder([left]))):
        for term in (term for term in postorder([left])[index : index + 1] if term.flags):
            bits = (1 << bit for bit in range(term.flags.bit_length()) if term.flags >> bit & 1)
            for kept in (0, *bits):
                old, new = substitute([left, right], {term: term.with_flags(kept)})
                if _holds(old, new, inputs_of([old]), prover):
                    left, right = old, new
                    break
    return left, right


def _must_be_defined(left: Term, right: Term, prover: Prover) -> list[str]:
    needed = inputs_of([right])
    for term in list(needed):
        if _holds(left, right, rest := [other for other in needed if other is not term], prover):
            needed = rest
    return [term.detail.name for term in needed]


def _drafts(left: Term, right: Term, names: Mapping[Type, str]) -> Iterator[Draft]:
    """Name as many constants as will work; last, keep them all and vary only the widths."""
    numbers = [t for t in postorder([left]) if t.op == "const" and not t.type.is_bool]
    if all(term.type.kind == "int" for term in postorder([left, right])):
        marks = {n: m for n in numbers if (m := landmarks(n.type, names).get(n.detail[0]))}
        ordinary = [number for number in numbers if number not in marks]
        subsets = (c for n in range(len(marks), -1, -1) for c in itertools.combinations(marks, n))
        plans = [named for extra in subsets if len(named := [*ordinary, *extra]) <= len(SYMBOLS)]
        intricate: list[Draft] = []
        for named in plans[:3] + plans[3:][-1:]:
            named = sorted(named, key=numbers.index)
            symbols = {n: variable(s, n.type, True) for n, s in zip(named, SYMBOLS, strict=False)}
            (pattern,) = substitute([left], marks | symbols)
            values = {symbol: number.detail[0] for number, symbol in symbols.items()}
            with np.errstate(all="ignore"):
                drafts = Generalizer(pattern, right, values, names).drafts()
            # A long guard is often a roundabout way of saying that a constant must be 0 or 1.
            yield from [draft for draft in drafts if len(draft.guards) <= 2][:_MOST_DRAFTS]
            intricate += [draft for draft in drafts if len(draft.guards) > 2]
        yield from intricate[::-1][:_MOST_DRAFTS]
    yield _with_named_floats(left, right)


def _with_named_floats(left: Term, right: Term) -> Draft:
    """Few floats have a literal, so the others must be free to take any value."""
    floats = [t for t in postorder([left]) if t.op == "const" and t.type.kind == "float"]
    nameless = [number for number in floats if float_literal(number) is None]
    symbols = {n: variable(s, n.type, True) for n, s in zip(nameless, SYMBOLS, strict=False)}
    return Draft(*substitute([left, right], symbols)[:2])  # type: ignore[arg-type]


def _prove(statement: _Statement, prover: Prover) -> RuleProof:
    try:
        return prove_rule(parse_text(statement.text()).rules[0], prover)
    except InputError:  # the language cannot say it
        return RuleProof("unproved")


def _prove_with_repairs(
    draft: Draft, conditions: tuple[str, ...], is_exact: bool, prover: Prover
) -> tuple[_Statement, RuleProof] | None:
    terms = postorder([draft.left, draft.right])
    leaves = {t.detail.name: t.type for t in inputs_of([draft.left]) if len(t.detail.name) == 1}
    models = {term.type: f"the {term.type}" for term in terms}
    if not is_exact:
        models |= {type: f"like {name}" for name, type in reversed(leaves.items())}
    statement = _Statement(
        write(draft.left, models if is_exact else {}, typed=not is_exact),
        write(draft.right, models),
        tuple(write(guard, models) for guard in draft.guards),
        conditions,
    )
    for name, type in leaves.items():
        if (is_exact or type.is_bool) and f"(select {name} " not in statement.left:
            statement = statement.pinned(name, type)
    for _ in range(_MOST_REPAIRS):
        proof = _prove(statement, prover)
        if proof.holds:
            return statement, proof
        if not (
            repaired := proof.counterexample and _narrowed(statement, proof.counterexample, leaves)
        ):
            break
        statement = repaired
    return None


def _narrowed(
    statement: _Statement, example: Counterexample, leaves: Mapping[str, Type]
) -> _Statement | None:
    """Rule out the types of the counterexample, if they are pointers or very narrow."""
    types = {name: type for name, (type, _) in example.inputs.items() if name in leaves}
    for name, type in types.items():
        if leaves[name].kind == "int" and type[0] != "i":
            return statement.pinned(name, "int")
    narrow = [(int(type[1:]), name) for name, type in types.items() if type in ("i1", "i2", "i3")]
    for bits, name in sorted(narrow):
        if bits < leaves[name].bits:
            wider = f"(icmp ugt (the i32 (width {name})) {bits})" if bits > 1 else None
            about = (f"(multi-bit {name})", f"(icmp ugt (the i32 (width {name}))")
            others = [each for each in statement.conditions if not each.startswith(about)]
            return replace(statement, conditions=(*others, wider or about[0]))
    return None


def _with_mirror_images(
    statement: _Statement, proof: RuleProof, left: Term, prover: Prover
) -> GeneralRule:
    proofs, images, seen = [proof], [], {statement}
    for alternatives in mirrors():
        for words in alternatives:
            image = statement.with_parts([translate(part, words) for part in statement.parts])
            if image in seen:
                continue
            seen.add(image)
            if (proof := _prove(image, prover)).holds:
                proofs.append(proof)
                images.append(words)
                break
    parts, family = as_family(statement.parts, images)
    ops = [left.op, *(arg.op for arg in reversed(left.args) if arg.args)]
    name = f"{'-of-'.join(ops[:2])}-{crc32(statement.text().encode()):08x}"
    text = replace(statement.with_parts(parts), family=family).text(name)
    rules = parse_text(text).rules
    for rule, proof in zip(rules, proofs, strict=True):
        rule.kind = "equality" if proof.status == "equality" else "refinement"
        remember(rule, Entry(rule.kind, proof.proved_at, proof.open_at))
    return GeneralRule(text, rules)
