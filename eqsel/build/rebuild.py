"""Run parts of a clang command again, with all that they write kept in a folder."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp

from eqsel.build.clang import Step
from eqsel.build.likeness import same_apart_from_debug_info, same_assembly
from eqsel.files import read_bytes
from eqsel.ir.text.printouts import allow_contraction


class StepError(Exception):
    """clang could not repeat a part of a command that it had run whole."""


def run_step(step: Step) -> bytes:
    done = subprocess.run(step.words, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        lines = os.fsdecode(done.stderr).splitlines()
        cause = next((line for line in lines if "error" in line), f"exit code {done.returncode}")
        raise StepError(f"{os.path.basename(step.words[0])} failed: {cause}")
    return done.stdout


class Rebuild:
    """One compile, or several and their link."""

    def __init__(self, steps: Sequence[Step], folder: str) -> None:
        self.steps, self._folder = steps, folder
        self._stems = {step: os.path.join(folder, str(index)) for index, step in enumerate(steps)}
        self._aside = {step: step.writing_to(stem) for step, stem in self._stems.items()}
        self._compiled: set[Step] = set()

    def module_of(self, step: Step, with_locations: bool) -> bytes:
        aside = self._aside[step]
        run_step((aside.with_locations() if with_locations else aside).up_to_ir())
        return read_bytes(aside.output)

    def checked_outputs(
        self, modules: Mapping[Step, bytes], better: Mapping[Step, bytes]
    ) -> dict[str, bytes]:
        """The outputs for `better`, or none unless `modules` give the compiler's output again."""
        if self.steps[-1].is_link:  # a link may write other files, which must end up the new ones
            return self._outputs(better) if self._are_same(self._outputs(modules)) else {}
        twin = Rebuild(self.steps, mkdtemp(dir=self._folder))
        with ThreadPoolExecutor() as threads:
            old, new = threads.submit(twin._outputs, modules), self._outputs(better)
        return new if self._are_same(old.result()) else {}

    def _are_same(self, files: Mapping[str, bytes]) -> bool:
        return all(self._is_same(file, made) for file, made in files.items())

    def _outputs(self, modules: Mapping[Step, bytes]) -> dict[str, bytes]:
        """The content of each file that would differ if these steps made code for these modules."""
        files: dict[str, str] = {}
        for step, module in modules.items():
            run_step(self._back_end(step, module))
            files |= {file: self._stems[step] + flag for flag, file in step.products().items()}
        if (last := self.steps[-1]).is_link:
            self._compiled.update(modules)
            link = self.link()
            run_step(link)
            objects = {step.output for step in self.steps}
            files = {file: made for file, made in files.items() if file not in objects}
            files[last.output] = link.output
        return {
            file: Path(made).read_bytes() for file, made in files.items() if os.path.exists(made)
        }

    def link(self) -> Step:
        """The last step, ready to run. The driver has deleted its objects, so those are remade."""
        *compiles, last = self.steps
        for step in set(compiles) - self._compiled:
            run_step(self._aside[step])
            self._compiled.add(step)
        objects = {step.output: self._aside[step].output for step in compiles}
        return Step(tuple(objects.get(word, word) for word in self._aside[last].words))

    def assembly_of(self, step: Step, module: bytes) -> bytes:
        run_step(self._back_end(step, module).to_assembly())
        return read_bytes(self._aside[step].output)

    def _back_end(self, step: Step, module: bytes) -> Step:
        text = Path(f"{self._stems[step]}.ll")
        if step.fuses_everywhere:
            module = allow_contraction(module)
        text.write_bytes(module)
        return self._aside[step].from_ir(str(text))

    def _is_same(self, file: str, made: bytes) -> bool:
        theirs, last = Path(file).read_bytes(), self.steps[-1]
        if made == theirs:
            return True
        if file == last.output and last.is_compile and "-S" in last.words:
            return same_assembly(made, theirs)
        has_debug_info = any(step.has_debug_info for step in self.steps)
        has_debug_info |= last.words[-2] == "ir" and b".debug_info\0" in theirs  # with no flag
        return has_debug_info and same_apart_from_debug_info(made, theirs)
