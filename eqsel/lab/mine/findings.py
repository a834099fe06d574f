"""Gather the sightings of all modules, keep what LLVM misses, and group and rank it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from eqsel.batch.studies import Question, Studies
from eqsel.lab.mine.gains import Gain, gains
from eqsel.lab.mine.pair import Pair
from eqsel.lab.mine.sightings import Sighting, sightings
from eqsel.options import Options

USUAL_CPUS = ("x86-64", "znver3", "neoverse-v2", "sifive-p670")
_PAIRS_IN_A_JOB = 100


class Finding(NamedTuple):
    pair: Pair  # the commonest of its variants, or the hottest
    in_ir: Gain
    gains: dict[str, Gain]  # by CPU
    sightings: list[tuple[str, Sighting]]  # with their modules

    @property
    def runs(self) -> int:
        return sum(each.runs for _, each in self.sightings)


def mine(
    studies: Studies, paths: Sequence[str], options: Options, cpus: Sequence[str]
) -> list[Finding] | None:
    """The best first. None if failures left nothing to go by."""
    settings = [replace(options, cpu=cpu) for cpu in cpus] or [options]
    if not (found := studies.ask_of_modules(paths, sightings, settings)):
        return None
    seen = [(name, each) for name, lists in found.items() for some in lists for each in some]
    searched = cpus or sorted({each.cpu for _, each in seen})
    everywhere = dict.fromkeys(["canonical", *searched, *(() if cpus else USUAL_CPUS)])
    pairs = list(dict.fromkeys(each.pair for _, each in seen))
    measured = _measure(studies, pairs, list(everywhere))
    if pairs and not measured:
        return None
    missed = [pair for pair, by_cpu in measured.items() if _is_missed(by_cpu, searched)]
    # The search may end in different forms of one source, at different places or for other CPUs.
    missed.sort(key=lambda pair: _growth(measured[pair].values()), reverse=True)
    best = {pair.source: pair for pair in missed}
    groups: dict[str, dict[object, tuple[str, Sighting]]] = {}
    for name, each in sorted(seen, key=lambda item: -item[1].runs):
        if pair := best.get(each.pair.source):
            group = groups.setdefault(pair.shape, {})
            group.setdefault((name, each.place), (name, each._replace(pair=pair)))
    findings = []
    for group in groups.values():
        weights: Counter[Pair] = Counter()
        for _, each in group.values():
            weights[each.pair] += 1 + each.runs
        by_cpu = measured[pair := weights.most_common(1)[0][0]]
        findings.append(Finding(pair, by_cpu.pop("canonical"), by_cpu, list(group.values())))
    return sorted(findings, key=_rank)


def _measure(
    studies: Studies, pairs: Sequence[Pair], cpus: Sequence[str]
) -> dict[Pair, dict[str, Gain]]:
    starts = range(0, len(pairs), _PAIRS_IN_A_JOB)
    jobs = [(pairs[start : start + _PAIRS_IN_A_JOB], cpu) for start in starts for cpu in cpus]
    answers = studies.ask(
        Question(f"a group of pairs on {cpu}", partial(gains, some), Options(cpu))
        for some, cpu in jobs
    )
    found: dict[Pair, dict[str, Gain]] = {pair: {} for pair in pairs}
    for (some, cpu), answer in zip(jobs, answers, strict=True):
        for pair, gain in zip(some, answer or (), strict=False):
            found[pair][cpu] = gain
    return {pair: by_cpu for pair, by_cpu in found.items() if len(by_cpu) == len(cpus)}


def _is_missed(by_cpu: Mapping[str, Gain], searched: Collection[str]) -> bool:
    """Shorter IR must not lose wherever it differs. Other forms must win where they were found."""
    verdicts = {gain.verdict for gain in by_cpu.values()}
    if any(gain.is_made for gain in by_cpu.values()):
        return False
    if all(gain.operations[1] < gain.operations[0] for gain in by_cpu.values()):
        return "better" in verdicts or "worse" not in verdicts
    return any(by_cpu[cpu].is_clear for cpu in searched)


def _growth(gains: Iterable[Gain]) -> int:
    return sum(new - old for gain in gains for old, new in (gain.operations, gain.instructions))


def _rank(finding: Finding) -> tuple[object, ...]:
    return -finding.runs, -len(finding.sightings), _growth(finding.gains.values()), finding.pair
