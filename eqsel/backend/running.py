"""The cycles that a function's machine code would take over a profiled run, loop by loop.

A turn of a loop takes about the longer of its work and the chain that it carries to the next, in
registers or in memory. Where paths meet, times are averaged by how often each is taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsel.backend.exposure import CONDITIONAL_JUMP, flow_of, machine_blocks
from eqsel.backend.syntax.step import FLAGS, Step
from eqsel.ir.flow.cfg import Cfg, reverse_postorder
from eqsel.ir.flow.dominators import Dominators
from eqsel.ir.flow.loops import Loop, LoopInfo
from eqsel.ir.text.module import Function
from eqsel.targets.model import CpuModel

_SUSTAINED_WIDTH = 4
_EXPOSED = 0.4  # of the latency that outlasts the work, in code that is in no loop
_CALL = 5
_TURNS = 4
_Ready = dict[object, float]  # by register or memory cell


class LoopTime(NamedTuple):
    cycles: float  # in all its turns, without those of inner loops
    chain: float  # in one turn


class Running(NamedTuple):
    loops: dict[str, LoopTime]  # by header; "" is the code outside them
    jumps: float  # how many conditional ones it runs

    @property
    def cycles(self) -> float:
        return sum(each.cycles for each in self.loops.values())


def time_run(
    listing: str,
    origins: Sequence[str | None],
    function: Function,
    runs: Mapping[str, float],
    mispredicts: Mapping[str, float],
    model: CpuModel,
) -> Running:
    """`origins` has the IR block of each machine instruction, where that is known."""
    cfg = Cfg(function)
    forest = LoopInfo(cfg, Dominators(cfg))
    code = _Code(listing, origins, cfg.entry, runs, model)
    loop_at = {index: forest.loop_of(home) for index, home in code.homes.items()}
    loops: dict[str, LoopTime] = {}
    for loop in dict.fromkeys(loop_at.values()):
        own = [index for index, each in loop_at.items() if each is loop]
        if turns := runs[loop.header if loop else cfg.entry]:
            loops[loop.header if loop else ""] = code.time(loop, own, turns, mispredicts)
    ends = ((code.blocks[index][-1:], weight) for index, weight in code.runs.items())
    jumps = sum(weight for last, weight in ends if last and CONDITIONAL_JUMP.match(last[0].text))
    return Running(loops, jumps)


class _Code:
    def __init__(
        self,
        listing: str,
        origins: Sequence[str | None],
        entry: str,
        runs: Mapping[str, float],
        model: CpuModel,
    ) -> None:
        self._model = model
        self.blocks, successors = machine_blocks(listing, model.architecture)
        order = reverse_postorder(0, successors.__getitem__)
        self._sources: dict[int, list[int]] = defaultdict(list)
        for index in order:
            for successor in successors[index]:
                self._sources[successor].append(index)
        places = iter(origins)
        self._origins = [[next(places) for _ in block] for block in self.blocks]
        # The back end sinks and copies instructions into colder blocks, so the coldest one counts.
        homes = {
            index: min(filter(None, self._origins[index]), key=runs.__getitem__, default=None)
            for index in order
        } | {0: entry}
        # A block of its own making stands on an edge, and runs no more often than either end.
        self.homes: dict[int, str] = {}
        for index in order:
            sides = [
                [self.homes.get(each) for each in self._sources[index]],
                [homes[each] for each in successors[index]],
            ]
            ends = [max(filter(None, side), key=runs.__getitem__) for side in sides if any(side)]
            if home := homes[index] or min(ends, key=runs.__getitem__, default=None):
                self.homes[index] = home
        self.runs = {index: runs[home] for index, home in self.homes.items()}

    def time(
        self, loop: Loop | None, own: list[int], turns: float, mispredicts: Mapping[str, float]
    ) -> LoopTime:
        """`own` are its blocks that no inner loop has. An inner loop counts as one turn of it."""
        inside = [i for i, home in self.homes.items() if self.runs[i] and loop and home in loop]
        order = inside or [index for index in own if self.runs[index]]
        # What stands before the first block that is jumped back to only sets the loop up.
        while inside and order and {*self._sources[order[0]]}.isdisjoint(order):
            order = order[1:]
        order = order or inside
        if not order:
            return LoopTime(0, 0)
        moving = {name for index in order for step in self.blocks[index] for name in step.writes}
        work, waits = self._work(own) / turns, dict[int, float]()
        states = [self._turn(order, {}, moving, waits)]
        # A mispredict costs more the later its condition is known.
        lost = sum(
            wait * min(self.runs[index], mispredicts.get(self._origins[index][-1] or "", 0))
            for index, wait in waits.items()
            if index in own
        )
        latency = max([work, *states[0].values()])
        if not loop or self._model.in_order:
            exposed = 1 if self._model.in_order else _EXPOSED
            return LoopTime(turns * (work + exposed * (latency - work)) + lost, 0)
        for _ in range(_TURNS - 1):
            states.append(self._turn(order, states[-1], moving, {}))
        middle, last = states[_TURNS // 2 - 1], states[-1]
        chain = max([0.0, *(last[key] - middle.get(key, 0) for key in last)]) / (_TURNS // 2)
        return LoopTime(turns * float((chain**3 + work**3) ** (1 / 3)) + lost, chain)

    def _work(self, blocks: list[int]) -> float:
        """The cycles that the front end needs, or the busiest set of pipes."""
        micro_ops, held = 0.0, defaultdict[int, float](float)
        for index in blocks:
            for step in self.blocks[index]:
                timing = self._model.timings[step.key]
                micro_ops += self.runs[index] * max(1, timing.micro_ops)
                for pipes, cycles in timing.uses:
                    held[pipes] += self.runs[index] * cycles
        pressures = (
            sum(cycles for part, cycles in held.items() if not part & ~pipes) / pipes.bit_count()
            for pipes in held
        )
        return max([micro_ops / min(self._model.issue_width, _SUSTAINED_WIDTH), *pressures])

    def _turn(
        self, order: list[int], start: _Ready, moving: set[str], waits: dict[int, float]
    ) -> _Ready:
        """When each value is ready at the end. `waits` gets when each block's jump is settled."""
        after: dict[int, _Ready] = {}
        for index in order:
            sources = [each for each in self._sources[index] if each in after]
            ready = after[index] = self._average(sources, after) if sources else dict(start)
            for step in self.blocks[index]:
                begun = self._step(step, ready, moving)
                if step.role == "branch":
                    waits[index] = min(begun, 2 * self._model.mispredict_penalty)
        latches = [each for each in self._sources[order[0]] if each in after]
        return self._average(latches or [max(reversed(order), key=self.runs.__getitem__)], after)

    def _average(self, blocks: list[int], after: Mapping[int, _Ready]) -> _Ready:
        if len(blocks) == 1:
            return dict(after[blocks[0]])
        total, merged = sum(self.runs[index] for index in blocks), dict[object, float]()
        for index in blocks:
            share = self.runs[index] / total
            for key, time in after[index].items():
                merged[key] = merged.get(key, 0) + share * time
        return merged

    def _step(self, step: Step, ready: _Ready, moving: set[str]) -> float:
        """Note when its results are ready. Returns when it starts."""
        latency, register_latency, _, _ = self._model.timings[step.key]
        flow = flow_of(step, self._model.architecture)
        # Only an address that stays the same can be seen to carry a value through memory.
        cells = [(flow.address, n) for n in flow.offsets if moving.isdisjoint(flow.address)]
        slack = latency - register_latency
        start = max(
            [
                0.0,
                *(ready.get(name, 0) - (0 if name == FLAGS else slack) for name in step.reads),
                *(ready.get(name, 0) for name in step.address),
                *(ready.get(cell, 0) for cell in cells if flow.loads),
            ]
        )
        is_renamed = step.role == "copy" and not self._model.in_order
        done = start + (_CALL if step.role == "call" else 0 if is_renamed else latency)
        ready.update(dict.fromkeys(cells if flow.stores else (), done if flow.loads else start))
        for name in step.writes:
            if name[-1] == "!":
                ready[name[:-1]] = start + 1
            else:
                ready[name] = max(done, ready.get(name, 0)) if step.role == "partial" else done
        return start
