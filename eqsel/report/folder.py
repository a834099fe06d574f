"""The reports of a build: a file for each compile, so that jobs in parallel never share one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eqsel.batch.jobs import Outcome
from eqsel.build.plan import Unit
from eqsel.errors import InputError
from eqsel.files import write_output
from eqsel.options import Options
from eqsel.report.document import file_report, report_text

_LONGEST_STEM = 48  # characters, of up to four bytes each


class ReportFolder:
    """The reports of one compiler command. Running it again replaces them."""

    def __init__(self, folder: str, units: Sequence[Unit]) -> None:
        self.paths = {
            unit: os.path.join(folder, _name(*map(os.path.abspath, (unit.name, unit.output))))
            for unit in units
        }

    def write(self, outcomes: Mapping[str, Outcome], reason: str, options: Options) -> None:
        """`outcomes` are by name. A unit that has none was left to the compiler for `reason`."""
        for unit, path in self.paths.items():
            outcome = outcomes.get(unit.name, Outcome("passed-through", error=InputError(reason)))
            file = file_report(os.path.abspath(unit.name), os.path.abspath(unit.output), outcome)
            write_output(path, report_text([file], replace(options, codegen_level=unit.level)))


def _name(source: str, output: str) -> str:
    """Sources in different folders may share a name, and one source may be compiled twice."""
    digest = hashlib.sha256(os.fsencode(f"{source}\0{output}")).hexdigest()[:12]
    return f"{os.path.basename(source)[:_LONGEST_STEM]}-{digest}.json"
