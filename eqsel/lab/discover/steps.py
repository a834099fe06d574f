"""The steps of a discovery that run on workers. `found` is the text of each rule found so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from eqsel.backend.judge import judge
from eqsel.backend.measure import measure_terms
from eqsel.egraph.rulebook import Rulebook
from eqsel.ir.slices import Program, Slice, is_choice, without_flags
from eqsel.ir.terms import Term, inputs_of, postorder, substitute, variable
from eqsel.lab.laws.generalize import generalize
from eqsel.lab.laws.reduce import Rewrite
from eqsel.lab.replay import CountingTools, Replay
from eqsel.options import Options
from eqsel.pipeline.run import Run
from eqsel.propose.synthesis.improve import improve
from eqsel.propose.synthesis.simulation import Simulation, is_simulated
from eqsel.rewrite.budget import QUICK, SEARCH, Budget
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.expressions import attach_sites
from eqsel.rewrite.tools import Tools
from eqsel.rules.catalog import RuleSet, load_rules, parse_text
from eqsel.rules.pattern import Rule
from eqsel.rules.verdicts import classify
from eqsel.targets.select import model_for
from eqsel.verify.prover import Prover

_NOTICEABLE = 0.4  # of the model's cost
_MOST_FOR_EACH_SIZE = 24  # of the windows on one operation
_MOST_VARIABLES = 4


class Window(NamedTuple):
    term: Term  # over variables numbered in order of use, so that equal windows are one term
    root: Term
    cut: dict[Term, Term]  # what each variable stands for


def count_operations(term: Term) -> int:
    return sum(bool(each.args) for each in postorder([term]))


def windows(roots: Sequence[Term], free: frozenset[Term], largest: int) -> Iterator[Window]:
    """Those that hold a choice and have up to `largest` operations."""
    for root in postorder(roots):
        if root in free or not is_simulated(root):
            continue
        level: list[tuple[Term, ...]] = [(root,)]
        for _ in range(largest):
            cuts = [(_cut(members), members) for members in level]
            # The fewer the variables, the more the operations have to do with each other.
            cuts = sorted(cuts, key=lambda each: len(each[0].cut))[:_MOST_FOR_EACH_SIZE]
            for window, members in cuts:
                if len(window.cut) <= _MOST_VARIABLES and any(map(is_choice, members)):
                    yield window
            grown = {
                frozenset([*members, arg]): (*members, arg)
                for _, members in cuts
                for member in members
                for arg in member.args
                if is_simulated(arg) and arg not in members
            }
            level = list(grown.values())


def _cut(members: tuple[Term, ...]) -> Window:
    variables: dict[Term, Term] = {}

    def copy(term: Term) -> Term:
        if term in members:
            return term.with_args(map(copy, term.args))
        if term.splat is not None:
            return term
        return variables.setdefault(term, variable(f"%{len(variables)}", term.type))

    window = copy(members[0])
    return Window(window, members[0], {name: term for term, name in variables.items()})


def outline(window: Term) -> tuple[object, ...]:
    """What windows have in common when they differ only in types and ordinary constants."""
    index = {term: position for position, term in enumerate(postorder([window]))}
    return tuple(
        {0: 0, 1: 1, term.type.mask: -1}.get(term.splat or 0)
        if term.op == "const"
        else (term.op, term.flags, term.detail, *(index[arg] for arg in term.args))
        for term in index
    )


_MOST_RECOMBINED, _MOST_TRIED, _LEAST_ROWS = 3, 1500, 8


def recombinations(piece: Slice) -> list[Term]:
    """The window's own operators and leaves, put together with fewer operations. None is proved.

    The search misses the laws that move one operator past another, such as `c ? x^y : x^z` to
    `x ^ (c ? y : z)`.
    """
    (root,) = piece.roots
    terms = postorder([root])
    leaves = [term for term in terms if not term.args]
    operations = [term for term in terms if term.args]
    uses = [arg for term in operations for arg in term.args if arg.op != "const"]
    # An operation can be saved only where a value or an operator occurs twice.
    if len(set(uses)) == len(uses) and len({term.op for term in operations}) == len(operations):
        return []
    models = {
        (t.op, t.type, t.detail, *(arg.type for arg in t.args)): t
        for t in without_flags(operations)
    }
    with np.errstate(all="ignore"):
        simulation, inputs = Simulation(piece, [root]), len(inputs_of([root]))
        for size in range(2, min(len(operations), _MOST_RECOMBINED + 1)):
            trees = (t for t in _trees(list(models.values()), leaves, size) if t.type is root.type)
            whole = (t for t in islice(trees, 20 * _MOST_TRIED) if len(inputs_of([t])) == inputs)
            found = [t for t in islice(whole, _MOST_TRIED) if simulation.agrees((t,))]
            if found and simulation.count >= _LEAST_ROWS:
                return found
    return []


def _trees(models: Sequence[Term], leaves: Sequence[Term], size: int) -> Iterator[Term]:
    """Those of exactly `size` operations in which no operation has one operand twice."""
    if not size:
        yield from leaves
        return
    smaller = [list(_trees(models, leaves, each)) for each in range(size)]
    for model in models:
        for sizes in product(range(size), repeat=len(model.args)):
            if sum(sizes) == size - 1:
                operands = (
                    [term for term in smaller[each] if term.type is arg.type]
                    for each, arg in zip(sizes, model.args, strict=True)
                )
                distinct = (args for args in product(*operands) if len(set(args)) == len(args))
                yield from map(model.with_args, distinct)


class SliceOnCpu(NamedTuple):
    """A slice, with what decides its CPU model."""

    slice: Slice
    objective: str
    triple: str
    attributes: dict[str, str]
    sites: int

    def exploration(self, run: Run, piece: Slice, budget: Budget = SEARCH) -> Exploration:
        model, _ = model_for(run.options.cpu, self.triple, self.attributes)
        return Exploration(piece, model, self.objective, budget)


class Use(NamedTuple):
    subject: SliceOnCpu
    program: Program  # a cheapest form of it
    window: Window


class Improvement(NamedTuple):
    after: Term
    gain: float  # at an average site: machine instructions, or IR instructions for `canonical`
    tidies: float  # IR instructions


def collect_slices(run: Run) -> list[tuple[str, SliceOnCpu]]:
    """Each site that has a choice, with the name of its CPU model."""
    replay = Replay(run.module, run.options)
    module, works = replay.module, list(map(replay.work, replay.functions))
    attach_sites(module, works, replay.tools(RuleSet(())))
    return [
        (work.model.name, SliceOnCpu(site.slice, work.objective, module.triple, attributes, 1))
        for work in works
        for attributes in [module.attributes(work.function)]
        for site, _ in work.sites
        if any(map(is_choice, postorder(site.slice.roots)))
    ]


def cheapest_forms(
    found: tuple[str, ...], subjects: Sequence[SliceOnCpu], run: Run
) -> list[list[Program]]:
    explorations = [each.exploration(run, each.slice, QUICK) for each in subjects]
    explore(explorations, _tools(load_rules(run.options.rules), found))
    return [
        list(dict.fromkeys(map(each.best, (each.weights, each.plain_weights))))
        for each in explorations
    ]


def search(samples: Sequence[Sequence[Use]], run: Run) -> list[Improvement | None]:
    """For some uses of each window, the term that gains most there."""
    prover = Prover()
    return [_search(uses, prover, run) for uses in samples]


def rule_for(use: Use, after: Term, found: tuple[str, ...], run: Run) -> str:
    """The find, old or new, that makes this rewrite. "" if given rules do, or none is proved."""
    piece, tools = Slice((use.window.term,)), _tools(load_rules(run.options.rules), found)
    tools.statistics.matches.clear()
    if _derives(tools, use.subject.exploration(run, piece), (after,)):
        fired = set(tools.fired())
        return next((text for text in found[::-1] if fired.intersection(_parsed(text))), "")
    for law in generalize(Rewrite(use.window.term, after), Prover()):
        # A proved rule may still not match, as when a constant is too wide to compute with.
        alone = CountingTools(RuleSet(tuple(law.rules)), tools.shared)
        if _derives(alone, use.subject.exploration(run, piece), (after,)):
            return law.statement.text()
    return ""


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Sequence[Rule]:
    classify(rules := parse_text(text).rules)
    return rules


@lru_cache(maxsize=1)
def _tools(given: RuleSet, found: tuple[str, ...]) -> CountingTools:
    rules = (*given.rules, *(rule for text in found for rule in _parsed(text)))
    return CountingTools(RuleSet(rules), Tools(Rulebook(), Options()))


def _search(uses: Sequence[Use], prover: Prover, run: Run) -> Improvement | None:
    piece = Slice((uses[0].window.term,))
    judged = uses[0].subject.exploration(run, piece)
    programs = [*improve(piece, piece.roots, prover), *((t,) for t in recombinations(piece))]
    programs = [p for p in programs if _is_cheaper(judged, p) and _is_expressible(p[0])]
    cheapest = sorted(dict.fromkeys(programs), key=judged.weights.order)[:3]
    best = max((_gains(uses, p[0], run) for p in cheapest), key=lambda e: e[1:], default=None)
    return best if best and any(best[1:]) else None


def _is_expressible(term: Term) -> bool:
    return all(each.splat is not None for each in postorder([term]) if each.op == "const")


def _is_cheaper(judged: Exploration, program: Program) -> bool:
    views = judged.weights, judged.plain_weights
    return any(view.total(program) < view.total(judged.slice.roots) - _NOTICEABLE for view in views)


def _operators(program: Program) -> Counter[object]:
    return Counter((term.op, term.type) for term in postorder(program) if term.args)


def _derives(tools: Tools, exploration: Exploration, goal: Program) -> bool:
    """Whether the rules reach a form that is as good as `goal` in every way."""
    explore([exploration], tools)
    views = exploration.weights, exploration.plain_weights
    return any(
        # Prices vary a little with the order of operands, which no rule can choose.
        _operators(program) == _operators(goal)
        or all(view.total(program) < view.total(goal) + _NOTICEABLE / 2 for view in views)
        for program in exploration.found
    )


def _gains(uses: Sequence[Use], after: Term, run: Run) -> Improvement:
    machine = tidied = 0
    for subject, program, window in uses:
        model = subject.exploration(run, subject.slice).model
        changed = substitute(program, {window.root: substitute([after], window.cut)[0]})
        pair = [(*roots, *subject.slice.staying) for roots in (program, changed)]
        sizes = [sum(bool(term.args) for term in postorder(roots)) for roots in pair]
        tidied += max(sizes[0] - sizes[1], 0) * subject.sites
        old, new = measure_terms(pair, model, subject.attributes)
        if old and new and judge(old, new, subject.objective).outcome == "better":
            machine += max(old.instructions - new.instructions, 0) * subject.sites
        elif model.is_canonical:
            machine = tidied
    sites = sum(use.subject.sites for use in uses)
    return Improvement(after, machine / sites, tidied / sites)
