"""Gather the matches of all modules, keep what LLVM misses, and group and rank it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from eqsel.backend.baseline import optimized
from eqsel.backend.judge import judge
from eqsel.backend.measure import measure_variants
from eqsel.batch.studies import Answer, Question, Studies
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import read_module
from eqsel.lab.laws.ir_text import form_of, operations_in
from eqsel.lab.mine.sightings import Pair, sightings
from eqsel.lab.replay import ValueLocation
from eqsel.options import Options
from eqsel.pipeline.run import Run
from eqsel.targets.select import load_model
from eqsel.verify.functions import verify_functions

_CLEAR_CYCLES = 3


class Gain(NamedTuple):
    is_made: bool  # by `opt -O2`, in this form or one as short
    is_undone: bool  # `opt -O2` turns @tgt back, or into something that has lost the gain
    operations: tuple[int, int]  # in IR
    verdict: str = ""  # on the machine code, if there is any
    instructions: tuple[int, int] = (0, 0)
    cycles: tuple[int, int] = (0, 0)

    @property
    def is_clear(self) -> bool:
        """Whether it beats the error in cycles, and the move that a lone operation may need."""
        change = abs(self.instructions[0] - self.instructions[1])
        saves_cycles = self.cycles[0] - self.cycles[1] >= _CLEAR_CYCLES
        return self.verdict == "better" and (saves_cycles or change > (self.operations == (1, 1)))

    @property
    def trades_cycles(self) -> bool:
        """Whether it pays a cycle or more for each instruction that it saves."""
        saved = self.instructions[0] - self.instructions[1]
        return saved > 0 and self.cycles[1] - self.cycles[0] >= max(2, saved)


def gains(pairs: Sequence[Pair], run: Run) -> list[Gain]:
    """For `canonical`, the baseline has no target, as when `opt` is given the pair's file."""
    model = load_model(run.options.cpu or "canonical")
    header = f'target triple = "{model.triple}"\n' * (not model.is_canonical)
    bodies = (text for pair in pairs for text in (pair.source, pair.target))
    named = (body.replace("@", f"@f{index}.", 1) for index, body in enumerate(bodies))
    given = read_module(header + "".join(named))
    baseline = Module(optimized(given.text(), model.triple, model.cpu))
    sources, targets = given.functions[::2], given.functions[1::2]
    codes = measure_variants(baseline, baseline.functions, model)
    found = []
    for index, after in enumerate(measure_variants(given, targets, model)):
        both = sources[index], targets[index], *baseline.functions[2 * index : 2 * index + 2]
        source, target, llvms, again = map(operations_in, both)
        is_made = llvms == target != source or llvms.total() <= target.total() < source.total()
        _, form, *forms = map(form_of, both)
        is_undone = again == llvms != target or forms[0] == forms[1] != form
        gain = Gain(is_made, is_undone, (llvms.total(), target.total()))
        before, later = codes[2 * index : 2 * index + 2]
        if before and after and later:
            is_undone |= forms[1] != form and not judge(before, later).wins
            verdict = judge(before, after).outcome
            counts = before.instructions, after.instructions
            cycles = before.cycles, after.cycles
            gain = Gain(is_made, is_undone, gain.operations, verdict, counts, cycles)
        found.append(gain)
    return found


def proofs(pairs: Sequence[Pair], run: Run) -> list[bool]:
    """Whether `eqsel verify` accepts each, from its text."""
    modules = (read_module(pair.text) for pair in pairs)
    return [verify_functions(m, m.functions[0], m, m.functions[1]).proved for m in modules]


USUAL_CPUS = ("x86-64", "znver3", "neoverse-v2", "sifive-p670")
_PAIRS_IN_A_JOB = 100


Drawback = Literal["turned back", "loses", "slower"]
DRAWBACKS: tuple[Drawback, ...] = ("turned back", "loses", "slower")


class Occurrence(NamedTuple):
    module: str
    place: ValueLocation
    runs: int  # in the profile
    pair: Pair


class Finding(NamedTuple):
    pair: Pair  # the commonest of its variants, or the hottest
    in_ir: Gain
    gains: dict[str, Gain]  # by CPU
    occurrences: list[Occurrence]

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.occurrences)

    @property
    def drawbacks(self) -> list[Drawback]:
        """Why a reviewer would not take it as a fold for every target."""
        wins, losses = (
            [gain for gain in self.gains.values() if gain.verdict == verdict]
            for verdict in ("better", "worse")
        )
        shorter = [g for g in self.gains.values() if g.instructions[1] < g.instructions[0]]
        found = (
            self.in_ir.is_undone or (wins and all(gain.is_undone for gain in wins)),
            losses and len(losses) >= len(wins),
            shorter and 2 * sum(gain.trades_cycles for gain in shorter) >= len(shorter),
        )
        return [name for name, holds in zip(DRAWBACKS, found, strict=True) if holds]


def mine(
    studies: Studies, paths: Sequence[str], options: Options, cpus: Sequence[str]
) -> list[Finding] | None:
    """The best first. None if failures left nothing to go by."""
    settings = [replace(options, cpu=cpu) for cpu in cpus] or [options]
    found = studies.ask_of_modules(paths, sightings, settings)
    seen = [(name, each) for name, lists in found.items() for some in lists for each in some]
    searched = cpus or sorted({each.cpu for _, each in seen})
    everywhere = list(dict.fromkeys(["canonical", *searched, *(() if cpus else USUAL_CPUS)]))
    measured: dict[Pair, dict[str, Gain]] = {}
    chosen = {each.pairs: each.pairs[0] for _, each in seen}
    for turn in range(max(map(len, chosen), default=0)):
        for pairs, pair in chosen.items():
            if turn < len(pairs) and _is_made(measured.get(pair, {})):
                chosen[pairs] = pairs[turn]
        new = [pair for pair in dict.fromkeys(chosen.values()) if pair not in measured]
        answers = _ask(studies, gains, new, everywhere)
        measured |= {pair: answers.get(pair, {}) for pair in new}
    missed = [pair for pair, by_cpu in measured.items() if by_cpu and _is_missed(by_cpu, searched)]
    proved = _ask(studies, proofs, missed, ["canonical"])
    # The search may end in different forms of one source, at different places or for other CPUs.
    missed.sort(key=lambda pair: _growth(measured[pair].values()), reverse=True)
    best = {pair.source: pair for pair in missed if any(proved.get(pair, {}).values())}
    occurrences = [
        Occurrence(name, each.place, each.runs, best[source])
        for name, each in seen
        if (source := chosen[each.pairs].source) in best
    ]
    if not occurrences and studies.failures and (seen or not found):
        return None
    return sorted(_grouped(occurrences, measured), key=_rank)


def _ask(
    studies: Studies,
    study: Callable[[Sequence[Pair], Run], list[Answer]],
    pairs: Sequence[Pair],
    cpus: Sequence[str],
) -> dict[Pair, dict[str, Answer]]:
    """For the pairs that have an answer on every CPU."""
    starts = range(0, len(pairs), _PAIRS_IN_A_JOB)
    jobs = [(pairs[start : start + _PAIRS_IN_A_JOB], cpu) for start in starts for cpu in cpus]
    answers = studies.ask(
        Question(f"a group of pairs on {cpu}", partial(study, some), Options(cpu))
        for some, cpu in jobs
    )
    found: dict[Pair, dict[str, Answer]] = {pair: {} for pair in pairs}
    for (some, cpu), results in zip(jobs, answers, strict=True):
        for pair, result in zip(some, results or (), strict=False):
            found[pair][cpu] = result
    return {pair: by_cpu for pair, by_cpu in found.items() if len(by_cpu) == len(cpus)}


def _grouped(
    occurrences: Sequence[Occurrence], measured: Mapping[Pair, dict[str, Gain]]
) -> Iterator[Finding]:
    groups: dict[str, dict[tuple[str, ValueLocation], Occurrence]] = {}
    for each in sorted(occurrences, key=lambda each: (-each.runs, not each.place.line)):
        groups.setdefault(each.pair.shape, {}).setdefault((each.module, each.place), each)
    for group in groups.values():
        weights: Counter[Pair] = Counter()
        for each in group.values():
            weights[each.pair] += 1 + each.runs
        by_cpu = dict(measured[pair := weights.most_common(1)[0][0]])
        yield Finding(pair, by_cpu.pop("canonical"), by_cpu, list(group.values()))


def _is_made(by_cpu: Mapping[str, Gain]) -> bool:
    return any(gain.is_made for gain in by_cpu.values())


def _is_missed(by_cpu: Mapping[str, Gain], searched: Collection[str]) -> bool:
    """Shorter IR must not lose wherever it differs. Other forms must win where they were found."""
    verdicts = {gain.verdict for gain in by_cpu.values()}
    if _is_made(by_cpu):
        return False
    if all(gain.operations[1] < gain.operations[0] for gain in by_cpu.values()):
        return "better" in verdicts or "worse" not in verdicts
    return any(by_cpu[cpu].is_clear for cpu in searched)


def _growth(gains: Iterable[Gain]) -> int:
    return sum(new - old for gain in gains for old, new in (gain.operations, gain.instructions))


def _rank(finding: Finding) -> tuple[object, ...]:
    group = min(map(DRAWBACKS.index, finding.drawbacks), default=-1)
    growth = _growth(finding.gains.values())
    return group, -finding.runs, -len(finding.occurrences), growth, finding.pair
