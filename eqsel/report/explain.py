"""The text of `eqsel explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from eqsel.lab.explain import ChoiceExplanation, Explanation, SliceExplanation
from eqsel.report.names import printable
from eqsel.report.sites import Site, advice, costs, verdict, where
from eqsel.report.summary import count
from eqsel.rewrite.expressions import named
from eqsel.rewrite.repair import with_old_flags


def explanation_lines(story: Explanation) -> Iterator[str]:
    result = story.result
    changed = sum(each.written is not None for each in story.slices)
    line = f"@{result.name} on {result.cpu}, for {story.objective}: "
    if story.choices:
        made = sum(each.site["changed"] for each in story.choices)
        line += f"{made} of {count(len(story.choices), 'condition')} changed, "
    line += result.skipped or f"{changed} of {len(story.slices)} slices rewritten"
    if result.machine_before is not None:
        line += f", {result.machine_before} -> {result.machine_after} machine instructions"
    yield line
    for choice in story.choices:
        yield ""
        yield from map(printable, _choice_lines(choice, [each.site for each in story.choices]))
    for each in story.slices:
        yield ""
        yield from _slice_lines(each)
    for rewrite in story.later:
        yield ""
        yield f"then {rewrite.value}, in a later pass over phis and what they free"
        yield f"  before  {rewrite.before}"
        yield f"  after   {rewrite.after}"


def _choice_lines(story: ChoiceExplanation, sites: Sequence[Site]) -> Iterator[str]:
    site = story.site
    yield f"{site['kind']} {site['value']}" + f" at {where(site)}" * bool(site["line"])
    runs = "assumed" if site["count"] is None else count(site["count"], "run")
    first = "default" if site["kind"] == "switch" else "true"
    rate = site["mispredict_rate"]
    yield f"  odds    {runs}, {site['bias']:.1%} {first}, {rate:.1%} mispredicted"
    if costs(site):
        yield f"  time    {costs(site)}"
    yield f"  choice  {verdict(site, sites)}"
    if hint := advice(site, None):
        yield f"  hint    {hint}"
    if not story.after:
        return
    yield f"  before  {story.before}"
    yield f"  after   {story.after}"
    steps = [f"{each.name}: {each.text}" for each in story.conversions]
    steps[:0] = [f"{site['unfolding']}: blocks were copied first"] * bool(site["unfolding"])
    for index, step in enumerate(steps or ["none: the form stays, and the back end is held to it"]):
        yield f"  {'' if index else 'rules':6}  {step}"
    held = ", and confirmed in the assembly" * bool(site["held"])
    yield f"  proof   proved on every path, memory accesses included{held}"


def _slice_lines(story: SliceExplanation) -> Iterator[str]:
    site = story.site
    yield f"slice {', '.join(site.roots)} in {site.block}"
    yield f"  before  {story.cost:5.2f}  {named(site, site.slice.roots)}"
    if story.written:
        yield f"  after   {story.written_cost:5.2f}  {named(site, story.written)}"
    else:
        why = "every other form was refused" if story.rivals else "no cheaper form was found"
        yield f"  after   unchanged: {why}"
    if site.slice.facts:
        yield f"  given   {named(site, site.slice.facts)}"
    yield f"  graph   {'' if story.stop == 'saturated' else 'stopped at the '}{story.stop}"
    if story.written and story.candidate:
        yield from _route_lines(story)
        as_found = story.written in (story.candidate, with_old_flags(site.slice, story.candidate))
        mended = "" if as_found else ", after adjusting its flags, logical forms or freezes"
        yield f"  proof   proved for all inputs, poison and undef included{mended}"
    for index, rival in enumerate(story.rivals):
        yield f"  {'' if index else 'forms':6}  {rival.cost:5.2f}  {named(site, rival.program)}"
        origin = "the rules" if rival.origin == "rules" else rival.origin
        yield f"{'':17}from {origin}; {rival.fate}"


def _route_lines(story: SliceExplanation) -> Iterator[str]:
    steps = [f"{rule.label}: {rule.text}" for rule in story.rules]
    if story.sources:
        helped = ", with the rules above" if steps else ""
        steps.append(f"the search found it, by {' and '.join(story.sources)}{helped}")
    for index, step in enumerate(steps or ["none: constant folding and known facts are enough"]):
        yield f"  {'' if index else 'rules':6}  {step}"


def explanation_entry(story: Explanation) -> dict[str, object]:
    result = story.result
    return {
        "name": result.name,
        "cpu": result.cpu,
        "objective": story.objective,
        "skipped": result.skipped or None,
        "machine_before": result.machine_before,
        "machine_after": result.machine_after,
        "choices": [
            each.site
            | {"before": each.before or None, "after": each.after or None}
            | {"rules": [conversion.name for conversion in each.conversions]}
            for each in story.choices
        ],
        "slices": list(map(_slice_entry, story.slices)),
        "later": list(map(asdict, story.later)),
    }


def _slice_entry(story: SliceExplanation) -> dict[str, object]:
    site = story.site
    return {
        "roots": site.roots,
        "block": site.block,
        "before": {"text": named(site, site.slice.roots), "cost": story.cost},
        "after": story.written and {"text": named(site, story.written), "cost": story.written_cost},
        "facts": [named(site, [fact]) for fact in site.slice.facts],
        "stop": story.stop,
        "history": story.graph and [each._asdict() for each in story.graph.history],
        "rules": [rule.label for rule in story.rules],
        "sources": story.sources,
        "forms": [
            {
                "text": named(site, rival.program),
                "cost": rival.cost,
                "origin": rival.origin,
                "fate": rival.fate,
                "verdict": rival.judgement.outcome,
                "reason": rival.judgement.reason.name.lower(),
                "figures": [rival.judgement.before, rival.judgement.after],
            }
            for rival in story.rivals
        ],
    }
