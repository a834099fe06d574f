"""The JSON document of `eqsel compare`, and the page whose script draws it."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

from eqsel.lab.compare import FunctionComparison, ModuleComparison, PricedBody
from eqsel.options import Options
from eqsel.report.sites import Site, costs, verdict, where, with_figures
from eqsel.report.summary import count
from eqsel.targets.model import CpuModel
from eqsel.version import __version__

Json = dict[str, Any]

VERSION = 1
OPTIONS = (
    *("rules", "objective", "extractor", "effort", "backend_check", "function"),
    *("keep_cfg", "branch_on_masks", "mispredict_rate", "profile"),
)
VARIANTS = ("input", "instcombine", "eqsel")


def document(files: Sequence[Json], models: Mapping[str, CpuModel], options: Options) -> Json:
    functions = [function for file in files for function in file["functions"]]
    conditions = [condition for function in functions for condition in function["conditions"]]
    return {
        "format": "eqsel-compare",
        "version": VERSION,
        "eqsel": __version__,
        "options": {name: getattr(options, name) for name in OPTIONS},
        "cpus": [
            {"name": cpu, "model": model.name, "architecture": model.architecture or None}
            for cpu, model in models.items()
        ],
        "totals": {
            "files": len(files),
            "errors": sum(file["problem"] is not None for file in files),
            "functions": len(functions),
            "differ": sum(function["differs"] for function in functions),
            "files_differ": sum(any(f["differs"] for f in file["functions"]) for file in files),
            "lose_elsewhere": sum(map(loses_elsewhere, functions)),
            "conditions": len(conditions),
            "conditions_differ": sum(condition["differs"] for condition in conditions),
        },
        "files": files,
    }


def add_sweep(report: Json, key: str, points: Mapping[str, tuple[str, int]]) -> None:
    """`points` has the CPU and the value behind each column."""
    report["sweep"] = {"key": key, "values": list(dict.fromkeys(n for _, n in points.values()))}
    for function in functions_of(report):
        function["stretches"] = []
        forms = {
            column: (points[column][0], own["form"]) for column, own in function["cpus"].items()
        }
        for (cpu, form), group in groupby(forms, key=forms.__getitem__):
            first, last = (columns := list(group))[0], columns[-1]
            ends = {"from": points[first][1], "to": points[last][1], "first": first, "last": last}
            function["stretches"].append({"cpu": cpu, "form": form, **ends})


def file_entry(comparison: ModuleComparison) -> Json:
    error = comparison.error
    return {
        "input": comparison.name,
        "problem": error
        and {"cause": error.cause, "line": error.line or None, "column": error.column or None},
        "notes": comparison.notes,
        "functions": [_function_entry(function) for function in comparison.functions],
    }


def _function_entry(function: FunctionComparison) -> Json:
    first = next(iter(function.columns.values()))
    forms = [first.input.body.key, *(function.chosen(cpu).body.key for cpu in function.columns)]
    numbers = list(dict.fromkeys(forms))
    return {
        "name": function.name,
        "differs": function.differs,
        "conditions": _conditions(function),
        "input_ir": _ir(first.input),
        "instcombine_ir": first.instcombine and _ir(first.instcombine),
        "cpus": {
            cpu: {
                "objective": column.work.objective,
                "skipped": column.work.result.skipped or None,
                "form": numbers.index(function.chosen(cpu).body.key),
                "borrowed_from": column.borrowed_from,
                "ir": _ir(function.chosen(cpu)),
                "input": _with_assembly(column.input),
                "instcombine": column.instcombine and _with_assembly(column.instcombine),
                "eqsel": _with_assembly(function.chosen(cpu)),
                "elsewhere": {
                    host: _figures(other.choices[cpu]) | {"verdict": function.verdict(cpu, host)}
                    for host, other in function.columns.items()
                    if host != cpu and cpu in other.choices
                },
            }
            for cpu, column in function.columns.items()
        },
    }


def _conditions(function: FunctionComparison) -> list[Json]:
    """Those of the input for which some CPU weighed a branch against a select."""
    sites = {cpu: column.work.result.sites for cpu, column in function.columns.items()}
    weighed = {
        site["place"]: site
        for own in sites.values()
        for site in own
        if site["place"] is not None and (site["changed"] or costs(site))
    }
    entries = []
    for place, site in sorted(weighed.items()):
        cpus = {cpu: _choice(place, site["kind"], own) for cpu, own in sites.items()}
        entries.append(
            {
                key: site[key]
                for key in ("kind", "value", "file", "line", "count", "mispredict_rate")
            }
            | {"label": where(site), "differs": len({c["choice"] for c in cpus.values()}) > 1}
            | {"cpus": cpus}
        )
    return entries


def _choice(place: int, kind: str, sites: Sequence[Site]) -> Json:
    site = next((each for each in sites if each["place"] == place), None)
    if not site:  # without a profile, only changes are recorded
        choice = {"select": "select", "and-or": "joined"}.get(kind, "branch")
        untimed = dict.fromkeys(("held", "select_cost", "branch_cost"))
        return {"choice": choice, "changed": False, **untimed, "text": "stays as it is"}
    return {
        **{key: site[key] for key in ("choice", "changed", "held", "select_cost", "branch_cost")},
        "text": with_figures(verdict(site, sites), costs(site), None),
    }


def _ir(priced: PricedBody) -> str:
    """Without debug records, which can outnumber the instructions."""
    lines = priced.body.function.text().split("\n")
    return "\n".join(line for line in lines if not line.startswith("    #dbg_"))


def _figures(priced: PricedBody) -> Json:
    code = priced.code
    return {
        "cost": priced.cost,
        "instructions": code and code.instructions,
        "cycles": code and code.cycles,
    }


def _with_assembly(priced: PricedBody) -> Json:
    lines = priced.code and [" ".join(line.split("\t")).strip() for line in priced.code.assembly]
    return _figures(priced) | {"assembly": lines}


def loses_elsewhere(function: Json) -> bool:
    """Whether some CPU would get worse code from the form that another chose."""
    cpus = function["cpus"]
    return any(
        figures["verdict"] == "worse" and choice["form"] != cpus[host]["form"]
        for choice in cpus.values()
        for host, figures in choice["elsewhere"].items()
    )


def conclusion(report: Json) -> str:
    totals = report["totals"]
    line = f"the best form differs between CPUs in {totals['differ']} of "
    line += count(totals["functions"], "function")
    if totals["files"] > 1:
        line += f" ({totals['files_differ']} of {totals['files']} files)"
    if losing := totals["lose_elsewhere"]:
        line += f"; in {losing}, one CPU's form is worse on another of its architecture"
    if conditions := totals["conditions"]:
        line += "; the choice between branch and select differs for "
        line += f"{totals['conditions_differ']} of {count(conditions, 'condition')}"
    return line


def functions_of(report: Json) -> list[Json]:
    return [function for file in report["files"] for function in file["functions"]]


def page(report: Json) -> str:
    frame, style, script = (
        Path(__file__).with_name(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(frame).substitute(
        style=style,
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
        conclusion=conclusion(report).removeprefix("the"),
        # With no `<`, a name cannot end the element that holds it.
        report=json.dumps(report, separators=(",", ":")).replace("<", "\\u003c"),
    )
