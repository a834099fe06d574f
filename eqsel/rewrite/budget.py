"""How much effort code is worth. It goes by heat and size, never by a clock.

A slice earns points, and each doubling of them is a level. Every bound on the work grows with the
level, and each dear step is bought at a level of its own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from math import floor, log2
from typing import TYPE_CHECKING, NamedTuple

from eqsel.ir.operators import can_trap
from eqsel.ir.slices import Site, Slice, is_choice
from eqsel.ir.slicing import SMALL_FUNCTION, Scope
from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.module import Function
from eqsel.ir.text.scan import has_outsized_type, line_count

if TYPE_CHECKING:
    from eqsel.profile.heat import Heat

MOST_LINES = 40_000
MOST_SLICES = 400  # distinct ones, in one function
_ARITHMETIC = re.compile(r"mul|[suf](div|rem)|f(add|sub|mul|ma|muladd)|sqrt|fp.*|.itofp")


class Budget(NamedTuple):
    level: int

    @classmethod
    def of(cls, points: float) -> Budget:
        return min(cls(floor(log2(points))), SEARCH)

    @property
    def iterations(self) -> int:
        return max(3, self.level - 1)

    @property
    def nodes(self) -> int:
        """A slice's e-graph stops growing once it has more."""
        return min(max(100, 5 << max(self.level, 0)), 2000)

    @property
    def rounds(self) -> int:
        """How often a slice is saturated, if each time makes it cheaper."""
        return 3 if self >= SEARCH else 1

    @property
    def breadth(self) -> int:
        """How many alternatives a step keeps: 3 for rivals, and 10 for the search."""
        return max(2, 3 * (self.level - 3), 2 * self.level - 2 if self >= SEARCH else 0)

    def proofs(self, piece: Slice, is_tie: bool) -> Sequence[float]:
        """The solver's allowance for each of a slice's forms in turn; later ones are not tried."""
        if self >= HIGH:
            return (8, 8, 2, 2)
        if is_tie:  # the IR would be tidier, but the code no better
            return (1,) if self >= SEARCH else (0.05,)
        if self < SEARCH:
            return (0.2, 0.2)
        operations = [term for term in postorder(piece.roots) if term.args]
        if len(operations) <= 10 and all(term.args[-1].type.kind == "float" for term in operations):
            # Every way in which a NaN can get through has to be matched.
            return (20 if len(operations) <= 4 else 6, 1, 0.4, 0.4)
        is_hard = any(_ARITHMETIC.fullmatch(term.op) for term in operations)
        return (4 if len(operations) <= (5 if is_hard else 30) else 0.6, 0.4, 0.4, 0.4)


# What each level buys for a slice, and what it buys for a function.
QUICK = Budget(2)  # the model's cheapest forms; slices outside loops
RIVALS = Budget(4)  # rival forms for the back end to rank; each of them compiled in place
THOROUGH = Budget(5)  # for a function: slices without a choice, edits across blocks, tidier IR
SEARCH = Budget(6)  # the search and further rounds. Only `--effort high` gives more.
HIGH = Budget(10)


def function_budget(size: int, members: int = 2) -> Budget:
    """With no profile, all functions count alike, so a slice's heat is its share of one.

    A change is kept only after its function is compiled twice, which bounds the same thing.
    """
    return Budget.of(128 * (8 + min(members, 10)) / max(size, 1))


def scope_of(size: int, effort: str, compiles: bool) -> Scope:
    budget = HIGH if effort == "high" else function_budget(size)
    if budget >= THOROUGH:
        return Scope.ALL
    return Scope.LOOPS if budget < QUICK and compiles else Scope.CHOICES


def cold_budgets(
    sites: Sequence[Site], size: int, blocks: int, effort: str, scope: Scope
) -> dict[Site, Budget]:
    """For the sites that are worth exploring in a function that no profile knows."""
    budgets = {}
    for site in (site for site in sites if not _is_bare(site.slice)):
        piece, budget = site.slice, function_budget(size, len(site.members))
        # What is known of a divide's operands may leave it only a few results to choose from.
        chooses = _chooses(piece) or (piece.facts and any(map(can_trap, piece.roots)))
        if effort == "high":
            budgets[site] = HIGH
        elif scope is Scope.ALL and (chooses or blocks == 1):
            budgets[site] = budget
        elif scope is Scope.ALL or (chooses and (site.loop_depth or scope is Scope.CHOICES)):
            # Half the points outside a loop, and half again without a choice.
            level = function_budget(size).level - (not site.loop_depth) - (not chooses)
            if chooses or Budget(level) >= RIVALS:
                budgets[site] = max(min(Budget(level), RIVALS), QUICK)
    return budgets


def hot_budgets(sites: Sequence[Site], heat: Heat, effort: str) -> dict[Site, Budget]:
    """Two points for each instruction run, in units of a barely hot block's runs."""
    points: Counter[Slice] = Counter()
    for site in sites:
        if not _is_bare(site.slice):
            points[site.slice] += round(2 * len(site.members) * heat.runs[site.block] / heat.least)
    budgets: dict[Slice, Budget] = {}
    for piece, earned in points.most_common():
        is_rich = len(_members(piece)) > 2 or _chooses(piece)
        # The n-th hottest gets no more than an n-th of the function's allowance.
        cap = Budget.of(512 / (len(budgets) + 1))
        if effort == "high":
            budgets[piece] = HIGH
        elif earned >= (10 if is_rich else 60) and cap >= RIVALS:
            budgets[piece] = max(min(Budget.of(earned), cap), RIVALS) if is_rich else RIVALS
    return {site: budgets[site.slice] for site in sites if site.slice in budgets}


def timed_forms(size: int, effort: str) -> int:
    """How many forms are timed in their place, each by compiling a hot function of this size."""
    return min(max(6000 // size, 2), 16) * (8 if effort == "high" else 1)


def edits_across_blocks(size: int, effort: str) -> bool:
    """Whether to look at phis and later uses, which LLVM's own passes have mostly settled."""
    return function_budget(size // 20 if effort == "high" else size) >= THOROUGH


def pays_for_compiling(size: int, instructions_saved: float, effort: str) -> bool:
    return effort == "high" or 250 * instructions_saved >= size - SMALL_FUNCTION


def why_too_large(function: Function) -> str:
    if line_count(function) > MOST_LINES:
        return f"more than {MOST_LINES:,} lines"
    # LLVM's back end can take minutes over one operation on such a type.
    return "an outsized integer or vector type" if has_outsized_type(function) else ""


def _members(piece: Slice) -> list[Term]:
    return [term for term in postorder(piece.roots) if term.args and term not in piece.staying]


def _chooses(piece: Slice) -> bool:
    return any(map(is_choice, postorder(piece.roots)))


def _is_bare(piece: Slice) -> bool:
    """One operation on unrelated inputs has no cheaper form."""
    operands = [arg for term in _members(piece) for arg in term.args]
    unrelated = all(arg.op == "input" for arg in operands) and len(set(operands)) == len(operands)
    return unrelated and not piece.facts
