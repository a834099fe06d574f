"""A decision as a report gives it."""

from __future__ import annotations

import re
from typing import Any

from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.sites import BranchSite, PairSite, SelectSite, anchors
from eqsel.rewrite.branches.decide import Decision

_KINDS = {SelectSite: "select", BranchSite: "branch", PairSite: "and-or"}


def form_name(decision: Decision, is_branch: bool) -> str:
    names = ("joined", "split") if isinstance(decision.site, PairSite) else ("select", "branch")
    return names[is_branch]


def describe(body: Body, decision: Decision) -> dict[str, Any]:
    site = decision.site
    places = (_source_of(body, each.attachments.get("dbg", "")) for each in anchors(body, site))
    file, line = next(filter(None, places), (None, None))
    return {
        "kind": _KINDS[type(site)],
        "value": site.name if isinstance(site, SelectSite) else site.condition,
        "file": file,
        "line": line,
        "count": decision.odds.runs,
        "bias": round(decision.odds.bias, 4),
        "mispredict_rate": round(decision.odds.rate, 4),
        "select_cost": round(decision.select_cost, 2),
        "branch_cost": round(decision.branch_cost, 2),
        "choice": form_name(decision, decision.wants_branch),
        "changed": decision.changed,
        "held": decision.held,
        "note": decision.note or ("" if decision.is_clear else "left to the back end"),
    }


def _source_of(body: Body, location: str) -> tuple[str, int] | None:
    def field(node: str, name: str) -> str:
        match = re.search(rf'[( ]{name}: ("[^"]*"|[^,)]*)', body.module.metadata.get(node, ""))
        return match[1].strip('"') if match else ""

    line = int(field(location, "line") or 0)
    return (field(field(field(location, "scope"), "file"), "filename"), line) if line else None
