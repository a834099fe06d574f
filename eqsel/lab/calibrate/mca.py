"""Ask `llvm-mca` how a CPU runs instructions."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import Step
from eqsel.errors import InputError
from eqsel.targets.model import CpuModel

_RESOURCE = re.compile(r"^\[\d+\] +- (\w+):(\d+) *(.*)", re.M)
_USE = re.compile(r"(\w+)(?:\[(?:(\d+),)?(\d+)\])?")
_ROW = re.compile(r" (\d+) +(\d+) +([\d.]+|-)? +[*U ]* (\d+) +(\S+ +)?([A-Z]\w*) +[a-z]")
# Every scheduling model has these, and some have no `nop`.
_ADDITIONS = {"x86_64": "addl %eax, %eax", "aarch64": "add x0, x0, x0", "riscv64": "add a0, a0, a0"}


def run_tool(tool: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    path = shutil.which(f"{tool}-22") or shutil.which(tool)
    if not path:
        raise InputError(f"this needs {tool} from LLVM 22, which is not on PATH")
    return subprocess.run([path, *arguments], input=stdin, capture_output=True, text=True)


def _mca(
    model: CpuModel, regions: Iterable[Sequence[str]], *options: str, first: str = "nop"
) -> str:
    comment = "//" if model.architecture == "aarch64" else "#"
    # The `first` keeps a region in the report even if all its own instructions are skipped.
    text = "".join(
        "\n".join([f"{comment} LLVM-MCA-BEGIN", f"\t{first}", *lines, f"{comment} LLVM-MCA-END\n"])
        for lines in regions
    )
    target = (f"-mtriple={model.triple}", f"-mcpu={model.cpu}")
    done = run_tool("llvm-mca", *target, "-skip-unsupported-instructions=any", *options, stdin=text)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["no message"])[0]
        raise InputError(f"llvm-mca cannot model {model.cpu}: {cause}")
    return done.stdout


def total_cycles(model: CpuModel, functions: Sequence[Sequence[str]]) -> list[int]:
    """The cycles for one pass through each function."""
    report = _mca(model, functions, "-iterations=1", "-all-views=false", "-summary-view")
    return [int(count) for count in re.findall(r"^Total Cycles: +(\d+)", report, re.M)]


def pipeline_shape(model: CpuModel) -> tuple[int, bool]:
    """The issue width, and whether the CPU runs in order."""
    code = [[f"\t{_ADDITIONS[model.architecture]}"]]
    report = _mca(model, code, "-iterations=1", "-all-views=false", "-summary-view", "-timeline")
    width = re.search(r"Dispatch Width: +(\d+)", report)
    assert width, report
    # Only an out-of-order pipeline has a retire stage.
    return int(width[1]), not re.search(r"^\[0,0\] +D\S*R", report, re.M)


@dataclass
class InstructionTable:
    units: dict[str, str] = field(default_factory=dict)
    timings: dict[str, str] = field(default_factory=dict)  # by instruction key
    throughputs: dict[str, float] = field(default_factory=dict)

    def grouped(self) -> dict[str, str]:
        """As a model's `[instructions]`."""
        groups: dict[str, list[str]] = {}
        for key, timing in sorted(self.timings.items()):
            groups.setdefault(timing, []).append(key)
        order = sorted(groups, key=lambda timing: (int(re.split("[ /]", timing)[0]), timing))
        return {timing: " ".join(groups[timing]) for timing in order}


def instruction_table(model: CpuModel, functions: Iterable[Sequence[str]]) -> InstructionTable:
    """The timing of each kind of instruction that occurs in `functions`."""
    examples: dict[str, Step] = {}
    for lines in functions:
        for step in read_steps(lines, model.architecture):
            examples.setdefault(step.key, step)
    regions = [_in_context(step) for step in examples.values()]
    options = ("-instruction-tables=full", "-resource-pressure=false")
    text = _mca(model, regions, *options, first=_ADDITIONS[model.architecture])
    reports = text.split("Code Region")[1:]
    pipes = _pipes(reports[0])
    table = InstructionTable()
    forwarding = _forwarding(model, examples) if model.in_order else {}
    for key, region, report in zip(examples, regions, reports, strict=True):
        rows = [row for line in report.splitlines() if (row := _ROW.match(line))]
        if len(rows) <= len(region):
            continue  # the CPU does not have this instruction
        micro_ops, latency, throughput, bypass, resources, _ = rows[-1].groups()
        uses = _own_uses(resources or "", pipes)
        # Where a table forwards by more than the latency, llvm-mca's difference wraps round.
        is_early = int(bypass) < int(latency) and "m" in re.split("[:,]", key)[1:]
        late = f"/{bypass}" if is_early else ""
        if forwarding.get(key, 0) > 0 and int(latency) > 1:
            late = f"/{max(1, int(latency) - forwarding[key])}"
        held = [name if cycles == 1 else f"{name}*{cycles}" for name, cycles in uses.items()]
        table.timings[key] = " ".join([latency + late, micro_ops, *held])
        table.throughputs[key] = float((throughput or "-").replace("-", "0"))
        table.units |= {name: " ".join(map(str, sorted(pipes[name]))) for name in uses}
    table.units = dict(sorted(table.units.items()))
    return table


def _forwarding(model: CpuModel, examples: dict[str, Step]) -> dict[str, int]:
    """How many cycles before an addition is over each instruction can start on its result.

    In-order pipelines depend on this, and llvm-mca's tables do not always show it.
    """
    readers = {
        key: step
        for key, step in examples.items()
        if step.reads and re.fullmatch(r"[xast]\d+", step.reads[0]) and not step.address
    }
    regions = []
    for step in readers.values():
        addition = "\tadd\t{0}, {0}, {0}".format(step.reads[0])
        regions += [[addition], [step.text], [addition, step.text]]
    cycles = total_cycles(model, [[], *regions]) if regions else [0]
    idle, *rest = cycles
    triples = zip(readers, rest[::3], rest[1::3], rest[2::3], strict=True)
    return {key: (first - idle + 1) - (both - second) for key, first, second, both in triples}


def _in_context(step: Step) -> list[str]:
    if "vtype" in step.address:
        return [f"\tvsetvli\ta0, zero, {step.key.partition(':')[2]}, ta, ma", step.text]
    return [step.text]


def _pipes(report: str) -> dict[str, frozenset[int]]:
    """Number every pipe, and find those behind each resource or group of resources."""
    resources = _RESOURCE.findall(report)
    pipes: dict[str, frozenset[int]] = {}
    total = 0
    for name, count, members in resources:
        if not members:
            pipes[name] = frozenset(range(total, total + int(count)))
            total += int(count)
    for name, _, members in resources:
        if members:
            pipes[name] = frozenset().union(*(pipes[member] for member in members.split(", ")))
    return pipes


def _own_uses(resources: str, pipes: dict[str, frozenset[int]]) -> dict[str, int]:
    """LLVM charges a group for the use of its members too; leave each only its own cycles."""
    listed = {
        name: int(release or 1) - int(acquire or 0)
        for name, acquire, release in _USE.findall(resources)
    }
    own: dict[str, int] = {}
    for name in sorted(listed, key=lambda name: len(pipes[name])):
        cycles = listed[name] - sum(
            held for part, held in own.items() if pipes[part] <= pipes[name]
        )
        if cycles > 0:
            own[name] = cycles
    return own


def load_latency(model: CpuModel) -> int:
    loads = {"x86_64": "movq (%rdi), %rax", "aarch64": "ldr x0, [x1]", "riscv64": "ld a0, 0(a1)"}
    table = instruction_table(model, [[f"\t{loads[model.architecture]}"]])
    if not (timing := next(iter(table.timings.values()), None)):
        raise InputError(f"llvm-mca cannot model {model.cpu}: it has no timing for a load")
    return int(re.split("[ /]", timing)[0])
