"""The cycles of one turn of a loop, or of a stretch of code that is in none.

A turn takes about the longer of its work and the chain that it carries to the next, in registers
or in memory, plus its mispredicts. A branch cuts the chains through its condition, and a select
does not. Where paths meet, times are averaged by how often each is taken.

It times values in SSA form, which `machine_loops.py` makes of assembly, and
`rewrite/regions/timing.py` of IR.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from eqsel.targets.model import CpuModel

CALL = 5  # cycles, for a callee that is not seen
_SUSTAINED_WIDTH = 4
_EXPOSED = 0.4  # of the latency that is left over at the end of a stretch
_LONGEST_WAIT = 150  # cycles, after which the CPU's window is full
_WINDOW, _BETWEEN_ENTRIES = 224, 12  # micro-operations: that can wait at once; around a loop
_TURNS = 4

Value = Hashable


class Jump(NamedTuple):
    rate: float  # mispredicts each time that it runs
    penalty: float  # cycles from knowing the condition to running at full speed again
    hides_wait: bool = False  # whether the wait for the condition counts only beyond that


class TimedStep(NamedTuple):
    name: Value
    uses: Sequence[Value]
    latency: float = 0
    work: float = 0  # cycles for which it occupies the CPU
    reads: Sequence[Hashable] = ()  # cells of memory, among those that stay the same in each turn
    writes: Sequence[Hashable] = ()  # it writes one of these
    may_write: Sequence[Hashable] = ()  # objects, a load from which may wait until it has run
    jump: Jump | None = None
    arms: Sequence[tuple[Value, float]] = ()  # with their shares, if its value is one of them


class TimedBlock(NamedTuple):
    name: Hashable
    visits: float  # in one turn
    edges: Mapping[Hashable, float]  # how often it is entered from each other block
    phis: Sequence[tuple[Value, Sequence[tuple[Value, Hashable]]]]
    steps: Sequence[TimedStep]


class Cycles(NamedTuple):
    cycles: float
    chain: float = 0
    lost: float = 0  # to mispredicts


def simple_work(model: CpuModel) -> float:
    """That of one micro-operation."""
    return 1 / min(model.issue_width, _SUSTAINED_WIDTH)


def time_blocks(
    blocks: Sequence[TimedBlock], is_loop: bool, model: CpuModel, trips: float = inf
) -> Cycles:
    """Each block comes after those that enter it, but for the first.

    `trips` is the number of turns for each entry to a loop, if no entry waits for the one before.
    """
    run = _Run(blocks)
    run.turn(stalls=True)
    if is_loop:  # what one turn leaves unfinished holds up the next one's mispredicts
        run.carry_over()
        run.turn(stalls=True)
    work, lost = run.work, run.clock - run.work
    usual = (step.name for block in blocks if block.visits > 0.5 for step in block.steps)
    late = max([0.0, *(run.ready.get(name, 0) - run.clock for name in usual)])
    alone = run.clock + late * (1 if model.in_order else _EXPOSED)
    if not is_loop:
        return Cycles(alone, 0, lost)
    run = _Run(blocks)
    starts = [run.turn(stalls=False) for _ in range(_TURNS + 1)]
    middle, last = starts[_TURNS // 2], starts[-1]
    chain = max([0.0, *(last[key] - middle.get(key, 0) for key in last)]) / (_TURNS // 2)
    if not model.in_order:
        # Short runs of the loop overlap, as far as the window reaches and no mispredict cuts in.
        jumps = ((b.visits, step.jump) for b in blocks for step in b.steps if step.jump)
        flushes = trips * sum(visits * jump.rate for visits, jump in jumps) if trips < inf else 1
        size = trips * work / simple_work(model) + _BETWEEN_ENTRIES
        chain /= max(1, min(_WINDOW / size, 1 / (flushes or 1e-9)))
    overlapped = float((chain**3 + work**3) ** (1 / 3)) + lost
    return Cycles(max(overlapped, alone) if model.in_order else overlapped, chain, lost)


class _Run:
    def __init__(self, blocks: Sequence[TimedBlock]) -> None:
        self._blocks = blocks
        self.ready: dict[Value, float] = {}
        self._stored: dict[Hashable, float] = {}
        self.work = self.clock = self._end = 0.0

    def carry_over(self) -> None:
        """Count time from the end of the last turn."""
        self.ready = {name: max(0, time - self._end) for name, time in self.ready.items()}
        self._stored = {cell: max(0, time - self._end) for cell, time in self._stored.items()}

    def turn(self, stalls: bool) -> dict[Hashable, float]:
        """Returns when each carried value was ready at the start. Only with `stalls` does the
        front end count, and hold up what comes after a mispredict."""
        starts: dict[Hashable, float] = {}
        clocks: dict[Hashable, float] = {}
        self.work = self.clock = 0.0
        ready, first = self.ready, self._blocks[0]
        for block in self._blocks:
            edges = block.edges
            total = sum(edges.values()) or 1
            clock = 0.0 if block is first else sum(w * clocks[b] for b, w in edges.items()) / total
            arrived = {
                name: sum(edges.get(b, 0) * ready.get(value, 0) for value, b in incoming) / total
                for name, incoming in block.phis
            }
            ready.update(arrived)
            if block is first:
                starts.update([*arrived.items(), *self._stored.items()])
            for step in block.steps:
                stall = self._step(step, clock, block.visits)
                self.work += block.visits * step.work
                self.clock += block.visits * (step.work + stall)
                clock += (step.work + stall) * stalls
            clocks[block.name] = clock
        latches = first.edges
        self._end = sum(w * clocks[b] for b, w in latches.items()) / (sum(latches.values()) or 1)
        return starts

    def _step(self, step: TimedStep, clock: float, visits: float) -> float:
        """Note when its result is ready. Returns the time lost if it is a jump."""
        ready, stored, start = self.ready, self._stored, clock
        for used in step.uses:
            start = max(start, ready.get(used, 0))
        if step.arms:
            ready[step.name] = max(clock, sum(share * ready.get(v, 0) for v, share in step.arms))
        if jump := step.jump:
            wait = min(start - clock, _LONGEST_WAIT)  # recovery starts once the condition is known
            return jump.rate * (max(jump.penalty, wait) if jump.hides_wait else jump.penalty + wait)
        for cell in step.reads:
            start = max(start, stored.get(cell, 0))
        for cell in step.may_write:
            stored[cell] = stored.get(cell, 0) + min(visits, 1) * max(
                0, start - stored.get(cell, 0)
            )
        for cell in step.writes:
            old = stored.get(cell, 0)
            new = max(start, old) if len(step.writes) > 1 else start
            stored[cell] = old + min(visits, 1) * (new - old)
        if step.name and not step.arms:
            ready[step.name] = start + step.latency
        return 0
