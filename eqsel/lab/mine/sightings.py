"""The places in one module where a cheaper form is proved, each with its minimal pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice, permutations
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.operators import commuted
from eqsel.ir.slices import Site, Slice, is_choice
from eqsel.ir.slicing import sites_in
from eqsel.ir.terms import Term, inputs_of, postorder
from eqsel.ir.text.module import Function
from eqsel.ir.text.render import show
from eqsel.ir.types import I1
from eqsel.lab.laws.ir_text import pair_functions
from eqsel.lab.laws.reduce import Reducer, Rewrite
from eqsel.lab.laws.rule_text import title, with_letters
from eqsel.lab.replay import ValueLocation, location_of
from eqsel.pipeline.passes import attach_profile
from eqsel.pipeline.run import Run
from eqsel.profile.heat import heat_of
from eqsel.rewrite.budget import RIVALS, SEARCH, THOROUGH, function_budget
from eqsel.rewrite.cache import explore_once
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.repair import with_old_flags
from eqsel.rewrite.tools import Tools
from eqsel.rewrite.work import count_instructions, objective_of
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model

_MOST_SEARCHES = 150  # in one module, beyond its smallest functions
_NOTICEABLE = 0.7  # of the model's cost, in which an instruction is about 1
_SLICES_AT_A_TIME = 500
_MOST_RENAMINGS = 120


class Pair(NamedTuple):
    source: str
    target: str
    layout: str  # a `target datalayout` line, if the byte order is not LLVM's default
    title: str  # such as `select-of-add`
    result: str  # what the target ends with, such as `and`
    summary: str  # both sides on one line
    defined: tuple[str, ...]  # the inputs whose `noundef` the proof needs
    shape: str  # equal for pairs that differ in names, operand order, flags, types or constants

    @property
    def text(self) -> str:
        return f"{self.layout}{self.source}\n{self.target}"


def pairs_of(rewrite: Rewrite, big_endian: bool) -> list[Pair]:
    """With `noundef` everywhere, since Alive2 often runs out of time on undef; then as needed."""
    before, after, facts = rewrite = with_letters(rewrite, "%")
    types = dict.fromkeys(t.type.text for t in postorder([before]) if t.type is not I1)
    given = f" given {', '.join(map(show, facts))}" if facts else ""
    pair = Pair(
        *pair_functions(rewrite),
        layout='target datalayout = "E"\n\n' * big_endian,
        title=title(before),
        result={"input": "an operand", "const": "a constant"}.get(after.op, after.op),
        summary=f"{show(before)} -> {show(after)}{given} on {', '.join(types) or I1}",
        defined=tuple(term.detail.name for term in rewrite.inputs if term.detail.noundef),
        shape=_shape(rewrite),
    )
    source, target = pair_functions(rewrite.with_noundef(rewrite.inputs))
    return [pair._replace(source=source, target=target), pair]


def _shape(rewrite: Rewrite) -> str:
    """The least spelling of both sides, over all numberings of the inputs."""
    inputs = inputs_of([rewrite.before, rewrite.after])
    return min(
        " ".join(_spelling(side, dict(zip(order, count()))) for side in rewrite[:2])
        for order in islice(permutations(inputs), _MOST_RENAMINGS)
    )


def _spelling(root: Term, numbers: dict[Term, int]) -> str:
    texts: dict[Term, str] = {}

    def spelled(term: Term) -> str:
        if not term.args:
            return str(numbers.get(term, "C"))
        ways = [term, commuted(term) if len(term.args) == 2 else None]
        if term.op == "select" and (test := term.args[0]).op in F.PREDICATES:
            inverse = Term(test.op, test.type, test.args, 0, F.inverse(test.op, test.detail))
            texts[inverse] = spelled(inverse)
            ways.append(term.with_args([inverse, term.args[2], term.args[1]]))
        predicates = (way.detail if way and way.op in F.PREDICATES else "" for way in ways)
        return min(
            f"({way.op}{predicate} {' '.join(texts[arg] for arg in way.args)})"
            for way, predicate in zip(ways, predicates, strict=True)
            if way
        )

    for term in postorder([root]):
        texts[term] = spelled(term)
    return texts[root]


class Sighting(NamedTuple):
    # The simplest first. A flag, or an input that may be poison, can be what stops LLVM.
    pairs: tuple[Pair, ...]
    place: ValueLocation
    runs: int  # in the profile
    cpu: str


class _Use(NamedTuple):
    function: Function
    site: Site
    runs: int


def sightings(run: Run) -> list[Sighting]:
    """Unlike `eqsel opt`, it leaves the branches as LLVM made them, and looks at all the code."""
    uses = _explorations(run)
    tools = Tools(run.rulebook, run.options, run.module.big_endian)
    tools.store, explorations, found = run.store, list(uses), []
    for start in range(0, len(explorations), _SLICES_AT_A_TIME):
        batch = explorations[start : start + _SLICES_AT_A_TIME]
        explore_once(batch, tools)
    for exploration in explorations:
        for value, forms in _rewrites(exploration, tools):
            pairs = tuple(dict.fromkeys(p for f in forms for p in pairs_of(f, tools.big_endian)))
            for function, site, runs in uses[exploration]:
                names = [name for name, term in site.terms.items() if term is value]
                place = location_of(run.module, function, [*names, *site.roots, *site.members])
                found.append(Sighting(pairs, place, runs, exploration.model.name))
    return found


def _explorations(run: Run) -> dict[Exploration, list[_Use]]:
    attach_profile(run)
    module, options = run.module, run.options
    uses: dict[tuple[Slice, CpuModel, str], list[_Use]] = {}
    for index, function in run.open_functions():
        counts, model = run.counts.get(index), run.model_of(function)
        if model.is_canonical and not options.cpu:
            model = load_model("x86-64")  # its explorations look for shorter IR as well
        runs = heat_of(module, function, function, counts, 1).runs if counts else {}
        objective = objective_of(module, function, options)
        for site in sites_in(module, function, [each.name for each in function.blocks], False):
            use = _Use(function, site, round(runs.get(site.block, 0)))
            uses.setdefault((site.slice, model, objective), []).append(use)
    found = {Exploration(*key, RIVALS): each for key, each in uses.items()}
    weights: Counter[Exploration] = Counter()
    for each, its_uses in found.items():
        terms = [term for term in postorder(each.slice.roots) if term.args]
        sizes = (count_instructions(use.function) for use in its_uses)
        if len(terms) > 1 and (options.effort == "high" or function_budget(min(sizes)) >= THOROUGH):
            each.budget = SEARCH
        elif len(terms) > 1 and any(is_choice(t) for t in terms if t not in each.slice.staying):
            weights[each] = sum(1 + use.runs for use in its_uses)
    for each, _ in weights.most_common(_MOST_SEARCHES):
        each.budget = SEARCH
    return found


def _rewrites(exploration: Exploration, tools: Tools) -> Iterator[tuple[Term, list[Rewrite]]]:
    """Those that make up the shortest form of the slice, or else the cheapest."""
    piece, plain, weights = exploration.slice, exploration.plain_weights, exploration.weights

    def pays(before: Term, after: Term) -> bool:
        is_shorter = plain.bulk([after])[1] < plain.bulk([before])[1]
        return is_shorter or weights.cost([after]) < weights.cost([before]) - _NOTICEABLE

    (root,) = piece.roots
    facts = tuple(fact for fact in piece.facts if not fact.type.lanes)
    for program in dict.fromkeys(map(exploration.best, (plain, weights))):
        (after,) = with_old_flags(piece, program)
        reducer = Reducer(tools.prover, pays)
        for form in dict.fromkeys([after, *program]) if pays(root, after) else ():
            if parts := list(reducer.minimal(Rewrite(root, form, facts))):
                yield from parts
                return
