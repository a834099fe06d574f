"""Estimate the total cycles that `llvm-mca -iterations=1` reports for a run of instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import FLAGS
from eqsel.targets.model import CpuModel

CALL_LATENCY = 100  # llvm-mca's stand-in for a callee that it cannot see


class _Pipes:
    """Which pipes are taken in which cycle."""

    def __init__(self) -> None:
        self._busy: dict[int, int] = defaultdict(int)
        self._untried: dict[int, int] = {}

    def reserve(self, uses: tuple[tuple[int, int], ...], cycle: int) -> int:
        """Take a pipe for each use in the first cycle from `cycle` that has them all.

        A pipe must be free both when a use would begin and when it would end.
        """
        busy = self._busy
        while True:
            for pipes, held in uses:
                if not pipes & ~(busy[cycle] | busy[cycle + held - 1]):
                    cycle += 1
                    break
            else:
                break
        for pipes, held in uses:
            free = pipes & ~(busy[cycle] | busy[cycle + held - 1]) or pipes
            # A unit hands out its pipes in turn, from the highest down.
            untried = self._untried.get(pipes, 0)
            if not untried & free:
                untried = pipes
            chosen = 1 << (untried & free).bit_length() - 1
            self._untried[pipes] = untried & chosen - 1
            for moment in range(cycle, cycle + held):
                busy[moment] |= chosen
        return cycle


def estimate_cycles(assembly: Iterable[str], model: CpuModel, own_work: bool = False) -> int:
    """Dispatch in order at the CPU's width; start when operands and pipes allow, oldest first.

    `own_work` departs from llvm-mca, where a call or a return outlasts any short chain and so hides
    it. Those then take one cycle, and a copy that the CPU can rename takes none.
    """
    timings, width, in_order = model.timings, model.issue_width, model.in_order
    pipes = _Pipes()
    ready: dict[str, int] = {}
    started: dict[str, int] = {}  # when the instruction that writes each register began
    dispatched, slots, last = 0, 1, 1
    for step in read_steps(assembly, model.architecture):
        latency, register_latency, micro_ops, uses = timings[step.key]
        if slots + min(micro_ops, width) > width:
            dispatched, slots = dispatched + 1, 0
        start = dispatched if in_order else dispatched + 1
        for register in step.reads:
            slack = 0 if register == FLAGS else latency - register_latency
            start = max(start, ready.get(register, 0) - slack, started.get(register, 0))
        for register in step.address:
            start = max(start, ready.get(register, 0))
        start = pipes.reserve(uses, start)
        if in_order and start > dispatched:
            dispatched, slots = start, 0
        slots += micro_ops
        while slots > width:
            dispatched, slots = dispatched + 1, slots - width
        if own_work and step.role in ("call", "return"):
            latency = 1
        elif own_work and step.role == "copy" and not in_order:
            latency = 0
        elif step.role == "call":
            latency = CALL_LATENCY
        done = start + latency
        for register in step.writes:
            started[register] = start
            if register[-1] == "!":
                ready[register[:-1]] = start + 1
            elif step.role == "partial":
                ready[register] = max(done, ready.get(register, 0))
            else:
                ready[register] = done
        last = max(last, done)
    return last + (1 if in_order else 2)
