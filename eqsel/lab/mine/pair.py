"""A rewrite as the text of @src and @tgt, and what it has in common with its variants."""

from __future__ import annotations

import re
from itertools import count, islice, permutations
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.operators import commuted
from eqsel.ir.terms import Term, apply, inputs_of, postorder, substitute, variable
from eqsel.ir.text.render import render_body, show, spell_out
from eqsel.ir.types import I1
from eqsel.lab.laws.reduce import Rewrite

_MOST_RENAMINGS = 120


class Pair(NamedTuple):
    source: str
    target: str
    layout: str  # a `target datalayout` line, if the byte order is not LLVM's default
    title: str  # such as `select-of-add`
    summary: str  # both sides on one line
    defined: tuple[str, ...]  # the inputs whose `noundef` the proof needs
    shape: str  # equal for pairs that differ in names, operand order, flags, types or constants

    @property
    def text(self) -> str:
        return f"{self.layout}{self.source}\n{self.target}"

    def loosened(self) -> Pair:
        """With only the `noundef` that the proof needs."""
        source, target = (
            re.sub(r" noundef( %\w+)", lambda m: m[m[1][1:] not in self.defined], text)
            for text in (self.source, self.target)
        )
        return self._replace(source=source, target=target)


def pair_of(rewrite: Rewrite, big_endian: bool) -> Pair:
    letters = {True: iter("cdef"), False: iter("xyzw")}
    names = {
        term: variable(
            f"%{next(letters[term.type.is_bool], f'a{index}')}", term.type, term.detail.noundef
        )
        for index, term in enumerate(inputs_of([rewrite.before, *rewrite.facts]))
    }
    before, after, facts = rewrite = rewrite.with_terms(names)
    # Alive2 often runs out of time on undef.
    parameters = ", ".join(f"{term.type} noundef {term.detail.name}" for term in names.values())
    types = dict.fromkeys(t.type.text for t in postorder([before]) if t.type is not I1)

    def function(name: str, root: Term, assumed: tuple[Term, ...]) -> str:
        *tests, value = _with_checked_results([*assumed, root])
        lines, (*conditions, result) = render_body([*tests, value])
        # An assumption comes before the rewrite, as the branch that it stands for did.
        split = len(render_body(tests)[0])
        lines[split:split] = [f"call void @llvm.assume(i1 {each})" for each in conditions]
        body = "".join(f"  {line}\n" for line in [*lines, f"ret {root.type} {result}"])
        return f"define {root.type} @{name}({parameters}) {{\n{body}}}\n"

    given = f" given {', '.join(map(show, facts))}" if facts else ""
    operands = [arg.op for arg in before.args[::-1] if arg.args]
    return Pair(
        function("src", before, facts),
        function("tgt", after, ()),
        'target datalayout = "E"\n\n' * big_endian,
        "-of-".join([before.op, *operands[:1]]).replace(".", "-"),
        f"{show(before)} -> {show(after)}{given} on {', '.join(types) or I1}",
        tuple(t.detail.name for t in names.values() if t.detail.noundef),
        _shape(rewrite),
    )


def _with_checked_results(roots: list[Term]) -> list[Term]:
    """A slice reads the result of a `with.overflow` call as plain arithmetic. LLVM does not."""
    roots = spell_out(roots)
    fields = {
        apply(call.op[1:4], *call.args): Term("extractvalue", call.args[0].type, (call,), 0, (0,))
        for call in postorder(roots)
        if call.op.endswith(".with.overflow")
    }
    return substitute(roots, fields)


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
