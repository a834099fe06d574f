"""A region's code as a term. Each node says what happens first, and holds the code that follows.

| `op`     | `args`                        | `detail`                          |
|----------|-------------------------------|-----------------------------------|
| `if`     | condition, code, code         | its `Odds`, once they are known   |
| `goto`   | the values that it hands over | an `Exit`                         |
| `load`   | address, name, code           | an `Access`                       |
| `store`  | address, value, code          | an `Access`                       |
| `copy`   | destination, source, code     | an `Access`                       |
| `divide` | dividend, divisor, name, code | the operator, its type and flags  |

A load or a divide gives its result a name, which is an input to the values after it. So accesses
form a list on every path, and no choice of e-nodes can reorder them or fork memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsel.ir.instructions import Switch
from eqsel.ir.terms import TRUE, Term
from eqsel.ir.text.render import show
from eqsel.ir.types import Type, parse_type

CODE, VALUES, POINTER = parse_type("code"), parse_type("values"), parse_type("ptr")
# An address in a private stack slot, for an access whose arm is not taken.
SLOT = Term("slot", POINTER)
STEPS = ("load", "store", "copy", "divide")
_DEEPEST_SHOWN = 5  # shared values are written out at each use


class Odds(NamedTuple):
    """By outcome: true and false, or a switch's default and then its cases."""

    counts: tuple[float, ...]
    mispredicts: tuple[float, ...]

    @property
    def runs(self) -> float:
        return sum(self.counts)

    @property
    def rate(self) -> float:
        return sum(self.mispredicts) / (self.runs or 1)

    @property
    def shares(self) -> list[float]:
        runs = self.runs
        return [count / runs if runs else 1 / len(self.counts) for count in self.counts]

    def negated(self) -> Odds:
        return Odds(self.counts[::-1], self.mispredicts[::-1])


class Exit(NamedTuple):
    """A way out of a region: to one block, or through what is left of a switch."""

    targets: tuple[str, ...]
    sizes: tuple[int, ...]  # how many values each target takes; a switch's own value follows them
    switch: Switch | None = None
    odds: Odds | None = None


class Access(NamedTuple):
    type: Type | None  # None for a copy
    size: int
    align: int = 0  # settled after extraction, from the addresses that it can take


def if_(condition: Term, yes: Term, no: Term, odds: Odds | None = None) -> Term:
    return Term("if", CODE, (condition, yes, no), 0, odds)


def goto(exit: Exit, values: Term) -> Term:
    return Term("goto", CODE, (values,), 0, exit)


def values_of(terms: Sequence[Term]) -> Term:
    return Term("values", VALUES, tuple(terms))


def select(condition: Term, yes: Term, no: Term) -> Term:
    return Term("select", yes.type, (condition, yes, no))


def negated(term: Term) -> Term | None:
    """`x`, if `term` is `not x`."""
    return term.args[0] if term.op == "xor" and term.args[1] is TRUE else None


def names_in(name: Term) -> list[Term]:
    """A melded load has the names of `both` of the loads that it stands for."""
    return [each for arg in name.args for each in names_in(arg)] if name.args else [name]


def bound_by(step: Term) -> list[Term]:
    return names_in(step.args[-2]) if step.op in ("load", "divide") else []


def walk(code: Term) -> Iterator[Term]:
    """Each node of code, once for every path to it."""
    yield code
    for arg in code.args:
        if arg.type is CODE:
            yield from walk(arg)


def value_outline(term: Term, depth: int = 5) -> str:
    """Only the top of a value: what it shares is written out at each use."""
    if depth and (term.op in ("select", "both", "values") or negated(term)):
        op, args = ("not", term.args[:1]) if negated(term) else (term.op, term.args)
        inside = " ".join(value_outline(arg, depth - 1) for arg in args)
        return f"[{inside}]" if op == "values" else f"({op} {inside})"
    return "slot" if term is SLOT else f"({term.op} ...)" if term.args else show(term)


def outline_of(code: Term) -> str:
    """As the rules write code, with only the names of its values."""
    words = [code.op, *(code.detail.targets if code.op == "goto" else ())]
    words += [outline_of(arg) if arg.type is CODE else value_outline(arg) for arg in code.args]
    return f"({' '.join(words)})"
