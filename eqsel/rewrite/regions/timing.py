"""The cycles of one turn of a loop, or of a stretch of code that is in none.

A loop takes about the longer of its work and its carried chain, through registers and memory, plus
its mispredicts. A branch cuts the chains through its condition, and a select does not. Where paths
meet, times are averaged by how often each is taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Copy, Load, Phi, Store
from eqsel.ir.regions.forms import Odds
from eqsel.ir.regions.picks import pick_of
from eqsel.ir.text.module import Instruction
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.prices import Prices

LONGEST_LOOP, _LONGEST_STRETCH = 500, 60  # instructions
_REFILL = 1.25  # a scheduling model's penalty leaves out the time to get back up to speed
_JUMP, _TAKEN_JUMPS = 0.5, 2  # one not taken; out to the colder arm and back
_EXPOSED = 0.4  # of the latency that is left over at the end of a stretch
_CACHE_MISS, _LONGEST_WAIT = 60, 150  # cycles
_USUAL_RATE = 1 / 3
_TURNS = 4
_Cell = tuple[str, int]  # a pointer and an offset


_Phi = tuple[str, list[tuple[str, str]]]


class _Step(NamedTuple):
    name: str
    uses: Sequence[str]
    latency: float = 0
    work: float = 0
    reads: Sequence[_Cell] = ()
    writes: Sequence[_Cell] = ()
    jump: str = ""  # what its odds are known by, if it jumps
    arms: tuple[str, ...] = ()  # of a select that the back end makes a jump


class Scope(NamedTuple):
    start: str
    blocks: Container[str]
    is_loop: bool

    def including(self, new: Iterable[str]) -> Scope:
        """A loop learns of its new blocks by itself."""
        return self._replace(blocks={*self.blocks, *new}) if isinstance(self.blocks, set) else self


class Timing(NamedTuple):
    cycles: float
    visits: dict[str, float]  # to each block, in one turn


def scope_around(values: Values, head: str, region: Collection[str]) -> Scope:
    """The loop around a region if it is short, and otherwise the region and a little after it."""
    loop = values.loops.loop_of(head)
    if loop and len(loop.blocks) < LONGEST_LOOP // 3:
        size = sum(len(values.blocks[name].instructions) for name in loop.blocks)
        if size <= LONGEST_LOOP:
            return Scope(loop.header, loop.blocks, True)
    blocks, size = [head, *region], 0
    for block in blocks:
        for successor in values.cfg.successors[block]:
            if successor not in blocks and size < _LONGEST_STRETCH:
                blocks.append(successor)
                size += len(values.blocks[successor].instructions)
    return Scope(head, set(blocks), False)


@dataclass
class Timer:
    values: Values
    evidence: Evidence
    prices: Prices
    addresses: Addresses
    # What the back end makes of the input: selects that it branches on, and branches it splits.
    jumping: set[str] = field(default_factory=set)
    followers: set[str] = field(default_factory=set)  # of those, the ones that share a jump
    _located: dict[Instruction | str, _Cell] = field(default_factory=dict)

    def locate(self, pointer: str) -> _Cell:
        key = self.values.instructions.get(pointer, pointer)
        if key not in self._located:
            self._located[key] = self.addresses.locate(pointer)
        return self._located[key]

    def time(self, scope: Scope) -> Timing:
        run = _Run(self, scope)
        run.turn(stalls=True)
        if scope.is_loop:  # what one turn leaves unfinished holds up the next one's mispredicts
            run.carry_over()
            run.turn(stalls=True)
        work, lost, model = run.work, run.clock - run.work, self.prices.model
        late = max([0.0, *(run.ready[name] - run.clock for name in run.results())])
        alone = run.clock + late * (1 if model.in_order else _EXPOSED)
        if not scope.is_loop:
            return Timing(alone, run.visits)
        run.forget()
        starts = [run.turn(stalls=False) for _ in range(_TURNS)]
        middle, last = starts[_TURNS // 2 - 1], starts[-1]
        chain = max([0.0, *(last[key] - middle.get(key, 0) for key in last)]) / (_TURNS // 2)
        overlapped = float((chain**3 + work**3) ** (1 / 3)) + lost
        return Timing(max(overlapped, alone) if model.in_order else overlapped, run.visits)

    def mispredict(self, key: str, rate: float, wait: float) -> float:
        """Recovery starts only once the condition is known. An assumed rate near LLVM's own 25%
        goes with LLVM's milder formula, which is the one that it was chosen for."""
        penalty = self.prices.model.mispredict_penalty
        wait = min(wait, _LONGEST_WAIT)
        is_assumed = self.evidence.source(key) is Source.RATE and rate <= _USUAL_RATE
        return max(penalty, wait) if is_assumed else _REFILL * penalty + wait


class _Run:
    def __init__(self, timer: Timer, scope: Scope) -> None:
        self._timer, self._values, self._scope = timer, timer.values, scope
        self._order = _in_order(timer.values, scope)
        self.visits: dict[str, float] = defaultdict(float, {scope.start: 1.0})
        self._edges: dict[str, dict[str, float]] = defaultdict(dict)  # by target, then source
        self._spread()
        self._plans = {block: self._plan(block) for block in self._order}
        self.ready: dict[str, float] = defaultdict(float)
        self._stored: dict[_Cell, float] = {}
        self.work = self.clock = self._end = 0.0

    def _spread(self) -> None:
        """An inner loop counts as one turn of it."""
        rank = {block: index for index, block in enumerate(self._order)}
        for block in self._order:
            successors = self._values.cfg.successors[block]
            onward = [to for to in successors if not 0 < rank.get(to, 0) <= rank[block]]
            shares = {to: self._timer.evidence.share(block, to) + 1e-6 for to in onward}
            for target, share in shares.items():
                weight = self.visits[block] * share / sum(shares.values())
                self._edges[target][block] = weight
                if target != self._scope.start:
                    self.visits[target] += weight

    def carry_over(self) -> None:
        """Count time from the end of the last turn."""
        self.ready.update({name: max(0, time - self._end) for name, time in self.ready.items()})
        self._stored = {cell: max(0, time - self._end) for cell, time in self._stored.items()}

    def forget(self) -> None:
        self.ready.clear()
        self._stored.clear()

    def results(self) -> Iterator[str]:
        """The values of the blocks that nearly always run."""
        for block in self._order:
            if self.visits[block] > 0.5:
                yield from (each.name for each in self._values.blocks[block].instructions)

    def turn(self, stalls: bool) -> dict[object, float]:
        """Returns when each carried value was ready at the start. Only with `stalls` does the
        front end count, and hold up what comes after a mispredict."""
        starts: dict[object, float] = {}
        clocks: dict[str, float] = {}
        self.work = self.clock = 0.0
        for block in self._order:
            edges, weight = self._edges[block], self.visits[block]
            total = sum(edges.values()) or 1
            is_start = block == self._scope.start
            clock = 0.0 if is_start else sum(w * clocks[b] for b, w in edges.items()) / total
            phis, steps = self._plans[block]
            arrived = {
                name: sum(edges.get(b, 0) * self.ready.get(value, 0) for value, b in incoming)
                / total
                for name, incoming in phis
            }
            self.ready.update(arrived)
            if is_start:
                starts.update([*arrived.items(), *self._stored.items()])
            for step in steps:
                work, stall = self._step(step, clock, weight)
                self.work += weight * work
                self.clock += weight * (work + stall)
                clock += (work + stall) * stalls
            clocks[block] = clock
        latches = self._edges[self._scope.start]
        self._end = sum(w * clocks[b] for b, w in latches.items()) / (sum(latches.values()) or 1)
        return starts

    def _plan(self, block: str) -> tuple[list[_Phi], list[_Step]]:
        """A block's phis and its other instructions, with all that is the same in every turn."""
        timer, phis, steps = self._timer, [], []
        *body, terminator = self._values.blocks[block].instructions
        for each in body:
            name, parsed = each.name, each.parsed
            if isinstance(parsed, Phi):
                phis.append((name, sorted(set(parsed.incoming))))
            elif name in timer.jumping and timer.evidence.odds(name):
                pick = pick_of(each.operation)
                assert pick
                tested = [text for _, text in pick.tested]
                steps.append(_Step(name, tested, jump=name, arms=(pick.yes, pick.no)))
            else:
                latency, work = timer.prices.of(each)
                latency += _CACHE_MISS * timer.evidence.misses.get(name, 0)
                reads = self._cells(parsed.address[1]) if isinstance(parsed, Load) else ()
                written = parsed.address if isinstance(parsed, Store) else None
                written = parsed.destination if isinstance(parsed, Copy) else written
                writes = self._cells(written[1]) if written else ()
                steps.append(_Step(name, each.uses, latency, work, reads, writes))
        if len(self._values.cfg.successors[block]) > 1 and timer.evidence.odds(block):
            steps.append(_Step("", terminator.uses, jump=block))
        return phis, steps

    def _step(self, step: _Step, clock: float, weight: float) -> tuple[float, float]:
        """Note when its result is ready. Returns its work, and the time lost if it is a jump."""
        ready, stored, start = self.ready, self._stored, clock
        for used in step.uses:
            start = max(start, ready.get(used, 0))
        if step.jump and (odds := self._timer.evidence.odds(step.jump)):
            if step.arms:
                arms = zip(odds.shares, step.arms, strict=True)
                ready[step.name] = max(clock, sum(share * ready.get(arm, 0) for share, arm in arms))
            is_shared = step.jump in self._timer.followers
            return (0, 0) if is_shared else self._jump(step.jump, odds, start - clock)
        for cell in step.reads:
            start = max(start, stored.get(cell, 0))
        for cell in step.writes:
            old = stored.get(cell, 0)
            new = max(start, old) if len(step.writes) > 1 else start
            stored[cell] = old + min(weight, 1) * (new - old)
        if step.name:
            ready[step.name] = start + step.latency
        return step.work, 0

    def _jump(self, key: str, odds: Odds, wait: float) -> tuple[float, float]:
        timer = self._timer
        work, rate = _JUMP + _TAKEN_JUMPS * (1 - max(odds.shares)), odds.rate
        parts = [part for number in (1, 2) if (part := timer.evidence.odds(key, number))]
        if key in timer.jumping and parts:
            work += _JUMP * (len(parts) - 1) * parts[-1].runs / (odds.runs or 1)
            rate = sum(sum(part.mispredicts) for part in parts) / (odds.runs or 1)
        return work, rate * timer.mispredict(key, rate, wait)

    def _cells(self, pointer: str, depth: int = 3) -> list[_Cell]:
        """The places that it may point to, among those that stay the same from turn to turn."""
        base, offset = self._timer.locate(pointer)
        choice = self._values.instructions.get(base)
        if depth and choice and choice.opcode == "select" and (pick := pick_of(choice.operation)):
            cells = [*self._cells(pick.yes, depth - 1), *self._cells(pick.no, depth - 1)]
            return [(base, start + offset) for base, start in cells] + [(base, offset)]
        moves = self._scope.is_loop and self._values.block_of.get(base, "") in self._scope.blocks
        return [] if moves else [(base, offset)]


def _in_order(values: Values, scope: Scope) -> list[str]:
    finished, seen = [], {scope.start}
    stack = [(scope.start, iter(values.cfg.successors[scope.start]))]
    while stack:
        for successor in stack[-1][1]:
            if successor not in seen and successor in scope.blocks:
                seen.add(successor)
                stack.append((successor, iter(values.cfg.successors[successor])))
                break
        else:
            finished.append(stack.pop()[0])
    return finished[::-1]
