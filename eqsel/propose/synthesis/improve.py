"""Replace each operation of a program in turn with the cheapest term that the rows allow.

Only the rows and bits that reach a root count, so an arm is simplified under its condition, and
an operand under its mask, without any rule for either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from eqsel.ir.operators import can_trap
from eqsel.ir.slices import Program, Slice
from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.propose.synthesis.bank import Bank, Goal
from eqsel.propose.synthesis.simulation import Simulation, is_simulated, observed
from eqsel.propose.synthesis.solver import MOST_OPERATIONS, Solver

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover


_PROOFS_FOR_A_TARGET, _LEAST_ROWS = 3, 8


def improve(piece: Slice, start: Program, prover: Prover, breadth: int = 10) -> list[Program]:
    """Programs that refine the slice on every test row. The first was reached by proved steps.

    About `breadth` operations are looked at.
    """
    with np.errstate(all="ignore"):
        return _Improver(piece, start, prover, breadth).run() if observed(start) else []


def _effort(term: Term) -> int:
    return 3 if can_trap(term) else 1


class _Improver:
    def __init__(self, piece: Slice, start: Program, prover: Prover, breadth: int) -> None:
        self.piece, self.program, self.prover = piece, start, prover
        self.simulation = Simulation(piece, start)
        self.free = set(postorder(piece.staying))
        self.found: list[Program] = []
        self.breadth, self.roomy_goals = breadth, breadth // 9
        self.proofs = _PROOFS_FOR_A_TARGET * (breadth - 2)  # that are left

    def run(self) -> list[Program]:
        if self.simulation.count < _LEAST_ROWS:
            return []
        self.bank = Bank(self.simulation, [*self.program, *self.piece.staying, *self.piece.facts])
        done: set[Term] = set()
        while len(done) < self.breadth + len(self.program) - 1 and self.proofs > 0:
            order = [*self.program, *reversed(postorder(self.program))]
            target = next(
                (t for t in order if is_simulated(t) and t not in done and t not in self.free), None
            )
            if target is None:
                break
            done.add(target)
            self._replace(target, done)
        return [self.program, *self.found]

    def _size(self, program: Sequence[Term]) -> tuple[int, int]:
        """Operations to pay for, then how much each root depends on."""
        paid = sum(_effort(t) for t in postorder(program) if t.args and t not in self.free)
        return paid, sum(bool(term.args) for root in program for term in postorder([root]))

    def _replace(self, target: Term, done: set[Term]) -> None:
        program = self.program
        rest = substitute(program, {target: variable("", target.type)})
        alive = self.free | set(postorder(rest))
        paid = [term for term in postorder([target]) if term.args and term not in alive]
        budget = sum(map(_effort, paid))
        budget, is_root = min(budget, MOST_OPERATIONS), target in program
        solver = Solver(self.simulation, self.bank, alive, target, budget)
        # Most of the time goes to goals with room for several operations.
        self.roomy_goals -= budget > 2
        depth = 2 if self.roomy_goals >= 0 else 0
        for _ in range(3):
            care, mask = self.simulation.care(program, target)
            goal = Goal(target.type, self.simulation.word(target), care, mask)
            options = {
                tuple(substitute(program, {target: term})): term
                for term in solver.solve(goal, budget, depth)
            }
            likely = [p for p in sorted(options, key=self._size) if self.simulation.agrees(p)]
            size, count = self._size(program), self.simulation.count
            best = likely[0] if likely and self._size(likely[0]) < size else None
            holds = best is not None and self._holds(best)
            if self.simulation.count > count:
                continue  # the counterexample is a row now, so look again
            self.found += likely[: self.breadth // 2 if is_root else 1]
            if best and holds:
                self.program = best
                done.add(options[best])
            return

    def _holds(self, option: Program) -> bool:
        everything = [*self.piece.roots, *option, *self.piece.facts]
        defined = {t: variable(t.detail.name, t.type, True) for t in inputs_of(everything)}
        terms, count = substitute(everything, defined), len(option)
        for index, (old, new) in enumerate(
            zip(terms[:count], terms[count : 2 * count], strict=True)
        ):
            if option[index] is self.program[index]:
                continue
            self.proofs -= 1
            executed = terms[: count if self.piece.runs_to_its_end else index]
            verdict = self.prover.refines(
                old, new, terms[2 * count :], executed=executed, effort=0.15
            )
            if found := verdict.counterexample:
                self.simulation.learn(
                    {t: found[twin] for t, twin in defined.items() if twin in found}
                )
            if not verdict.proved:
                self.proofs = 0 if verdict.status == "undecided" else self.proofs
                return False
        return True
