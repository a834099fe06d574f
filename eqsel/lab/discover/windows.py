"""Windows: the small connected parts of a slice, with all else cut off as variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from eqsel.ir.slices import Slice, is_choice, without_flags
from eqsel.ir.terms import Term, inputs_of, postorder, variable
from eqsel.propose.synthesis.simulation import Simulation, is_simulated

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


_MOST_RECOMBINED, _MOST_TRIED, _LEAST_ROWS = 3, 1500, 8


def recombinations(piece: Slice) -> list[Term]:
    """The window's own operators and leaves, put together with fewer operations. None is proved.

    The search misses the laws that move one operator past another, such as `c ? x^y : x^z` to
    `x ^ (c ? y : z)`.
    """
    (root,) = piece.roots
    terms = postorder([root])
    leaves = [term for term in terms if not term.args]
    operations = [term for term in terms if term.args]
    uses = [arg for term in operations for arg in term.args if arg.op != "const"]
    # An operation can be saved only where a value or an operator occurs twice.
    if len(set(uses)) == len(uses) and len({term.op for term in operations}) == len(operations):
        return []
    models = {
        (t.op, t.type, t.detail, *(arg.type for arg in t.args)): t
        for t in without_flags(operations)
    }
    with np.errstate(all="ignore"):
        simulation, inputs = Simulation(piece, [root]), len(inputs_of([root]))
        for size in range(2, min(len(operations), _MOST_RECOMBINED + 1)):
            trees = (t for t in _trees(list(models.values()), leaves, size) if t.type is root.type)
            whole = (t for t in islice(trees, 20 * _MOST_TRIED) if len(inputs_of([t])) == inputs)
            found = [t for t in islice(whole, _MOST_TRIED) if simulation.agrees((t,))]
            if found and simulation.count >= _LEAST_ROWS:
                return found
    return []


def _trees(models: Sequence[Term], leaves: Sequence[Term], size: int) -> Iterator[Term]:
    """Those of exactly `size` operations in which no operation has one operand twice."""
    if not size:
        yield from leaves
        return
    smaller = [list(_trees(models, leaves, each)) for each in range(size)]
    for model in models:
        for sizes in product(range(size), repeat=len(model.args)):
            if sum(sizes) == size - 1:
                operands = (
                    [term for term in smaller[each] if term.type is arg.type]
                    for each, arg in zip(sizes, model.args, strict=True)
                )
                distinct = (args for args in product(*operands) if len(set(args)) == len(args))
                yield from map(model.with_args, distinct)
