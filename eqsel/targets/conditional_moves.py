"""The setting `conditional-move-latency`, which stands for many entries of a model at once."""

from __future__ import annotations

import re
from dataclasses import replace

from eqsel.targets.model import CpuModel
from eqsel.targets.rows import format_row, parse_row
from eqsel.targets.timings import retimed

_INSTRUCTION = re.compile(r"cmov|cs(el|inc|inv|neg)|c(inc|inv|neg)|czero")
# A choice between neighbouring constants is arithmetic on the condition.
_FORM = re.compile(r"(select(?! \S+ (0|-?1) (0|-?1)$)(\.minmax)?|[su]m(in|ax)|abs) ")


def _moves(model: CpuModel) -> dict[str, list[str]]:
    """By timing."""
    return {
        timing: found
        for timing, keys in model.instructions.items()
        if (found := list(filter(_INSTRUCTION.match, keys.split())))
    }


def move_latency(model: CpuModel) -> int | None:
    return min((model.timings[keys[0]].latency for keys in _moves(model).values()), default=None)


def with_move_latency(model: CpuModel, cycles: int) -> CpuModel:
    """Change both the instructions and the operations on integers that compile to them."""
    if (old := move_latency(model)) is None:
        raise ValueError(f"{model.cpu} has no conditional move")
    moves, change = _moves(model), cycles - old

    def slowed(timing: str) -> str:
        latencies, _, rest = timing.partition(" ")
        return f"{'/'.join(str(max(0, int(n) + change)) for n in latencies.split('/'))} {rest}"

    def repriced(text: str) -> str:
        row = parse_row(text)
        for (type,), cost in row.items():
            if type.kind == "int" and type.bits > 1 and not type.lanes:
                row[type,] = cost._replace(latency=max(0, cost.latency + change))
        return format_row(row)

    return replace(
        model,
        instructions=retimed(model.instructions, [(slowed(t), keys) for t, keys in moves.items()]),
        operations={
            form: repriced(text) if _FORM.match(form) else text
            for form, text in model.operations.items()
        },
    )
