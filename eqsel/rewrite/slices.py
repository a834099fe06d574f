"""A slice in the loop: its forms are programs, which the back end ranks and Z3 proves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from eqsel.backend.judge import (
    Estimate,
    Judgement,
    Reason,
    is_a_hair_slower,
    judge,
    refusal,
    sort_key,
)
from eqsel.ir.slices import Program, Site, Slice
from eqsel.ir.terms import Term, postorder
from eqsel.rewrite.bench import Bench, Edits, Variant
from eqsel.rewrite.budget import RIVALS, SEARCH, THOROUGH, pays_for_compiling, timed_forms
from eqsel.rewrite.constant_time import gain_in_code, might_gain, selects_between_loads
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.lookalikes import mirror_images
from eqsel.rewrite.loop import Contest, choose
from eqsel.rewrite.minnum import passes_over_signalling, selects_become_minnum
from eqsel.rewrite.repair import Repairer, at_its_best
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import Work
from eqsel.targets.model import CpuModel
from eqsel.targets.program import ready_times

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

_CLEAR_GAIN = 0.7  # in the model's units, about one instruction
_CHAIN_SLACK = 0.5  # cycles


class SliceSubject:
    """Equal slices may share one. It is compiled at the first of its `places`."""

    def __init__(self, batch: Slices, work: Work, site: Site, exploration: Exploration) -> None:
        self.batch, self.work, self.site, self.exploration = batch, work, site, exploration
        self.roots, self.budget = site.slice.roots, exploration.budget
        self.places: list[tuple[Work, Site]] = []
        self.candidates = exploration.candidates()
        self.in_place = work.budget >= RIVALS and (self.budget >= RIVALS or work.is_timed)
        self.gains: dict[Program, float] = defaultdict(float)  # in instructions
        self.made_from: dict[Program, Program] = {}  # for each later proposal
        self._final = {self.roots}  # those that have the flags that they will be written with
        self._proved: set[Program] = set()
        self._attempts = 0

    def variant(self, program: Program) -> Variant:
        if program not in self._final:
            program = at_its_best(self.site.slice, program)
        sites = [site for _, site in self.places] if self.work.is_timed else [self.site]
        edits = () if self.in_place and program == self.roots else [(s, program) for s in sites]
        return Variant(self.work, self.work.function, tuple(edits), not self.in_place)

    def code(self, program: Program) -> Measurement | None:
        return self.batch.bench.code(self.variant(program))

    def propose(self, contest: Contest[Program]) -> Iterable[Program]:
        yield from self.candidates
        for candidate, repaired in contest.repairs.items():
            # Some back ends make a jump of a logical and/or. A freeze is then the better repair.
            before, after = self.code(candidate), self.code(repaired)
            is_jumpy = before and after and after.branches > before.branches
            if is_jumpy and (frozen := self._repaired(candidate, 1, logical=False)):
                self.made_from[frozen] = candidate
                yield frozen
        winner, work = contest.winner, self.work
        is_worthwhile = self.budget >= SEARCH and work.budget >= THOROUGH and not work.heat
        if winner and winner not in self.made_from and is_worthwhile and self.code(winner):
            images = mirror_images(winner, self.exploration.weights.free)[-6:]
            images = [each for each in images if each not in contest.judgements]
            self.made_from |= dict.fromkeys(images, winner)
            self._final.update(images)
            yield from images

    def judge(self, form: Program) -> Judgement:
        if form == self.roots:  # repair can lead back to them
            return Judgement("same", Reason.IDENTICAL)
        if refused := self.objection(self.work, self.site, form):
            return refused
        before, after = self.code(self.roots), self.code(form)
        if not before or not after or not self.exploration.weights.is_the_models:
            found = judge(self._estimate(self.roots), self._estimate(form))
            weights = self.exploration.weights
            self.gains[form] = found.wins * (weights.total(self.roots) - weights.total(form))
            return found
        found = judge(before, after, self.work.objective, heat=self.work.heat)
        if found.wins:
            saved = before.instructions - after.instructions + 4 * (before.divides - after.divides)
            self.gains[form] = max(saved, 0.3)
        elif found.outcome == "same" and (tie := self._break_tie(form, before, after)):
            return tie if tie.wins or tie.reason is Reason.MODEL_LATENCY else found
        elif is_a_hair_slower(before, after) and self._is_a_plain_min_or_max(form):
            bulk = self.exploration.plain_weights.bulk
            return judge(Estimate(0, bulk(self.roots)), Estimate(0, bulk(form)))
        return found

    def _is_a_plain_min_or_max(self, form: Program) -> bool:
        """LLVM's own form of a select, which other passes and back ends know best. Outside loops
        in a small function, it may take the one cycle for which a compare waits for a cast."""
        old, new = ({term.op for term in postorder(each)} for each in (self.roots, form))
        is_small = self.in_place and self.work.budget >= THOROUGH and not self.site.loop_depth
        is_extreme = "select" in old - new and set() < new - old <= {"smin", "smax", "umin", "umax"}
        return is_small and is_extreme and self.work.objective != "latency"

    def _estimate(self, program: Program) -> Estimate:
        weights = self.exploration.weights
        if weights.model.is_canonical:
            return Estimate(weights.total(program))
        return Estimate(weights.cost(program), weights.bulk(program)[1:])

    def _break_tie(self, form: Program, old: Measurement, new: Measurement) -> Judgement | None:
        work, pair, is_same = self.work, (self.roots, form), old.assembly == new.assembly
        weights, plain = self.exploration.weights, self.exploration.plain_weights
        if old.running and new.running:  # gains too small to keep may still add up
            return judge(Estimate(old.running.cycles), Estimate(new.running.cycles))
        # A slice alone pays for moves that it would not need in its place.
        if work.objective == "latency" if self.in_place else not is_same:
            before, after = (Estimate(weights.total(each)) for each in pair)
            if (found := judge(before, after, margin=_CLEAR_GAIN)).wins:
                return found
        if work.budget < THOROUGH or not self.in_place:
            return None
        # Other work in the function can outlast the slice, and hide that its own path grew.
        paths = (0 if is_same else work.model.program_cost(each).latency for each in pair)
        before, after = map(Estimate, (0, 0), map(plain.bulk, pair), paths)
        return judge(before, after)

    def objection(self, work: Work, site: Site, program: Program) -> Judgement | None:
        """What speaks against it at this site, which the machine code may not show."""
        bench, weights, roots = self.batch.bench, self.exploration.weights, self.roots
        is_timed = work.is_timed and bench.checks
        is_free = is_timed or work.objective == "size" or work.model.is_canonical
        if weights.is_the_models and not is_free:
            for old, new in _chains(site, program, work.model):
                if new > old + _CHAIN_SLACK:
                    return Judgement("worse", Reason.CARRIED_CHAIN, old, new)
            # Work that was hoisted out of the loop must not come back into it.
            is_unhoisted = site.hoisted.intersection(postorder(roots)) - {*postorder(program)}
            if is_unhoisted and (new := weights.total(program)) > (old := weights.total(roots)):
                return Judgement("worse", Reason.MODEL_COST, old, new)
        if work.model.is_canonical and not bench.module.triple:
            return None  # with no target, there is no machine code to keep a promise about
        is_risky = selects_between_loads(site, program, work.function) or (
            not bench.compiles(work) and might_gain(site, program, work.function)
        )
        return refusal(Reason.EXPOSURE) if is_risky else None

    def sort_key(self, form: Program) -> tuple[float, ...]:
        if not (code := self.code(form)) or not self.exploration.weights.is_the_models:
            return float("inf"), self.exploration.weights.total(form)
        # One more proof is worth it only for better code, or to be rid of a freeze.
        plainness = self.exploration.plain_weights.total(form) - 0.5 * (form in self._proved)
        return *sort_key(code, self.work.objective), plainness

    def prove(self, form: Program) -> Program | Judgement:
        batch, piece = self.batch, self.site.slice
        if not any(batch.pays(work) for work, _ in self.places):
            return refusal(Reason.OVER_BUDGET)
        before, after = self.code(self.roots), self.code(form)
        if before and after and gain_in_code(before, after):
            return refusal(Reason.EXPOSURE)
        if form in self._proved:
            return form
        if form in self._final:  # a mirror image, which is there only to save a move
            original = self.code(self.made_from[form])
            if original and after and after.instructions >= original.instructions:
                return Judgement(
                    "same", Reason.INSTRUCTIONS, original.instructions, after.instructions
                )
            return form if self.repairer().check(form).proved else refusal(Reason.UNPROVED)
        efforts = self.budget.proofs(piece, not self.gains[form] and not self.work.is_timed)
        if self._attempts >= len(efforts):
            return refusal(Reason.OVER_BUDGET)
        proved = self._repaired(form, efforts[self._attempts])
        # What defeated the solver is nearly always in the slice's other forms too.
        gives_up = piece in batch.undecided and (self._attempts or self.budget <= SEARCH)
        self._attempts += 99 if gives_up else 1
        if proved != form:
            return proved or refusal(Reason.UNPROVED)
        # It was judged with every flag that might hold.
        return self.prove(form) if (found := self.judge(form)).wins else found

    def _repaired(self, form: Program, effort: float, logical: bool = True) -> Program | None:
        batch, piece = self.batch, self.site.slice
        if (key := (piece, form, logical, self._machine())) not in batch.proofs:
            repairer = self.repairer(effort)
            proved = repairer.prove(form, logical)  # with the flags that shape machine code
            if proved and (self.budget >= SEARCH or self.work.model.is_canonical):
                proved = self.repairer().with_flags_that_hold(proved)
            batch.proofs[key] = proved
            batch.undecided.update([piece] * repairer.gave_up)
        if proved := batch.proofs[key]:
            self._final.add(proved)
            self._proved.add(proved)
            batch.bench.measure([self.variant(proved)] * (proved in self.candidates))
        return proved

    def repairer(self, effort: float = 1) -> Repairer:
        return Repairer(self.batch.tools.prover, self.site.slice, effort, *self._machine())

    def _machine(self) -> tuple[bool, bool]:
        """Whether selects may become minnum there, and whether that may mind a signalling NaN."""
        triple, code = self.batch.bench.module.triple, self.code(self.roots)
        fuses = selects_become_minnum(triple, self.work.model.triple)
        if fuses or not code or self.work.budget < THOROUGH:
            return fuses, True
        return fuses, not passes_over_signalling(triple, code.listing)


class Slices:
    """The contests of all the sites of some functions, and the edits that come of them."""

    def __init__(self, bench: Bench, tools: Tools, works: Sequence[Work]) -> None:
        self.bench, self.tools = bench, tools
        self.proofs: dict[object, Program | None] = {}
        self.undecided: set[Slice] = set()
        self.subjects: dict[tuple[Work, Site], SliceSubject] = {}
        shared: dict[object, SliceSubject] = {}
        # Beyond the smallest functions, a slice's contest is held once, where that is cheapest.
        for work in sorted(works, key=lambda work: work.size):
            for site, exploration in work.sites:
                key: object = (work, site) if work.budget >= THOROUGH else exploration
                key = (work, exploration) if work.is_timed else key
                if key not in shared:
                    shared[key] = SliceSubject(self, work, site, exploration)
                self.subjects[work, site] = shared[key]
                shared[key].places.append((work, site))
        subjects = list(shared.values())
        for work in works:
            if work.is_timed and bench.checks and work.budget < RIVALS and work.goes_by_the_model:
                self._shortlist(work, [each for each in subjects if each.work is work])
        self.contests = dict(zip(subjects, choose(subjects, self._measure), strict=True))

    def _measure(self, entering: Mapping[SliceSubject, Sequence[Program]]) -> None:
        self.bench.measure(
            subject.variant(program)
            for subject, forms in entering.items()
            for program in (subject.roots, *forms)
        )

    def _shortlist(self, work: Work, subjects: list[SliceSubject]) -> None:
        """Keep the few forms, of all in a hot function, that promise most when compiled alone."""
        assert work.heat
        self._measure({each: each.candidates for each in subjects if each.candidates})
        promising = []
        for subject in subjects:
            runs = sum(work.heat.runs[site.block] for _, site in subject.places)
            promises = {form: runs * _promise(subject, form) for form in subject.candidates}
            # A site's second form is worth less than another's first.
            ranked = sorted(promises, key=promises.__getitem__, reverse=True)
            promising += [(promises[form] / 2**n, subject, form) for n, form in enumerate(ranked)]
            subject.candidates, subject.in_place = [], True
        promising.sort(key=lambda each: -each[0])
        for gain, subject, form in promising[: timed_forms(work.size, self.tools.options.effort)]:
            subject.candidates += [form] * (gain > 0)

    def pays(self, work: Work) -> bool:
        """Whether all that its slices may gain is worth compiling the whole function for."""
        gains = (self.subjects[work, site].gains.values() for site, _ in work.sites)
        saved = sum(max(each, default=0) for each in gains)
        is_free = work.model.is_canonical or bool(work.heat)
        return is_free or pays_for_compiling(work.size, saved, self.tools.options.effort)

    def edits(self, work: Work) -> Edits:
        """The winner at each site. A site that has none is counted in the result."""
        found, pays = [], self.pays(work)
        for site, exploration in work.sites:
            subject = self.subjects[work, site]
            winner, judgements = self.contests[subject].winner, self.contests[subject].judgements
            if winner and pays and not subject.objection(work, site, winner):
                found.append((site, winner))
            elif any(each.reason is Reason.UNPROVED for each in judgements.values()):
                work.result.unproved += 1
            else:
                total = exploration.weights.total
                work.result.no_gain += any(total(p) < total(subject.roots) for p in judgements)
        return tuple(found)


def _chains(site: Site, program: Program, model: CpuModel) -> list[tuple[float, float]]:
    """The longest path from each of its loop's phis to a root, before and after."""

    def path(roots: Program, phi: Term) -> float:
        ready = ready_times({term: model.price(term).latency for term in postorder(roots)}, phi)
        return max(ready.get(root, 0.0) for root in roots)

    phis = sorted(site.carried, key=lambda phi: phi.rank)
    return [(path(site.slice.roots, phi), path(program, phi)) for phi in phis]


def _promise(subject: SliceSubject, form: Program) -> float:
    """The cycles that it may save in its loop, be that bound by its work or by a chain."""
    before, after = subject.code(subject.roots), subject.code(form)
    if not before or not after or after.branches > before.branches:
        return 0
    chains = _chains(subject.site, form, subject.work.model)
    sooner = max((old - new for old, new in chains), default=0)
    shorter, quicker = before.instructions - after.instructions, before.latency - after.latency
    return max(shorter / 4, quicker / 2, sooner) + min(shorter / 4, quicker / 2) / 2
