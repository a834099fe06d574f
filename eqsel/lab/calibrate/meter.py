"""The cost of a probe's machine code, without what only the calling convention needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsel.backend.schedule import CALL_LATENCY
from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import Step
from eqsel.ir.terms import Term
from eqsel.targets.cost import Cost
from eqsel.targets.model import CpuModel


class Meter:
    def __init__(
        self, model: CpuModel, code: Mapping[Term, Sequence[str]], throughputs: Mapping[str, float]
    ) -> None:
        self._model, self._code, self._throughputs = model, code, throughputs

    def __contains__(self, probe: Term) -> bool:
        return probe in self._code

    def steps(self, probe: Term) -> list[Step]:
        steps = read_steps(self._code[probe], self._model.architecture)
        # The first `vsetvli` is shared with the code around a real use.
        if setup := next((step for step in steps if "vtype" in step.writes), None):
            steps.remove(setup)
        steps = [step for step in steps if step.role != "return"]
        if probe.op == "zext" and len(steps) == 1:
            return steps  # a copy here is what clears the upper bits
        return [step for index, step in enumerate(steps) if not _is_needless_copy(steps, index)]

    def copies(self, probe: Term) -> list[Step]:
        return [step for step in self.steps(probe) if step.role == "copy"]

    def cost(self, probe: Term) -> Cost:
        return self.cost_of(self.steps(probe))

    def last_latency(self, probe: Term) -> int:
        return max(
            (self._model.timings[step.key].register_latency for step in self.steps(probe)[-1:]),
            default=0,
        )

    def constant_latency(self, constant: Term) -> int:
        return sum(self._model.timings[step.key].latency for step in self.steps(constant))

    def cost_of(self, steps: Sequence[Step]) -> Cost:
        """Latency runs from the inputs, so work on constants alone adds none."""
        ready: dict[str, int | None] = {"vtype": None, "sp": None}
        longest = 0
        for step in steps:
            timing = self._model.timings[step.key]
            waits = [(name, timing.register_latency) for name in step.reads]
            waits += [(name, timing.latency) for name in step.address]
            ends = [time + wait for name, wait in waits if (time := ready.get(name, 0)) is not None]
            done = max(ends, default=None)
            ready.update(dict.fromkeys(step.writes, done))
            longest = max(longest, done or 0)
        calls = sum(step.role == "call" for step in steps)
        floor = 1 / self._model.issue_width
        throughput = sum(max(self._throughputs.get(step.key, 0), floor) for step in steps)
        return Cost(len(steps), longest + calls * CALL_LATENCY, throughput)


def _is_needless_copy(steps: Sequence[Step], index: int) -> bool:
    """Whether one register could have held both: neither is read once the other has changed."""
    step = steps[index]
    if step.role != "copy" or (index and steps[index - 1].role == "branch"):
        return False
    source, target = step.reads[0], step.writes[0]
    other, stale = {source: target, target: source}, ""
    for later in steps[index + 1 :]:
        if stale in later.reads or stale in later.address:
            return False
        stale = next((other[name] for name in later.writes if name in other), stale)
    return True
