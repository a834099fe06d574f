"""A report keeps every field that version 1 had."""

import json
import re
import sys

import pytest
from commands import ROOT, UNDOMINATED, eqsel, run, write_files

STORED = ROOT / "tests/data/report-v1.json"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    files = {
        "bad.ll": UNDOMINATED,
        "demo.ll": (ROOT / "examples/demo.ll").read_text(),
        "loop.ll": (ROOT / "tests/data/loop.ll").read_text(),
    }
    folder = write_files(tmp_path_factory.mktemp("report"), files)
    flags = "--mispredict-rate", "0.25", "--report", "-"  # the rate of the stored report
    return json.loads(eqsel("opt", ".", "-o", "out", *flags, cwd=folder, check=1).out)


def typed_paths(value, path=""):
    if isinstance(value, dict):
        return {each for key, part in value.items() for each in typed_paths(part, f"{path}.{key}")}
    if isinstance(value, list):
        return {each for part in value for each in typed_paths(part, f"{path}[]")}
    return {(path, type(value).__name__)}


def test_it_has_all_that_the_stored_report_has(fresh):
    stored = json.loads(STORED.read_text())
    assert (fresh["format"], fresh["version"]) == (stored["format"], stored["version"])
    kept = typed_paths(fresh)
    for path, kind in typed_paths(stored):
        assert (path, kind) in kept or (kind == "NoneType" and path in dict(kept))


def test_the_totals_add_up(fresh):
    assert [file["status"] for file in fresh["files"]][:2] == ["error", "changed"]
    assert (fresh["totals"]["files"], fresh["totals"]["errors"]) == (3, 1)
    assert fresh["totals"]["functions"] == sum(len(file["functions"]) for file in fresh["files"])


def test_the_manual_names_every_field(fresh):
    manual = "".join((ROOT / "docs" / p).read_text() for p in ("builds/batches.md", "rules/api.md"))
    fields = {field for path, _ in typed_paths(fresh) for field in re.findall(r"\w+", path)}
    assert [field for field in sorted(fields) if f"`{field}`" not in manual] == []


def test_the_demo_gains_in_every_function(fresh):
    functions = fresh["files"][1]["functions"]
    assert functions
    assert all(
        each["changed"] and each["machine_after"] < each["machine_before"] for each in functions
    )


def test_the_demo_removes_a_branch(tmp_path):
    eqsel("opt", ROOT / "examples/branch.ll", "-o", "out.ll", "--report", "r.json", cwd=tmp_path)
    shown = run(sys.executable, ROOT / "examples/show_report.py", tmp_path / "r.json", check=0)
    assert "branch removed" in shown.out and "br " not in (tmp_path / "out.ll").read_text()


def test_the_example_script_reads_the_stored_report():
    assert " -> " in run(sys.executable, ROOT / "examples/show_report.py", STORED, check=0).out
