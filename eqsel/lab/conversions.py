"""Find the conversions behind each choice between branch and select."""

from __future__ import annotations

from typing import Any, NamedTuple

from eqsel.egraph.conversions import Conversion
from eqsel.ir.regions.forms import outline_of
from eqsel.lab.minimal import minimal
from eqsel.pipeline.run import Run
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.regions.trials import forms_of


class ChoiceStory(NamedTuple):
    site: dict[str, Any]  # as in a report
    before: str = ""  # these are empty unless it was changed
    after: str = ""
    conversions: tuple[Conversion, ...] = ()


def choice_stories(run: Run, index: int) -> list[ChoiceStory]:
    """For one function of a run whose regions have been converted."""
    decisions = run.converted[index].decisions if index in run.converted else []
    changed = [(each.report(run.module), each) for each in decisions if each.changed]
    return [
        next((_story(site, each) for its, each in changed if its == site), ChoiceStory(site))
        for site in run.result.functions[index].sites
    ]


def _story(site: dict[str, Any], decision: Decision) -> ChoiceStory:
    region, form = decision.region, decision.form
    assert region and form
    needed = minimal(
        list(decision.conversions),
        lambda some: form in forms_of(region, some, decision.readable, decision.penalty),
    )
    return ChoiceStory(site, outline_of(region.code), outline_of(form), tuple(needed))
