"""Find the rules that some modules are missing.

Saturate each slice, cut what is left into windows, and search each window for a cheaper term.
Small windows go first, and the slices are saturated again with each stage's finds, so that larger
windows show only what smaller rules cannot do.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.backend.measure import judge, measure_terms
from eqsel.egraph.rulebook import Rulebook
from eqsel.extract.greedy import Program
from eqsel.extract.weights import Weights
from eqsel.ir.choices import is_choice
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, postorder, substitute
from eqsel.ir.text.render import show
from eqsel.lab.discover.rules import GeneralRule, generalize
from eqsel.lab.discover.windows import Window, count_operations, outline, windows
from eqsel.lab.rules.trial import Specimen, WatchedTools
from eqsel.options import Options
from eqsel.rewrite.budget import Depth
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.expressions import attach_sites
from eqsel.rewrite.tools import Tools
from eqsel.rules.catalog import RuleSet
from eqsel.rules.parser import FORMAT_VERSION
from eqsel.search.improve import improve
from eqsel.targets.model import CpuModel

_STAGES = (2, 2, 3, 4, 5, 6, 7)  # the most operations in a window
_MOST_ALIKE = 5  # windows of one outline that are searched without a new find
_MOST_MEASURED = 4  # of a window's uses
_SLICES_AT_A_TIME = 200
_SECONDS_BETWEEN_NOTES = 10
_NOTICEABLE = 0.4  # of the model's cost


@dataclass(eq=False)
class _Subject:
    """A slice, and the cheapest forms of it so far."""

    slice: Slice
    model: CpuModel
    objective: str
    attributes: dict[str, str]
    sites: int = 0
    programs: list[Program] = field(default_factory=list)

    def exploration(self, piece: Slice, depth: Depth) -> Exploration:
        return Exploration(piece, self.model, self.objective, depth)


class _Use(NamedTuple):
    subject: _Subject
    program: Program
    window: Window


@dataclass(eq=False)
class Find:
    rule: GeneralRule
    example: str
    gain: float = 0  # machine instructions, or IR instructions for `canonical`
    tidies: float = 0  # IR instructions
    sites: int = 0


class _Credit(NamedTuple):
    find: Find
    gain: float  # at each site
    tidies: float


class Discovery:
    def __init__(self, rules: RuleSet, seconds: float, progress: Callable[[str], None]) -> None:
        self.finds: list[Find] = []
        self.searched, self.ending = 0, "interrupted"
        self._known, self._progress = rules.rules, progress
        self._started = self._last_note = time.monotonic()
        self._deadline = self._started + seconds
        self._shared = Tools(Rulebook(), Options())
        self._tools = self._tools_with(())
        self._tried: set[Term] = set()
        self._alike: dict[object, deque[_Credit | None]] = {}  # by outline, since its last find

    def run(self, specimens: Iterable[Specimen]) -> Iterator[Find]:
        """Gives each find as it is made."""
        subjects, saturated_with = self._harvest(specimens), -1
        for largest in _STAGES:
            if saturated_with < len(self.finds):
                saturated_with = len(self.finds)
                self._saturate(subjects)
            queue = self._queue(subjects, largest)
            for done, uses in enumerate(queue):
                if self._is_late():
                    break
                if not done or time.monotonic() > self._last_note + _SECONDS_BETWEEN_NOTES:
                    self._note(f"window {done + 1} of {len(queue)}, up to {largest} operations")
                if find := self._study(uses):
                    yield find
        self.ending = "time limit reached" if self._is_late() else "finished"

    def summary(self) -> str:
        return (
            f"{self.ending}: {len(self.finds)} rules from {self.searched} windows; "
            "`eqsel rules diff` shows what they gain in whole functions"
        )

    def text(self) -> str:
        """A rule file, with the largest gain first."""
        parts = [f"; Written by `eqsel rules discover`.\n(version {FORMAT_VERSION})"]
        for find in sorted(self.finds, key=lambda find: (-find.gain, -find.tidies)):
            gain = f"; gain {find.gain:.0f} ({find.tidies:.0f} in IR), sites {find.sites}"
            parts.append(f"{gain}\n; from {find.example}\n{find.rule.text}")
        return "\n\n".join(parts) + "\n"

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _note(self, text: str) -> None:
        self._last_note = time.monotonic()
        self._progress(f"{self._last_note - self._started:3.0f} s, {len(self.finds)} rules: {text}")

    def _tools_with(self, found: Sequence[GeneralRule]) -> WatchedTools:
        rules = (*self._known, *(rule for each in found for rule in each.rules))
        return WatchedTools(RuleSet(rules), self._shared)

    def _harvest(self, specimens: Iterable[Specimen]) -> list[_Subject]:
        subjects: dict[object, _Subject] = {}
        for specimen in specimens:
            if self._is_late():
                break
            works = list(map(specimen.work, specimen.functions))
            attach_sites(specimen.module, works, specimen.tools(RuleSet(())))
            for work in works:
                attributes = specimen.module.attributes(work.function)
                for site, _ in work.sites:
                    if any(map(is_choice, postorder(site.slice.roots))):
                        key = (site.slice, work.model, work.objective)
                        subjects.setdefault(key, _Subject(*key, attributes)).sites += 1
            self._note(f"{len(subjects)} slices after {specimen.module.name}")
        return list(subjects.values())

    def _saturate(self, subjects: Sequence[_Subject]) -> None:
        for start in range(0, len(subjects), _SLICES_AT_A_TIME):
            if self._is_late():
                return
            batch = subjects[start : start + _SLICES_AT_A_TIME]
            explorations = [each.exploration(each.slice, Depth.QUICK) for each in batch]
            explore(explorations, self._tools)
            for subject, each in zip(batch, explorations, strict=True):
                views = each.weights, each.plain_weights
                subject.programs = list(dict.fromkeys(map(each.best, views)))

    def _queue(self, subjects: Sequence[_Subject], largest: int) -> list[list[_Use]]:
        """The uses of each new window: small ones first, then those of the commonest outline."""
        uses: dict[Term, dict[_Subject, _Use]] = {}
        for subject in subjects:
            free = frozenset(postorder(subject.slice.staying))
            for program in subject.programs if not self._is_late() else ():
                for window in windows(program, free, largest):
                    if window.term not in self._tried:
                        use = _Use(subject, program, window)
                        uses.setdefault(window.term, {}).setdefault(subject, use)
        sites = {term: sum(subject.sites for subject in each) for term, each in uses.items()}
        outlines = {term: outline(term) for term in uses}
        common: Counter[object] = Counter()
        for term in uses:
            common[outlines[term]] += sites[term]
        order = sorted(uses, key=lambda t: (count_operations(t), -common[outlines[t]], -sites[t]))
        return [list(uses[term].values()) for term in order]

    def _study(self, uses: list[_Use]) -> Find | None:
        """Search one window, and credit its gain. Gives the rule that it led to, if that is new."""
        before, count = uses[0].window.term, len(self.finds)
        self._tried.add(before)
        alike = self._alike.setdefault(outline(before), deque())
        if len(alike) < _MOST_ALIKE:
            alike.append(self._search(uses))
        else:
            alike.rotate()  # take it to do as well as one that was searched
        if credit := alike[-1]:
            sites = sum(use.subject.sites for use in uses)
            credit.find.gain += credit.gain * sites
            credit.find.tidies += credit.tidies * sites
            credit.find.sites += sites
        if len(self.finds) == count:
            return None
        alike.clear()
        return self.finds[-1]

    def _search(self, uses: list[_Use]) -> _Credit | None:
        self.searched += 1
        subject, piece = uses[0].subject, Slice((uses[0].window.term,))
        judged = subject.exploration(piece, Depth.SEARCH)
        programs = improve(piece, piece.roots, self._shared.prover)
        programs = [p for p in programs if _is_cheaper(judged, p) and _is_expressible(p[0])]
        scored = {p: _gains(uses, p[0]) for p in sorted(programs, key=judged.weights.order)[:3]}
        best = max(scored, key=scored.__getitem__, default=None)
        if best and any(scored[best]) and (find := self._find_for(subject, piece, best)):
            return _Credit(find, *scored[best])
        return None

    def _find_for(self, subject: _Subject, piece: Slice, best: Program) -> Find | None:
        """The find that makes this rewrite. None if the old rules do, or if no rule is proved."""
        self._tools.statistics.matches.clear()
        if _derives(self._tools, subject.exploration(piece, Depth.SEARCH), best):
            fired = set(self._tools.fired())
            return next((f for f in self.finds[::-1] if fired & set(f.rule.rules)), None)
        for rule in generalize(piece.roots[0], best[0], self._shared.prover):
            # A proved rule may still not match, as when a constant is too wide to compute with.
            alone = WatchedTools(RuleSet(tuple(rule.rules)), self._shared)
            if _derives(alone, subject.exploration(piece, Depth.SEARCH), best):
                types = ", ".join(dict.fromkeys(str(term.type) for term in postorder(piece.roots)))
                self.finds.append(
                    Find(rule, f"{show(piece.roots[0])} -> {show(best[0])} on {types}")
                )
                self._tools = self._tools_with([find.rule for find in self.finds])
                return self.finds[-1]
            if self._is_late():
                break
        return None


def _is_expressible(term: Term) -> bool:
    return all(each.splat is not None for each in postorder([term]) if each.op == "const")


def _is_cheaper(judged: Exploration, program: Program) -> bool:
    views = judged.weights, judged.plain_weights
    return any(view.total(program) < view.total(judged.slice.roots) - _NOTICEABLE for view in views)


def _operators(program: Program) -> Counter[object]:
    return Counter((term.op, term.type) for term in postorder(program) if term.args)


def _derives(tools: Tools, exploration: Exploration, goal: Program) -> bool:
    """Whether the rules reach a form that is as good as `goal` in every way."""
    explore([exploration], tools)
    views: list[Weights] = [exploration.weights, exploration.plain_weights]
    return any(
        # Prices vary a little with the order of operands, which no rule can choose.
        _operators(program) == _operators(goal)
        or all(view.total(program) < view.total(goal) + _NOTICEABLE / 2 for view in views)
        for program in exploration.found
    )


def _gains(uses: Sequence[_Use], after: Term) -> tuple[float, float]:
    """The machine and IR instructions saved at an average site, from a sample of the uses."""
    sample = sorted(uses, key=lambda use: -use.subject.sites)[:_MOST_MEASURED]
    machine = tidied = 0
    for subject, program, window in sample:
        changed = substitute(program, {window.root: substitute([after], window.cut)[0]})
        pair = [(*roots, *subject.slice.staying) for roots in (program, changed)]
        sizes = [sum(bool(term.args) for term in postorder(roots)) for roots in pair]
        tidied += max(sizes[0] - sizes[1], 0) * subject.sites
        old, new = measure_terms(pair, subject.model, subject.attributes)
        if old and new and judge(old, new, subject.objective) == "better":
            machine += max(old.instructions - new.instructions, 0) * subject.sites
        elif subject.model.is_canonical:
            machine = tidied
    sites = sum(use.subject.sites for use in sample)
    return machine / sites, tidied / sites
