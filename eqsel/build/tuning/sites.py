"""The select-or-branch decisions in a build's reports that are worth timing the other way."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from eqsel.profile.choices import SiteName

_MISPREDICT = 20  # roughly its cost, in runs of a predicted condition
# Of all sites' weight. It is low because a site that misses the cache weighs more than it seems to.
_LEAST_SHARE = 0.002
_OTHER_FORM = {
    "select": "as a branch",
    "branch": "as a select",
    "joined": "as two branches",
    "split": "as one branch",
}


class Site(NamedTuple):
    name: SiteName
    is_changed: bool
    trial: str  # the other form, in words


def hot_sites(reports: Path) -> list[Site]:
    """The hottest first. An inline function is in many reports, and counts once."""
    sites = {
        SiteName(function["profile_name"], int(function["fingerprint"], 16), site["place"]): site
        for path in sorted(reports.glob("*.json"))
        for file in json.loads(path.read_text())["files"]
        for function in file["functions"]
        for site in function["sites"]
        if site["count"] and site["place"] is not None
    }
    least = _LEAST_SHARE * sum(map(_weight, sites.values()))
    found, copies = [], Counter[str]()
    for name, site in sorted(sites.items(), key=lambda each: -_weight(each[1])):
        if site["select_cost"] is not None and _weight(site) >= least:
            copies[where := _where(name, site)] += 1
            where += f" (copy {copies[where]})" * (copies[where] > 1)
            found.append(Site(name, site["changed"], f"{where} {_OTHER_FORM[site['choice']]}"))
    return found


def _weight(site: dict[str, Any]) -> float:
    """A select that would be mispredicted has as much at stake as a branch that is."""
    return float(site["count"] * (1 + _MISPREDICT * site["mispredict_rate"]))


def _where(name: SiteName, site: dict[str, Any]) -> str:
    if not site["line"]:
        return f"{site['value']} in {name.function}"
    file = os.path.normpath(site["file"]).removeprefix(os.path.join(os.getcwd(), ""))
    return f"{file}:{site['line']}"
