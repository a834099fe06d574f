"""A rewrite as the text of @src and @tgt, and what it has in common with its variants."""

from __future__ import annotations

from itertools import count, islice, permutations
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.operators import commuted
from eqsel.ir.terms import Term, inputs_of, postorder
from eqsel.ir.text.render import show
from eqsel.ir.types import I1
from eqsel.lab.laws.ir_text import pair_functions
from eqsel.lab.laws.reduce import Rewrite
from eqsel.lab.laws.rule_text import title, with_letters

_MOST_RENAMINGS = 120


class Pair(NamedTuple):
    source: str
    target: str
    layout: str  # a `target datalayout` line, if the byte order is not LLVM's default
    title: str  # such as `select-of-add`
    result: str  # what the target ends with, such as `and`
    summary: str  # both sides on one line
    defined: tuple[str, ...]  # the inputs whose `noundef` the proof needs
    shape: str  # equal for pairs that differ in names, operand order, flags, types or constants

    @property
    def text(self) -> str:
        return f"{self.layout}{self.source}\n{self.target}"


def pairs_of(rewrite: Rewrite, big_endian: bool) -> list[Pair]:
    """With `noundef` everywhere, since Alive2 often runs out of time on undef; then as needed."""
    before, after, facts = rewrite = with_letters(rewrite, "%")
    types = dict.fromkeys(t.type.text for t in postorder([before]) if t.type is not I1)
    given = f" given {', '.join(map(show, facts))}" if facts else ""
    pair = Pair(
        *pair_functions(rewrite),
        layout='target datalayout = "E"\n\n' * big_endian,
        title=title(before),
        result={"input": "an operand", "const": "a constant"}.get(after.op, after.op),
        summary=f"{show(before)} -> {show(after)}{given} on {', '.join(types) or I1}",
        defined=tuple(term.detail.name for term in rewrite.inputs if term.detail.noundef),
        shape=_shape(rewrite),
    )
    source, target = pair_functions(rewrite.with_noundef(rewrite.inputs))
    return [pair._replace(source=source, target=target), pair]


def _shape(rewrite: Rewrite) -> str:
    """The least spelling of both sides, over all numberings of the inputs."""
    inputs = inputs_of([rewrite.before, rewrite.after])
    return min(
        " ".join(_spelling(side, dict(zip(order, count()))) for side in rewrite[:2])
        for order in islice(permutations(inputs), _MOST_RENAMINGS)
    )


def _spelling(root: Term, numbers: dict[Term, int]) -> str:
    texts: dict[Term, str] = {}

    def spelled(term: Term) -> str:
        if not term.args:
            return str(numbers.get(term, "C"))
        ways = [term, commuted(term) if len(term.args) == 2 else None]
        if term.op == "select" and (test := term.args[0]).op in F.PREDICATES:
            inverse = Term(test.op, test.type, test.args, 0, F.inverse(test.op, test.detail))
            texts[inverse] = spelled(inverse)
            ways.append(term.with_args([inverse, term.args[2], term.args[1]]))
        predicates = (way.detail if way and way.op in F.PREDICATES else "" for way in ways)
        return min(
            f"({way.op}{predicate} {' '.join(texts[arg] for arg in way.args)})"
            for way, predicate in zip(ways, predicates, strict=True)
            if way
        )

    for term in postorder([root]):
        texts[term] = spelled(term)
    return texts[root]
