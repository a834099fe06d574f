"""A rewrite as LLVM IR for people to read, with names that are safe in IR and for files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from eqsel.ir.operators import commuted
from eqsel.ir.terms import Term, apply, postorder, substitute
from eqsel.ir.text.constants import leaf, render_constant
from eqsel.ir.text.module import Function
from eqsel.ir.text.render import render_operation, spell_out
from eqsel.ir.types import I1, Type
from eqsel.lab.laws.reduce import Rewrite

_LONGEST = 80


class Names:
    """Hands out each name once, whatever its letter case."""

    def __init__(self, separator: str, fallback: str) -> None:
        self._separator, self._fallback = separator, fallback
        self._taken: set[str] = set()

    def fresh(self, words: str) -> str:
        stem = self._separator.join(re.findall(r"[A-Za-z0-9]+", words))[:_LONGEST]
        name = stem = stem if stem[:1].isalpha() else f"{self._fallback}{stem}"
        number = 1
        while name.lower() in self._taken:
            number += 1
            name = f"{stem}{self._separator}{number}"
        self._taken.add(name.lower())
        return name


def use_function(type: Type) -> str:
    return f"@use.{Names('', 'type').fresh(f'v{type.text}' if type.lanes else type.text)}"


def pair_functions(rewrite: Rewrite) -> tuple[str, str]:
    """`@src`, in which the facts are assumptions, and `@tgt`."""
    before, after, facts = rewrite
    return definition("src", rewrite.inputs, before, facts), definition(
        "tgt", rewrite.inputs, after
    )


def definition(
    name: str,
    inputs: Sequence[Term],
    result: Term,
    assumed: Sequence[Term] = (),
    used: Sequence[Term] = (),
) -> str:
    """`used` values are also passed to a call."""
    names, lines = Names("_", "v"), []
    named = {term: f"%{names.fresh(term.detail.name)}" for term in inputs}
    parameters = ", ".join(f"{t.type}{' noundef' * t.detail.noundef} {named[t]}" for t in inputs)
    tests = [Term("reduce.and", I1, (test,)) if test.type.lanes else test for test in assumed]
    roots = spell_out([*tests, *used, result])
    # A slice reads the result of a `with.overflow` call as plain arithmetic. LLVM does not.
    fields = {
        apply(call.op[1:4], *call.args): Term("extractvalue", call.args[0].type, (call,), 0, (0,))
        for call in postorder(roots)
        if call.op.endswith(".with.overflow")
    }
    users = ["call void @llvm.assume({})"] * len(tests)
    users += [f"call void {use_function(value.type)}({{}})" for value in used]
    for user, root in zip([*users, "ret {}"], substitute(roots, fields), strict=True):
        for term in (term for term in postorder([root]) if term not in named):
            if term.args:
                named[term] = f"%{names.fresh(term.op)}"
                text = render_operation(term, [named[arg] for arg in term.args])
                lines.append(f"{named[term]} = {text}")
            else:
                named[term] = render_constant(term)
        lines.append(user.format(f"{root.type} {named[root]}"))
    body = "".join(f"  {line}\n" for line in lines)
    return f"define {result.type} @{name}({parameters}) {{\n{body}}}\n"


def operations_in(function: Function) -> Counter[str]:
    """Those that the result needs, which leaves out the assumptions."""
    needed, found = set(function.blocks[-1].terminator.uses), Counter[str]()
    for each in reversed(list(function.instructions())):
        if each.name in needed:
            needed.update(each.uses)
            found[each.operation.op if each.operation else each.opcode] += each.opcode != "freeze"
    return +found


def form_of(function: Function) -> tuple[str, ...]:
    """Equal for bodies that differ only in names, flags, freezes and the order of operands."""
    terms: dict[str, Term] = {}
    for instruction in function.instructions():
        if operation := instruction.operation:
            args = tuple(terms.get(each[1]) or leaf(each) for each in operation.operands)
            term = args[0] if operation.op == "freeze" else operation.term(args).with_flags(0)
            is_backwards = len(args) == 2 and args[0].rank > args[1].rank
            terms[instruction.name] = (is_backwards and commuted(term)) or term

    def digest(name: str) -> str:
        term = terms.get(name)
        return name if not term else term.detail.name if term.op == "input" else str(term.rank)

    others = (each for each in function.instructions() if each.name not in terms)
    return tuple(each.spelling(digest) for each in others)
