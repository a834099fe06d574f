"""Run a program symbolically, with a variable for each free choice and each use of undef."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from eqsel.ir.meaning.domain import Lane
from eqsel.ir.meaning.evaluate import evaluate, lane_refines, step, traps
from eqsel.ir.meaning.lanes import Value
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import ConstantLane, Term, constant_lanes
from eqsel.ir.types import Type
from eqsel.verify.programs import DEFINED, FORBID, MATCH, PROMISE, SETTLING, repeats, subject
from eqsel.verify.smt.choices import FreeValue
from eqsel.verify.smt.formulas import Formulas, Model, Node
from eqsel.verify.smt.symbolic import Symbolic
from eqsel.verify.verdict import Undecided

_MOST_NODES = 200_000
_MOST_REPEATED_STEPS = 2_000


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


class Execution(Symbolic):
    """One side of a proof. A term in `varying` is evaluated afresh for each use."""

    def __init__(
        self,
        formulas: Formulas,
        big_endian: bool,
        varying: Collection[Term],
        inputs: Inputs,
    ) -> None:
        super().__init__(formulas, big_endian)
        self.varying, self.inputs = varying, inputs
        self.values: dict[Term, Value] = {}
        self.choices: list[FreeValue] = []
        self.undefined: list[Node] = []  # each a cause of undefined behaviour
        self.conditions: list[Node] = []  # those that selects test
        self.trapped: dict[Term, Node] = {}  # whether each divide did, when it last ran
        self.relaxations: list[int] = []  # the sets of fast-math flags met
        # Set on the source's side, whose `pinned` terms make the choices that the target's do.
        self.target: Execution | None = None
        self.pinned: Collection[Term] = ()
        self._made: dict[tuple[Term, int], Node] = {}
        self._term: Term
        self._position = self._settling = self._repeated = 0

    def new_choice(self, term: Term, position: Any, bits: int, part: Any = None) -> Node:
        node = self.formulas.variable(bits)
        settled = self._settling > 0 or term.op == "freeze"
        self.choices.append(FreeValue(node, term, position, settled, part))
        return node

    def choose(self, bits: int, part: object = None) -> Node:
        key = term, position = self._term, self._position
        self._position += 1
        if term.op == "const":
            return self.new_choice(term, position, bits)
        owner = self.target if self.target and term in self.pinned else self
        if key not in owner._made:
            owner._made[key] = owner.new_choice(term, position, bits, part)
        return owner._made[key]

    def relax(self, flags: int, type: Type, a: Node) -> Node:
        if flags not in self.relaxations:
            self.relaxations.append(flags)
        if not self.target or self._term in self.pinned:
            return super().relax(flags, type, a)
        # The source may be exact, or take any liberty of the target's that its own flags allow.
        result = a
        for taken in self.target.relaxations:
            if not taken & ~flags:
                coin = self.new_choice(self._term, "relax", 0)
                result = self.pick(coin, super().relax(taken, type, a), result)
        return result

    def run(self, terms: Sequence[Term]) -> None:
        """Evaluate what does not vary among `terms`, which lists operands first."""
        for term in terms:
            if term not in self.varying:
                self.value(term)

    def value(self, term: Term) -> Value:
        """What one use of `term` sees."""
        if term in self.values:
            return self.values[term]
        if len(self.formulas.table) > _MOST_NODES:
            raise Undecided("the code is too large")
        if term not in self.varying:
            self.values[term] = self._evaluate(term)
            return self.values[term]
        self._repeated += 1
        if self._repeated > _MOST_REPEATED_STEPS:
            raise Undecided("undef reaches the result by too many paths")
        return self._evaluate(term)

    def _evaluate(self, term: Term) -> Value:
        if term.op == "input":
            return self.inputs.read(self, term)
        if term.op == "shufflevector" and term in self.varying:
            return self._shuffle(term)
        self._settling += term.op in SETTLING
        operands = [self.value(arg) for arg in term.args]
        if term.op == DEFINED:
            operands.append(self.value(term.args[1]))
        self._settling -= term.op in SETTLING
        if term.op == "freeze" and self.target and term in self.pinned:
            return self.target.value(term)
        if term.op in (DEFINED, FORBID, MATCH, PROMISE):
            return self._check(term, operands)
        self._term, self._position = term, 0
        if term.op == "select" and len(operands[0]) == 1:
            self.conditions.append(self.formulas.is_set(operands[0][0].word))
        if can_trap(term):
            self.trapped[term] = traps(self, term, operands)
            self.undefined.append(self.trapped[term])
        return step(self, term, operands)

    def _shuffle(self, term: Term) -> Value:
        readings = [
            step(self, term, [self.value(arg) for arg in term.args]) for _ in range(repeats(term))
        ]
        seen: Counter[int] = Counter()
        result = []
        for index, lane in enumerate(term.detail):
            result.append(readings[seen[lane]][index])
            seen[lane] += lane >= 0
        return result

    def _check(self, term: Term, operands: Sequence[Value]) -> Value:
        formulas = self.formulas
        if term.op == PROMISE:
            values = {subject(term.type): operands[0]}
            evaluate(self, [term.detail], values)
            return [
                Lane(lane.word, lane.poison | ~formulas.is_set(test.word))
                for lane, test in zip(operands[0], values[term.detail], strict=True)
            ]
        condition = formulas.is_set(operands[0][0].word)
        if term.op == FORBID:
            self.undefined.append(condition)
            return operands[0]
        if term.op == MATCH:
            argument = term.args[2]
            lanes = zip(argument.type.lane_types, operands[2], operands[1], strict=True)
            differences = [
                ~undef & ~lane_refines(self, *lane) | lane[2].poison & ~lane[1].poison
                for undef, lane in zip(self.inputs.undef_lanes(argument), lanes, strict=True)
            ]
            self.undefined.append(condition & formulas.any(differences))
            return operands[0]
        flaws = [
            first.poison | ~formulas.apply("eq", 0, (first.word, second.word))
            for first, second in zip(*operands[1:], strict=True)
        ]
        self.undefined.append(condition & formulas.any(flaws))
        return [Lane(lane.word, formulas.false) for lane in operands[1]]
