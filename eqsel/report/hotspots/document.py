"""The JSON document of `eqsel hotspots`, from which its table and its page are drawn."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from eqsel import __version__
from eqsel.ir.text.locations import Location
from eqsel.profile.counts import Condition
from eqsel.profile.reader import Profile
from eqsel.report.hotspots.builds import Build, Finding, symbol_of
from eqsel.report.hotspots.outlook import Outlook, outlook_of, uninstrumented_note
from eqsel.report.hotspots.sources import Sources
from eqsel.report.names import demangled, place_text
from eqsel.report.sites import figure, with_figures
from eqsel.report.summary import count
from eqsel.targets.model import CpuModel

Json = dict[str, Any]

VERSION = 1
_LIBRARY = re.compile(r"^/(usr|opt|lib)/(.*/)?include/|/include/c\+\+/|^/rustc/|/\.(cargo|rustup)/")
_LEAST_SELECT_RATE, _LEAST_SELECT_SHARE = 0.02, 0.001
_MOST_NAMED = 3


def document(
    profile: Profile, build: Build | None, model: CpuModel, sources: Sources, top: int | None
) -> Json:
    jumps, selects = _gathered(profile, build)
    missed = sum(map(_mispredicts, jumps))
    # A select is of interest if it was changed, or if a branch in its place would hurt.
    selects = [
        copies
        for copies in selects
        if _mispredicts(copies)
        >= max(_LEAST_SELECT_RATE * _runs(copies), _LEAST_SELECT_SHARE * missed, 2)
        or (build and any(build.finding(each).changed for each in copies))
    ]
    penalty = model.mispredict_penalty
    outlook = outlook_of(profile, penalty)
    hotspots = [_entry(copies, build, sources, penalty, missed) for copies in jumps[:top]]
    others = [_entry(copies, build, sources, penalty, None) for copies in selects[:top]]
    return {
        "format": "eqsel-hotspots",
        "version": VERSION,
        "eqsel": __version__,
        "profile": profile.name,
        "cpu": model.name,
        "mispredict_penalty": penalty,
        "totals": {
            "conditions": len(jumps),
            "count": sum(map(_runs, jumps)),
            "mispredicts": missed,
            "cycles": missed * penalty,
            "select_cycles": sum(map(_mispredicts, selects)) * penalty,
        },
        "outlook": outlook and {key: round(share, 4) for key, share in outlook._asdict().items()},
        "uninstrumented": sorted(profile.uninstrumented),
        "build": build and build.totals(),
        "notes": _notes(profile, hotspots, sources) + (build.notes if build else []),
        "hotspots": hotspots,
        "selects": others,
    }


def _gathered(
    profile: Profile, build: Build | None
) -> tuple[list[list[Condition]], list[list[Condition]]]:
    """The jumps and the selects, worst first. Copies that unrolling made are one condition."""
    groups: dict[object, list[Condition]] = defaultdict(list)
    for each in profile.conditions():
        if not each.place.part and any(each.outcomes.counts):
            place = each.source if each.source and each.source[0].line else each.place
            groups[each.function, each.fingerprint, each.kind, place].append(each)
    jumps, selects = [], []
    for copies in groups.values():
        if copies[0].kind != "select":
            jumps.append(copies)
            continue
        # Selects on one test have equal counts, and would be one branch.
        copies.sort(key=lambda each: bool(build and build.finding(each).is_own))
        tests = {tuple(sorted(each.outcomes.counts)): each for each in copies}.values()
        jumping = [each for each in tests if build and build.finding(each).was_jump]
        jumps.append(jumping)
        selects.append([each for each in tests if each not in jumping])
    return _ranked(jumps), _ranked(selects)


def _ranked(groups: Iterable[list[Condition]]) -> list[list[Condition]]:
    def rank(copies: Sequence[Condition]) -> tuple[object, ...]:
        return -_mispredicts(copies), -_runs(copies), copies[0].function, copies[0].place

    return sorted((sorted(g, key=lambda each: rank([each])) for g in groups if g), key=rank)


def _runs(copies: Iterable[Condition]) -> int:
    return sum(sum(each.outcomes.counts) for each in copies)


def _mispredicts(copies: Iterable[Condition]) -> int:
    return sum(sum(each.outcomes.mispredicts) for each in copies)


def _entry(
    copies: list[Condition], build: Build | None, sources: Sources, penalty: int, total: int | None
) -> Json:
    first, runs, missed = copies[0], _runs(copies), _mispredicts(copies)
    chain = first.source or (build.finding(first).source if build else ())
    own, *calls = [_location(each, sources) for each in chain] or [_NOWHERE]
    known = [call for call in calls if call["line"]]
    callers = [call for call in known if not _LIBRARY.search(call["file"])] or known[-1:]
    return {
        "kind": "condition" if first.kind == "site" else first.kind,
        "function": demangled(symbol_of(first.function)),
        "profile_name": first.function,
        "fingerprint": f"{first.fingerprint:016x}",
        "places": sorted(each.place.instruction for each in copies),
        **{key: own[key] for key in ("file", "line", "column", "source")},
        "written_in": own["function"] if calls else None,
        "inlined_at": calls,
        "caller": callers[0] if callers else None,
        "count": runs,
        "bias": round(sum(max(each.outcomes.counts) for each in copies) / runs, 4),
        "mispredicts": missed,
        "mispredict_rate": round(missed / runs, 4),
        "share": None if total is None else round(missed / (total or 1), 4),
        "cycles": missed * penalty,
        "decisions": build and _decisions([build.finding(each) for each in copies]),
    }


_NOWHERE: Json = dict.fromkeys(("file", "line", "column", "function", "source"))


def _location(location: Location, sources: Sources) -> Json:
    return {
        "file": location.file or None,
        "line": location.line or None if location.file else None,
        "column": location.column or None,
        "function": location.function,
        "source": sources.line(location.file, location.line) if location.file else None,
    }


def _decisions(findings: Sequence[Finding]) -> list[Json]:
    alike: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[finding.text].append(finding)
    return [
        {
            "changed": group[0].changed,
            "text": text,
            "costs": group[0].costs,
            "advice": group[0].advice,
            "cycles_saved": sum(each.cycles_saved for each in group),
            "copies": len(group),
        }
        for text, group in alike.items()
    ]


def _notes(profile: Profile, hotspots: Sequence[Json], sources: Sources) -> list[str]:
    notes = [note] if (note := uninstrumented_note(profile.uninstrumented)) else []
    if any(each["kind"] == "condition" for each in hotspots):
        notes.append(
            "a version 1 profile has no source lines, leaves out most branches and does not tell"
            " them from selects; train again to see all"
        )
    elif hotspots and not any(each["file"] for each in hotspots):
        notes.append("the profile has no source lines; train with `eqsel cc`, or compile with -g")
    if missing := [file for file in sources.missing if not _LIBRARY.search(file)]:
        notes.append(f"cannot read {_some(missing)}; --sources names a project's new place")
    if os.path.isfile(profile.name):
        trained = os.path.getmtime(profile.name)
        if newer := [path for path in sources.found.values() if os.path.getmtime(path) > trained]:
            notes.append(f"lines may have moved in {_some(newer)}: saved after the profile")
    return notes


def _some(files: Sequence[str]) -> str:
    names = ", ".join(place_text(file, None) for file in files[:_MOST_NAMED])
    return names + f" and {len(files) - _MOST_NAMED} more" * (len(files) > _MOST_NAMED)


def place_of(entry: Json) -> str:
    if entry["file"]:
        return place_text(entry["file"], entry["line"])
    return f"instruction {entry['places'][0]}"


def kind_of(entry: Json) -> str:
    copies = len(entry["places"])
    return str(entry["kind"]) + f", {copies} copies" * (copies > 1)


def decision_text(entry: Json, decision: Json) -> str:
    text = with_figures(decision["text"], decision["costs"], decision["cycles_saved"])
    some = f"{decision['copies']} of {len(entry['places'])} copies: "
    return str(some * (len(entry["decisions"]) > 1) + text)


def conclusions(report: Json) -> list[str]:
    totals, build = report["totals"], report["build"]
    if not totals["count"]:
        return ["no branch ran in this profile"]
    lines = [
        f"{figure(totals['mispredicts'])} mispredicts in {figure(totals['count'])} branches"
        f" ({totals['mispredicts'] / totals['count']:.1%}) lose {figure(totals['cycles'])} cycles,"
        f" at {report['mispredict_penalty']} each on {report['cpu']}"
    ]
    if report["outlook"]:
        lines.append(str(Outlook(**report["outlook"])))
    if build:
        line = f"the build changed {build['files_changed']} of {count(build['files'], 'file')}"
        line += f" and {count(build['conditions_changed'], 'condition')}"
        saved = build["cycles_saved"]
        lines.append(line + f", and expects to save {figure(saved)} cycles" * bool(saved))
    elif totals["select_cycles"]:
        lines.append(
            f"selects lose up to {figure(totals['select_cycles'])} more where the back end makes"
            " branches of them; a build's reports tell which"
        )
    return lines
