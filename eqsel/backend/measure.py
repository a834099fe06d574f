"""Compile functions or terms in batches, and measure the code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from eqsel.backend.codegen import Machine, generate, machine_for
from eqsel.backend.excerpt import assembly_by_clang, excerpts_of
from eqsel.backend.exposure import CONDITIONAL_JUMP, DIVIDE, Exposure, exposure_of, machine_blocks
from eqsel.backend.schedule import estimate_cycles
from eqsel.backend.worker import BackEndError, isolated
from eqsel.ir.flow.cfg import BareBlock, Cfg, Dominators
from eqsel.ir.flow.loops import LoopInfo
from eqsel.ir.terms import Term
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.render import render_program
from eqsel.ir.text.scan import wide_types
from eqsel.targets.model import CpuModel
from eqsel.targets.select import describes_architecture

if TYPE_CHECKING:
    from eqsel.backend.machine_loops import Running

_NAME = "eqsel.measured."  # each function's index follows
_LABEL = re.compile(rf"^\S*{re.escape(_NAME)}(\d+):.*$", re.M)
_INSTRUCTION = re.compile(r"^\t[^.\s].*", re.M)
_CPU_ATTRIBUTES = ("target-cpu", "target-features", "tune-cpu")
_CODE_ATTRIBUTES = re.compile(r"optsize|minsize|.*-vector-width|.*-fp-math.*|use-soft-float")
_X86_DIVIDES = {"divb": 8, "divw": 16, "divl": 32, "divq": 64}
# Small enough that finding the function that crashed a batch does not repeat much work.
_BATCH = 256


class Measurement:
    """The machine code of one function."""

    def __init__(self, listing: str, model: CpuModel, function: Function | None = None) -> None:
        self.assembly: list[str] = _INSTRUCTION.findall(listing)  # without labels or directives
        self.instructions = len(self.assembly)
        self.function = function  # None for a program that was compiled alone
        self.listing, self.model = listing, model
        self.module: Module | None = None  # that the function was compiled in
        self.running: Running | None = None  # set where a profile says how often its parts run

    def __repr__(self) -> str:
        return f"<{self.instructions} instructions, {self.cycles} cycles>"

    @cached_property
    def cycles(self) -> int:
        """An estimate of the cycles for one pass through all the instructions."""
        return estimate_cycles(self.assembly, self.model)

    @cached_property
    def latency(self) -> int:
        """The same, as long as the function's own instructions take."""
        return estimate_cycles(self.assembly, self.model, own_work=True)

    @cached_property
    def branches(self) -> int:
        """The conditional ones."""
        return len(list(filter(CONDITIONAL_JUMP.match, self.assembly)))

    @cached_property
    def divide_widths(self) -> list[int]:
        """In bits, where the mnemonic says it, and else 0."""
        mnemonics = (line.split()[0] for line in filter(DIVIDE.match, self.assembly))
        return [_X86_DIVIDES.get(each.removeprefix("i"), 0) for each in mnemonics]

    @property
    def divides(self) -> int:
        return len(self.divide_widths)

    @cached_property
    def in_loops(self) -> dict[int, int]:
        """For each loop depth from 1, the instructions that are at least so deep."""
        if not self.branches:
            return {}
        blocks, successors = machine_blocks(self.listing, self.model.architecture)
        cfg = Cfg([BareBlock(str(i), list(map(str, each))) for i, each in enumerate(successors)])
        loops, counts = LoopInfo(cfg, Dominators(cfg)), Counter[int]()
        for index, block in enumerate(blocks):
            counts.update(dict.fromkeys(range(1, loops.depth(str(index)) + 1), len(block)))
        return dict(counts)

    @cached_property
    def exposure(self) -> Exposure:
        return exposure_of(self.listing, self.model.architecture)


def measure_variants(
    module: Module, variants: Sequence[Function], model: CpuModel
) -> list[Measurement | None]:
    """Compile bodies of the module's functions as they would compile inside it."""
    if model.is_canonical or not variants:
        return [None] * len(variants)
    excerpts = excerpts_of(module, model)
    bodies = [excerpts.body(variant, _NAME) for variant in variants]
    measured = _measure(bodies, excerpts.module, excerpts.machine(model), model, variants)
    for code in filter(None, measured):
        code.module = module
    return measured


def assembly_of(module_text: str, machine: Machine) -> str | None:
    """The whole text of the module's assembly, or None if LLVM cannot compile it."""
    if machine.clang:
        return assembly_by_clang(module_text, machine, machine.clang)
    try:
        return isolated(generate, module_text, machine).decode(errors="replace")
    except BackEndError:
        return None


def measure_terms(
    programs: Sequence[Sequence[Term]],
    model: CpuModel,
    attributes: Mapping[str, str] = {},
    origin: Module | None = None,
) -> list[Measurement | None]:
    """Compile each program as a function that takes its inputs, by name, and returns its roots."""
    if model.is_canonical:
        return [None] * len(programs)
    kept = ["nounwind", '"nooutline"']
    suited = describes_architecture(attributes, model.architecture)
    for key, value in attributes.items():
        if _CODE_ATTRIBUTES.fullmatch(key) or (suited and key in _CPU_ATTRIBUTES):
            kept.append(f'"{key}"="{value}"' if "-" in key else key)

    def assemble(bodies: Sequence[str]) -> str:
        return f"{''.join(bodies)}attributes #0 = {{ {' '.join(kept)} }}\n"

    bodies = [render_program(_NAME, roots, "#0 ") for roots in programs]
    machine = machine_for(origin or Module(""), model.triple, model.cpu)
    return _measure(bodies, assemble, machine, model)


def _is_outsized(body: str) -> bool:
    """Whether it has a type so wide that compiling one operation could take minutes."""
    return any(n > 1024 or bits > 4096 or n * bits > 1 << 16 for n, bits in wide_types(body))


def _measure(
    bodies: Sequence[str],
    assemble: Callable[[Sequence[str]], str],
    machine: Machine,
    model: CpuModel,
    functions: Sequence[Function] = (),
) -> list[Measurement | None]:
    measured: dict[str, Measurement] = {}
    function_of = dict(zip(bodies, functions, strict=False))
    distinct = [body for body in dict.fromkeys(bodies) if not _is_outsized(body)]
    batches = [distinct[start : start + _BATCH] for start in range(0, len(distinct), _BATCH)]
    while batches:
        batch = batches.pop()
        named = [body.replace(_NAME, f"{_NAME}{index}") for index, body in enumerate(batch)]
        if (text := assembly_of(assemble(named), machine)) is None:
            if len(batch) > 1:
                batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            continue
        parts = _LABEL.split(text)
        for index, code in zip(parts[1::2], parts[2::2], strict=True):
            body, listing = batch[int(index)], code.partition("\n.Lfunc_end")[0]
            # Data that is named after a function, such as RISC-V's doubles, comes after it.
            measured.setdefault(body, Measurement(listing, model, function_of.get(body)))
    return [measured.get(body) for body in bodies]
