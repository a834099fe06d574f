"""A region: blocks with one entry and no cycle, as code and as the paths through it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.instructions import Operand
from eqsel.ir.regions.forms import negated, select
from eqsel.ir.terms import FALSE, TRUE, Term, compare, negation, postorder, reachable
from eqsel.ir.text.module import Instruction

_LOGIC = ("select", "xor")


class Outline(NamedTuple):
    """Where a region stands. It begins with `taken`, and the terminator of `head`."""

    head: str
    taken: tuple[Instruction, ...]  # instructions of `head` that serve the region alone
    blocks: tuple[str, ...]  # the others, each after its predecessors


@dataclass(frozen=True, eq=False)
class Path:
    count: float
    answers: dict[Term, bool] = field(default_factory=dict)  # to the tests on it
    # For each of those tests: the jump that it was, and how often that is mispredicted here.
    surprises: dict[Term, tuple[str, float]] = field(default_factory=dict)
    work: frozenset[str] = frozenset()  # the instructions that compute its values
    # For two operands that are compared twice: how often a jump on their tie would be mispredicted.
    ties: dict[frozenset[Term], float] = field(default_factory=dict)

    def answer(self, condition: Term) -> bool | None:
        """None where it depends on a test that the path does not make."""
        if condition not in self._answered:
            self._answered[condition] = self._answer(condition)
        return self._answered[condition]

    @cached_property
    def _answered(self) -> dict[Term, bool | None]:
        return {}

    def _answer(self, condition: Term) -> bool | None:
        if condition in self.answers:
            return self.answers[condition]
        if condition.op == "const":
            return None if condition.splat is None else bool(condition.splat)
        if inner := negated(condition):
            answer = self.answer(inner)
            return None if answer is None else not answer
        if condition.op == "select" and (answer := self.answer(condition.args[0])) is not None:
            return self.answer(condition.args[2 - answer])
        return None

    def jumps(self, condition: Term) -> dict[str, float]:
        """The source's jumps that decide `condition`, with how often each is mispredicted."""

        def parts(term: Term) -> tuple[Term, ...]:
            return term.args if term.op in ("select", "xor") and term not in self.surprises else ()

        tests = reachable(condition, parts)
        return dict(self.surprises[test] for test in tests if test in self.surprises)

    def surprise(self, condition: Term) -> float:
        """At most how often a jump on `condition` is mispredicted: when any of its tests is."""
        if self.ties and (tie := tie_of(as_one_compare(condition))) in self.ties:
            return self.ties[tie]
        return min(1.0, sum(self.jumps(condition).values()))

    @property
    def is_tied(self) -> bool:
        """Whether it has found two operands equal, which another path finds less or greater."""
        held = [test if answer else negation(test) for test, answer in self.answers.items()]
        both = (as_one_compare(select(a, b, FALSE)) for a, b in pairwise(held))
        return any(tie_of(test) and test and test.detail == F.EQUAL for test in both)


@dataclass(eq=False)
class Region:
    outline: Outline
    code: Term
    paths: list[Path]
    # What the source hands over on each edge out: the target's phi operands, then `live`.
    exits: dict[tuple[str, str], list[Operand]]
    live: dict[str, list[Operand]]  # the region's own values that are used from each target on
    reach: dict[str, set[str]]  # for each of those, the blocks at whose start it is live
    names: set[str]  # of all its values
    aligns: dict[Term, int]  # the least that any access claims of each address
    pointers: dict[Term, list[tuple[str, int, int]]]  # each load's operand, size and alignment
    defined: set[Term]  # conditions that no branch tested, and that one now may
    counts: dict[Term, float]  # how often each piece of code runs, other than on a tie
    computed: dict[Term, str]  # the source's name for each value that it computes
    dead_ends: set[str]  # `unreachable` defaults, which the code leaves out
    markers: list[Instruction]  # that emit no code and must stay; they go first
    unmarked: set[str]  # allocas that lose every lifetime marker


def as_one_compare(condition: Term) -> Term | None:
    if condition.op not in _LOGIC or not condition.type.is_bool:
        return None
    terms = reachable(condition, lambda term: term.args if term.op in _LOGIC else ())
    tests = [term for term in terms if term.op not in _LOGIC and term not in (TRUE, FALSE)]
    if not tests or (op := tests[0].op) not in F.PREDICATES:
        return None
    if any(test.op != op or {*test.args} != {*tests[0].args} for test in tests):
        return None
    ordered = {test.detail & F.SIGNED for test in tests if test.detail not in F.EQUALITIES}
    if op == "icmp" and len(ordered) > 1:
        return None
    every = F.inverse(op, 0)
    outcomes = {TRUE: every, FALSE: 0}
    for test in tests:
        outcomes[test] = (
            test.detail if test.args == tests[0].args else F.swapped(test.detail)
        ) & every
    for term in postorder([condition]):
        if term in terms and term.op in _LOGIC:
            first, second, *last = (outcomes[arg] for arg in term.args)
            outcomes[term] = first & second | ~first & last[0] if last else first ^ second
    if (predicate := outcomes[condition]) in (0, every):
        return None
    if op == "icmp" and predicate not in F.EQUALITIES:
        predicate |= max(ordered)
    return compare(op, predicate, tests[0].args[0], tests[0].args[1])


def tie_of(test: Term | None) -> frozenset[Term] | None:
    """The operands, if `test` asks only whether two integers are equal."""
    is_tie = test and test.op == "icmp" and test.detail in F.EQUALITIES
    return frozenset(test.args) if test and is_tie else None
