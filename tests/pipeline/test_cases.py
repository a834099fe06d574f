"""File tests: each file in `cases/` names its CPUs and holds its own FileCheck lines."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from eqsel.ir.text.reader import normalize, read_file
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module

CASES = [
    (case, cpu)
    for case in sorted(Path(__file__).with_name("cases").glob("*.ll"))
    for cpu in re.match(r"; cpus: (.*)", case.read_text())[1].split()
]


@pytest.mark.parametrize(("case", "cpu"), CASES, ids=[f"{c.stem}-{cpu}" for c, cpu in CASES])
def test_case(case, cpu):
    module = read_file(case)
    optimize_module(module, Options(cpu=cpu, keep_cfg=True))
    output = normalize(module.text())
    command = [sys.executable, "-m", "filecheck", case]
    checked = subprocess.run(command, input=output, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr + checked.stdout + output
