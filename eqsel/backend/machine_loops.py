"""Give the timer a function's machine code, loop by loop, with the counts of a profiled run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsel.backend import timer
from eqsel.backend.exposure import CONDITIONAL_JUMP, flow_of, machine_blocks
from eqsel.backend.syntax.step import FLAGS, Step
from eqsel.backend.timer import Cycles
from eqsel.ir.flow.cfg import Cfg, Dominators, reverse_postorder
from eqsel.ir.flow.loops import Loop, LoopInfo
from eqsel.ir.text.module import Function
from eqsel.targets.model import CpuModel

_CONDITIONAL_MOVE, _SELECTED = re.compile(r"\t(cmov|csel)"), "selected"
_Registers = dict[str, Hashable]  # the value in each


class Running(NamedTuple):
    loops: dict[str, Cycles]  # in all turns, without inner loops; by header, or "" outside them
    jumps: float  # how many conditional ones it runs
    taken: float  # about how many of any kind it takes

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
    loops: dict[str, Cycles] = {}
    for loop in dict.fromkeys(loop_at.values()):
        own = [index for index, each in loop_at.items() if each is loop]
        if turns := runs[loop.header if loop else cfg.entry]:
            loops[loop.header if loop else ""] = code.time(loop, own, turns, mispredicts)
    ends = ((code.blocks[index][-1:], weight) for index, weight in code.runs.items())
    jumps = sum(weight for last, weight in ends if last and CONDITIONAL_JUMP.match(last[0].text))
    return Running(loops, jumps, code.taken)


class _Code:
    def __init__(
        self,
        listing: str,
        origins: Sequence[str | None],
        entry: str,
        runs: Mapping[str, float],
        model: CpuModel,
    ) -> None:
        self._model, self._selected = model, set[Hashable]()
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
        following = (each for each in self.runs if each + 1 in successors[each])
        falls = sum(min(self.runs[each], self.runs.get(each + 1, 0)) for each in following)
        self.taken = sum(self.runs.values()) - falls

    def time(
        self, loop: Loop | None, own: list[int], turns: float, mispredicts: Mapping[str, float]
    ) -> Cycles:
        """`own` are its blocks that no inner loop has. An inner loop counts as one turn of it."""
        inside = [i for i, home in self.homes.items() if self.runs[i] and loop and home in loop]
        order = inside or [index for index in own if self.runs[index]]
        # What stands before the first block that is jumped back to only sets the loop up.
        while inside and order and {*self._sources[order[0]]}.isdisjoint(order):
            order = order[1:]
        order = order or inside
        if not order:
            return Cycles(0)
        moving = {name for index in order for step in self.blocks[index] for name in step.writes}
        moving |= {name.removesuffix("!") for name in moving}
        micro_ops = sum(
            self.runs[i] * self._micro_ops(step) for i in own for step in self.blocks[i]
        )
        pace = self._work(own, micro_ops) / (micro_ops or 1)
        after: dict[int, _Registers] = {}
        blocks: list[timer.TimedBlock] = []
        start: _Registers = {name: name for name in moving}
        for index in order:
            sources = [each for each in self._sources[index] if each in after]
            states = [after[each] for each in sources] or [start]
            merged = [name for name in moving if any(s[name] != states[0][name] for s in states)]
            phis = [((index, n), [(after[each][n], each) for each in sources]) for n in merged]
            after[index] = states[0] | {name: (index, name) for name in merged}
            missed = mispredicts.get(self._origins[index][-1] or "", 0) if self.blocks[index] else 0
            rate = min(1, missed / self.runs[index]) * (index in own)
            steps = self._steps(index, after[index], moving, pace * (index in own), rate)
            edges: dict[Hashable, float] = {each: self.runs[each] for each in sources}
            blocks.append(timer.TimedBlock(index, self.runs[index] / turns, edges, phis, [*steps]))
        latches = [each for each in self._sources[order[0]] if each in after]
        latches = latches or [max(reversed(order), key=self.runs.__getitem__)]
        blocks[0] = blocks[0]._replace(
            edges={each: self.runs[each] for each in latches},
            phis=[
                (name, [(after[each][name], each) for each in latches]) for name in moving if loop
            ],
        )
        turn = timer.time_blocks(blocks, bool(loop), self._model)
        return turn._replace(cycles=turns * turn.cycles)

    def _micro_ops(self, step: Step) -> int:
        return max(1, self._model.timings[step.key].micro_ops)

    def _work(self, blocks: list[int], micro_ops: float) -> float:
        """The cycles that the front end needs, or the busiest set of pipes."""
        held = defaultdict[int, float](float)
        for index in blocks:
            for step in self.blocks[index]:
                for pipes, cycles in self._model.timings[step.key].uses:
                    held[pipes] += self.runs[index] * cycles
        pressures = (
            sum(cycles for part, cycles in held.items() if not part & ~pipes) / pipes.bit_count()
            for pipes in held
        )
        return max([micro_ops * timer.simple_work(self._model), *pressures])

    def _steps(
        self, index: int, registers: _Registers, moving: set[str], pace: float, rate: float
    ) -> Iterator[timer.TimedStep]:
        """Updates `registers`. `pace` is the work of a micro-operation."""
        for place, step in enumerate(self.blocks[index]):
            latency, register_latency, _, _ = self._model.timings[step.key]
            flow, name = flow_of(step, self._model.architecture), (index, place)
            address = [registers.get(each) for each in step.address]
            # Only an address that stays the same can be seen to carry a value through memory.
            cells: list[Hashable] = [
                (flow.address, n) for n in flow.offsets if moving.isdisjoint(flow.address)
            ]
            # Selected addresses meet now and then, so such a load waits for such a store's address.
            selected = [_SELECTED] * (bool(flow.offsets) and not self._selected.isdisjoint(address))
            if _CONDITIONAL_MOVE.match(step.text):
                self._selected.add(name)
            if flow.stores:
                yield timer.TimedStep("", address, may_write=selected)
            else:
                cells += selected
            uses = [
                registers.get(each)
                for each in (*step.reads, *step.writes * (step.role == "partial"))
            ]
            if flow.loads and latency > register_latency and FLAGS not in step.reads:
                # Its registers are not needed until memory has answered.
                yield timer.TimedStep(
                    (name, "load"), address, latency - register_latency, reads=cells
                )
                uses, latency = [*uses, (name, "load")], register_latency
            else:
                yield timer.TimedStep((name, "load"), address, reads=cells * flow.loads)
                uses.append((name, "load"))
            is_renamed = step.role == "copy" and not self._model.in_order
            latency = timer.CALL if step.role == "call" else 0 if is_renamed else latency
            # The penalty of a mispredict is the same for any code, but the wait for it is not.
            jump = timer.Jump(rate, 0) if step.role == "branch" else None
            yield timer.TimedStep(name, uses, latency, pace * self._micro_ops(step), jump=jump)
            if flow.stores and cells:
                yield timer.TimedStep("", [name] if flow.loads else uses, writes=cells[:1])
            for register in step.writes:
                if register[-1] == "!":  # the address, written back
                    yield timer.TimedStep((name, register), address, 1)
                registers[register.removesuffix("!")] = (
                    (name, register) if "!" in register else name
                )
