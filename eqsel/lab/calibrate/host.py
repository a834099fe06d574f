"""Time this machine with a clock alone, and correct LLVM's model of it.

A chain of additions takes a cycle for each step, which turns times into cycles. Other work on the
machine can only add time, so every kernel runs in short bursts, in turn, and its fastest count.

A kernel is a function of a number of turns and a buffer. An empty `asm` after each step keeps the
back end from merging steps, and leaves the choice of instructions to it.
"""

from __future__ import annotations

import ctypes
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eqsel.backend.codegen import load_natively
from eqsel.backend.measure import measure_variants
from eqsel.backend.syntax.read import read_steps
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.host import host_target
from eqsel.ir.text.constants import parse_constant, render_constant
from eqsel.ir.text.reader import read_module
from eqsel.ir.text.render import render_operation
from eqsel.ir.types import Type, parse_type
from eqsel.lab.calibrate.probes import ProbeBuilder
from eqsel.targets.conditional_moves import move_latency, with_move_latency
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import format_row, parse_row, parse_signature
from eqsel.targets.select import load_model
from eqsel.targets.timings import retimed

TOLERANCE = 0.05  # between the two halves of a run
# The first operator of each is timed, and the others are taken to run like it.
_OPERATIONS = {
    "i64": ["add sub", "xor and or", "shl lshr ashr", "mul", "udiv urem", "ctpop", "ctlz"],
    "i32": ["udiv urem"],
    "f32": ["fadd fsub", "fmul", "fdiv"],
    "f64": ["fadd fsub", "fmul", "fdiv"],
    "v4i32": ["add sub", "xor and or", "smin smax umin umax", "mul"],
    "v4f32": ["fadd fsub", "fmul", "fdiv"],
}
_CLOCK = "add i64 latency"
_BURST_NANOSECONDS, _FASTEST = 40_000, 0.01
_LEAST_SECONDS = 10  # busy spells of a shared machine last seconds
_RANDOM_WORDS, _RING = 1 << 14, 61  # far more bits than a predictor can learn; cells
STEPS, CHAINS = 60, 10  # in a turn; and side by side, to find a throughput
_FLOAT_REGISTERS = {"x86_64": "x", "aarch64": "w", "riscv64": "f"}
_LOOP = """
define void @{name}(i64 %turns, ptr %data) #0 {{
entry:
{setup}
  br label %loop
loop:
  %turn = phi i64 [ 0, %entry ], [ %next, %latch ]
{body}
  br label %latch
latch:
  %next = add i64 %turn, 1
  %again = icmp ult i64 %next, %turns
  br i1 %again, label %loop, label %exit
exit:
  ret void
}}
"""
_BRANCH = """
  br i1 %c{n}, label %taken{n}, label %past{n}
taken{n}:
  call void asm sideeffect "nop", ""()
  br label %past{n}
past{n}:"""


def _hidden(name: str, type: Type, value: str, architecture: str) -> str:
    register = _FLOAT_REGISTERS[architecture] if type.lanes or type.kind == "float" else "r"
    return f'{name} = call {type} asm sideeffect "", "={register},0"({type} {value})'


def _chains(
    name: str,
    type: Type,
    start: str,
    step: Callable[[str], str],
    count: int,
    setup: list[str],
    architecture: str,
) -> str:
    """`step` gives the instruction that follows from a value."""
    body = []
    for chain in range(count):
        setup = [*setup, _hidden(f"%start{chain}", type, start, architecture)]
        last = f"%x{STEPS + chain}"
        body.append(f"%x{chain} = phi {type} [ %start{chain}, %entry ], [ {last}, %latch ]")
    for n in range(STEPS):
        body += [
            f"%s{n} = {step(f'%x{n}')}",
            _hidden(f"%x{n + count}", type, f"%s{n}", architecture),
        ]
    return _LOOP.format(name=name, setup="\n".join(setup), body="\n".join(body))


def operation_kernel(name: str, form: str, type: Type, count: int, architecture: str) -> str:
    """The operands keep a float ordinary and a quotient long, however many steps there are."""
    texts = ("1.375", "1.00000095367431640625") if type.kind == "float" else ("-77", "1")
    numbers = (parse_constant(type, f"splat ({type.scalar} {text})") for text in texts)
    start, other = (render_constant(number) for number in numbers if number)
    term = ProbeBuilder().build(form, (type,))

    def step(value: str) -> str:
        return render_operation(term, [value, "%y"][: len(term.args)])

    setup = [_hidden("%y", type, other, architecture)]
    return _chains(name, type, start, step, count, setup, architecture)


def move_kernel(name: str, architecture: str) -> str:
    word = parse_type("i64")
    setup = [_hidden("%y", word, "1", architecture), "%c = icmp ult i64 %y, %turns"]
    step = "select i1 %c, i64 {}, i64 %y, !unpredictable !{{}}".format
    return _chains(name, word, "7", step, 1, setup, architecture)


def load_kernel(name: str, architecture: str) -> str:
    """The buffer holds a ring of pointers."""
    return _chains(name, parse_type("ptr"), "%data", "load ptr, ptr {}".format, 1, [], architecture)


def branch_kernel(name: str, waits: bool) -> str:
    """A branch on each of `STEPS` bits of the turn's word, which is at hand or is loaded again."""
    lines = ["%at = getelementptr i64, ptr %data, i64 %turn", "%w = load i64, ptr %at"]
    for n in range(STEPS):
        lines += [f"%w{n} = load volatile i64, ptr %at"] * waits
        lines += [f"%b{n} = and i64 %w{n if waits else ''}, {1 << n}"]
        lines += [f"%c{n} = icmp ne i64 %b{n}, 0", _BRANCH.format(n=n)]
    return _LOOP.format(name=name, setup="", body="\n".join(lines))


class Reading(NamedTuple):
    cycles: float
    llvm: float | None
    spread: float  # how far apart the two halves of the run have it, as a share


@dataclass(frozen=True)
class Timed:
    base: CpuModel  # from LLVM's tables
    figures: dict[str, Reading]
    instructions: dict[str, str]  # the key of the instruction behind each operation
    gigahertz: float
    disturbed: float  # the share of bursts that were a tenth slower than the fastest

    def model(self) -> CpuModel:
        cycles = {name: figure.cycles for name, figure in self.figures.items()}
        model = replace(
            self.base,
            name=f"{self.base.cpu}-measured",
            mispredict_penalty=round(cycles["mispredict"]),
            load_latency=round(cycles["load"]),
        )
        for name, ops, type in _operations(model):
            latency, throughput = round(cycles[f"{name} latency"]), cycles[f"{name} throughput"]
            model = _repriced(model, ops, type, max(1, latency), throughput)
            if key := self.instructions.get(name):
                model = _with_latency(model, self.base, key, max(1, latency))
        moves = cycles.get("conditional move")
        return with_move_latency(model, max(1, round(moves))) if moves else model


def _operations(model: CpuModel) -> list[tuple[str, list[str], str]]:
    has_vectors = model.architecture != "riscv64"  # whose registers have no fixed width
    return [
        (f"{ops.split()[0]} {type}", ops.split(), type)
        for type, groups in _OPERATIONS.items()
        for ops in groups
        if has_vectors or type[0] != "v"
    ]


def _plain_form(op: str) -> str:
    return f"{op} x" + " x" * (op not in ("ctpop", "ctlz"))


def _repriced(
    model: CpuModel, ops: list[str], type: str, latency: int, throughput: float
) -> CpuModel:
    """At each form and type of that kind which LLVM prices as it does the one that was timed."""
    (timed,) = signature = parse_signature(type)
    old, operations = parse_row(model.operations[_plain_form(ops[0])])[signature], {}
    for form in (form for form in model.operations if form.split()[0] in ops):
        row = parse_row(model.operations[form])
        for (each,), cost in row.items():
            is_alike = (each.kind, bool(each.lanes)) == (timed.kind, bool(timed.lanes))
            if is_alike and cost[:2] == old[:2]:
                scaled = cost.throughput * throughput / old.throughput
                row[each,] = cost._replace(latency=latency, throughput=scaled)
        operations[form] = format_row(row)
    return replace(model, operations={**model.operations, **operations})


def _with_latency(model: CpuModel, base: CpuModel, key: str, latency: int) -> CpuModel:
    """For all the instructions that LLVM times as it does this one."""
    groups = [(timing, keys.split()) for timing, keys in base.instructions.items()]
    changes = [(f"{latency} {t.partition(' ')[2]}", keys) for t, keys in groups if key in keys]
    return replace(model, instructions=retimed(model.instructions, changes))


def measure_host(seconds: float) -> Timed:
    base, (triple, attributes) = load_model("native"), host_target()
    if base.is_canonical:
        raise InputError(f"eqsel has no model for {triple} to correct")
    architecture = base.architecture
    texts = {
        "load": load_kernel("load", architecture),
        "mispredict": branch_kernel("mispredict", waits=False),
        "mispredict after a load": branch_kernel("wait", waits=True),
    }
    llvm: dict[str, float] = {"load": base.load_latency, "mispredict": base.mispredict_penalty}
    if moves := move_latency(base):
        texts["conditional move"] = move_kernel("move", architecture)
        llvm["conditional move"] = moves
    for name, (op, *_), type in _operations(base):
        cost = parse_row(base.operations[_plain_form(op)])[signature := parse_signature(type)]
        for kind, count in (("latency", 1), ("throughput", CHAINS)):
            label = f"{name} {kind}"
            texts[label] = operation_kernel(
                label.replace(" ", "."), _plain_form(op), signature[0], count, architecture
            )
            llvm[label] = getattr(cost, kind)
    target = " ".join(f'"{key}"="{value}"' for key, value in attributes.items())
    heading = f'target triple = "{triple}"\nattributes #0 = {{ nounwind {target} }}\n'
    module = read_module(heading + "".join(texts.values()))
    functions = {label: each.name for label, each in zip(texts, module.functions, strict=True)}
    try:
        found, gigahertz, disturbed = json.loads(isolated(_time, module.text(), functions, seconds))
    except BackEndError as error:
        raise InputError(f"cannot run code on this machine: {error}") from None
    keys = {}
    for label, code in zip(texts, measure_variants(module, module.functions, base), strict=True):
        if code and label.endswith(" latency"):
            counts = Counter(step.key for step in read_steps(code.assembly, architecture))
            repeated = [key for key, count in counts.items() if count >= STEPS]
            if len(repeated) == 1:
                keys[label.removesuffix(" latency")] = repeated[0]
    figures = {name: Reading(cycles, llvm.get(name), gap) for name, (cycles, gap) in found.items()}
    return Timed(base, figures, keys, gigahertz, disturbed)


def _time(text: str, functions: dict[str, str], seconds: float) -> bytes:
    engine, random = load_natively(text), np.random.default_rng(0)
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p)
    ring, order = np.zeros(_RING, np.uint64), random.permutation(_RING)
    ring[order] = ring.ctypes.data + 8 * np.roll(order, 1)
    coins = random.integers(0, 1 << STEPS, 2 * _RANDOM_WORDS, np.uint64)
    steady = np.full_like(coins, 0x5555555555555555)  # as often taken, and never mispredicted
    runs = {}
    for label, name in functions.items():
        run = kernel(engine.get_function_address(name))
        is_branch = label.startswith("mispredict")
        runs[label] = run, (coins if is_branch else ring).ctypes.data, is_branch
        if is_branch:
            runs[f"{label}, predicted"] = run, steady.ctypes.data, False

    def burst(label: str, turns: int) -> int:
        run, address, moves_on = runs[label]
        address += 8 * int(random.integers(_RANDOM_WORDS)) * moves_on
        run(2, address)  # to bring its code back into the caches
        start = time.perf_counter_ns()
        run(turns, address)
        return time.perf_counter_ns() - start

    def extra(label: str, turns: int) -> int:
        return burst(label, turns + 1) - idle[label]

    idle = {label: min(burst(label, 1) for _ in range(200)) for label in runs}
    sizes = {
        label: min(_RANDOM_WORDS - 1, 1 + 64 * _BURST_NANOSECONDS // max(1, least))
        for label in runs
        for least in [min(extra(label, 64) for _ in range(20))]
    }
    rounds: list[list[float]] = []
    started = time.monotonic()
    while True:
        stretch = time.monotonic() + min(1, seconds / 4)
        while time.monotonic() < stretch:
            rounds.append([extra(label, turns) / turns / STEPS for label, turns in sizes.items()])
        spent, samples = (
            time.monotonic() - started,
            dict(zip(runs, np.array(rounds).T, strict=True)),
        )
        figures = cycles_from(samples)
        is_settled = all(spread <= TOLERANCE for _, spread in figures.values())
        if spent >= seconds or (is_settled and spent >= _LEAST_SECONDS):
            break
    widest = samples["add i64 throughput"]  # the first to suffer when the core is shared
    disturbed = float(np.mean(widest > 1.1 * np.quantile(widest, _FASTEST)))
    return json.dumps([figures, 1 / np.quantile(samples[_CLOCK], _FASTEST), disturbed]).encode()


def cycles_from(samples: dict[str, NDArray[np.float64]]) -> dict[str, tuple[float, float]]:
    """From the nanoseconds that a step took in each burst: each figure, and its spread."""

    def cycles(part: slice) -> dict[str, float]:
        least = {name: float(np.quantile(each[part], _FASTEST)) for name, each in samples.items()}
        # Every other branch on a coin is mispredicted.
        return {
            name: (2 * (each - base) if base else each) / least[_CLOCK]
            for name, each in least.items()
            for base in [least.get(f"{name}, predicted")]
            if not name.endswith("predicted")
        }

    middle = len(samples[_CLOCK]) // 2
    whole, early, late = map(cycles, (slice(None), slice(middle + 1), slice(middle, None)))
    return {name: (each, abs(early[name] - late[name]) / each) for name, each in whole.items()}
