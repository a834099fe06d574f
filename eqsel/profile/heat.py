"""How often each block ran, and which ran often enough to be worth a search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.weights import branch_weights
from eqsel.profile.counts import LEAST_MISPREDICTS, LEAST_RUNS, FunctionCounts
from eqsel.profile.reader import Measured

_LEAST_SHARE = 1e-3  # a hot block's runs, against all the branches that the program ran
_LEAST_WORK = 0.1  # the instructions that a hot function ran, likewise: about 1 in 60 of all


@dataclass(frozen=True)
class Heat:
    runs: Mapping[str, float]  # by block
    mispredicts: Mapping[str, float]  # of each block's terminator
    least: float  # the runs of a hot block

    @property
    def hot_blocks(self) -> list[str]:
        return [block for block, runs in self.runs.items() if runs >= self.least]


def least_hot_runs(total_branches: int, effort: str) -> float:
    return 1 if effort == "high" else max(LEAST_RUNS, _LEAST_SHARE * total_branches)


def is_worth_a_search(function: Function, heat: Heat, total_branches: int, effort: str) -> bool:
    """Shorter arithmetic wins a small part of a function's time, so that must be considerable."""
    work = sum(heat.runs[block.name] * len(block.instructions) for block in function.blocks)
    return effort == "high" or work >= _LEAST_WORK * total_branches


def may_be_hot(counts: FunctionCounts, least: float) -> bool:
    """It needs no look at the function. No block runs more often than all its edges together."""
    return (counts.entries or 0) + sum(sum(each.counts) for each in counts.at.values()) >= least


def may_gain(body: Measured, total_branches: int, effort: str) -> bool:
    """Whether any pass would act on a function. A build sends eqsel no others."""
    if body.is_plain or body.forced or body.entries is None:
        return not body.is_plain
    at = {place: each.outcomes for place, each in body.conditions.items()}
    missed = Counter[int]()  # the two tests of an and/or may outdo its branch
    for place, each in body.conditions.items():
        if each.kind != "select" and sum(each.outcomes.counts) >= LEAST_RUNS:
            missed[place.instruction] += sum(each.outcomes.mispredicts)
    counts = FunctionCounts(body.entries, dict(at.items()), True)
    return may_be_hot(counts, least_hot_runs(total_branches, effort)) or any(
        each >= LEAST_MISPREDICTS * total_branches for each in missed.values()
    )


def heat_of(
    module: Module, profiled: Function, now: Function, counts: FunctionCounts, least: float
) -> Heat:
    """`counts` describe `profiled`. The new blocks of `now` share out what reaches them."""
    taken: dict[str, tuple[int, ...]] = {}
    missed: dict[tuple[str, ...], int] = {}  # by what a terminator tests, as it may have moved
    known: dict[str, float] = {}
    index = -1
    for block in profiled.blocks:
        first, index = index + 1, index + len(block.instructions)
        if index in counts.unknown:  # its selects may still tell
            if picks := [counts.at[i, 0] for i in range(first, index) if (i, 0) in counts.at]:
                known[block.name] = max(sum(each.counts) for each in picks)
        elif len(block.successors) > 1:
            seen = counts.at.get((index, 0))
            taken[block.name] = seen.counts if seen else (0,) * len(block.successors)
            missed[tuple(block.terminator.uses)] = sum(seen.mispredicts) if seen else 0
    known |= {name: sum(each) for name, each in taken.items()}
    runs = _spread(profiled, known | {profiled.blocks[0].name: counts.entries or 0}, taken)
    if now is not profiled:
        weights = {b.name: branch_weights(module, b.terminator) or () for b in now.blocks}
        runs = _spread(now, {name: runs[name] for name in weights if name in runs}, weights)
    mispredicts = {
        block.name: min(runs[block.name], missed.get(tuple(block.terminator.uses), 0))
        for block in now.blocks
    }
    return Heat(runs, mispredicts, least)


def _spread(
    function: Function, known: Mapping[str, float], weights: Mapping[str, Sequence[float]]
) -> dict[str, float]:
    """A block that is not `known` runs as often as the edges into it."""
    cfg, blocks = Cfg(function), {block.name: block for block in function.blocks}
    runs = {name: known.get(name, 0.0) for name in blocks}

    def edge(source: str, target: str) -> float:
        targets, shares = blocks[source].successors, weights.get(source, ())
        if len(shares) != len(targets) or not any(shares):
            shares = [1] * len(targets)
        chosen = sum(share for share, to in zip(shares, targets, strict=True) if to == target)
        return runs[source] * chosen / sum(shares)

    # A loop's header learns of its latches only the second time round.
    for name in 2 * [name for name in cfg.order if name not in known]:
        runs[name] = sum(edge(source, name) for source in cfg.predecessors[name])
    return runs
