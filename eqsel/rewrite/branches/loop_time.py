"""Cycles for one iteration of a loop, for any mix of selects and branches in it.

An iteration takes about the longer of its work and its carried chain: the path from the header's
phis round to themselves. A select waits for its condition and both arms. A predicted branch waits
only for the arm that it takes, which cuts any chain through the condition.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from eqsel.ir.flow.loops import Loop
from eqsel.ir.module import Block
from eqsel.lower.cfg.body import conditional
from eqsel.lower.cfg.sites import BranchSite
from eqsel.rewrite.branches.evidence import weighted_bias
from eqsel.rewrite.branches.prices import Option, Prices

# Chain and work never overlap perfectly: this share of the shorter one is added.
_EXPOSED = 0.15
# A chain may pass through several phis before it closes, so its growth is averaged.
_WARM_UP, _TIMED = 2, 4
_FETCHED = "fetched"  # when the CPU got back on the right path; nothing starts earlier


class _Formula(NamedTuple):
    """When a value is ready: after the last of its inputs, or after their weighted mean."""

    latency: float
    inputs: Sequence[str]
    weights: Sequence[float] | None = None

    def evaluate(self, ready: Mapping[str, float]) -> float:
        times = [max(ready.get(name, 0.0), ready[_FETCHED]) for name in self.inputs]
        if self.weights is None:
            return self.latency + max(times, default=0.0)
        return sum(time * weight for time, weight in zip(times, self.weights, strict=True))


class _Step(NamedTuple):
    as_select: _Formula
    as_branch: _Formula | None = None
    option: Option | None = None  # whose form picks between the two


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - seen
        seen |= fresh
        pending += fresh
    return seen


class LoopTime:
    def __init__(self, prices: Prices, loop: Loop, options: Sequence[Option]) -> None:
        self._prices, self._loop, self._options = prices, loop, options
        self.frequency = {loop.header: 1.0}  # runs of each block in one iteration
        self._edges: dict[tuple[str, str], float] = {}
        self._steps: dict[str, _Step] = {}
        self._carried: dict[str, _Formula] = {}  # the header's phis
        self._work = 0.0
        self._chains: dict[tuple[bool, ...], float] = {}
        self._guards = {name: option for option in options for name in option.guarded}
        self._by_block = {o.site.block: o for o in options if o.is_branch}
        self._choices = {
            (choice.name, option.site.block if option.is_branch else ""): (option, choice, price)
            for option in options
            for choice, price in option.choices
        }
        body = prices.body
        blocks = [body.blocks[name] for name in body.flow.cfg.order if name in loop]
        for block in blocks:
            self._add_block(block)
        for phi in blocks[0].instructions:
            if phi.opcode == "phi":
                self._carried[phi.name] = self._merge(phi.name, phi.incoming(), loop.header)
        self._keep_cycles()

    def _add_block(self, block: Block) -> None:
        frequency = self.frequency.setdefault(block.name, 0.0)
        for instruction in block.instructions:
            name, price = instruction.name, self._prices.of(instruction)
            self._work += frequency * price.work
            plain = _Formula(price.latency, instruction.uses)
            if instruction.opcode == "phi":
                if block.name != self._loop.header:
                    self._steps[name] = _Step(self._merge(name, instruction.incoming(), block.name))
            elif (name, "") in self._choices:
                self._steps[name] = self._choose(name, "")
            elif option := self._guards.get(name):
                waiting = _Formula(price.latency + 1, [*instruction.uses, *option.tested])
                self._steps[name] = _Step(waiting, plain, option)
            elif name:
                self._steps[name] = _Step(plain)
        for target, share in self._shares(block).items():
            self._edges[block.name, target] = frequency * share
            if target != self._loop.header:
                self.frequency[target] = self.frequency.get(target, 0.0) + frequency * share

    def _shares(self, block: Block) -> dict[str, float]:
        """Where control goes next, given that it goes on round this loop and no inner one."""
        flow = self._prices.body.flow
        targets = [
            name
            for name in flow.cfg.successors[block.name]
            if name == self._loop.header
            or (name in self._loop and not flow.dominators.dominates(name, block.name))
        ]
        if len(targets) == 2 and conditional(block.terminator):
            option = self._by_block.get(block.name)
            bias = (
                option.odds.bias if option else weighted_bias(self._prices.body, block.terminator)
            )
            if bias is not None:
                return {targets[0]: bias, targets[1]: 1 - bias}
        return {name: 1 / len(targets) for name in targets}

    def _choose(self, name: str, block: str) -> _Step:
        option, choice, price = self._choices[name, block]
        arms, bias = (choice.if_true, choice.if_false), option.odds.bias
        select = _Formula(price.latency, [*arms, *option.tested])
        return _Step(select, _Formula(0, arms, (bias, 1 - bias)), option)

    def _merge(self, name: str, incoming: list[tuple[str, str]], block: str) -> _Formula:
        """A phi as the mean over its edges. The two sides of a site count as one edge."""
        values = {source: value for value, source in incoming}
        for head, option in self._by_block.items():
            if (name, head) in self._choices:
                assert isinstance(option.site, BranchSite)
                self._steps[f"{name} from {head}"] = self._choose(name, head)
                for arm in (option.site.true_arm, option.site.false_arm):
                    values[arm or head] = f"{name} from {head}"
        weights = [self._edges.get((source, block), 0.0) for source in values]
        total = sum(weights) or 1.0
        return _Formula(0, list(values.values()), [weight / total for weight in weights])

    def _keep_cycles(self) -> None:
        """Drop the steps that are on no path from a header phi to a header phi."""
        inputs = {name: step.as_select.inputs for name, step in self._steps.items()}
        inputs |= {name: formula.inputs for name, formula in self._carried.items()}
        users: dict[str, list[str]] = {}
        for name, needed in inputs.items():
            for each in needed:
                users.setdefault(each, []).append(name)
        cyclic = reachable(self._carried, inputs) & reachable(self._carried, users)
        self._steps = {name: step for name, step in self._steps.items() if name in cyclic}
        results: dict[Option, list[str]] = {}
        for name, step in self._steps.items():
            if step.option:
                results.setdefault(step.option, []).append(name)
        self._on_chain = list(results)
        # A mispredict stalls the whole loop if the next condition needs this site's result.
        self._stalling = {
            option
            for option, names in results.items()
            if not reachable(option.tested, inputs).isdisjoint(names)
        }

    @property
    def complexity(self) -> int:
        """About how many steps it takes to try the other form of every site."""
        return len(self._on_chain) * len(self._steps) + len(self._options) ** 2 // 16

    def cycles(self, branches: Collection[Option]) -> float:
        """The time of an iteration when these sites are branches and the others selects."""
        work, stalls = self._work, 0.0
        for option in self._options:
            frequency, is_branch = self.frequency[option.site.block], option in branches
            extra = option.as_branch.work - option.as_select.work
            work += frequency * extra * (is_branch - option.is_branch)
            if is_branch and option in self._stalling:
                stalls += frequency * option.mispredicts
            elif is_branch:
                work += frequency * option.mispredicts
        chain = max(self._chain(branches) - stalls, 0)
        return stalls + max(chain, work) + _EXPOSED * min(chain, work)

    def _chain(self, branches: Collection[Option]) -> float:
        """How much later the carried values are ready with each iteration."""
        key = tuple(option in branches for option in self._on_chain)
        if key not in self._chains:
            ready = {_FETCHED: 0.0}
            ends = []
            for _ in range(_WARM_UP + _TIMED):
                self._iterate(branches, ready)
                ends.append({name: phi.evaluate(ready) for name, phi in self._carried.items()})
                ready |= ends[-1]
            growth = (time - ends[_WARM_UP - 1][name] for name, time in ends[-1].items())
            self._chains[key] = max(growth, default=0.0) / _TIMED
        return self._chains[key]

    def _iterate(self, branches: Collection[Option], ready: dict[str, float]) -> None:
        recovered: dict[Option, float] = {}  # when a mispredict is over
        for name, (as_select, as_branch, option) in self._steps.items():
            if not option or not as_branch or option not in branches:
                ready[name] = as_select.evaluate(ready)
                continue
            ready[name] = as_branch.evaluate(ready)
            if option in self._stalling and (rate := option.odds.rate):
                if option not in recovered:
                    known = _Formula(0, option.tested).evaluate(ready)
                    late = max(known - ready[_FETCHED] - option.wait, 0)
                    stall = option.mispredicts / rate + late
                    recovered[option] = ready[_FETCHED] + stall
                    ready[_FETCHED] += self.frequency[option.site.block] * rate * stall
                ready[name] += rate * max(recovered[option] - ready[name], 0)
