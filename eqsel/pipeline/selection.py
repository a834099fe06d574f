"""Let the back end rank each slice's candidates, prove the best, and keep no change that loses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eqsel.extract.greedy import Program
from eqsel.ir.module import Function, Module
from eqsel.ir.slices import SMALL_FUNCTION, Site
from eqsel.lower.rewrite import Edit, rewritten
from eqsel.pipeline.explore import Exploration
from eqsel.pipeline.repair import Repairer, with_old_flags
from eqsel.pipeline.results import FunctionResult
from eqsel.pipeline.tools import Tools
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

_MOST_PROOF_ATTEMPTS = 5
_MOST_SUBSETS = 4


@dataclass(eq=False)
class Work:
    """One function on its way through the pipeline."""

    function: Function
    result: FunctionResult
    model: CpuModel
    objective: str
    size: int
    sites: list[tuple[Site, Exploration]] = field(default_factory=list)

    @property
    def is_small(self) -> bool:
        """Small functions are compiled whole for each candidate; in others, only the slice is."""
        return self.size <= SMALL_FUNCTION


@dataclass(eq=False)
class Contest:
    """The candidates for one site, best first."""

    work: Work
    site: Site
    exploration: Exploration
    candidates: list[Program]
    verdicts: dict[Program, str] = field(default_factory=dict)  # why each was or was not taken
    is_proved: bool = False


def count_instructions(function: Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def _machine_rank(code: Measurement, objective: str) -> tuple[float, ...]:
    if objective == "latency":
        return code.cycles, code.instructions
    if objective == "size":
        return code.instructions, code.cycles
    return code.divides, code.instructions + 0.15 * code.cycles


class Selector:
    def __init__(self, module: Module, tools: Tools) -> None:
        self.module, self.tools = module, tools
        self.contests: list[Contest] = []
        self._checks = tools.options.backend_check
        self._code: dict[object, Measurement | None] = {}
        self._proved: dict[tuple[Exploration, Program], Program | None] = {}

    def winners(self, works: Sequence[Work]) -> dict[Work, list[Edit]]:
        """For each site, the best candidate that is proved and no worse by itself."""
        listed: dict[Exploration, list[Program]] = {}
        for work in works:
            for site, exploration in work.sites:
                if exploration not in listed:
                    listed[exploration] = exploration.candidates()
                if listed[exploration]:
                    self.contests.append(Contest(work, site, exploration, listed[exploration]))
        self._rank(self.contests)
        for contest in self.contests:
            contest.work.result.no_gain += not contest.candidates and self._looked_cheaper(contest)
            self._prove(contest)
        self._rank(self.contests)
        edits: dict[Work, list[Edit]] = {}
        for contest in self.contests:
            if contest.candidates:
                program = contest.candidates[0]
                contest.verdicts[program] = "chosen"
                repairer = Repairer(self.tools.prover, contest.site.slice)
                edits.setdefault(contest.work, []).append(
                    (contest.site, repairer.with_flags_that_hold(program))
                )
        return edits

    @staticmethod
    def _looked_cheaper(contest: Contest) -> bool:
        weights = contest.exploration.weights
        return any(
            weights.total(p) < weights.total(contest.site.slice.roots) for p in contest.verdicts
        )

    def _prove(self, contest: Contest) -> None:
        """Keep the first candidate that is proved as it stands, and repaired ones before it."""
        piece, proved = contest.site.slice, []
        for candidate in contest.candidates[:_MOST_PROOF_ATTEMPTS]:
            key = (contest.exploration, candidate)
            if key not in self._proved:
                self._proved[key] = Repairer(self.tools.prover, piece).prove(candidate)
            if (program := self._proved[key]) is None:
                contest.verdicts[candidate] = "not proved"
                continue
            proved.append(program)
            if program in (candidate, with_old_flags(piece, candidate)):
                break
            contest.verdicts[candidate] = "repaired"
        contest.work.result.unproved += bool(contest.candidates) and not proved
        contest.candidates, contest.is_proved = proved, True

    def _rank(self, contests: Sequence[Contest]) -> None:
        """Drop the candidates that do not beat the slice as it is, and sort the others."""
        contests = [contest for contest in contests if contest.candidates]
        self._measure(
            (contest.work, contest.site, self._as_written(contest, program))
            for contest in contests
            for program in (contest.site.slice.roots, *contest.candidates)
        )
        for contest in contests:
            ranks = {program: self._rank_of(contest, program) for program in contest.candidates}
            contest.candidates = sorted(
                (p for p in ranks if ranks[p]), key=lambda p: ranks[p] or ()
            )

    @staticmethod
    def _as_written(contest: Contest, program: Program) -> Program:
        return program if contest.is_proved else with_old_flags(contest.site.slice, program)

    def _rank_of(self, contest: Contest, program: Program) -> tuple[float, ...] | None:
        from eqsel.backend.measure import judge

        work, site, views = contest.work, contest.site, contest.exploration.views
        before, after = (
            self._code.get(self._key(work, site, each))
            for each in (site.slice.roots, self._as_written(contest, program))
        )
        if before is None or after is None:
            cost = views[0].total(program)
            if cost < views[0].total(site.slice.roots):
                return (float("inf"), cost)
            contest.verdicts[program] = "no cheaper"
            return None
        verdict = judge(before, after, work.objective)
        plain = contest.exploration.plain_weights
        tidier = work.is_small and plain.total(program) < plain.total(site.slice.roots)
        if verdict == "better" or (verdict == "same" and tidier):
            return (*_machine_rank(after, work.objective), plain.total(program))
        contest.verdicts[program] = f"{verdict} in the back end"
        return None

    @staticmethod
    def _key(work: Work, site: Site, program: Program) -> object:
        if not work.is_small:
            return work.model, work.function.attribute_group, site.slice, program
        return work if program == site.slice.roots else (work, site.roots, program)

    def _measure(self, wanted: Iterable[tuple[Work, Site, Program]]) -> None:
        if not self._checks:
            return
        from eqsel.backend.measure import measure_terms

        whole: dict[object, tuple[Work, Function]] = {}
        bare: dict[tuple[CpuModel, str], tuple[Work, dict[object, Program]]] = {}
        for work, site, program in wanted:
            key = self._key(work, site, program)
            if key in self._code or work.model.is_canonical:
                continue
            if not work.is_small:
                group = bare.setdefault((work.model, work.function.attribute_group), (work, {}))
                group[1][key] = (*program, *site.slice.staying)
            elif key not in whole:
                edits = [] if key is work else [(site, program)]
                whole[key] = (
                    work,
                    rewritten(self.module, work.function, edits) if edits else work.function,
                )
        self._compile(whole)
        for work, programs in bare.values():
            attributes = self.module.attributes(work.function)
            measured = measure_terms(list(programs.values()), work.model, attributes)
            self._code.update(zip(programs, measured, strict=True))

    def _compile(self, variants: dict[object, tuple[Work, Function]]) -> None:
        from eqsel.backend.measure import measure_variants

        for model in dict.fromkeys(work.model for work, _ in variants.values()):
            keys = [
                key
                for key, (work, _) in variants.items()
                if work.model is model and key not in self._code
            ]
            measured = measure_variants(self.module, [variants[key][1] for key in keys], model)
            self._code.update(zip(keys, measured, strict=True))

    def confirm(self, proposals: dict[Work, list[Edit]]) -> dict[Work, tuple[list[Edit], Function]]:
        """Compile each changed function whole. Where the edits together lose, try parts of them."""
        kept: dict[Work, tuple[list[Edit], Function]] = {}
        attempts = {work: [edits] for work, edits in proposals.items()}
        for _ in range(2):
            variants: dict[object, tuple[Work, Function]] = {}
            for work, subsets in attempts.items():
                variants[work] = work, work.function
                for edits in subsets:
                    variants[self._edits_key(work, edits)] = (
                        work,
                        rewritten(self.module, work.function, edits),
                    )
            if self._checks:
                self._compile(variants)
            for work, subsets in attempts.items():
                tried = [(edits, variants[self._edits_key(work, edits)][1]) for edits in subsets]
                if best := self._best_of(work, tried):
                    kept[work] = best
            attempts = {
                w: _parts(subsets[0])
                for w, subsets in attempts.items()
                if w not in kept and len(subsets[0]) > 1
            }
        for work, edits in proposals.items():
            work.result.no_gain += len(edits) - len(kept[work][0] if work in kept else ())
        return kept

    @staticmethod
    def _edits_key(work: Work, edits: Sequence[Edit]) -> object:
        return work, *(part for site, program in edits for part in (site.roots, tuple(program)))

    def _best_of(
        self, work: Work, tried: list[tuple[list[Edit], Function]]
    ) -> tuple[list[Edit], Function] | None:
        from eqsel.backend.measure import judge

        if work.model.is_canonical or not self._checks:
            allowed = not work.model.is_canonical or count_instructions(tried[0][1]) <= work.size
            return tried[0] if allowed else None
        before, ranked = self._code[work], []
        for edits, function in tried:
            after = self._code[self._edits_key(work, edits)]
            if before is None or after is None:
                work.result.skipped = "the back end cannot compile it, so no change can be checked"
            elif judge(before, after, work.objective) != "worse":
                ranked.append(
                    (_machine_rank(after, work.objective), len(ranked), after, edits, function)
                )
        if not ranked or before is None:
            return None
        _, _, after, edits, function = min(ranked)
        work.result.machine_before, work.result.machine_after = (
            before.instructions,
            after.instructions,
        )
        return edits, function


def _parts(edits: list[Edit]) -> list[list[Edit]]:
    count = min(len(edits), _MOST_SUBSETS)
    return [
        edits[index * len(edits) // count : (index + 1) * len(edits) // count]
        for index in range(count)
    ]
