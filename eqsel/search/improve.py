"""Replace each operation of a program in turn with the cheapest term that the rows allow.

Only the rows and bits that reach a root count, so an arm is simplified under its condition, and
an operand under its mask, without any rule for either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.search.bank import Bank
from eqsel.search.goals import Goal
from eqsel.search.simulation import Simulation, is_simulated, observed
from eqsel.search.solver import MOST_OPERATIONS, Solver

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover

Program = tuple[Term, ...]

_MOST_TARGETS, _MOST_PROOFS, _MOST_RIVALS = 24, 40, 4
_LEAST_ROWS = 8


def improve(piece: Slice, start: Program, prover: Prover) -> list[Program]:
    """Programs that are proved to refine `start` whenever its inputs are defined."""
    with np.errstate(all="ignore"):
        return _Improver(piece, start, prover).run() if observed(start) else []


class _Improver:
    def __init__(self, piece: Slice, start: Program, prover: Prover) -> None:
        self.piece, self.program, self.prover = piece, start, prover
        self.simulation = Simulation(start, piece.staying, piece.facts)
        self.free = set(postorder(piece.staying))
        self.found: list[Program] = []
        self.proofs = 0

    def run(self) -> list[Program]:
        if self.simulation.count < _LEAST_ROWS:
            return []
        self.bank = Bank(self.simulation, [*self.program, *self.piece.staying])
        done: set[Term] = set()
        while len(done) < _MOST_TARGETS and self.proofs < _MOST_PROOFS:
            order = [*self.program, *reversed(postorder(self.program))]
            target = next(
                (t for t in order if is_simulated(t) and t not in done and t not in self.free), None
            )
            if target is None:
                break
            done.add(target)
            self._replace(target, done)
        return self.found

    def _size(self, program: Sequence[Term]) -> tuple[int, int]:
        """Operations to pay for, then how much each root depends on."""
        paid = sum(bool(term.args) and term not in self.free for term in postorder(program))
        return paid, sum(bool(term.args) for root in program for term in postorder([root]))

    def _replace(self, target: Term, done: set[Term]) -> None:
        program = self.program
        rest = substitute(program, {target: variable("", target.type)})
        alive = self.free | set(postorder(rest))
        budget = sum(bool(term.args) and term not in alive for term in postorder([target]))
        budget, is_root = min(budget, MOST_OPERATIONS), target in program
        solver = Solver(self.simulation, self.bank, alive, target, budget)
        for _ in range(3):
            care, mask = self.simulation.care(observed(program), target)
            goal = Goal(target.type, self.simulation.word(target), care, mask)
            options = {
                tuple(substitute(program, {target: term})): term
                for term in solver.solve(goal, budget, 2)
            }
            count, proved = self.simulation.count, []
            for option in sorted(options, key=self._size)[: 2 * _MOST_RIVALS]:
                gains = self._size(option) < self._size(program)
                if (gains or is_root) and len(proved) < _MOST_RIVALS and self._holds(option):
                    proved.append(option)
            self.found += proved
            if proved and self._size(proved[0]) < self._size(program):
                self.program = proved[0]
                done.add(options[proved[0]])
            if proved or self.simulation.count == count:
                return

    def _holds(self, option: Program) -> bool:
        if self.proofs >= _MOST_PROOFS or not self.simulation.agree(self.program, option):
            return False
        everything = [*self.program, *option, *self.piece.facts]
        defined = {
            term: variable(term.detail.name, term.type, True) for term in inputs_of(everything)
        }
        terms, count = substitute(everything, defined), len(option)
        for index, (old, new) in enumerate(
            zip(terms[:count], terms[count : 2 * count], strict=True)
        ):
            self.proofs += old is not new
            verdict = self.prover.refines(
                old, new, terms[2 * count :], executed=terms[:index], effort=0.25
            )
            if verdict.counterexample:
                self.simulation.learn(
                    {term: verdict.counterexample.get(twin) for term, twin in defined.items()}
                )  # type: ignore[misc]
            if not verdict.proved:
                self.proofs += 4 * (verdict.status == "undecided")
                return False
        return True
