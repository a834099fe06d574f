"""The engines that one run over a module uses, each started only when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from eqsel.egraph.loader import Problem
from eqsel.egraph.regions import RegionGraph, RegionProblem, saturate_region
from eqsel.egraph.rulebook import Rulebook
from eqsel.egraph.saturate import Engine
from eqsel.egraph.snapshot import Snapshot
from eqsel.extract.greedy import Greedy, extract
from eqsel.extract.weights import Weights
from eqsel.ir.slices import Program, Slice
from eqsel.options import Options
from eqsel.rewrite.budget import HIGH, SEARCH
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover


class Store(Protocol):
    """Where results can be kept from one run to the next."""

    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, content: bytes) -> None: ...


@lru_cache(maxsize=2)
def _engine(rulebook: Rulebook) -> Engine:
    return Engine(rulebook.rules)


class Tools:
    store: Store | None = None  # for the candidates of each slice
    explorer: Callable[[Sequence[Any]], None] | None = None  # that takes the place of `explore`

    def __init__(self, rulebook: Rulebook, options: Options, big_endian: bool = False) -> None:
        self.rulebook, self.options, self.big_endian = rulebook, options, big_endian
        self._searches: dict[tuple[Slice, Program], list[Program]] = {}

    @cached_property
    def engine(self) -> Engine:
        return _engine(self.rulebook)

    @cached_property
    def prover(self) -> Prover:
        from eqsel.verify.prover import Prover

        return Prover(self.big_endian)

    def saturate(self, problems: Iterable[Problem]) -> dict[Problem, Snapshot]:
        """Equal problems are saturated once, whichever CPUs they are wanted for."""
        distinct = list(dict.fromkeys(problems))
        if not distinct:
            return {}
        snapshots = self.engine.saturate(distinct)
        return dict(zip(distinct, snapshots, strict=True))

    def saturate_region(self, problem: RegionProblem) -> RegionGraph:
        return saturate_region(problem)

    def weights(self, piece: Slice, model: CpuModel, objective: str) -> Weights:
        """The prices by which a slice's forms are extracted and ranked."""
        return Weights(piece, model, objective)

    def extract(self, greedy: Greedy, spellings: Sequence[Program]) -> list[Program]:
        """The cheapest programs of a saturated slice, under the weights that `greedy` has."""
        best = extract(greedy, spellings)
        if self.options.extractor != "ilp":
            return [best]
        from eqsel.extract.ilp.exact import extract_exactly

        return [best, extract_exactly(greedy, spellings, best)]

    def search(self, piece: Slice, start: Program) -> list[Program]:
        if (piece, start) not in self._searches:
            from eqsel.propose.synthesis.improve import improve

            budget = HIGH if self.options.effort == "high" else SEARCH
            self._searches[piece, start] = improve(piece, start, self.prover, budget.breadth)
        return self._searches[piece, start]
