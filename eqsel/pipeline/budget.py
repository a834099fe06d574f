"""Where to spend time. Each decision looks at one function only, and never at a clock."""

from __future__ import annotations

from collections.abc import Sequence

from eqsel.ir.slices import Site
from eqsel.ir.terms import postorder

# Up to this many instructions, compiling a function costs little more than starting to.
TINY_FUNCTION = 36


def rival_count(size: int, sites: int) -> int:
    """How many forms of each slice the back end gets to compare, from each cost model's list."""
    return 10 if size <= TINY_FUNCTION and sites <= 2 else 4 if size <= TINY_FUNCTION else 3


def proof_effort(size: int, attempt: int, effort: str) -> float:
    """The best candidate of a tiny function is most of what there is to gain in it."""
    return 8 if effort == "high" else 3 if size <= TINY_FUNCTION and not attempt else 1


def is_worth_loading(site: Site, in_small_function: bool) -> bool:
    """One operation on unrelated inputs has no cheaper form."""
    piece = site.slice
    operands = [arg for term in postorder(piece.roots) for arg in term.args]
    plain = all(arg.op == "input" for arg in operands) and len(set(operands)) == len(operands)
    return not plain or bool(piece.facts)


def thorough_sites(sites: Sequence[Site], in_small_function: bool, effort: str) -> Sequence[Site]:
    """The sites that also get a search, and whose rival forms are all compiled."""
    return sites if in_small_function or effort == "high" else []


def graph_bounds(thorough: bool, effort: str) -> tuple[int, int]:
    """The most iterations for one slice, and the number of nodes past which it stops growing."""
    return (9, 2000) if effort == "high" else (6, 400) if thorough else (4, 200)
