"""Find the rules that some modules are missing.

Saturate each slice, cut what is left into windows, and search each window for a cheaper term.
Small windows go first, and the slices are saturated again with each stage's finds, so that larger
windows show only what smaller rules cannot do. Workers search a wave of windows at a time, and its
results are taken up in order, so the finds do not depend on how many workers there are.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from eqsel.batch.studies import Question, Studies
from eqsel.ir.slices import Program
from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.render import show
from eqsel.lab.discover import steps
from eqsel.lab.discover.steps import (
    Improvement,
    SliceOnCpu,
    Use,
    count_operations,
    outline,
    windows,
)
from eqsel.options import Options
from eqsel.pipeline.run import Run
from eqsel.rules.parser import FORMAT_VERSION

Item = TypeVar("Item")
Result = TypeVar("Result")

_STAGES = (2, 2, 3, 4, 5, 6, 7)  # the most operations in a window
_MOST_ALIKE = 5  # windows of one outline that are searched without a new find
_MOST_MEASURED = 4  # of a window's uses
_SLICES_IN_A_JOB, _WINDOWS_IN_A_JOB, _WINDOWS_IN_A_WAVE = 200, 8, 128
_SECONDS_BETWEEN_NOTES = 10


@dataclass(eq=False)
class Find:
    example: str
    gain: float = 0  # machine instructions, or IR instructions for `canonical`
    tidies: float = 0  # IR instructions
    sites: int = 0


class _Credit(NamedTuple):
    find: Find
    improvement: Improvement


class Discovery:
    def __init__(self, studies: Studies, options: Options, seconds: float) -> None:
        self.finds: dict[str, Find] = {}  # by the text of the rule
        self.searched, self.ending = 0, "interrupted"
        self._studies, self._options = studies, options
        self._started = self._last_note = time.monotonic()
        self._deadline = self._started + seconds
        self._subjects: list[SliceOnCpu] = []
        self._tried: set[Term] = set()
        self._alike: dict[object, deque[_Credit | None]] = {}  # by outline, since its last find

    def collect_slices(self, paths: Sequence[str]) -> bool:
        """Collect the slices of these modules. Says whether any module was read."""
        found = self._studies.ask_of_modules(
            paths, steps.collect_slices, [self._options], self._is_late
        )
        equal: dict[object, list[SliceOnCpu]] = {}
        for (sites,) in found.values():
            for cpu, subject in sites:
                equal.setdefault((subject.slice, cpu, subject.objective), []).append(subject)
        self._subjects = [each[0]._replace(sites=len(each)) for each in equal.values()]
        return bool(found)

    def run(self) -> Iterator[Find]:
        """Gives each find as it is made."""
        saturated_with = -1
        for largest in _STAGES:
            if saturated_with < len(self.finds):
                saturated_with = len(self.finds)
                saturate = partial(steps.cheapest_forms, tuple(self.finds))
                forms = self._in_jobs("slices", saturate, self._subjects, _SLICES_IN_A_JOB)
            queue = self._queue(forms, largest)
            self._note(f"{len(queue)} windows of up to {largest} operations")
            while queue and not self._is_late():
                if time.monotonic() > self._last_note + _SECONDS_BETWEEN_NOTES:
                    self._note(f"{len(queue)} of them to go")
                yield from self._study(self._wave(queue))
        self.ending = "time limit reached" if self._is_late() else "finished"

    def summary(self) -> str:
        return (
            f"{self.ending}: {len(self.finds)} rules from {self.searched} windows; "
            "`eqsel rules diff` shows what they gain in whole functions"
        )

    def text(self) -> str:
        """A rule file, with the largest gain first."""
        parts = [f"; Written by `eqsel rules discover`.\n(version {FORMAT_VERSION})"]
        for rule, find in sorted(self.finds.items(), key=lambda f: (-f[1].gain, -f[1].tidies)):
            gain = f"; gain {find.gain:.0f} ({find.tidies:.0f} in IR), sites {find.sites}"
            parts.append(f"{gain}\n; from {find.example}\n{rule}")
        return "\n\n".join(parts) + "\n"

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _note(self, text: str) -> None:
        self._last_note = time.monotonic()
        elapsed = self._last_note - self._started
        self._studies.say(f"{elapsed:3.0f} s, {len(self.finds)} rules: {text}")

    def _in_jobs(
        self,
        noun: str,
        step: Callable[[Sequence[Item], Run], list[Result]],
        items: Sequence[Item],
        size: int,
    ) -> list[Result | None]:
        """A result for each item; None if its job failed, or came too late."""
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        answers = self._studies.ask(
            Question(f"a group of {noun}", partial(step, part), self._options)
            for part in parts
            if not self._is_late()
        )
        results: list[Result | None] = [None] * len(items)
        for index, answer in enumerate(answers):
            results[index * size : index * size + len(answer or ())] = answer or ()
        return results

    def _queue(self, forms: Sequence[list[Program] | None], largest: int) -> deque[list[Use]]:
        """The uses of each new window: small ones first, then those of the commonest outline."""
        uses: dict[Term, dict[int, Use]] = {}
        for index, (subject, programs) in enumerate(zip(self._subjects, forms, strict=True)):
            free = frozenset(postorder(subject.slice.staying))
            for program in programs if programs and not self._is_late() else ():
                for window in windows(program, free, largest):
                    if window.term not in self._tried:
                        use = Use(subject, program, window)
                        uses.setdefault(window.term, {}).setdefault(index, use)
        self._tried.update(uses)
        sites = {term: sum(use.subject.sites for use in uses[term].values()) for term in uses}
        outlines = {term: outline(term) for term in uses}
        common: Counter[object] = Counter()
        for term in uses:
            common[outlines[term]] += sites[term]
        order = sorted(uses, key=lambda t: (count_operations(t), -common[outlines[t]], -sites[t]))
        return deque(sorted(uses[t].values(), key=lambda use: -use.subject.sites) for t in order)

    def _wave(self, queue: deque[list[Use]]) -> list[list[Use]]:
        """The next windows to search. One with many like it is taken to do as well as those."""
        wave: list[list[Use]] = []
        waiting: list[list[Use]] = []
        taken: Counter[object] = Counter()
        while queue and len(wave) < _WINDOWS_IN_A_WAVE:
            uses = queue.popleft()
            alike = self._alike.setdefault(shape := outline(uses[0].window.term), deque())
            if len(alike) >= _MOST_ALIKE:
                alike.rotate()
                _give(alike[-1], uses)
            else:
                taken[shape] += 1
                (wave if len(alike) + taken[shape] <= _MOST_ALIKE else waiting).append(uses)
        queue.extendleft(reversed(waiting))
        return wave

    def _study(self, wave: Sequence[list[Use]]) -> Iterator[Find]:
        samples = [uses[:_MOST_MEASURED] for uses in wave]
        results = self._in_jobs("windows", steps.search, samples, _WINDOWS_IN_A_JOB)
        for uses, improvement in zip(wave, results, strict=True):
            if self._is_late():
                return
            self.searched, count = self.searched + 1, len(self.finds)
            _give(credit := improvement and self._credit(uses[0], improvement), uses)
            (alike := self._alike[outline(uses[0].window.term)]).append(credit)
            if credit and len(self.finds) > count:
                alike.clear()
                yield credit.find

    def _credit(self, use: Use, improvement: Improvement) -> _Credit | None:
        before, after = use.window.term, improvement.after
        types = ", ".join(dict.fromkeys(str(term.type) for term in postorder([before])))
        example = f"{show(before)} -> {show(after)} on {types}"
        study = partial(steps.rule_for, use, after, tuple(self.finds))
        (rule,) = self._studies.ask([Question(example, study, self._options)])
        return _Credit(self.finds.setdefault(rule, Find(example)), improvement) if rule else None


def _give(credit: _Credit | None, uses: Sequence[Use]) -> None:
    if credit:
        sites = sum(use.subject.sites for use in uses)
        credit.find.gain += credit.improvement.gain * sites
        credit.find.tidies += credit.improvement.tidies * sites
        credit.find.sites += sites
