"""Go through the source's paths, and split each until the target's course on it is plain."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

from eqsel.ir.terms import FALSE, TRUE, Term
from eqsel.ir.text.module import Instruction, Module
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Code, Fragment, Surroundings, set_markers_aside
from eqsel.verify.traces.path import Impossible, Path, open_conditions, truth
from eqsel.verify.traces.run import Mismatch
from eqsel.verify.traces.source import SourceRun
from eqsel.verify.traces.target import Fork, TargetRun
from eqsel.verify.traces.values import ValueProofs
from eqsel.verify.verdict import PROVED, Undecided, Verdict

_MOST_CASES = 1024
_MOST_FORKS = 24  # on one path
_MOST_ASKED = 4  # conditions that the solver may settle for one mismatch


@dataclass(frozen=True)
class _Case:
    decisions: tuple[bool, ...] = ()  # at the source's branches
    barriers: int = 0  # that the source passes
    forks: tuple[tuple[Term, bool], ...] = ()


def compare_traces(
    prover: Prover, source: Code, target: Code, around: Surroundings, effort: float = 1
) -> Verdict:
    set_markers_aside(source, target, around.unmarked)
    try:
        return _Search(prover, source, target, around).run(effort)
    except Undecided as limit:
        return Verdict("undecided", str(limit))
    except RecursionError:
        return Verdict("undecided", "a value is computed by too long a chain")


class _Search:
    def __init__(self, prover: Prover, source: Code, target: Code, around: Surroundings) -> None:
        self.prover, self.source, self.target, self.around = prover, source, target, around
        self.copies: dict[object, object] = {}
        self.cases = [_Case()]

    def run(self, effort: float) -> Verdict:
        for _ in range(_MOST_CASES):
            try:
                self._check(self.cases.pop(), effort)
            except Impossible:
                pass
            except Mismatch as mismatch:
                return Verdict("refuted" if mismatch.is_certain else "undecided", str(mismatch))
            if not self.cases:
                return PROVED
        raise Undecided(f"there are more than {_MOST_CASES} paths")

    def _check(self, case: _Case, effort: float) -> None:
        path = Path(self.source.module.big_endian)
        source = SourceRun(self.source, self.around, path)
        try:
            source.follow(case.decisions, case.barriers)
        finally:
            taken = tuple(source.decisions)
            for index in range(len(case.decisions), len(taken)):
                self.cases.append(_Case((*taken[:index], False), case.barriers))
        if source.ends_at_barrier and not case.forks:
            self.cases.append(_Case(taken, case.barriers + 1))
        for condition, outcome in case.forks:
            path.assume(condition, outcome)
        source.settle()
        values = ValueProofs(self.prover, path, self.copies, effort)
        try:
            TargetRun(self.target, source, values).check()
            return
        except Fork as fork:
            forks = [(fork.condition, False), (fork.condition, True)]
        except Mismatch as mismatch:
            if not (forks := self._explain(mismatch, path, values)):
                raise
        if len(case.forks) >= _MOST_FORKS:
            raise Undecided("too many conditions are open on one path")
        self.cases += [replace(case, decisions=taken, forks=(*case.forks, each)) for each in forks]

    def _explain(
        self, mismatch: Mismatch, path: Path, values: ValueProofs
    ) -> list[tuple[Term, bool]]:
        """The cases in which to look again."""
        conditions = [each for each in open_conditions(mismatch.terms) if each not in path.known]
        for condition in filter(path.is_defined, conditions):
            return [(condition, False), (condition, True)]
        feasible = values.solve(TRUE, FALSE)
        if feasible.proved:
            raise Impossible
        mismatch.is_certain &= feasible.status == "refuted"
        for condition in conditions[:_MOST_ASKED]:
            for outcome in (True, False):
                if values.solve(truth(outcome), condition).proved:
                    return [(condition, outcome)]
        return []


def prove_region(
    prover: Prover,
    module: Module,
    source: Fragment,
    target: Fragment,
    *,
    slots: Mapping[str, tuple[int, int]],
    is_readable: Callable[[str, int, int], bool],
    outer: Callable[[str], Instruction | None],
    is_defined: Callable[[str], bool],
    unmarked: Container[str] = (),
) -> Verdict:
    """Whether `target` leaves by the same exit as `source`, with its values and its stores.

    A name that a fragment does not define is an input: `outer` gives its instruction, and it may
    be poison or undef unless `is_defined`. `is_readable(pointer, size, align)` is asked of inputs
    and globals, for the entry. `slots` has the size and alignment of each alloca whose contents
    nothing else observes.

    "refuted" says that the traces differ, taking loaded values and computed addresses as unknowns.
    """
    around = Surroundings(is_readable, outer, is_defined, unmarked)
    return compare_traces(prover, Code(module, source, slots), Code(module, target, slots), around)
