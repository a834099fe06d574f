"""Let the back end rank each slice's candidates, prove the best, and keep no change that loses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eqsel.extract.greedy import Program
from eqsel.ir.module import Function, Module
from eqsel.ir.slices import SMALL_FUNCTION, Site, Slice
from eqsel.lower.rewrite import Edit, rewritten
from eqsel.pipeline.budget import TINY_FUNCTION, is_worth_compiling, proof_effort, rival_count
from eqsel.pipeline.explore import Exploration
from eqsel.pipeline.loops import burdens_loop
from eqsel.pipeline.repair import Repairer, with_old_flags
from eqsel.pipeline.results import FunctionResult
from eqsel.pipeline.tools import Tools
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

_MOST_PROOF_ATTEMPTS = 4
_MOST_SUBSETS = 3
_CLEAR_GAIN = 0.7  # in the model's units, about one instruction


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
    proved: set[Program] = field(default_factory=set)
    gains: dict[Program, float] = field(default_factory=lambda: defaultdict(float))  # instructions


def count_instructions(function: Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def _judge(work: Work, before: Measurement, after: Measurement) -> str:
    from eqsel.backend.measure import judge

    # Nothing here knows how well a new branch would be predicted. SiFive's cores run a short
    # forward branch as a conditional move, and LLVM writes their selects that way.
    if after.branches > before.branches and not work.model.cpu.startswith("sifive"):
        return "worse"
    verdict = judge(before, after, work.objective)
    # The cycles are an estimate, so a small difference alone is no reason to change anything.
    if verdict == "better" and after.instructions == before.instructions:
        return verdict if before.cycles - after.cycles >= max(2, before.cycles / 16) else "same"
    return verdict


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
        self._undecided: set[Slice] = set()
        self._checks = tools.options.backend_check
        self._code: dict[object, Measurement | None] = {}
        self._proved: dict[tuple[Slice, Program], Program | None] = {}

    def winners(self, works: Sequence[Work]) -> dict[Work, list[Edit]]:
        """For each site, the best candidate that is proved and no worse by itself."""
        places = [(work, *pair) for work in works for pair in work.sites]
        held: dict[object, Contest] = {}
        contest_at: dict[tuple[Work, Site], Contest] = {}
        # Beyond the smallest functions, a slice's contest is held once, where that is cheapest.
        for work, site, exploration in sorted(places, key=lambda place: place[0].size):
            key = (work, site) if work.size <= TINY_FUNCTION else exploration
            if key not in held:
                candidates = exploration.candidates(
                    rival_count(exploration.is_deep, len(work.sites))
                )
                held[key] = Contest(work, site, exploration, candidates)
            contest_at[work, site] = held[key]
        self.contests = [contest for contest in held.values() if contest.candidates]
        self._rank(self.contests)
        wanted = self._worth_compiling(contest_at)
        for contest in set(self.contests) - {contest_at[place] for place in wanted}:
            contest.verdicts |= dict.fromkeys(contest.candidates, "too small a gain to check")
            contest.candidates = []
        for attempt in range(_MOST_PROOF_ATTEMPTS):
            unsettled = [
                c for c in self.contests if c.candidates and c.candidates[0] not in c.proved
            ]
            for contest in unsettled:
                self._prove_first(contest, attempt)
            self._rank(unsettled)
        chosen = {contest: self._settle(contest) for contest in self.contests}
        edits: dict[Work, list[Edit]] = {}
        for work, site, _ in places:
            contest = contest_at[work, site]
            if (
                (program := chosen.get(contest))
                and (work, site) in wanted
                and not burdens_loop(site, program, contest.exploration.weights)
            ):
                edits.setdefault(work, []).append((site, program))
            elif "not proved" in contest.verdicts.values():
                work.result.unproved += 1
            else:
                work.result.no_gain += self._looked_cheaper(contest)
        return edits

    def _worth_compiling(
        self, contest_at: dict[tuple[Work, Site], Contest]
    ) -> set[tuple[Work, Site]]:
        gains: dict[Work, float] = {}
        for (work, site), contest in contest_at.items():
            gain = contest.gains[contest.candidates[0]] if contest.candidates else 0
            gains[work] = gains.get(work, 0) + gain * (1 + site.loop_depth)
        effort = self.tools.options.effort
        return {
            (work, site)
            for work, site in contest_at
            if work.model.is_canonical
            or not self._checks
            or is_worth_compiling(work.size, gains[work], effort)
        }

    def _settle(self, contest: Contest) -> Program | None:
        contest.candidates = [each for each in contest.candidates if each in contest.proved]
        if not contest.candidates:
            return None
        contest.verdicts[contest.candidates[0]] = "chosen"
        repairer = Repairer(self.tools.prover, contest.site.slice)
        return repairer.with_flags_that_hold(contest.candidates[0])

    @staticmethod
    def _looked_cheaper(contest: Contest) -> bool:
        weights = contest.exploration.weights
        cost = weights.total(contest.site.slice.roots)
        return any(weights.total(program) < cost for program in contest.verdicts)

    def _prove_first(self, contest: Contest, attempt: int) -> None:
        """Replace the leading candidate with its proved form, which may rank lower."""
        candidate, piece = contest.candidates.pop(0), contest.site.slice
        key = (piece, candidate)
        if key not in self._proved:
            effort = proof_effort(
                contest.exploration.is_deep,
                contest.gains[candidate],
                attempt,
                self.tools.options.effort,
            )
            repairer = Repairer(self.tools.prover, piece, effort)
            self._proved[key] = repairer.prove(candidate)
            self._undecided.update([piece] * repairer.gave_up)
        if (program := self._proved[key]) is None:
            contest.verdicts[candidate] = "not proved"
            if attempt and piece in self._undecided:
                contest.candidates = [p for p in contest.candidates if p in contest.proved]
            return
        if program not in (candidate, with_old_flags(piece, candidate)):
            contest.verdicts[candidate] = "repaired"
        contest.proved.add(program)
        contest.candidates = list(dict.fromkeys([program, *contest.candidates]))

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
        is_final = program in contest.proved
        return program if is_final else with_old_flags(contest.site.slice, program)

    def _rank_of(self, contest: Contest, program: Program) -> tuple[float, ...] | None:
        work, site, views = contest.work, contest.site, contest.exploration.views
        before, after = (
            self._code.get(self._key(work, site, each))
            for each in (site.slice.roots, self._as_written(contest, program))
        )
        if burdens_loop(site, program, contest.exploration.weights):
            contest.verdicts[program] = "slows its loop down"
            return None
        if before is None or after is None:
            cost = views[0].total(program)
            if cost < views[0].total(site.slice.roots):
                contest.gains[program] = views[0].total(site.slice.roots) - cost
                return (float("inf"), cost)
            contest.verdicts[program] = "no cheaper"
            return None
        verdict = _judge(work, before, after)
        plain = contest.exploration.plain_weights
        if work.is_small:
            tidier = plain.total(program) < plain.total(site.slice.roots)
            wins_a_tie = tidier and work.size <= TINY_FUNCTION
        else:  # a slice alone pays for moves that it would not need in its place
            wins_a_tie = views[0].total(program) < views[0].total(site.slice.roots) - _CLEAR_GAIN
        if verdict == "better" or (verdict == "same" and wins_a_tie):
            saved = before.instructions - after.instructions + 4 * (before.divides - after.divides)
            contest.gains[program] = max(saved, 0.3)
            # One more proof is worth it only for better code, or to be rid of a freeze.
            bonus = 0.5 * (program in contest.proved)
            return (*_machine_rank(after, work.objective), plain.total(program) - bonus)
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

    def accepts(self, work: Work, function: Function) -> bool:
        """Whether a body made some other way is no worse than the function's own."""
        if self._checks:
            self._compile(
                {work: (work, work.function), self._edits_key(work, []): (work, function)}
            )
        return self._best_of(work, [([], function)]) is not None

    @staticmethod
    def _edits_key(work: Work, edits: Sequence[Edit]) -> object:
        return work, *(part for site, program in edits for part in (site.roots, tuple(program)))

    def _best_of(
        self, work: Work, tried: list[tuple[list[Edit], Function]]
    ) -> tuple[list[Edit], Function] | None:
        if work.model.is_canonical or not self._checks:
            allowed = not work.model.is_canonical or count_instructions(tried[0][1]) <= work.size
            return tried[0] if allowed else None
        before, ranked = self._code[work], []
        for edits, function in tried:
            after = self._code[self._edits_key(work, edits)]
            if before is None or after is None:
                work.result.skipped = "the back end cannot compile it, so no change can be checked"
            elif _judge(work, before, after) != "worse":
                ranked.append(
                    (_machine_rank(after, work.objective), len(ranked), after, edits, function)
                )
        if not ranked or before is None:
            return None
        _, _, after, edits, function = min(ranked)
        work.result.machine_before = work.result.machine_before or before.instructions
        work.result.machine_after = after.instructions
        return edits, function


def _parts(edits: list[Edit]) -> list[list[Edit]]:
    count = min(len(edits), _MOST_SUBSETS)
    return [
        edits[index * len(edits) // count : (index + 1) * len(edits) // count]
        for index in range(count)
    ]
