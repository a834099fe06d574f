"""The variables that stand for a claim's inputs, and what each use of an undef input sees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any, Protocol

from eqsel.ir.meaning.domain import Lane
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.terms import ConstantLane, Term, constant_lanes
from eqsel.verify.smt.formulas import Formulas, Model, Node
from eqsel.verify.verdict import Undecided


class Side(Protocol):
    """The source or the target of a proof, as it runs."""

    @property
    def target(self) -> object:
        """None on the target's own side."""

    def new_choice(self, term: Term, position: Any, bits: int) -> Node: ...
    def pick(self, condition: Node, a: Node, b: Node) -> Node: ...


class Inputs:
    """Each lane is poison or a value. A lane of an input in `undef` may also be a set of values.

    When `partly`, that is any set. The hardest one for the source holds only what the target's
    uses saw, so the source chooses among those. Otherwise it is the set of all values.
    """

    def __init__(self, formulas: Formulas, undef: Collection[Term], partly: bool) -> None:
        self.formulas, self.undef, self.partly = formulas, undef, partly
        self.bound: dict[Term, Value] = {}  # overrides, while an assumption is instantiated
        # The choices by which the source's uses see what the target's saw, one after another.
        self.in_turn: dict[Node, Node] = {}
        self._turns: Counter[tuple[Term, int]] = Counter()
        self._plain: dict[Term, Value] = {}
        self._seen: dict[Term, list[Value]] = {}
        self._is_undef: dict[Term, list[Node]] = {}

    def plain(self, term: Term) -> Value:
        if term not in self._plain:
            new, never = self.formulas.variable, self.formulas.false
            self._plain[term] = [
                Lane(new(type.bits), never if term.detail.noundef else new(0))
                for type in term.type.lane_types
            ]
            if term in self.undef and not self.partly:
                self._is_undef[term] = [new(0) for _ in self._plain[term]]
        return self._plain[term]

    def seen(self, term: Term) -> list[Value]:
        """The values that the target's uses of an input saw, or any one value if it has none."""
        return self._seen.get(term) or [self.plain(term)]

    def undef_lanes(self, term: Term) -> list[Node]:
        """Whether each lane is wholly undef."""
        if term in self.undef and self.partly:
            raise Undecided("a `returned` argument that is partly undef is not modelled")
        never = [self.formulas.false] * len(self.plain(term))
        return self._is_undef.get(term, never)

    def read(self, side: Side, term: Term) -> Value:
        if term in self.bound:
            return self.bound[term]
        if term not in self.undef:
            return self.plain(term)
        value = [
            Lane(self._use(side, term, index, lane.word), lane.poison)
            for index, lane in enumerate(self.plain(term))
        ]
        if not side.target:
            self._seen.setdefault(term, []).append(value)
        return value

    def _use(self, side: Side, term: Term, lane: int, word: Node) -> Node:
        if not self.partly:
            anything = side.new_choice(term, lane, word.bits)
            return side.pick(self._is_undef[term][lane], anything, word)
        if not side.target:
            return side.new_choice(term, lane, word.bits)
        word, *others = [value[lane].word for value in self.seen(term)]
        turn = self._turns[term, lane] % (1 + len(others))
        self._turns[term, lane] += 1
        for number, other in enumerate(others, 1):
            coin = side.new_choice(term, ("use", number), 0)
            self.in_turn[coin] = self.formulas.const(0, number == turn)
            word = side.pick(coin, other, word)
        return word

    def constant(self, term: Term, model: Model) -> Term:
        """The input's value in a model."""
        lanes: list[ConstantLane] = []
        for index, lane in enumerate(self.plain(term)):
            if term in self._is_undef:
                undef, word = bool(model.get(self._is_undef[term][index])), model.get(lane.word, 0)
            else:
                word, *others = [model.get(value[index].word, 0) for value in self.seen(term)]
                undef = any(other != word for other in others)
            lanes.append("poison" if model.get(lane.poison) else "undef" if undef else word)
        return constant_lanes(term.type, lanes)
