"""Let the back end rank each slice's candidates, and prove the best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from eqsel.backend.judge import sort_key
from eqsel.extract.greedy import Program
from eqsel.ir.slices import Site, Slice
from eqsel.ir.text.module import Module
from eqsel.lower.rewrite import Edit
from eqsel.rewrite.bench import Bench, Outcome, Trial, verdict_on
from eqsel.rewrite.budget import (
    TINY_FUNCTION,
    hot_trials,
    is_worth_compiling,
    proof_efforts,
    rival_count,
)
from eqsel.rewrite.constant_time import gain_in_code, might_gain, selects_between_loads
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.extremes import passes_over_signalling, selects_become_minnum
from eqsel.rewrite.lookalikes import mirror_images
from eqsel.rewrite.loops import burdens_loop, chain_saved, promise
from eqsel.rewrite.repair import Repairer, at_its_best, with_old_flags
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work

_CLEAR_GAIN = 0.7  # in the model's units, about one instruction
_MOST_IMAGES = 6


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
    twins: list[Site] = field(default_factory=list)  # other sites of a hot function, tried with it
    is_shortlisted: bool = False  # for compiling in place, though its function is not small

    def offer(self, proved: Program) -> None:
        self.proved.add(proved)
        self.candidates = list(dict.fromkeys([proved, *self.candidates]))

    def trial(self, program: Program) -> Trial:
        is_final = program in self.proved or program == self.site.slice.roots
        written = program if is_final else at_its_best(self.site.slice, program)
        in_place = self.work.is_small or self.is_shortlisted
        return Trial(self.work, [self.site, *self.twins], written, in_place)


class Selector:
    def __init__(self, module: Module, tools: Tools) -> None:
        self.module, self.tools = module, tools
        self.contests: list[Contest] = []
        self._undecided: set[Slice] = set()
        self.bench = Bench(module, tools.options.backend_check)
        self._proved: dict[tuple[Slice, Program, object], Program | None] = {}

    def winners(self, works: Sequence[Work]) -> dict[Work, list[Edit]]:
        """For each site, the best candidate that is proved and no worse by itself."""
        places = [(work, *pair) for work in works for pair in work.sites]
        held: dict[object, Contest] = {}
        contest_at: dict[tuple[Work, Site], Contest] = {}
        # Beyond the smallest functions, a slice's contest is held once, where that is cheapest.
        for work, site, exploration in sorted(places, key=lambda place: place[0].size):
            key: object = (work, site) if work.size <= TINY_FUNCTION else exploration
            key = (work, exploration) if work.is_timed else key
            if key in held and work.is_timed:
                held[key].twins.append(site)
            elif key not in held:
                candidates = exploration.candidates(
                    rival_count(exploration.is_deep, len(work.sites))
                )
                held[key] = Contest(work, site, exploration, candidates)
            contest_at[work, site] = held[key]
        self.contests = [contest for contest in held.values() if contest.candidates]
        for work in works:
            if work.is_timed and self.bench.checks and not work.is_small:
                self._shortlist(work, [each for each in self.contests if each.work is work])
        self._rank(self.contests)
        wanted = self._worth_compiling(contest_at)
        for contest in set(self.contests) - {contest_at[place] for place in wanted}:
            contest.verdicts |= dict.fromkeys(contest.candidates, "too small a gain to check")
            contest.candidates = []
        attempt = 0
        while unsettled := [
            c for c in self.contests if c.candidates and c.candidates[0] not in c.proved
        ]:
            repairs = {contest: self._prove_first(contest, attempt) for contest in unsettled}
            self._rank(unsettled)
            self._rank([c for c, repair in repairs.items() if repair and self._freeze(c, *repair)])
            attempt += 1
        chosen = {contest: self._settle(contest) for contest in self.contests}
        edits: dict[Work, list[Edit]] = {}
        for work, site, _ in places:
            contest = contest_at[work, site]
            if (
                (program := chosen.get(contest))
                and program != site.slice.roots  # repair can lead back to them
                and (work, site) in wanted
                and not self._slows_loop(work, site, program, contest)
                and not self._is_risky(work, site, program)
            ):
                edits.setdefault(work, []).append((site, program))
            elif "not proved" in contest.verdicts.values():
                work.result.unproved += 1
            else:
                work.result.no_gain += self._looked_cheaper(contest)
        return edits

    def confirm(self, proposals: dict[Work, list[Edit]]) -> dict[Work, Outcome]:
        return self.bench.confirm(proposals)

    def _shortlist(self, work: Work, contests: list[Contest]) -> None:
        """Keep the few forms, of all in a hot function, that promise most when compiled alone."""
        assert work.heat
        self._measure(contests)
        promising = []
        for contest in contests:
            site = contest.site
            runs = sum(work.heat.runs[each.block] for each in (site, *contest.twins))
            before, promises = self.bench.code(contest.trial(site.slice.roots)), {}
            for program in contest.candidates:
                after = self.bench.code(contest.trial(program))
                if before and after and after.branches <= before.branches:
                    sooner = chain_saved(site, program, work.model)
                    promises[program] = runs * promise(before, after, sooner)
            # A site's second form is worth less than another's first.
            ranked = sorted(promises, key=promises.__getitem__, reverse=True)
            promising += [(promises[p] / 2**n, contest, p) for n, p in enumerate(ranked)]
            contest.verdicts |= dict.fromkeys(contest.candidates, "too small a gain to check")
            contest.candidates, contest.is_shortlisted = [], True
        promising.sort(key=lambda each: -each[0])
        for gain, contest, program in promising[: hot_trials(work.size, self.tools.options.effort)]:
            contest.candidates += [program] * (gain > 0)

    def _worth_compiling(
        self, contest_at: dict[tuple[Work, Site], Contest]
    ) -> set[tuple[Work, Site]]:
        gains: dict[Work, float] = {}
        for (work, _), contest in contest_at.items():
            gain = contest.gains[contest.candidates[0]] if contest.candidates else 0
            gains[work] = gains.get(work, 0) + gain
        effort = self.tools.options.effort
        return {
            (work, site)
            for work, site in contest_at
            if work.model.is_canonical
            or work.heat
            or is_worth_compiling(work.size, gains[work], effort)
        }

    def _mirrored(self, contest: Contest, winner: Program) -> Program:
        """In a tiny function, the back end chooses among the winner's mirror images too."""
        work, site = contest.work, contest.site
        if not contest.exploration.is_deep or work.size > TINY_FUNCTION or work.heat:
            return winner
        images = mirror_images(winner, contest.exploration.weights.free)[-_MOST_IMAGES:]
        trials = [Trial(work, [site], program, True) for program in (winner, *images)]
        self.bench.measure(trials if images else ())
        best, code = winner, self.bench.code(trials[0])
        for trial in trials[1:]:
            other = self.bench.code(trial)
            if not code or not other or other.instructions >= code.instructions:
                continue
            is_better = verdict_on(work, code, other) == "better" and not gain_in_code(code, other)
            if is_better and self.repairer(contest).check(trial.program).proved:
                best, code = trial.program, other
        return best

    def _settle(self, contest: Contest) -> Program | None:
        if not contest.candidates:
            return None
        contest.verdicts[contest.candidates[0]] = "chosen"
        if not contest.exploration.is_deep and not contest.work.model.is_canonical:
            return contest.candidates[0]  # it has the flags that shape the machine code
        winner = self.repairer(contest).with_flags_that_hold(contest.candidates[0])
        return self._mirrored(contest, winner)

    def repairer(self, contest: Contest, effort: float = 1) -> Repairer:
        return Repairer(self.tools.prover, contest.site.slice, effort, *self._machine(contest))

    def _machine(self, contest: Contest) -> tuple[bool, bool]:
        """Whether selects may become minnum there, and whether that may mind a signalling NaN."""
        fuses = selects_become_minnum(self.module.triple, contest.work.model.triple)
        code = self.bench.code(contest.trial(contest.site.slice.roots))
        if fuses or not code or contest.work.size > TINY_FUNCTION:
            return fuses, True
        return fuses, not passes_over_signalling(self.module.triple, code.listing)

    @staticmethod
    def _looked_cheaper(contest: Contest) -> bool:
        weights = contest.exploration.weights
        cost = weights.total(contest.site.slice.roots)
        return any(weights.total(program) < cost for program in contest.verdicts)

    def _prove_first(self, contest: Contest, attempt: int) -> tuple[Program, Program] | None:
        """Replace the leading candidate with its proved form. Returns both if it was repaired."""
        candidate, piece = contest.candidates.pop(0), contest.site.slice
        is_deep, is_tie = (
            contest.exploration.is_deep,
            not contest.gains[candidate] and not contest.work.is_timed,
        )
        effort = self.tools.options.effort
        efforts = proof_efforts(piece, is_deep, is_tie, effort)
        key = (piece, candidate, self._machine(contest))
        if key not in self._proved:
            repairer = self.repairer(contest, efforts[min(attempt, len(efforts) - 1)])
            self._proved[key] = repairer.prove(candidate)
            self._undecided.update([piece] * repairer.gave_up)
        # What defeated the solver is nearly always in the slice's other forms too.
        gives_up = piece in self._undecided and (attempt or effort != "high")
        if gives_up or attempt + 1 >= len(efforts):
            contest.candidates = [each for each in contest.candidates if each in contest.proved]
        if (program := self._proved[key]) is None:
            contest.verdicts[candidate] = "not proved"
            return None
        contest.offer(program)
        if program in (candidate, with_old_flags(piece, candidate)):
            return None
        contest.verdicts[candidate] = "repaired"
        return candidate, program

    def _freeze(self, contest: Contest, candidate: Program, repaired: Program) -> bool:
        """Some back ends make a jump of a logical and/or. A freeze is then the better repair."""
        before, after = (self.bench.code(contest.trial(p)) for p in (candidate, repaired))
        if not before or not after or after.branches <= before.branches:
            return False
        if frozen := self.repairer(contest).prove(candidate, logical=False):
            contest.offer(frozen)
        return bool(frozen)

    def _measure(self, contests: Sequence[Contest]) -> None:
        self.bench.measure(
            contest.trial(program)
            for contest in contests
            if contest.candidates
            for program in (contest.site.slice.roots, *contest.candidates)
        )

    def _rank(self, contests: Sequence[Contest]) -> None:
        """Drop the candidates that do not beat the slice as it is, and sort the others."""
        self._measure(contests)
        for contest in contests:
            ranks = {program: self._rank_of(contest, program) for program in contest.candidates}
            contest.candidates = sorted(
                (p for p in ranks if ranks[p]), key=lambda p: ranks[p] or ()
            )
            # Following data through the assembly is slow, so only the leader is checked.
            while contest.candidates and self._reveals_more(contest, contest.candidates[0]):
                contest.verdicts[contest.candidates.pop(0)] = "worse in the back end"

    def _reveals_more(self, contest: Contest, program: Program) -> bool:
        programs = contest.site.slice.roots, program
        before, after = (self.bench.code(contest.trial(each)) for each in programs)
        return bool(before and after and gain_in_code(before, after))

    def _slows_loop(self, work: Work, site: Site, program: Program, contest: Contest) -> bool:
        """A guess from the IR, for where the loop itself is not timed."""
        is_timed = work.is_timed and self.bench.checks
        return not is_timed and burdens_loop(site, program, contest.exploration.weights)

    def _is_risky(self, work: Work, site: Site, program: Program) -> bool:
        if work.model.is_canonical and not self.module.triple:
            return False  # with no target, there is no machine code to keep a promise about
        if selects_between_loads(site, program, work.function):
            return True
        is_compiled = self.bench.checks and not work.model.is_canonical
        return not is_compiled and might_gain(site, program, work.function)

    def _rank_of(self, contest: Contest, program: Program) -> tuple[float, ...] | None:
        work, site, views = contest.work, contest.site, contest.exploration.views
        before, after = (self.bench.code(contest.trial(p)) for p in (site.slice.roots, program))
        if self._slows_loop(work, site, program, contest):
            contest.verdicts[program] = "slows its loop down"
            return None
        if self._is_risky(work, site, program):
            contest.verdicts[program] = "might add a jump, a divide or a data-dependent address"
            return None
        if before is None or after is None:
            cost = views[0].total(program)
            is_lighter = views[0].bulk(program) < views[0].bulk(site.slice.roots)
            if cost < views[0].total(site.slice.roots) and (is_lighter or work.model.is_canonical):
                contest.gains[program] = views[0].total(site.slice.roots) - cost
                return (float("inf"), cost)
            contest.verdicts[program] = "no cheaper"
            return None
        plain = contest.exploration.plain_weights
        # A slice alone pays for moves that it would not need in its place.
        wins_a_tie = views[0].total(program) < views[0].total(site.slice.roots) - _CLEAR_GAIN
        if not work.is_small:
            wins_a_tie &= after.assembly != before.assembly
        else:
            tidier = plain.bulk(program) < plain.bulk(site.slice.roots)
            wins_a_tie &= work.objective == "latency"
            wins_a_tie |= tidier and work.size <= TINY_FUNCTION
        if before.running and after.running:  # gains too small to keep may still add up
            wins_a_tie = after.running.cycles < before.running.cycles
        verdict = verdict_on(work, before, after)
        if verdict == "better" or (verdict == "same" and wins_a_tie):
            saved = before.instructions - after.instructions + 4 * (before.divides - after.divides)
            contest.gains[program] = max(saved, 0.3) if verdict == "better" else 0
            # One more proof is worth it only for better code, or to be rid of a freeze.
            bonus = 0.5 * (program in contest.proved)
            return (*sort_key(after, work.objective), plain.total(program) - bonus)
        contest.verdicts[program] = f"{verdict} in the back end"
        return None
