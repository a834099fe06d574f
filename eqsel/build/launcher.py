"""Put eqsel inside a clang command.

The command first runs exactly as given, so its diagnostics, dependency files and exit code are the
compiler's own. Only where eqsel then improves a file's IR is the output made again and replaced.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from eqsel.batch.jobs import Executor, Job, Outcome
from eqsel.batch.runner import outcome_of
from eqsel.build.clang import LLVM_MAJOR, Step, ask_driver
from eqsel.files import read_bytes, write_output


def steps_to_improve(command: Sequence[str]) -> tuple[list[Step], str]:
    """The command's steps, or none when it is to be left alone, with a note if that is news."""
    if any(word.startswith(("@/dev/", "@/proc/")) for word in command):
        return [], "its arguments can be read only once"
    if "-###" in command:
        return [], ""
    version, steps = ask_driver(command)
    if version is None:
        optimizing = "-c" in command and any(word.startswith("-O") for word in command)
        return [], f"{command[0]} is not clang" if optimizing else ""
    compiles = [step for step in steps if step.optimizes]
    if not compiles:
        return [], ""
    if version != LLVM_MAJOR:
        return [], f"it reads and writes the IR of clang {LLVM_MAJOR}, and this is clang {version}"
    *firsts, last = steps
    if not all(step.is_compile for step in firsts) or not (last.is_compile or last.is_link):
        return [], "the command has steps other than compiling and linking"
    if obstacle := next((step.obstacle for step in compiles if step.obstacle), ""):
        return [], obstacle
    for step in [last] if last.is_link else compiles:
        if step.output == "-" or (os.path.exists(step.output) and not os.path.isfile(step.output)):
            return [], "" if step.output == os.devnull else "its output is not a file"
    return steps, ""


@dataclass(frozen=True)
class Improver:
    """Redo a command that has just succeeded. Whatever fails, the compiler's output stays."""

    template: Job
    executor: Executor
    tell: Callable[[str, Outcome], None]

    def improve(self, steps: Sequence[Step]) -> None:
        with TemporaryDirectory(prefix="eqsel-") as folder:
            stems = {step: os.path.join(folder, str(index)) for index, step in enumerate(steps)}
            better = [step for step in steps if step.optimizes and self._remake(step, stems[step])]
            if better and steps[-1].is_link:
                _link_again(steps, stems, better)
            for step in better:
                for flag, file in step.products().items():
                    if flag != "-o" or not steps[-1].is_link:
                        _install(stems[step] + flag, file)
            if better and steps[-1].is_link:
                _install(stems[steps[-1]] + "-o", steps[-1].output)

    def _remake(self, step: Step, stem: str) -> bool:
        aside = step.writing_to(stem)
        _run(aside.up_to_ir())
        options = replace(self.template.options, codegen_level=step.codegen_level)
        source = read_bytes(aside.output)
        job = replace(self.template, name=step.source, source=source, options=options)
        outcome = outcome_of(job, self.executor)
        if outcome.status == "changed":
            write_output(f"{stem}.ll", outcome.output)
            _run(aside.from_ir(f"{stem}.ll"))
        self.tell(step.source, outcome)
        return outcome.status == "changed"


def _link_again(steps: Sequence[Step], stems: dict[Step, str], better: Sequence[Step]) -> None:
    """The driver has deleted its objects, so those that eqsel left alone are compiled again."""
    *compiles, link = steps
    for step in compiles:
        if step not in better:
            _run(step.writing_to(stems[step]))
    objects = {step.output: stems[step] + "-o" for step in compiles}
    _run(Step(tuple(objects.get(word, word) for word in link.words)).writing_to(stems[link]))


class StepError(Exception):
    """clang could not repeat a part of a command that it had run whole."""


def _run(step: Step) -> None:
    done = subprocess.run(step.words, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        lines = os.fsdecode(done.stderr).splitlines()
        cause = next((line for line in lines if "error" in line), f"exit code {done.returncode}")
        raise StepError(f"{os.path.basename(step.words[0])} failed: {cause}")


def _install(made: str, destination: str) -> None:
    if os.path.exists(made):
        write_output(destination, Path(made).read_bytes())
