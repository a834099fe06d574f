"""A rewrite as the text of a rule, with its own constants: for any types, or for its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

from eqsel.ir import flags as F
from eqsel.ir.terms import (
    Term,
    apply,
    compare,
    constant,
    inputs_of,
    postorder,
    substitute,
    transform,
    variable,
)
from eqsel.ir.text.constants import float_value
from eqsel.ir.types import Type, signed
from eqsel.lab.laws.constants import landmarks
from eqsel.lab.laws.rule_text import float_literal, write
from eqsel.lab.pairs.reading import Rewrite


def statements(rewrite: Rewrite, defined: Sequence[Term]) -> Iterator[list[str]]:
    """Each is a left side, a right side and guards. The last is the one that pins the types."""
    leaves = inputs_of([rewrite.left])
    names = {leaf.type: leaf.detail.name for leaf in reversed(leaves)}
    guards = [f"(defined {leaf.detail.name})" for leaf in defined]
    terms = [rewrite.left, rewrite.right, *rewrite.facts]
    numbers = [t for t in postorder(terms) if t.op == "const" and t.type.kind == "int"]
    marks = {n: m for n in numbers if (m := landmarks(n.type, names).get(n.detail[0]))}
    for kept in (marks, {}):
        parts = [*_written(substitute(terms, kept), names, is_exact=False), *guards]
        yield parts
        wide = []
        for type, name in names.items():
            values = [signed(n.detail[0], type.bits) for n in numbers if n.type is type]
            if type.bits > 1 and values:
                least = min(max(8, *(value.bit_length() + 1 for value in values)), type.bits)
                wide.append(f"(icmp uge (the i32 (width {name})) {least})")
        yield [*parts, *wide]
    yield [*_written(terms, names, is_exact=True), *guards]


def _written(terms: Sequence[Term], names: dict[Type, str], is_exact: bool) -> list[str]:
    pins = {t.type: f"the {t.type.scalar}" for t in postorder(terms) if not t.type.fields}
    likes = {type: f"like {name}" for type, name in names.items()}
    masks: dict[object, str] = {}
    numbers = count(1)

    def spelled(term: Term, models: dict[Type, str]) -> Term:
        """With text in the place of what `write` has no words for."""
        if term.op == "const" and term.type.kind == "float" and not float_literal(term):
            return variable(_float(term), term.type)
        if term.op == "const" and term.type.kind == "ptr":
            return variable("(the ptr 0)", term.type)
        if term.op == "bitcast" and term.type.lanes != term.args[0].type.lanes:
            text = f"(reshape {write(term.args[0], models, typed=False)})"
            return variable(f"({models[term.type]} {text})" if models else text, term.type)
        if term.op in ("extractelement", "insertelement") and term.args[-1].op == "const":
            index = variable(f"({pins[term.args[-1].type]} {term.args[-1].splat})", term.type)
            return term.with_args([*term.args[:-1], index])
        if term.op in ("shufflevector", "extractvalue"):
            mask = masks.setdefault(term.detail, f"m{next(numbers) % 10}")
            return Term(term.op, term.type, term.args, term.flags, mask)
        return term

    def text(term: Term, models: dict[Type, str], typed: bool) -> str:
        return write(transform([term], lambda each: spelled(each, models))[0], models, typed)

    left = text(terms[0], pins if is_exact else {}, not is_exact)
    for leaf in inputs_of(terms[:1]):
        name, type = leaf.detail.name, leaf.type
        is_pinned = type.kind in ("int", "float") and (is_exact or type.is_bool)
        if is_pinned and f"(select {name} " not in left:
            words = left.replace(")", " )").split(" ")
            words[words.index(name)] = f"({pins[type]} {name})"
            left = " ".join(words).replace(" )", ")")
    return [left, *(text(term, pins | likes, True) for term in terms[1:])]


def _float(number: Term) -> str:
    type, word = number.type, number.detail[0]
    value = float_value(type, word)
    if value.is_integer() and abs(value) < 1 << 31 and type.bits <= 64:
        return f"(sitofp (the i32 {int(value)}))"
    return f"(the {type.scalar} (bitcast (the i{type.bits} {signed(word, type.bits)})))"


def with_named_tests(fact: Term) -> Term:
    """A count of bits in the words of `power-of-two`, which the analyses know."""
    if fact.op != "icmp" or fact.args[0].op != "ctpop":
        return fact
    (x,), limit = fact.args[0].args, (F.PREDICATE_NAMES["icmp"][fact.detail], fact.args[1].splat)
    zero, one = constant(x.type, 0), constant(x.type, 1)
    at_most = compare("icmp", F.EQUAL, apply("and", x, apply("sub", x, one)), zero)
    if limit == ("eq", 1):
        return apply("and", compare("icmp", F.ICMP["ne"], x, zero), at_most)
    return at_most if limit in (("ult", 2), ("ule", 1)) else fact
