"""The JSON report. Its fields are listed here one by one because they are promised."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

from eqsel.batch.jobs import Outcome, Status
from eqsel.files import make_parent, write_output
from eqsel.options import Options
from eqsel.rewrite.results import FunctionResult
from eqsel.version import __version__

VERSION = 1
_LONGEST_STEM = 48  # characters, of up to four bytes each


class RewriteReport(TypedDict):
    value: str
    before: str
    after: str
    file: str | None
    line: int | None


class FunctionReport(TypedDict):
    name: str
    profile_name: str | None
    fingerprint: str | None
    trained: dict[str, Any] | None
    cpu: str
    changed: bool
    skipped: str | None
    slices: int
    unproved: int
    no_gain: int
    ir_before: int | None
    ir_after: int | None
    machine_before: int | None
    machine_after: int | None
    rewrites: list[RewriteReport]
    sites: list[dict[str, Any]]


class Problem(TypedDict):
    cause: str
    line: int | None
    column: int | None


class FileReport(TypedDict):
    input: str
    output: str | None
    status: Status
    problem: Problem | None
    notes: list[str]
    functions: list[FunctionReport]


def file_report(source: str, destination: str | None, outcome: Outcome) -> FileReport:
    error = outcome.error
    return {
        "input": source,
        "output": None if outcome.status == "error" else destination,
        "status": outcome.status,
        "problem": (
            {"cause": error.cause, "line": error.line or None, "column": error.column or None}
            if error
            else None
        ),
        "notes": outcome.result.notes,
        "functions": [_function_report(function) for function in outcome.result.functions],
    }


def _function_report(function: FunctionResult) -> FunctionReport:
    return {
        "name": function.name,
        "profile_name": function.profile_name,
        "fingerprint": function.fingerprint,
        "trained": function.trained,
        "cpu": function.cpu,
        "changed": function.changed,
        "skipped": function.skipped or None,
        "slices": function.slices,
        "unproved": function.unproved,
        "no_gain": function.no_gain,
        "ir_before": function.ir_before if function.changed else None,
        "ir_after": function.ir_after if function.changed else None,
        "machine_before": function.machine_before if function.changed else None,
        "machine_after": function.machine_after if function.changed else None,
        "rewrites": [
            {"value": r.value, "before": r.before, "after": r.after, "file": r.file, "line": r.line}
            for r in function.rewrites
        ],
        "sites": function.sites,
    }


def totals(files: Sequence[FileReport]) -> dict[str, int]:
    statuses = [file["status"] for file in files]
    functions = [function for file in files for function in file["functions"]]
    return {
        "files": len(files),
        "changed": statuses.count("changed"),
        "unchanged": statuses.count("unchanged"),
        "passed_through": statuses.count("passed-through"),
        "errors": statuses.count("error"),
        "functions": len(functions),
        "functions_changed": sum(function["changed"] for function in functions),
        "rewrites": sum(len(function["rewrites"]) for function in functions),
    }


def json_text(kind: str, options: Options, fields: Mapping[str, object]) -> str:
    heading = {"format": f"eqsel-{kind}", "version": VERSION, "eqsel": __version__}
    return json.dumps({**heading, "options": asdict(options), **fields}, indent=2) + "\n"


def report_text(files: Sequence[FileReport], options: Options) -> str:
    return json_text("report", options, {"totals": totals(files), "files": files})


def write_report(folder: str, source: str, output: str, outcome: Outcome, options: Options) -> None:
    """Sources in different folders may share a name, and one source may be compiled twice."""
    digest = hashlib.sha256(os.fsencode(f"{source}\0{output}")).hexdigest()[:12]
    path = os.path.join(folder, f"{os.path.basename(source)[:_LONGEST_STEM]}-{digest}.json")
    make_parent(path)
    write_output(path, report_text([file_report(source, output, outcome)], options))
