"""See which IR instruction each machine instruction comes from.

Each instruction is given a source line of its own. The back end passes it on to its `.loc`
directives, and does not change the code for it.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property

from eqsel.backend.excerpt import excerpts_of
from eqsel.backend.exposure import CONDITIONAL_JUMP
from eqsel.backend.measure import Measurement, assembly_of
from eqsel.ir.instructions import Call
from eqsel.ir.text.excerpt import with_lines
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.targets.model import CpuModel

_NAME = "eqsel.traced"
_CALL = re.compile(r"\t(?:(call[lq]?|bl|blr\w*|jalr?)|j\w*|b|br\w*|tail)\t(?!\S*BB\d)(.*)")
_REGISTER = re.compile(r"\*[^@]*|[xat]\d+\b.*|s\d+")


class Transfers:
    """The conditional jumps and the calls in a function's machine code."""

    def __init__(self, function: Function, code: list[str], origins: list[Instruction | None]):
        self._function, self._lines = function, list(zip(code, origins, strict=True))

    @cached_property
    def jumps(self) -> Counter[Instruction]:
        """How many each instruction became."""
        merged = Instruction("", "unreachable")  # one that the back end merged has no origin
        return Counter(at or merged for line, at in self._lines if CONDITIONAL_JUMP.match(line))

    @cached_property
    def _calls(self) -> list[tuple[bool, str, int | None]]:
        """For each: whether it returns here, its callee, and its place among the IR's calls."""
        calls = (each for each in self._function.instructions() if each.opcode == "call")
        real = [e for e in calls if isinstance(e.parsed, Call) and not e.parsed.intrinsic]
        places: dict[Instruction | None, int] = {each: place for place, each in enumerate(real)}
        return [
            (bool(found[1]), "" if _REGISTER.fullmatch(found[2]) else found[2], places.get(origin))
            for line, origin in self._lines
            if (found := _CALL.match(line))
        ]

    def calls_more_than(self, old: Transfers) -> bool:
        """Whether it calls a routine that `old` does not, or has lost one of its tail calls."""
        called = {(callee, place) for returns, callee, place in old._calls if returns}
        only_called = {callee for callee, _ in called}
        only_called -= {callee for returns, callee, _ in old._calls if not returns}
        return any(
            returns and callee not in only_called and (callee, place) not in called
            for returns, callee, place in self._calls
        )


def transfers_of(module: Module, function: Function, model: CpuModel) -> Transfers | None:
    """None if it cannot be compiled."""
    traced = None if model.is_canonical else trace(module, function, model)
    return traced and Transfers(function, traced[0].assembly, traced[1])


def jumps_of(module: Module, function: Function, model: CpuModel) -> Counter[Instruction] | None:
    transfers = transfers_of(module, function, model)
    return transfers.jumps if transfers else None


def trace(
    module: Module, function: Function, model: CpuModel
) -> tuple[Measurement, list[Instruction | None]] | None:
    """The code and the origin of each of its instructions, or None if it cannot be compiled."""
    excerpts = excerpts_of(module, model)
    assembly = assembly_of(with_lines(excerpts, function, _NAME), excerpts.machine(model))
    if assembly is None:
        return None
    listing = re.split(rf"^\S*{_NAME}:.*$", assembly, maxsplit=1, flags=re.M)[-1]
    listing = listing.partition("\n.Lfunc_end")[0]
    instructions, origins, line = [None, *function.instructions()], [], 0
    for new_line in re.findall(r"^\t(?:\.loc\t\d+ (\d+)|[^.\s])", listing, re.M):
        if new_line:
            line = int(new_line)
        else:
            origins.append(instructions[line])
    return Measurement(re.sub(r"\.?Ltmp\d+:\n", "", listing), model, function), origins
