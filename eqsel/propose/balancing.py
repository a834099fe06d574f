"""Regroup chains of one associative operator into trees, whose critical path is shorter.

Rules would find these too, but associativity makes an e-graph grow exponentially.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsel.ir.operators import ASSOCIATIVE
from eqsel.ir.terms import Term, apply, postorder
from eqsel.targets.model import CpuModel


def balanced(roots: Sequence[Term], staying: Sequence[Term], model: CpuModel) -> tuple[Term, ...]:
    """Each chain joins the two operands that are ready first, again and again."""
    order = postorder(roots)
    uses = Counter([*roots, *postorder(staying), *(arg for term in order for arg in term.args)])
    links = {
        arg
        for term in order
        for arg in term.args
        if term.op in ASSOCIATIVE and arg.op == term.op and uses[arg] == 1
    }
    new: dict[Term, Term] = {}
    operands: dict[Term, list[Term]] = {}
    for term in order:
        parts = [part for arg in term.args for part in operands.pop(arg, None) or [new[arg]]]
        if term in links:
            operands[term] = parts
        elif len(parts) == len(term.args):
            new[term] = term.with_args(parts)
        else:
            new[term] = _joined(term.op, parts, model)
    return tuple(new[root] for root in roots)


def _joined(op: str, parts: list[Term], model: CpuModel) -> Term:
    ready = [(model.program_cost([part]).latency, part) for part in parts]
    while len(ready) > 1:
        (_, first), (_, second), *ready = sorted(ready, key=lambda pair: pair[0])
        both = apply(op, first, second)
        ready.append((model.program_cost([both]).latency, both))
    return ready[0][1]
