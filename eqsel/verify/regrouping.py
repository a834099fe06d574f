"""Recognize a change that only regroups associative operations. A solver is slow to see that."""

from __future__ import annotations

from collections import Counter

from eqsel.ir.operators import ASSOCIATIVE, OPERATORS
from eqsel.ir.terms import Term, postorder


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
