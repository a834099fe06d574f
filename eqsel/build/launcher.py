"""Put eqsel inside a clang command.

The command first runs exactly as given, so its diagnostics, dependency files and exit code are the
compiler's own. Only where eqsel then improves a file's IR is the output made again and replaced.

IR does not record every flag, and a source can read differently the second time. So the output is
first made again from the IR as it was, and is replaced only if that gives the same code.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from eqsel.batch.jobs import Executor, Job, Outcome
from eqsel.batch.runner import outcome_of
from eqsel.build.clang import LLVM_MAJOR, Step, ask_driver
from eqsel.build.likeness import same_apart_from_debug_info, same_assembly
from eqsel.files import is_stream, read_bytes, write_output

_NOT_REPRODUCED = (
    "clang does not make the same output again from its own IR; a flag such as -ffp-contract=fast"
    " may be missing from the IR, or the source may use __TIME__"
)


def steps_to_improve(command: Sequence[str], is_expected: bool) -> tuple[list[Step], str]:
    """The command's steps, or none when it is to be left alone, with a note if that is news.

    A command without `-O` is news only where the user has asked for something: `is_expected`.
    """
    if any(word.startswith("@") and is_stream(word[1:]) for word in command):
        return [], "its arguments can be read only once"
    if "-###" in command:
        return [], ""
    version, steps = ask_driver(command)
    if version is None:
        optimizing = "-c" in command and any(word.startswith("-O") for word in command)
        return [], f"{command[0]} is not clang" if optimizing else ""
    compiles = [step for step in steps if step.optimizes]
    if is_expected and not compiles and any(step.makes_code for step in steps):
        return [], "profiles are recorded and used only at -O1 or higher"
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
        is_special = os.path.exists(step.output) and not os.path.isfile(step.output)
        if step.output == "-" or is_special or is_stream(step.output):
            return [], "" if step.output == os.devnull else "its output is not a file"
    return steps, ""


@dataclass(frozen=True)
class Improver:
    """Redo a command that has just succeeded. Whatever fails, the compiler's output stays."""

    template: Job
    executor: Executor
    tell: Callable[[str, Outcome], None]
    decline: Callable[[str], None]  # is given the reason why an output is left alone
    needs_lines: bool = False  # whether what is told names places in the source

    def improve(self, steps: Sequence[Step]) -> None:
        """A command that links has one output, and any other has one for each step."""
        for group in [steps] if steps[-1].is_link else [[step] for step in steps]:
            with TemporaryDirectory(prefix="eqsel-") as folder:
                self._improve(_Rebuild(group, folder))

    def _improve(self, rebuild: _Rebuild) -> None:
        has_lines = self.needs_lines or self.template.action == "instrument"
        modules = {
            step: rebuild.module_of(step, has_lines) for step in rebuild.steps if step.optimizes
        }
        outcomes = {step: self._optimize(step, module) for step, module in modules.items()}
        better = {step: new.output for step, new in outcomes.items() if new.status == "changed"}
        if better:
            control = rebuild.outputs({step: modules[step] for step in better})
            if not all(rebuild.matches(file, data) for file, data in control.items()):
                self.decline(f"{', '.join(step.source for step in better)}: {_NOT_REPRODUCED}")
                return
            for file, data in rebuild.outputs(better).items():
                write_output(file, data)
        for step, outcome in outcomes.items():
            self.tell(step.source, outcome)

    def _optimize(self, step: Step, module: bytes) -> Outcome:
        options = replace(self.template.options, codegen_level=step.codegen_level)
        job = replace(self.template, name=step.source, source=module, options=options)
        return outcome_of(job, self.executor)


class _Rebuild:
    """Runs one compile, or several and their link, with all that they write kept in a folder."""

    def __init__(self, steps: Sequence[Step], folder: str) -> None:
        self.steps = steps
        self._stems = {step: os.path.join(folder, str(index)) for index, step in enumerate(steps)}
        self._aside = {step: step.writing_to(stem) for step, stem in self._stems.items()}
        self._compiled: set[Step] = set()

    def module_of(self, step: Step, with_locations: bool) -> bytes:
        aside = self._aside[step]
        _run((aside.with_locations() if with_locations else aside).up_to_ir())
        return read_bytes(self._aside[step].output)

    def matches(self, file: str, made: bytes) -> bool:
        """Whether `made` is what the compiler wrote to `file`."""
        theirs, last = Path(file).read_bytes(), self.steps[-1]
        if made == theirs:
            return True
        if file == last.output and last.is_compile and "-S" in last.words:
            return same_assembly(made, theirs)
        has_debug_info = any(step.has_debug_info for step in self.steps)
        return has_debug_info and same_apart_from_debug_info(made, theirs)

    def outputs(self, modules: Mapping[Step, bytes]) -> dict[str, bytes]:
        """The content of each file that would differ if these steps made code for these modules."""
        files: dict[str, str] = {}
        for step, module in modules.items():
            stem = self._stems[step]
            write_output(f"{stem}.ll", module)
            _run(self._aside[step].from_ir(f"{stem}.ll"))
            files |= {file: stem + flag for flag, file in step.products().items()}
        *compiles, last = self.steps
        if last.is_link:
            # The driver has deleted its objects, so those that eqsel left alone are made again.
            for step in set(compiles) - set(modules) - self._compiled:
                _run(self._aside[step])
                self._compiled.add(step)
            objects = {step.output: self._aside[step].output for step in compiles}
            _run(Step(tuple(objects.get(word, word) for word in self._aside[last].words)))
            files = {file: made for file, made in files.items() if file not in objects}
            files[last.output] = self._aside[last].output
        return {
            file: Path(made).read_bytes() for file, made in files.items() if os.path.exists(made)
        }


class StepError(Exception):
    """clang could not repeat a part of a command that it had run whole."""


def _run(step: Step) -> None:
    done = subprocess.run(step.words, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        lines = os.fsdecode(done.stderr).splitlines()
        cause = next((line for line in lines if "error" in line), f"exit code {done.returncode}")
        raise StepError(f"{os.path.basename(step.words[0])} failed: {cause}")
