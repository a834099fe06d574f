"""Prove that one acyclic piece of a function may replace another, loads and stores included."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

from eqsel.ir.text.module import Instruction, Module
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Code, Fragment, Surroundings
from eqsel.verify.traces.search import compare_traces
from eqsel.verify.verdict import Verdict

__all__ = ["Fragment", "prove_region"]


def prove_region(
    prover: Prover,
    module: Module,
    source: Fragment,
    target: Fragment,
    *,
    slots: Mapping[str, tuple[int, int]],
    is_readable: Callable[[str, int, int], bool],
    outer: Callable[[str], Instruction | None],
    is_defined: Callable[[str], bool],
    unmarked: Container[str] = (),
) -> Verdict:
    """Whether `target` leaves by the same exit as `source`, with its values and its stores.

    A name that a fragment does not define is an input: `outer` gives its instruction, and it may
    be poison or undef unless `is_defined`. `is_readable(pointer, size, align)` is asked of inputs
    and globals, for the entry. `slots` has the size and alignment of each alloca whose contents
    nothing else observes.

    "refuted" says that the traces differ, taking loaded values and computed addresses as unknowns.
    """
    around = Surroundings(is_readable, outer, is_defined, unmarked)
    return compare_traces(prover, Code(module, source, slots), Code(module, target, slots), around)
