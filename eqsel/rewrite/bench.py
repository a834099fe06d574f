"""Compile candidates and changed functions in batches, and keep no change that loses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from eqsel.backend.judge import judge, sort_key
from eqsel.extract.greedy import Program
from eqsel.ir.slices import Site, Slice
from eqsel.ir.text.module import Function, Module
from eqsel.lower.rewrite import Edit, rewritten
from eqsel.rewrite.budget import LARGE_FUNCTION, TINY_FUNCTION
from eqsel.rewrite.constant_time import gain_in_code
from eqsel.rewrite.work import Work, count_instructions
from eqsel.targets.model import CpuModel

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

Outcome = tuple[list[Edit], Function]

_MOST_PARTS = 3


class Trial(NamedTuple):
    work: Work
    sites: Sequence[Site]  # of equal slices
    program: Program
    in_place: bool  # whether the whole function is compiled, or the program alone


def verdict_on(work: Work, before: Measurement, after: Measurement) -> str:
    """One of "better", "same" and "worse", by cost alone. See also `gain_in_code`."""
    return judge(before, after, work.objective, heat=work.heat).outcome


class Bench:
    """Remembers all that it has compiled. With `checks` off, it compiles nothing."""

    def __init__(self, module: Module, checks: bool) -> None:
        self.module, self.checks = module, checks
        self._code: dict[object, Measurement | None] = {}

    def code(self, trial: Trial) -> Measurement | None:
        return self._code.get(_key(trial))

    def measure(self, trials: Iterable[Trial]) -> None:
        if not self.checks:
            return
        from eqsel.backend.measure import measure_terms

        whole: dict[object, tuple[Work, Function]] = {}
        alone: dict[tuple[CpuModel, str], tuple[Work, dict[object, Program]]] = {}
        for trial in trials:
            key, (work, sites, program, in_place) = _key(trial), trial
            if key in self._code or key in whole or work.model.is_canonical:
                continue
            if not in_place:
                group = alone.setdefault((work.model, work.function.attribute_group), (work, {}))
                group[1][key] = (*program, *sites[0].slice.staying)
            elif key is work:
                whole[key] = work, work.function
            else:
                whole[key] = (
                    work,
                    rewritten(self.module, work.function, [(s, program) for s in sites]),
                )
        self._compile(whole)
        for work, programs in alone.values():
            attributes = self.module.attributes(work.function)
            measured = measure_terms(list(programs.values()), work.model, attributes, self.module)
            self._code.update(zip(programs, measured, strict=True))

    def _compile(self, variants: dict[object, tuple[Work, Function]]) -> None:
        if not self.checks:
            return
        from eqsel.backend.measure import measure_variants

        for key, (work, function) in variants.items():
            if work.heat and work.is_timed and key not in self._code:
                from eqsel.rewrite.hot import measure_hot

                self._code[key] = measure_hot(self.module, function, work.model, work.heat)
        new = {key: variant for key, variant in variants.items() if key not in self._code}
        for model in dict.fromkeys(work.model for work, _ in new.values()):
            bodies = {key: function for key, (work, function) in new.items() if work.model is model}
            measured = measure_variants(self.module, list(bodies.values()), model)
            self._code.update(zip(bodies, measured, strict=True))

    def confirm(self, proposals: dict[Work, list[Edit]]) -> dict[Work, Outcome]:
        """Compile each changed function whole. Where its edits lose together, try parts of them."""
        kept = self._best_subsets({work: [edits] for work, edits in proposals.items()})
        kept |= {
            work: outcome
            for work, edits in proposals.items()
            if work.is_timed and self.checks and (outcome := self._fastest_subset(work, edits))
        }
        lost = {
            w: edits
            for w, edits in proposals.items()
            if w not in kept and not w.is_timed and len(edits) > 1 and w.size <= LARGE_FUNCTION
        }
        kept |= self._best_subsets({work: _parts(edits) for work, edits in lost.items()})
        for work, edits in proposals.items():
            work.result.no_gain += len(edits) - len(kept[work][0] if work in kept else ())
        return kept

    def _fastest_subset(self, work: Work, edits: list[Edit]) -> Outcome | None:
        """Of the edits together, each slice's by themselves, and all but each slice's."""
        groups: dict[Slice, list[Edit]] = {}
        for edit in edits:
            groups.setdefault(edit[0].slice, []).append(edit)
        others = [[e for e in edits if e[0].slice != piece] for piece in groups]
        tried = [
            *groups.values(),
            *(others if len(groups) > 2 and work.size <= LARGE_FUNCTION else ()),
            edits,
        ]
        return self._best_subsets({work: tried}).get(work)

    def accepts(self, work: Work, function: Function) -> bool:
        """Whether a body made some other way is no worse than the function's own."""
        return bool(self._best_of({work: [([], function)]}))

    def keeps_secrets(self, work: Work, function: Function) -> bool:
        """Whether this body's code, fast or not, reveals no more than the function's first."""
        self._compile({function: (work, function)})
        before, after = work.first_code, self._code.get(function)
        return before is None or (after is not None and not gain_in_code(before, after))

    def _best_subsets(self, subsets: dict[Work, list[list[Edit]]]) -> dict[Work, Outcome]:
        return self._best_of(
            {
                work: [(edits, rewritten(self.module, work.function, edits)) for edits in tried]
                for work, tried in subsets.items()
            }
        )

    def _best_of(self, outcomes: dict[Work, list[Outcome]]) -> dict[Work, Outcome]:
        variants: dict[object, tuple[Work, Function]] = {}
        for work, tried in outcomes.items():
            variants[work] = work, work.function
            variants |= {_edits_key(work, edits): (work, function) for edits, function in tried}
        self._compile(variants)
        chosen = {work: self._choose(work, tried) for work, tried in outcomes.items()}
        return {work: outcome for work, outcome in chosen.items() if outcome}

    def _choose(self, work: Work, tried: list[Outcome]) -> Outcome | None:
        if work.model.is_canonical:
            return next((each for each in tried if count_instructions(each[1]) <= work.size), None)
        if not self.checks:
            return tried[0]
        before = self._code[work]
        measured = [(self._code[_edits_key(work, each[0])], each) for each in tried]
        if before is None or not any(code for code, _ in measured):
            work.result.skipped = "the back end cannot compile it, so no change can be checked"
            return None
        first = work.first_code = work.first_code or before
        allowed = [
            (code, each)
            for code, each in measured
            if code
            and all(_gains(work, verdict_on(work, old, code), each[1]) for old in {first, before})
            and not any(gain_in_code(old, code) for old in {first, before})
        ]
        if not allowed:
            return None
        if len(allowed) > 1:
            allowed.sort(key=lambda pair: sort_key(pair[0], work.objective))
        after, outcome = allowed[0]
        work.result.machine_before = first.instructions
        work.result.machine_after = after.instructions
        return outcome


def _gains(work: Work, verdict: str, function: Function) -> bool:
    """At equal machine cost, only a tiny function's IR is worth making plainer."""
    if verdict != "same" or work.is_timed:
        return verdict == "better"
    is_tidier = work.size <= TINY_FUNCTION and _bulk(function) < _bulk(work.function)
    return is_tidier or work.objective == "latency"


def _bulk(function: Function) -> tuple[int, ...]:
    kept = [each for each in function.instructions() if each.opcode != "freeze"]
    return len(kept), sum(e.opcode == "select" for e in kept), sum(len(e.uses) for e in kept)


def _key(trial: Trial) -> object:
    work, sites, program, in_place = trial
    piece = sites[0].slice
    if not in_place:
        return work.model, work.function.attribute_group, piece, program
    return work if program == piece.roots else _edits_key(work, [(s, program) for s in sites])


def _edits_key(work: Work, edits: Sequence[Edit]) -> object:
    return work, *((site.roots, tuple(program)) for site, program in edits)


def _parts(edits: list[Edit]) -> list[list[Edit]]:
    count = min(len(edits), _MOST_PARTS)
    cuts = [index * len(edits) // count for index in range(count + 1)]
    return [edits[start:end] for start, end in pairwise(cuts)]
