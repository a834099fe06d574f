"""Where to spend time. Decisions go by size and by a profile, never by a clock."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from eqsel.ir.choices import is_choice
from eqsel.ir.operators import can_trap
from eqsel.ir.slices import Site, Slice
from eqsel.ir.slicing import SMALL_FUNCTION, Scope
from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.glance import has_outsized_type, line_count
from eqsel.ir.text.module import Function

if TYPE_CHECKING:
    from eqsel.profile.heat import Heat

# Up to this many instructions, compiling a function costs little more than starting to.
TINY_FUNCTION = 36
LARGE_FUNCTION = 400
MOST_LINES = 40_000
MOST_SLICES = 400  # distinct ones, in one function
_ARITHMETIC = re.compile(r"mul|[suf](div|rem)|f(add|sub|mul|ma|muladd)|sqrt|fp.*|.itofp")
_INSTRUCTIONS_PER_GAIN = 250
# In one hot function: the slices that are looked at, and the hottest, which are searched.
_MOST_HOT_SLICES, _MOST_SEARCHES = 32, 8
_RANKED, _SEARCHED = 5, 30  # the least weight of a hot slice; see `hot_depths`
_HOT_INSTRUCTIONS_COMPILED, _FEWEST_HOT_TRIALS, _MOST_HOT_TRIALS = 6000, 2, 16


class Depth(IntEnum):
    QUICK = 1  # the model's cheapest form
    RIVALS = 2  # and rival forms, for the back end to rank
    SEARCH = 3  # and the search


def why_too_large(function: Function) -> str:
    if line_count(function) > MOST_LINES:
        return f"more than {MOST_LINES:,} lines"
    # LLVM's back end can take minutes over one operation on such a type.
    return "an outsized integer or vector type" if has_outsized_type(function) else ""


def scope_of(size: int, effort: str, compiles: bool) -> Scope:
    if effort == "high" or size <= TINY_FUNCTION:
        return Scope.ALL
    # Compiling a large function twice pays only for code that runs often.
    return Scope.LOOPS if size > LARGE_FUNCTION and compiles else Scope.CHOICES


def _members(piece: Slice) -> list[Term]:
    return [term for term in postorder(piece.roots) if term.args and term not in piece.staying]


def _is_bare(piece: Slice) -> bool:
    """One operation on unrelated inputs has no cheaper form."""
    operands = [arg for term in _members(piece) for arg in term.args]
    unrelated = all(arg.op == "input" for arg in operands) and len(set(operands)) == len(operands)
    return unrelated and not piece.facts


def hot_depths(sites: Sequence[Site], heat: Heat, effort: str) -> dict[Site, Depth]:
    """The sites of hot blocks that are worth exploring, and how far."""
    weights: Counter[Slice] = Counter()  # instructions run, in units of a barely hot block's runs
    for site in sites:
        if not _is_bare(site.slice):
            weights[site.slice] += round(len(site.members) * heat.runs[site.block] / heat.least)
    depths: dict[Slice, Depth] = {}
    searches = 0
    for piece, weight in weights.most_common():
        is_rich = len(_members(piece)) > 2 or any(map(is_choice, postorder(piece.roots)))
        if effort == "high" or (is_rich and weight >= _SEARCHED and searches < _MOST_SEARCHES):
            depths[piece], searches = Depth.SEARCH, searches + 1
        elif weight >= (_RANKED if is_rich else _SEARCHED) and len(depths) < _MOST_HOT_SLICES:
            depths[piece] = Depth.RIVALS
    return {site: depths[site.slice] for site in sites if site.slice in depths}


def hot_trials(size: int, effort: str) -> int:
    """How many forms are timed in their place, each by compiling a function of this size."""
    count = min(max(_HOT_INSTRUCTIONS_COMPILED // size, _FEWEST_HOT_TRIALS), _MOST_HOT_TRIALS)
    return count * (8 if effort == "high" else 1)


def depth_of(site: Site, size: int, blocks: int, effort: str, scope: Scope) -> Depth | None:
    """How far to explore a site in a function of this size; None for not at all."""
    if _is_bare(site.slice):
        return None
    chooses = any(map(is_choice, postorder(site.slice.roots)))
    # What is known of a divide's operands may leave it only a few results to choose from.
    chooses |= bool(site.slice.facts) and any(map(can_trap, site.slice.roots))
    if effort == "high" or (size <= TINY_FUNCTION and (chooses or blocks == 1)):
        return Depth.SEARCH
    if size <= TINY_FUNCTION or (size <= SMALL_FUNCTION and chooses):
        return Depth.RIVALS
    is_worthwhile = site.loop_depth or scope is not Scope.LOOPS
    return Depth.QUICK if chooses and is_worthwhile else None


def graph_bounds(deep: bool, effort: str, is_repeat: bool = False) -> tuple[int, int]:
    """The most iterations for one slice, and the number of nodes past which it stops growing."""
    if effort == "high":
        return 9, 2000
    # A large graph comes round again only for a cheaper form, so there may be more to find.
    return (6, 400) if is_repeat else (5, 300) if deep else (3, 100)


def rounds(deep: bool) -> int:
    """How often a slice is saturated, if each time makes it cheaper."""
    return 3 if deep else 1


def rival_count(deep: bool, sites: int) -> int:
    """How many forms of a slice the back end gets to compare, from each cost model's list."""
    return 3 if not deep else 10 if sites <= 2 else 4


def proof_efforts(piece: Slice, deep: bool, is_tie: bool, effort: str) -> Sequence[float]:
    """The solver's allowance for each candidate in turn; later ones are not tried."""
    if effort == "high":
        return (8, 8, 2, 2)
    if is_tie:  # the IR would be tidier, but the code no better
        return (1,) if deep else (0.05,)
    if not deep:
        return (0.2, 0.2)
    operations = [term for term in postorder(piece.roots) if term.args]
    if len(operations) <= 10 and all(term.args[-1].type.kind == "float" for term in operations):
        # Every way in which a NaN can get through has to be matched.
        return (20 if len(operations) <= 4 else 6, 1, 0.4, 0.4)
    is_hard = any(_ARITHMETIC.fullmatch(term.op) for term in operations)
    return (4 if len(operations) <= (5 if is_hard else 30) else 0.6, 0.4, 0.4, 0.4)


def is_worth_editing_across(size: int, effort: str) -> bool:
    """Whether to look at phis and later uses, which LLVM's own passes have mostly settled."""
    return size <= (10 * SMALL_FUNCTION if effort == "high" else TINY_FUNCTION)


def is_worth_compiling(size: int, expected_gain: float, effort: str) -> bool:
    """A change is kept only after the whole function is compiled with and without it."""
    return effort == "high" or expected_gain * _INSTRUCTIONS_PER_GAIN >= size - SMALL_FUNCTION
