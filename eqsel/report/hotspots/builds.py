"""Read a build's reports, and find what they say about each condition of a profile."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from eqsel.errors import InputError
from eqsel.files import read_bytes
from eqsel.ir.text.identity import PROMOTION
from eqsel.ir.text.locations import Location
from eqsel.profile.counts import Condition, Shape
from eqsel.profile.reader import Profile
from eqsel.report.document import VERSION
from eqsel.report.sites import Site, advice, costs, verdict, was_jump
from eqsel.rewrite.regions.reasons import Why

Json = dict[str, Any]

_NUMBER, _NULL = (int, float), type(None)
# What is read of a report. A field that may be null may also be missing, as in older reports.
_SITE = {
    **dict.fromkeys(("kind", "value", "choice", "note"), str),
    **dict.fromkeys(("place", "line", "count", "within", "branches_left"), (int, _NULL)),
    **dict.fromkeys(("select_cost", "branch_cost"), (*_NUMBER, _NULL)),
    "cycles_saved": (int, _NULL),
    **dict.fromkeys(("file", "reason"), (str, _NULL)),
    "changed": bool,
}
_TRAINED = {"fingerprint": str, "places": dict}
_FUNCTION = {
    **dict.fromkeys(("name", "cpu"), str),
    **dict.fromkeys(("skipped", "profile_name", "fingerprint"), (str, _NULL)),
    "trained": (dict, _NULL),
    "sites": [_SITE],
}
_REPORT = {"options": dict, "files": [{"input": str, "status": str, "functions": [_FUNCTION]}]}


class Finding(NamedTuple):
    """What a build did about one condition."""

    text: str
    changed: bool = False
    costs: str = ""
    advice: str = ""
    cycles_saved: int = 0
    was_jump: bool = False
    is_own: bool = False  # whether the report has a site for it
    source: tuple[Location, ...] = ()  # as far as that site knows it


class Build:
    def __init__(self, paths: list[str], profile: Profile) -> None:
        self._profile = profile
        self.paths: list[str] = []  # of those that are reports
        self.files: list[Json] = []
        self.notes: list[str] = []
        self._functions: dict[str, list[Json]] = defaultdict(list)
        for path in paths:
            if not (report := _read(path)):
                continue
            self.paths.append(path)
            for file in report["files"]:
                self.files.append(file)
                for function in file["functions"]:
                    if function.get("trained"):
                        _check(function["trained"], _TRAINED, "trained", path)
                    function["has_profile"] = bool(report["options"].get("profile"))
                    for site in function["sites"]:
                        site.setdefault("reason", _reason_for(site["note"]))
                    self._functions[PROMOTION.sub("", function["name"])].append(function)
        for file in self.files:
            if isinstance(problem := file.get("problem"), dict):
                self.notes.append(f"{file['input']} was not optimized: {problem.get('cause')}")

    @property
    def cpu(self) -> str | None:
        """The model that most of it was optimized for."""
        cpus = Counter(each["cpu"] for file in self.files for each in file["functions"])
        return max(cpus, key=cpus.__getitem__, default=None)

    def _named(self, name: str) -> list[Json]:
        found = self._functions.get(symbol_of(name), [])
        return [each for each in found if each.get("profile_name") in (None, name)]

    def _function(self, name: str, fingerprint: int) -> Json | None:
        """An inline function is in the report of each file that uses it, and runs only once.
        Older reports, and those of a build with no profile, have no fingerprints."""
        wanted = (f"{fingerprint:016x}", None)
        found = [each for each in self._named(name) if _as_trained(each) in wanted]
        return max(found, key=lambda f: (f["has_profile"], len(f["sites"])), default=None)

    def finding(self, condition: Condition) -> Finding:
        function = self._function(condition.function, condition.fingerprint)
        if function and function.get("trained"):
            heir = function["trained"]["places"].get(str(condition.place.instruction))
            function = function if isinstance(heir, int) else None
            condition = replace(condition, place=condition.place._replace(instruction=heir))
        if not function and self._named(condition.function):
            fix = "train again, with the same sources and flags"
            return Finding("not examined: the function has changed since training", advice=fix)
        if not function:
            fix = "rebuild all files with --report in EQSEL_FLAGS"
            return Finding("unknown: no report has this function", advice=fix)
        if function.get("skipped"):
            return Finding(f"not examined: the function was left alone ({function['skipped']})")
        if not function["has_profile"]:
            fix = "add --profile to EQSEL_FLAGS"
            return Finding("not examined: the build had no profile", advice=fix)
        if site := next((each for each in function["sites"] if _is_about(each, condition)), None):
            return _finding(site, function["sites"], condition.shape)
        if function["sites"]:
            return Finding("no decision of its own: it goes with another choice in the function")
        return Finding(
            "not examined: the function's jumps cannot be edited, as with a computed goto,"
            " or the build's --rules or --cpu leave branches alone"
        )

    def totals(self) -> Json:
        functions = (
            self._function(name, fingerprint)
            for name, bodies in self._profile.functions.items()
            for fingerprint in bodies
        )
        once = {id(function): function for function in functions if function}
        changed = [site for each in once.values() for site in each["sites"] if site["changed"]]
        return {
            "files": len(self.files),
            "files_changed": sum(file["status"] == "changed" for file in self.files),
            "conditions_changed": len(changed),
            "cycles_saved": sum(site.get("cycles_saved") or 0 for site in changed),
        }


def _as_trained(function: Json) -> Any:
    """The fingerprint of the body whose counts it had."""
    return (function.get("trained") or function).get("fingerprint")


def _reason_for(note: str) -> str | None:
    """For a stored report that has only the note."""
    forms = ((why, re.escape(why.value).replace(r"\{\}", ".*")) for why in Why)
    return next((why.name.lower() for why, form in forms if re.fullmatch(form, note)), None)


def symbol_of(profile_name: str) -> str:
    """Without the file of an internal function. Only a symbol in quotes can hold a colon."""
    if profile_name.endswith('"'):
        return profile_name[profile_name.rfind('"', 0, -1) :]
    return profile_name.rpartition(":")[2]


def _is_about(site: Site, condition: Condition) -> bool:
    if "place" in site:
        return bool(site["place"] == condition.place.instruction)
    # Before places were reported, only the figures told sites apart.
    counts = condition.outcomes.counts
    is_as_often = site.get("count") == sum(counts) > 0
    return is_as_often and site.get("bias") == round(counts[0] / sum(counts), 4)


def _finding(site: Site, others: list[Site], shape: Shape | None) -> Finding:
    saved = site.get("cycles_saved") or 0
    words = (
        verdict(site, others),
        site["changed"],
        costs(site),
        advice(site, shape.tested if shape else None),
    )
    file, line = site.get("file"), site.get("line")
    source = (Location(file, line, 0, ""),) if file and line else ()
    return Finding(*words, saved, was_jump(site), is_own=True, source=source)


def report_paths(folder: str) -> list[str]:
    """The JSON files under a folder, or the one file that was named instead."""
    if not os.path.isdir(folder):
        return [folder]
    paths = Path(folder).rglob("*")
    return sorted(str(path) for path in paths if path.suffix.lower() == ".json" and path.is_file())


def _read(path: str) -> Json | None:
    """None for JSON of another kind, which a build folder may well hold."""
    try:
        report = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        cause = f"not a report: {getattr(error, 'msg', 'it is not JSON')}"
        raise InputError(cause, path, getattr(error, "lineno", 0)) from None
    if not isinstance(report, dict) or report.get("format") != "eqsel-report":
        return None
    if report.get("version") != VERSION:
        cause = f"report version {report.get('version')}; this eqsel reads version {VERSION}"
        raise InputError(cause, path)
    _check(report, _REPORT, "report", path)
    return report


def _check(value: Any, shape: Any, field: str, path: str) -> None:
    wanted: Any = type(shape) if isinstance(shape, (dict, list)) else shape
    if not isinstance(value, wanted):
        raise InputError(f"damaged report: `{field}` is missing or of the wrong type", path)
    if isinstance(shape, dict):
        for key, inner in shape.items():
            _check(value.get(key), inner, key, path)
    elif isinstance(shape, list):
        for each in value:
            _check(each, shape[0], field, path)
