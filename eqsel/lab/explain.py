"""Retrace what the optimizer does to a function, and find the rules behind each change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from eqsel.egraph.conversions import Conversion
from eqsel.egraph.snapshot import Snapshot
from eqsel.extract.greedy import Program
from eqsel.ir.regions.forms import outline_of
from eqsel.ir.slices import Site, without_flags
from eqsel.ir.text.module import Function
from eqsel.lab.laws.reduce import minimal
from eqsel.lab.replay import CountingTools, Replay
from eqsel.pipeline.run import Run
from eqsel.rewrite.budget import graph_bounds, rival_count
from eqsel.rewrite.explore import Exploration, explore, problem_of
from eqsel.rewrite.expressions import attach_sites, rewrite_expressions
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.regions.trials import forms_of
from eqsel.rewrite.repair import Repairer, with_old_flags
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.rewrite.selection import Contest, Selector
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
    needed = minimal(
        list(decision.conversions),
        lambda some: form in forms_of(region, some, decision.readable, decision.penalty),
    )
    return ChoiceExplanation(site, outline_of(region.code), outline_of(form), tuple(needed))


_REFUSALS = {
    "worse in the back end": "its machine code is worse than the input's",
    "same in the back end": "its machine code is no better than the input's",
    "no cheaper": "it is no cheaper than the input",
    "repaired": "wrong for poison or undef as it stands, and not the best once repaired",
}


class Alternative(NamedTuple):
    program: Program
    cost: float
    origin: str  # such as "rules" or "search"
    fate: str


@dataclass
class SliceExplanation:
    site: Site
    stop: str  # "saturated", or the bound that stopped the graph
    cost: float
    written: Program | None = None
    written_cost: float = 0
    candidate: Program | None = None  # `written` as it was found, before any repair
    rules: list[Rule] = field(default_factory=list)  # needed, in the order they first fired
    needs_search: bool = False
    rivals: list[Alternative] = field(default_factory=list)
    graph: Snapshot | None = None


class Explanation(NamedTuple):
    result: FunctionResult
    objective: str
    slices: list[SliceExplanation]
    later: list[Rewrite]  # what the passes after the first made of the result
    choices: list[ChoiceExplanation]  # between branch and select, which come before the slices


def explain(replay: Replay, function: Function, rules: RuleSet, draws: bool) -> Explanation:
    work, tools = replay.work(function), replay.tools(rules)
    explore(attach_sites(replay.module, [work], tools), tools)
    selector = Selector(replay.module, tools)
    kept = selector.confirm(selector.winners([work]))
    written = {site.roots: tuple(program) for site, program in (kept[work][0] if kept else ())}
    # Equal slices may share one contest.
    contests: dict[object, Contest] = {each.exploration: each for each in selector.contests}
    contests |= {each.site.roots: each for each in selector.contests}
    fired = rules.only(tools.fired())
    stories = []
    for site, exploration in work.sites:
        weights = exploration.weights
        bounds = graph_bounds(exploration.is_deep, replay.options.effort)
        # egglog reports a change for its whole database, so the slice has to be alone in it.
        (alone,) = tools.saturate([problem_of(site.slice, [site.slice.roots], bounds)]).values()
        story = SliceExplanation(site, alone.stop, weights.cost(site.slice.roots))
        if contest := contests.get(site.roots) or contests.get(exploration):
            story.written = written.get(site.roots)
            _judge_rivals(story, contest, selector.repairer(contest))
        if story.written and story.candidate:
            story.written_cost = weights.cost(story.written)
            _find_rules(story, replay, exploration, fired)
        if draws:
            programs = [site.slice.roots, *filter(None, [story.candidate])]
            problem = problem_of(site.slice, programs, bounds)
            story.graph = replay.tools(fired).saturate([problem])[problem]
        stories.append(story)
    whole = replay.work(function)
    rewrite_expressions(replay.module, [whole], tools)
    choices = explain_choices(replay.start, replay.module.functions.index(function))
    later = whole.result.rewrites[len(written) :]
    return Explanation(whole.result, work.objective, stories, later, choices)


def _judge_rivals(story: SliceExplanation, contest: Contest, repairer: Repairer) -> None:
    exploration, verdicts = contest.exploration, contest.verdicts
    rivals = exploration.candidates(rival_count(exploration.is_deep, len(contest.work.sites)))
    best = _as_found(contest, rivals, repairer)
    for program in rivals:
        verdict = verdicts.get(program, "")
        if program == best:
            fate = "chosen" if story.written else "the best, but no gain in the whole function"
        elif verdict == "not proved":
            proof = repairer.check(with_old_flags(story.site.slice, program))
            fate = f"{proof.status} ({proof.reason}), and no repair was proved"
            if proof.proved:
                fate = "it holds, but its proof needs `--effort high`"
        elif verdict in ("", "chosen"):
            fate = "it ranks below the best form" if best else "it was not tried"
        else:
            fate = _REFUSALS.get(verdict, verdict)
        cost = exploration.weights.cost(program)
        story.rivals.append(Alternative(program, cost, exploration.found[program], fate))
    story.candidate = best if story.written else None


def _as_found(contest: Contest, rivals: Sequence[Program], repairer: Repairer) -> Program | None:
    """The rival that became the winner, which may have gained flags or been repaired."""
    if not contest.candidates:
        return None
    winner = contest.candidates[0]
    alike = [p for p in rivals if without_flags(p) == without_flags(winner)]
    repaired = [p for p in rivals if contest.verdicts.get(p) == "repaired"]
    matching = (p for p in repaired if repairer.prove(p) == winner)
    return winner if winner in rivals else next(chain(alike, matching, repaired), None)


def _find_rules(story: SliceExplanation, replay: Replay, like: Exploration, fired: RuleSet) -> None:
    """egglog keeps no proofs, so shrink the rules to a minimal set that still finds the result."""

    def attempt(rules: Sequence[Rule]) -> CountingTools | None:
        mechanisms = fired.mechanisms if story.needs_search else frozenset()
        tools = replay.tools(RuleSet(tuple(rules), mechanisms))
        again = Exploration(like.slice, like.model, like.objective, like.depth)
        explore([again], tools)
        return tools if story.candidate in again.found else None

    if not (tools := attempt(fired.rules)):
        story.needs_search = True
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
