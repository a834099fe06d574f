"""Put a window's own operators and leaves together in another way, with fewer operations.

The search builds terms from a fixed stock of operators, a step at a time. It misses the laws that
move one operator past another, such as `c ? x^y : x^z` to `x ^ (c ? y : z)`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from eqsel.ir.slices import Slice, without_flags
from eqsel.ir.terms import Term, inputs_of, postorder
from eqsel.search.simulation import Simulation

_MOST_OPERATIONS, _MOST_TRIED, _LEAST_ROWS = 3, 1500, 8


def recombinations(piece: Slice) -> list[Term]:
    """The smallest that agree with the slice's one root on every test row. None is proved."""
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
        for size in range(2, min(len(operations), _MOST_OPERATIONS + 1)):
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
