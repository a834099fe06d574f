"""Windows: the small connected parts of a slice, with all else cut off as variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsel.ir.choices import is_choice
from eqsel.ir.terms import Term, postorder, variable
from eqsel.search.simulation import is_simulated

_MOST_FOR_EACH_SIZE = 24  # of the windows on one operation
_MOST_VARIABLES = 4


class Window(NamedTuple):
    term: Term  # over variables numbered in order of use, so that equal windows are one term
    root: Term
    cut: dict[Term, Term]  # what each variable stands for


def count_operations(term: Term) -> int:
    return sum(bool(each.args) for each in postorder([term]))


def windows(roots: Sequence[Term], free: frozenset[Term], largest: int) -> Iterator[Window]:
    """Those that hold a choice and have up to `largest` operations."""
    for root in postorder(roots):
        if root in free or not is_simulated(root):
            continue
        level: list[tuple[Term, ...]] = [(root,)]
        for _ in range(largest):
            cuts = [(_cut(members), members) for members in level]
            # The fewer the variables, the more the operations have to do with each other.
            cuts = sorted(cuts, key=lambda each: len(each[0].cut))[:_MOST_FOR_EACH_SIZE]
            for window, members in cuts:
                if len(window.cut) <= _MOST_VARIABLES and any(map(is_choice, members)):
                    yield window
            grown = {
                frozenset([*members, arg]): (*members, arg)
                for _, members in cuts
                for member in members
                for arg in member.args
                if is_simulated(arg) and arg not in members
            }
            level = list(grown.values())


def _cut(members: tuple[Term, ...]) -> Window:
    variables: dict[Term, Term] = {}

    def copy(term: Term) -> Term:
        if term in members:
            return term.with_args(map(copy, term.args))
        if term.splat is not None:
            return term
        return variables.setdefault(term, variable(f"%{len(variables)}", term.type))

    window = copy(members[0])
    return Window(window, members[0], {name: term for term, name in variables.items()})


def outline(window: Term) -> tuple[object, ...]:
    """What windows have in common when they differ only in types and ordinary constants."""
    index = {term: position for position, term in enumerate(postorder([window]))}
    return tuple(
        {0: 0, 1: 1, term.type.mask: -1}.get(term.splat or 0)
        if term.op == "const"
        else (term.op, term.flags, term.detail, *(index[arg] for arg in term.args))
        for term in index
    )
