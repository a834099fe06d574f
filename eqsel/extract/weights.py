"""What a slice's replacement costs, and the weights by which extraction guesses at that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS, commuted
from eqsel.ir.slices import Slice, sheds_its_cast, without_flags
from eqsel.ir.terms import Term, inputs_of, postorder
from eqsel.targets.model import CANONICAL, CpuModel

# Tie-breaks, each too small to outweigh the one before: fewer IR instructions, canonical forms,
# and then leaving the program as it is.
_INSTRUCTION, _UNUSUAL, _NEW = 0.02, 0.002, 0.0001
_RELUCTANCE = 1.25


def _oddness(term: Term) -> int:
    """How far this is from the way LLVM would write it."""
    op, args = term.op, term.args
    if op == "select":
        is_logical = term.type is args[0].type and "const" in (args[1].op, args[2].op)
        return 2 if args[0] in args[1:] else int(is_logical)
    if OPERATORS[op].traps or op in ("fdiv", "frem"):
        return 4
    if op == "icmp" and args[0].op == "xor" and args[0].args[1].op == "const":
        return 1
    is_loose = op == "icmp" and term.detail & 7 in (F.LESS | F.EQUAL, F.GREATER | F.EQUAL)
    return int((is_loose or op == "sub") and args[1].op == "const")


class Weights:
    is_the_models = True  # and not a user's, which may overrule the model

    def __init__(self, piece: Slice, model: CpuModel, objective: str) -> None:
        self.slice, self.model, self.objective = piece, model, objective
        # The back end merges two instructions that differ only in flags.
        self.free = frozenset(postorder([*piece.staying, *without_flags(piece.staying)]))
        self.existing = (
            frozenset(postorder([*piece.roots, *without_flags(piece.roots)])) | self.free
        )
        self._spellings = {
            turned: term
            for term in self.existing
            if term.args and (turned := commuted(term)) and turned not in self.existing
        }
        self._places = {term: place for place, term in enumerate(inputs_of(piece.roots))}
        self._guesses: dict[tuple[Term, ...], float] = {}
        self._totals: dict[tuple[Term, ...], float] = {}
        self._weights: dict[Term, float] = dict.fromkeys(self.free, 0.0)

    def spelled(self, term: Term) -> Term:
        """With operands in the order that the program has, or else with a constant last."""
        if term in self._spellings or len(term.args) != 2 or term in self.existing:
            return self._spellings.get(term, term)
        # Which operand comes first decides which register is overwritten, and which is tested.
        places = [self._places.get(arg) for arg in term.args]
        if places[0] is not None and places[1] is not None:
            return (commuted(term) or term) if places[0] > places[1] else term
        first, second = ((arg.op == "const", arg.rank) for arg in term.args)
        return (commuted(term) or term) if first > second else term

    def _tie_break(self, term: Term) -> float:
        return _INSTRUCTION + _UNUSUAL * _oddness(term) + _NEW * (term not in self.existing)

    def price(self, term: Term) -> float:
        return self.model.weigh(self.model.price(term), self.objective)

    def of(self, term: Term) -> float:
        """One operation's share of a `guess`."""
        weight = self._weights.get(term)
        if weight is None:
            weight = self.price(term) + self._tie_break(term) if term.args else 0.0
            self._weights[term] = weight
        return weight

    def as_root(self, term: Term) -> float:
        """What it costs on top to have the value in a register."""
        if sheds_its_cast(self.slice, term):
            return -self.of(term)
        if self.model.is_canonical or term in self.free:
            return 0.0
        return self.model.weigh(self.model.prices.in_register(term), self.objective)

    def guess(self, roots: Sequence[Term]) -> float:
        """The sum of the weights, as if no two operations overlapped. Shared work counts once."""
        key = tuple(roots)
        if key not in self._guesses:
            registers = sum(map(self.as_root, dict.fromkeys(roots)))
            self._guesses[key] = round(self.sum(postorder(roots)) + registers, 7)
        return self._guesses[key]

    def cost(self, roots: Sequence[Term]) -> float:
        """The model's cost of what the function would not compute anyway."""
        needed = (root.args[0] if sheds_its_cast(self.slice, root) else root for root in roots)
        return self.model.cost(needed, self.objective, self.free)

    def total(self, roots: Sequence[Term]) -> float:
        """The cost, with its ties broken."""
        if self.model.is_canonical:  # instructions do add up
            return self.guess(roots)
        key = tuple(roots)
        if key not in self._totals:
            paid = (term for term in postorder(roots) if term.args and term not in self.free)
            self._totals[key] = round(self.cost(roots) + sum(map(self._tie_break, paid)), 7)
        return self._totals[key]

    def bulk(self, roots: Sequence[Term]) -> tuple[float, ...]:
        """The cost, operations, selects and uses of values. A respelling lowers none."""
        paid = [term for term in postorder(roots) if term.args and term not in self.free]
        selects = sum(term.op == "select" for term in paid)
        uses = sum(arg.op != "const" for term in paid for arg in term.args)
        return round(self.cost(roots), 7), len(paid), selects, uses

    def order(self, roots: Sequence[Term]) -> tuple[float, ...]:
        """A sort key in which no tie depends on the order that egglog happened to use."""
        return self.total(roots), *(root.rank for root in roots)

    def sum(self, terms: Iterable[Term]) -> float:
        # Rounded, so that the order of a set cannot decide a tie.
        return round(sum(map(self.of, terms)), 7)


class WithoutSelects(Weights):
    """Counts IR instructions, but would rather compute than choose."""

    def __init__(self, piece: Slice) -> None:
        super().__init__(piece, CANONICAL, "size")

    def of(self, term: Term) -> float:
        chooses = term.op in ("select", "icmp") and term not in self.free
        return super().of(term) + _RELUCTANCE * chooses
