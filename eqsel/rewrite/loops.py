"""What counting a function's instructions cannot see: which of them run again and again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eqsel.extract.weights import Weights
from eqsel.ir.slices import Site
from eqsel.ir.terms import Term, postorder
from eqsel.targets.model import CpuModel
from eqsel.targets.program import ready_times

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

_SLACK = 0.5  # cycles


def _delay(roots: Sequence[Term], start: Term, model: CpuModel) -> float:
    """The longest path from `start` to a root."""
    ready = ready_times({term: model.price(term).latency for term in postorder(roots)}, start)
    return max(ready.get(root, 0.0) for root in roots)


def chain_saved(site: Site, program: Sequence[Term], model: CpuModel) -> float:
    """The most cycles that `program` takes off the path from one of its loop's phis."""
    roots = site.slice.roots
    saved = (_delay(roots, phi, model) - _delay(program, phi, model) for phi in site.carried)
    return max(saved, default=0)


def promise(before: Measurement, after: Measurement, sooner: float) -> float:
    """The cycles that a slice may save in its loop, be that bound by its work or by a chain."""
    shorter, quicker = (before.instructions - after.instructions) / 4, before.cycles - after.cycles
    return max(shorter, quicker / 2, sooner) + min(shorter, quicker / 2) / 2


def burdens_loop(site: Site, program: Sequence[Term], weights: Weights) -> bool:
    """Whether `program` lengthens a chain that may run round the loop, or takes on hoisted work."""
    roots, model = site.slice.roots, weights.model
    if weights.objective == "size" or model.is_canonical:
        return False
    if any(
        _delay(program, phi, model) > _delay(roots, phi, model) + _SLACK for phi in site.carried
    ):
        return True
    abandoned = site.hoisted.intersection(postorder(roots)).difference(postorder(program))
    return bool(abandoned) and weights.total(program) > weights.total(roots)
