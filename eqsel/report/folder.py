"""The reports of a build: a file for each module, so that jobs in parallel never share one."""

from __future__ import annotations

import hashlib
import os

from eqsel.batch.jobs import Outcome
from eqsel.files import make_parent, write_output
from eqsel.options import Options
from eqsel.report.document import file_report, report_text

_LONGEST_STEM = 48  # characters, of up to four bytes each


def write_report(folder: str, source: str, output: str, outcome: Outcome, options: Options) -> None:
    """Sources in different folders may share a name, and one source may be compiled twice."""
    digest = hashlib.sha256(os.fsencode(f"{source}\0{output}")).hexdigest()[:12]
    path = os.path.join(folder, f"{os.path.basename(source)[:_LONGEST_STEM]}-{digest}.json")
    make_parent(path)
    write_output(path, report_text([file_report(source, output, outcome)], options))
