"""What LLVM knows about its CPUs: their names, features and pipelines, and which are alike."""

from __future__ import annotations

import math
import re
import textwrap
from contextlib import suppress
from dataclasses import replace

from eqsel.backend.measure import measure_terms
from eqsel.errors import InputError, near_names
from eqsel.lab.calibrate.mca import load_latency, pipeline_shape, run_tool, total_cycles
from eqsel.lab.calibrate.probes import ProbeBuilder
from eqsel.targets.files import VERSION, shipped_model, shipped_names
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import parse_signature

TRIPLES = {name: f"{name}-unknown-linux-gnu" for name in ("aarch64", "x86_64", "riscv64")}
_OTHER_ARCHITECTURES = (
    *("amdgcn", "arm", "avr", "bpf", "hexagon", "i686", "loongarch64", "m68k", "mips64", "msp430"),
    *("nvptx64", "powerpc64", "r600", "riscv32", "s390x", "sparcv9", "wasm32", "xtensa"),
)

_SELECT_IN_LOOP = """
define i64 @f(i64 %a, i64 %b, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %test = icmp eq i64 %i, %n
  %next = select i1 %test, i64 %a, i64 %b
  %again = icmp ne i64 %next, 0
  br i1 %again, label %loop, label %exit
exit:
  ret i64 %next
}
"""
# Probes whose code and timing tell CPUs apart.
_TELLING = {
    "select icmp x x": "i64 f64 v4i32 v8i32 v16i32",
    "select icmp x 0": "i64 v16i8",
    "umin x x": "i64 v4i32 v2i64 v8i32",
    "and x not": "i64 v4i32",
    "add x scaled": "i64",
    "shl x x": "i64 v4i32 v8i16",
    "mul x x": "i64 v4i32 v2i64",
    "udiv x x": "i32 i64",
    "ctpop x": "i64",
    "ctlz x": "i64",
    "fadd x x": "f32 v4f32 v8f32",
    "fmul x x": "f64",
    "fdiv x x": "f64",
}


def llvm_cpus(architecture: str) -> list[str]:
    listing = run_tool("llc", f"-mtriple={architecture}", "-mcpu=help").stderr
    return sorted(set(re.findall(r"^  (\S+) +- Select the \S+ processor", listing, re.M)))


def architecture_with(cpu: str) -> str:
    known = {architecture: llvm_cpus(architecture) for architecture in TRIPLES}
    for architecture, names in known.items():
        if cpu in names:
            return architecture
    hint = near_names(cpu, {name for names in known.values() for name in names})
    raise InputError(f"LLVM has no x86-64, AArch64 or RISC-V CPU `{cpu}`; {hint}")


def describe_cpu(outline: CpuModel) -> CpuModel:
    """Add the figures that are not about any one operation."""
    if not any(_compile_telling(outline)):
        raise InputError(f"LLVM cannot compile 64-bit code for `{outline.cpu}`")
    width, in_order = pipeline_shape(outline)
    return replace(
        outline,
        features=_features(outline),
        mispredict_penalty=round(2 * _branch_cost(outline, mispredict_percent=50)),
        load_latency=load_latency(outline),
        issue_width=width,
        in_order=in_order,
    )


def _features(outline: CpuModel) -> tuple[str, ...]:
    flag = "-march" if outline.architecture == "x86_64" else "-mcpu"
    target = (f"--target={outline.triple}", f"{flag}={outline.cpu}")
    done = run_tool("clang", *target, "-xc", "-S", "-emit-llvm", "-o-", "-", stdin="void f() {}")
    listed = re.search(r'"target-features"="([^"]*)"', done.stdout)
    if not listed:
        raise InputError(f"clang has no CPU `{outline.cpu}`; use the name that {flag} takes for it")
    features = {word[1:] for word in listed[1].split(",") if word.startswith("+")}
    return tuple(sorted(features - {"outline-atomics"}))  # that one says which libgcc is installed


def _branch_cost(outline: CpuModel, mispredict_percent: int) -> float:
    """llvm-mca ignores branches, but LLVM's SelectOptimize pass reports what it charges for one."""
    done = run_tool(
        "opt",
        *(f"-mtriple={outline.triple}", f"-mcpu={outline.cpu}", "-mattr=+enable-select-opt"),
        "-passes=require<profile-summary>,function(select-optimize)",
        *("-disable-loop-level-heuristics", f"-mispredict-default-rate={mispredict_percent}"),
        *("-pass-remarks=select-optimize", "-pass-remarks-missed=select-optimize"),
        "-disable-output",
        stdin=_SELECT_IN_LOOP,
    )
    if not (cost := re.search(r"BranchCost=(\d+\.\d+)", done.stderr)):
        raise InputError(f"opt does not report the cost of a branch on `{outline.cpu}`")
    return float(cost[1])


def _compile_telling(outline: CpuModel) -> list[list[str]]:
    programs = [
        [ProbeBuilder().build(form, parse_signature(type))]
        for form, types in _TELLING.items()
        for type in types.split()
    ]
    if not measure_terms(programs[:1], outline)[0]:
        return [[]]
    return [list(code.assembly) if code else [] for code in measure_terms(programs, outline)]


class _CpuTraits:
    """One CPU's pipeline, and the length and cycles of each telling probe that LLVM compiles."""

    def __init__(self, outline: CpuModel) -> None:
        code = {index: lines for index, lines in enumerate(_compile_telling(outline)) if lines}
        self.lengths = {index: len(lines) for index, lines in code.items()}
        self.cycles: dict[int, int] = {}
        self.in_order: bool | None = None
        self.penalty = 0.0
        self.features: set[str] = set()
        if code:
            with suppress(InputError):  # LLVM has no scheduling model for it
                self.cycles = dict(zip(code, total_cycles(outline, [*code.values()]), strict=True))
                self.in_order = pipeline_shape(outline)[1]
                self.penalty = 2 * _branch_cost(outline, mispredict_percent=50)
                self.features = set(_features(outline))

    def distance(self, other: _CpuTraits) -> tuple[bool, float]:
        """The kind of pipeline comes first. Having the same instructions matters more than running
        them at the same speed, and the mispredict penalty decides every choice of a branch.
        LLVM times many a CPU with an older one's tables, so the features tell its generation."""

        def apart(mine: dict[int, int], theirs: dict[int, int]) -> float:
            return sum(abs(math.log(mine[i] / theirs[i])) for i in mine if i in theirs)

        probes = 3 * apart(self.lengths, other.lengths) + apart(self.cycles, other.cycles)
        penalties = abs(math.log(self.penalty / other.penalty)) if self.penalty else 0
        unshared = len(self.features ^ other.features) / len(self.features | other.features)
        others = penalties + unshared * bool(self.features)
        return self.in_order not in (None, other.in_order), probes + 6 * others


def cpu_index() -> str:
    """The text of the file that gives every CPU known to LLVM its nearest shipped model."""
    lines = ["# Written by `eqsel targets index`.", f"version = {VERSION}"]
    modelled = set()
    for architecture, triple in TRIPLES.items():
        shipped = [model for model in map(shipped_model, shipped_names()) if model.triple == triple]
        traits = {model.name: _CpuTraits(model) for model in shipped}
        groups = {model.name: [model.cpu] for model in shipped}
        for cpu in sorted({*llvm_cpus(architecture)} - {model.cpu for model in shipped}):
            own = _CpuTraits(CpuModel(cpu, triple, cpu))
            if own.lengths:
                groups[min(groups, key=lambda name: own.distance(traits[name]))].append(cpu)
        lines += ["", f"[nearest.{architecture}]"]
        lines += [f"{name} = {_word_list(cpus)}" for name, cpus in groups.items()]
        modelled |= {cpu for cpus in groups.values() for cpu in cpus}
    others = {cpu for architecture in _OTHER_ARCHITECTURES for cpu in llvm_cpus(architecture)}
    lines += ["", "[other-architectures]", f"canonical = {_word_list(sorted(others - modelled))}"]
    return "\n".join(lines) + "\n"


def _word_list(words: list[str]) -> str:
    return "'''\n" + textwrap.fill(" ".join(words), 96, break_on_hyphens=False) + "'''"
