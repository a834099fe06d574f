"""Retrace what the optimizer does to a function, and find the rules behind each change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsel.backend.judge import Judgement, Reason
from eqsel.egraph.conversions import Conversion
from eqsel.egraph.regions import RegionProblem, saturate_region
from eqsel.extract.regions import extract_forms
from eqsel.ir.regions.forms import outline_of
from eqsel.ir.slices import Program, Site
from eqsel.ir.text.module import Function
from eqsel.lab.graphs.regions import CodeGraph
from eqsel.lab.graphs.slices import SliceGraph
from eqsel.lab.laws.reduce import minimal
from eqsel.lab.replay import CountingTools, Replay
from eqsel.pipeline.run import Run
from eqsel.rewrite.bench import Bench
from eqsel.rewrite.confirm import confirm
from eqsel.rewrite.explore import Exploration, explore, problem_of
from eqsel.rewrite.expressions import attach_sites, rewrite_expressions
from eqsel.rewrite.loop import Contest
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.repair import with_old_flags
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.rewrite.slices import Slices, SliceSubject
from eqsel.rules.catalog import RuleSet
from eqsel.rules.pattern import Rule


class ChoiceExplanation(NamedTuple):
    site: dict[str, Any]  # as in a report
    before: str = ""  # these are empty unless it was changed
    after: str = ""
    conversions: tuple[Conversion, ...] = ()


def explain_choices(run: Run, index: int) -> list[ChoiceExplanation]:
    """For one function of a run whose regions have been converted."""
    decisions = run.converted[index].decisions if index in run.converted else []
    changed = [(each.report(run.module), each) for each in decisions if each.changed]
    return [
        next(
            (_explain_choice(site, each) for its, each in changed if its == site),
            ChoiceExplanation(site),
        )
        for site in run.result.functions[index].sites
    ]


def _explain_choice(site: dict[str, Any], decision: Decision) -> ChoiceExplanation:
    region, form = decision.region, decision.form
    assert region and form

    def suffice(some: list[Conversion]) -> bool:
        problem = RegionProblem("", region, some, decision.readable, decision.penalty)
        return form in extract_forms(saturate_region(problem), region, decision.penalty)

    every = list(decision.conversions)
    source = Conversion("rare-exits", "only the rare arms keep branches", [], "", True, False)
    needed = minimal(every, suffice) if suffice(every) else [source]
    return ChoiceExplanation(site, outline_of(region.code), outline_of(form), tuple(needed))


class Alternative(NamedTuple):
    program: Program
    cost: float
    origin: str  # "rules", or the name of another source
    fate: str
    judgement: Judgement


@dataclass
class SliceExplanation:
    site: Site
    stop: str  # "saturated", or the bound that stopped the graph
    cost: float
    written: Program | None = None
    written_cost: float = 0
    candidate: Program | None = None  # `written` as it was found, before any repair
    rules: list[Rule] = field(default_factory=list)  # needed, in the order they first fired
    sources: list[str] = field(default_factory=list)  # those needed besides the rules
    rivals: list[Alternative] = field(default_factory=list)
    graph: SliceGraph | None = None


class Explanation(NamedTuple):
    result: FunctionResult
    objective: str
    slices: list[SliceExplanation]
    later: list[Rewrite]  # what the passes after the first made of the result
    choices: list[ChoiceExplanation]  # between branch and select, which come before the slices
    regions: list[CodeGraph]


def explain(replay: Replay, function: Function, rules: RuleSet) -> Explanation:
    work, tools = replay.work(function), replay.tools(rules)
    explore(attach_sites(replay.module, [work], tools), tools)
    bench = Bench(replay.module, tools.options.backend_check)
    slices = Slices(bench, tools, [work])
    edits = slices.edits(work)
    together = confirm(bench, {work: edits})[work] if edits else None
    written = dict((together and together.winner) or ())
    fired = rules.only(tools.fired())
    stories = []
    for site, exploration in work.sites:
        weights = exploration.weights
        budget = exploration.budget
        # egglog reports a change for its whole database, so the slice has to be alone in it.
        (alone,) = tools.saturate([problem_of(site.slice, [site.slice.roots], budget)]).values()
        story = SliceExplanation(site, alone.stop, weights.cost(site.slice.roots))
        story.written, subject = written.get(site), slices.subjects[work, site]
        in_function = together.judgements[edits] if together else None
        _judge_rivals(story, subject, slices.contests[subject], in_function)
        if story.written and story.candidate:
            story.written_cost = weights.cost(story.written)
            _find_rules(story, replay, exploration, fired)
        found = list(filter(None, [story.candidate]))
        problem = problem_of(site.slice, [site.slice.roots, *found], budget)
        story.graph = SliceGraph(function.name, site, weights, problem, tools, found)
        stories.append(story)
    whole = replay.work(function)
    rewrite_expressions(replay.module, [whole], tools)
    choices = explain_choices(replay.start, replay.module.functions.index(function))
    later = whole.result.rewrites[len(written) :]
    regions = [CodeGraph(each, work.model) for each, _ in replay.regions.get(function.name, ())]
    return Explanation(whole.result, work.objective, stories, later, choices, regions)


def _judge_rivals(
    story: SliceExplanation,
    subject: SliceSubject,
    contest: Contest[Program],
    in_function: Judgement | None,
) -> None:
    """Each form shares the fate of the best that was made from it."""
    made_from = {new: old for old, new in reversed(contest.repairs.items())} | subject.made_from
    best = contest.winner
    while best and best not in subject.candidates:
        best = made_from[best]
    for program in subject.candidates:
        last, judgement = program, contest.judgements[program]
        if judgement.reason is Reason.REPAIRED:
            judgement = contest.judgements[last := contest.repairs[program]]
        if program == best and contest.winner:
            judgement, fate = contest.judgements[contest.winner], "chosen"
            if not story.written:
                is_lost = in_function and not in_function.wins
                fate = "the best, but " + (
                    f"in the whole function, {in_function}" if is_lost else "not kept at this site"
                )
        elif judgement.reason is Reason.UNPROVED:
            proof = subject.repairer().check(with_old_flags(story.site.slice, last))
            fate = f"{proof.status} ({proof.reason}), and no repair was proved"
            if proof.proved:
                fate = "it holds, but its proof needs `--effort high`"
        else:
            words = {"better": "it ranks below the best form", "same": "no gain"}
            fate = f"{words.get(judgement.outcome, 'refused')}: {judgement}"
        cost, origin = subject.exploration.weights.cost(program), subject.exploration.found[program]
        story.rivals.append(Alternative(program, cost, origin, fate, judgement))
    story.candidate = best if story.written else None


def _find_rules(story: SliceExplanation, replay: Replay, like: Exploration, fired: RuleSet) -> None:
    """egglog keeps no proofs, so shrink the rules to a minimal set that still finds the result."""

    def attempt(rules: Sequence[Rule], sources: Sequence[str] = ()) -> CountingTools | None:
        tools = replay.tools(RuleSet(tuple(rules), frozenset(sources or story.sources)))
        again = Exploration(like.slice, like.model, like.objective, like.budget)
        explore([again], tools)
        return tools if story.candidate in again.found else None

    if not (tools := attempt(fired.rules)):
        every = sorted(fired.mechanisms)
        story.sources = minimal(every, lambda some: attempt(fired.rules, some) is not None)
        tools = attempt(fired.rules)
    if tools:
        needed = minimal(tools.fired(), lambda rules: attempt(rules) is not None)
        story.rules = _by_first_firing(replay, attempt(needed) or tools)


def _by_first_firing(replay: Replay, run: CountingTools) -> list[Rule]:
    """Replay the run one iteration longer each time."""
    tools = replay.tools(run.rules)
    order: dict[Rule, None] = {}
    for problem in run.problems:
        for iterations in range(1, problem.iterations + 1):
            if len(order) < len(run.rules.rules):
                tools.saturate([replace(problem, iterations=iterations)])
                order |= dict.fromkeys(sorted(tools.fired(), key=lambda rule: not rule.infers))
    return list(order)
