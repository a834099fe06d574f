"""A report's select-or-branch decisions, in words that a programmer can act on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from eqsel.profile.counts import Tested
from eqsel.report.names import brief, demangled, place_text
from eqsel.rewrite.regions.reasons import Why

Site = Mapping[str, Any]

_GROUP = "sorting or grouping the data by this test would make it predictable"
_TRIPS = "the loop runs a varying number of times, so try steps of a fixed size"
_ADVICE = {
    Why.CALL: "move the call out of the branch, or let it be inlined",
    Why.VOLATILE: "work on a plain local, and make that access outside the branch",
    **dict.fromkeys((Why.BACK_EDGE, Why.LOOP_EXIT), _TRIPS),
    Why.SHARED_ARM: "other jumps lead to the same code, so try to make them one test",
    Why.RETURN: "compute both results, and choose between them in one return",
    Why.LONG_ARM: "move the work that both arms need out of the branch",
    Why.LARGE_COPY: "choose between pointers, and copy once",
    **dict.fromkeys(
        (Why.INDIRECT_CALL, Why.UNMODELLED, Why.SLOWER, Why.SMALL_GAIN, Why.TIMED), _GROUP
    ),
    Why.NO_RULE: "shorten the arms, or replace the test with a table look-up",
    Why.NO_SLOT: "store on both paths, to a local of your own where the store is not wanted",
    Why.OVERRULED: "write the choice as arithmetic on a mask",
    Why.CFG_KEPT: "build without --keep-cfg",
    Why.REWRITE_LIMIT: "raise --rewrite-limit",
}
_UNFOLDINGS = {
    "tail-duplication": ", once a rare path had its own copy of the arm",
    "loop-merging": ", once its loop was merged with the one around it",
    "loop-peeling": ", in the first turns of its loop, which were peeled",
}
_FITS_ONLY = {_TRIPS: Tested.COUNT, _GROUP: Tested.DATA}


def where(site: Site) -> str:
    """Of a site or a rewrite: its place in the source, or else its name in the IR."""
    file, line = site.get("file"), site.get("line")
    return place_text(file, line) if file and line else str(site["value"])


def was_jump(site: Site) -> bool:
    """Whether clang alone gives it a jump, which the back end may also make of a select."""
    if site["kind"] != "select":
        return True
    if not site["changed"]:
        return bool(site["choice"] == "branch")
    return bool(site["choice"] == "select" or site.get("cycles_saved") == 0)


def follows(site: Site) -> bool:
    """Whether it changed only as a part of the region under another branch."""
    return bool(site["changed"] and site.get("branches_left", 0) is None)


def verdict(site: Site, sites: Sequence[Site]) -> str:
    """What was done, or why nothing was. `sites` are all those of its function."""
    if follows(site):
        leaders = (each for each in sites if each.get("place", -1) == site.get("within"))
        leader = next((f"at {where(each)}" for each in leaders), "before it")
        done = "still a branch, but regrouped" if site["choice"] == "branch" else "removed"
        return f"{done} with the branch {leader}"
    if site["changed"]:
        return _action(site) + _UNFOLDINGS.get(site.get("unfolding") or "", "")
    kept = "a branch" if site["choice"] in ("branch", "joined", "split") else "a select"
    kept = "a switch" if site["kind"] == "switch" else kept
    if site["kind"] == "select" and site["choice"] == "branch":
        kept = "a select that the back end makes a branch"
    is_timed = site.get("select_cost") is not None
    note = site["note"] or ("that is the faster form" if is_timed else "no rule gives another form")
    note = re.sub(r"`(.*)`", lambda name: f"`{brief(demangled(name[1]), 80)}`", note)
    return f"stays {kept}: {note}"


def figure(number: float) -> str:
    """Three digits, as in 12.3M."""
    for unit in ("", "k", "M", "G", "T"):
        if abs(number) < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:.0f}P"


def with_figures(text: str, costs: str, saved: int | None) -> str:
    text += f" ({costs})" * bool(costs)
    return f"{text}; should save {figure(saved)} cycles" if saved else text


def _action(site: Site) -> str:
    if site["kind"] == "and-or":
        is_joined = site["choice"] == "joined"
        return "two tests joined in one branch" if is_joined else "split into a branch on each test"
    if site["kind"] == "select" and site["choice"] == "branch":
        return "select made a branch"
    if site["kind"] == "select":
        return "branch removed: the back end would have made one of this select"
    if left := site.get("branches_left"):
        return f"{site['kind']} partly replaced by selects, with {left} left to jump"
    return f"{site['kind']} removed"


def costs(site: Site) -> str:
    """The model's times for the loop's turn, or the stretch of code, that holds it."""
    if follows(site) or site.get("select_cost") is None or site.get("branch_cost") is None:
        return ""
    flat, split = ("joined", "split") if site["kind"] == "and-or" else ("as select", "as branch")
    return f"{site['branch_cost']:.1f} cycles {split}, {site['select_cost']:.1f} {flat}"


def advice(site: Site, tested: Tested | None) -> str:
    """`tested` is what the condition depends on, if the profile says."""
    why = Why.__members__.get((site.get("reason") or "").upper())
    text = _ADVICE.get(why, "") if why and not site["changed"] and was_jump(site) else ""
    # A search that ends on a match has no step to fix, and a descent has no data to sort.
    return text if _FITS_ONLY.get(text, tested) is tested else ""
