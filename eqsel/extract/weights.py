"""What each operation of a slice's replacement costs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Slice, without_flags
from eqsel.ir.terms import Term, compare, postorder
from eqsel.targets.model import CpuModel

# Tie-breaks, each too small to outweigh the one before: fewer IR instructions, canonical forms,
# and then leaving the program as it is.
_INSTRUCTION, _UNUSUAL, _NEW = 0.02, 0.002, 0.0001


def _is_unusual(term: Term) -> bool:
    """Whether LLVM would spell this differently."""
    op, args = term.op, term.args
    if op == "select":
        return args[0] in args[1:] or (
            term.type.is_bool and args[0].type is term.type and "const" in (args[1].op, args[2].op)
        )
    if op == "icmp":
        return args[1].op == "const" and term.detail & 7 in (F.LESS | F.EQUAL, F.GREATER | F.EQUAL)
    return op == "sub" and args[1].op == "const"


def _turned(term: Term) -> Term | None:
    if term.op in F.PREDICATES:
        return compare(term.op, F.swapped(term.detail), *term.args[::-1], flags=term.flags)
    return term.with_args(term.args[::-1]) if OPERATORS[term.op].commutative else None


class Weights:
    def __init__(self, piece: Slice, model: CpuModel, objective: str) -> None:
        self.model, self.objective = model, objective
        # The back end merges two instructions that differ only in flags.
        self.free = frozenset(postorder([*piece.staying, *without_flags(piece.staying)]))
        self.existing = (
            frozenset(postorder([*piece.roots, *without_flags(piece.roots)])) | self.free
        )
        self._spellings = {
            turned: term
            for term in postorder([*piece.roots, *without_flags(piece.roots)])
            if term.args and (turned := _turned(term)) and turned not in self.existing
        }
        self._weights: dict[Term, float] = dict.fromkeys(self.free, 0.0)

    def spelled(self, term: Term) -> Term:
        """With operands in the order that the program has, or else with a constant last."""
        if term in self._spellings:
            return self._spellings[term]
        if len(term.args) == 2 and term.args[0].op == "const" and term not in self.existing:
            return _turned(term) or term
        return term

    def of(self, term: Term) -> float:
        weight = self._weights.get(term)
        if weight is None:
            weight = 0.0
            if term.args:
                weight = self.model.weigh(self.model.price(term), self.objective) + _INSTRUCTION
                weight += _UNUSUAL * _is_unusual(term) + _NEW * (term not in self.existing)
            self._weights[term] = weight
        return weight

    def as_root(self, term: Term) -> float:
        """What it costs on top to have the value in a register."""
        if self.model.is_canonical or term in self.free:
            return 0.0
        return self.model.weigh(self.model.prices.in_register(term), self.objective)

    def total(self, roots: Sequence[Term]) -> float:
        """Shared work counts once."""
        return self.sum(postorder(roots)) + sum(map(self.as_root, dict.fromkeys(roots)))

    def sum(self, terms: Iterable[Term]) -> float:
        # Rounded, so that the order of a set cannot decide a tie.
        return round(sum(map(self.of, terms)), 7)
