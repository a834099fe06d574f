"""Replace each operation of a program in turn with the cheapest term that the rows allow.

Only the rows and bits that reach a root count, so an arm is simplified under its condition, and
an operand under its mask, without any rule for either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from eqsel.ir.operators import can_trap
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.search.bank import Bank
from eqsel.search.goals import Goal
from eqsel.search.simulation import Simulation, is_simulated, observed
from eqsel.search.solver import MOST_OPERATIONS, Solver
from eqsel.search.special_cases import unguarded

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover

Program = tuple[Term, ...]

_MOST_TARGETS, _MOST_PROOFS, _MOST_RIVALS = 9, 24, 5  # targets beyond the roots
_MOST_ROOMY_GOALS, _LEAST_ROWS = 1, 8


def improve(piece: Slice, start: Program, prover: Prover) -> list[Program]:
    """Programs that refine the slice on every test row. The first was reached by proved steps."""
    with np.errstate(all="ignore"):
        return _Improver(piece, start, prover).run() if observed(start) else []


def _effort(term: Term) -> int:
    return 3 if can_trap(term) else 1


class _Improver:
    def __init__(self, piece: Slice, start: Program, prover: Prover) -> None:
        self.piece, self.program, self.prover = piece, start, prover
        self.simulation = Simulation(piece, start)
        self.free = set(postorder(piece.staying))
        self.found: list[Program] = []
        self.proofs = self.roomy_goals = 0

    def run(self) -> list[Program]:
        if self.simulation.count < _LEAST_ROWS:
            return []
        self._drop_special_case()
        self.bank = Bank(self.simulation, [*self.program, *self.piece.staying, *self.piece.facts])
        done: set[Term] = set()
        while len(done) < _MOST_TARGETS + len(self.program) and self.proofs < _MOST_PROOFS:
            order = [*self.program, *reversed(postorder(self.program))]
            target = next(
                (t for t in order if is_simulated(t) and t not in done and t not in self.free), None
            )
            if target is None:
                break
            done.add(target)
            self._replace(target, done)
        return [self.program, *self.found]

    def _drop_special_case(self) -> None:
        """Only an arm that had to change is tried here, since any other is a block."""
        for select, arm, option in unguarded(self.program, postorder(self.program)):
            is_new = arm not in select.args and all(map(is_simulated, (select, arm)))
            if (
                is_new
                and self.simulation.covers(option)
                and self.simulation.agrees(option)
                and self._holds(option)
            ):
                self.found.append(option)
                if self._size(option) < self._size(self.program):
                    self.program = option
                return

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
        self.roomy_goals += budget > 2
        depth = 2 if self.roomy_goals <= _MOST_ROOMY_GOALS else 0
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
            self.found += likely[: _MOST_RIVALS if is_root else 1]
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
            self.proofs += 1
            executed = terms[: count if self.piece.runs_to_its_end else index]
            verdict = self.prover.refines(
                old, new, terms[2 * count :], executed=executed, effort=0.15
            )
            if found := verdict.counterexample:
                self.simulation.learn(
                    {t: found[twin] for t, twin in defined.items() if twin in found}
                )
            if not verdict.proved:
                self.proofs += _MOST_PROOFS * (verdict.status == "undecided")
                return False
        return True
