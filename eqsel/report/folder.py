"""The reports of a build: a file for each compile, so that jobs in parallel never share one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eqsel.batch.jobs import Outcome
from eqsel.build.clang import Step
from eqsel.errors import InputError
from eqsel.files import write_output
from eqsel.options import Options
from eqsel.report.document import file_report, report_text

_LONGEST_STEM = 48  # characters, of up to four bytes each


class ReportFolder:
    """The reports of one compiler command. Running it again replaces them."""

    def __init__(self, folder: str, steps: Sequence[Step]) -> None:
        # Objects that a command goes on to link have a new name each time.
        self._outputs = {
            step: os.path.abspath((steps[-1] if steps[-1].is_link else step).output)
            for step in steps
            if step.optimizes
        }
        self.paths = {
            step: os.path.join(folder, _name(os.path.abspath(step.source), output))
            for step, output in self._outputs.items()
        }

    def write(self, outcomes: Mapping[str, Outcome], reason: str, options: Options) -> None:
        """`outcomes` are by source. A file that has none was left to the compiler for `reason`."""
        for step, output in self._outputs.items():
            outcome = outcomes.get(step.source, Outcome("passed-through", error=InputError(reason)))
            file = file_report(os.path.abspath(step.source), output, outcome)
            used = replace(options, codegen_level=step.codegen_level)
            write_output(self.paths[step], report_text([file], used))


def _name(source: str, output: str) -> str:
    """Sources in different folders may share a name, and one source may be compiled twice."""
    digest = hashlib.sha256(os.fsencode(f"{source}\0{output}")).hexdigest()[:12]
    return f"{os.path.basename(source)[:_LONGEST_STEM]}-{digest}.json"
