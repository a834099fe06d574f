"""Where each rule fires in a module, what it costs there, and what it earns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsel.ir.text.module import Function
from eqsel.lab.places import Place, place_of
from eqsel.lab.rules.trial import Specimen
from eqsel.pipeline.run import Run
from eqsel.rewrite.explore import explore
from eqsel.rewrite.expressions import attach_sites
from eqsel.rules.catalog import RuleSet, load_rules


class Usage(NamedTuple):
    """Of one name that `--rules` can leave out: a family of rules, or a mechanism."""

    matches: int
    seconds: float
    losses: dict[str, int]  # by function: instructions of gain, when this alone is left out
    places: list[Place]


class Usages(NamedTuple):
    by_name: dict[str, Usage]  # those that fired
    gains: list[int]  # of the functions that improved


def _without(rules: RuleSet, names: Sequence[str]) -> RuleSet:
    kept = tuple(rule for rule in rules.rules if rule.name not in names)
    return RuleSet(kept, rules.mechanisms - set(names))


def measure_usage(run: Run) -> Usages:
    specimen, rules = Specimen(run.module, run.options), load_rules(run.options.rules)
    tools = specimen.tools(rules)
    outcomes = specimen.run(tools, specimen.functions)
    gains = {function: each.gain for function, each in outcomes.items() if each.gain > 0}
    # Rules that never matched change nothing, and each would be compiled for every run.
    fired = rules.only(tools.fired())
    names = list(dict.fromkeys([*(rule.name for rule in fired.rules), *sorted(rules.mechanisms)]))
    losses, places = dict(_losses(specimen, fired, names, gains)), _places(specimen, fired)

    def usage(name: str) -> Usage:
        members = [index for index, rule in enumerate(rules.rules) if rule.name == name]
        matches = sum(tools.statistics.matches[index] for index in members)
        seconds = sum(tools.statistics.seconds.get(index, 0) for index in members)
        return Usage(matches, seconds, losses.get(name, {}), places[name])

    return Usages({name: usage(name) for name in names}, list(gains.values()))


def _places(specimen: Specimen, rules: RuleSet) -> dict[str, list[Place]]:
    """egglog counts matches for its whole database, so each slice is explored again, alone."""
    module, tools = specimen.module, specimen.tools(rules)
    places: dict[str, list[Place]] = defaultdict(list)

    def take_names() -> set[str]:
        names = {rule.name for rule in tools.fired()}
        tools.statistics.matches.clear()
        tools.engine.clear()
        return names

    works, names_in = list(map(specimen.work, specimen.functions)), {}
    for exploration in attach_sites(module, works, tools):
        explore([exploration], tools)
        names_in[exploration] = take_names()
    for work in works:
        for site, exploration in work.sites:
            place = place_of(module, work.function, [*site.roots, *site.members[::-1]])
            for name in names_in[exploration]:
                places[name].append(place)
    # The others fire only on what an earlier change left, which has no place in the input.
    if later := {rule.name for rule in rules.rules} - places.keys():
        for function in specimen.functions:
            specimen.run(tools, [function])
            for name in later & take_names():
                places[name].append(Place(function.name))
    return places


def _losses(
    specimen: Specimen, rules: RuleSet, names: Sequence[str], gains: dict[Function, int]
) -> Iterator[tuple[str, dict[str, int]]]:
    """Bisect: a function that can do without all of `names` is taken to need none of them."""
    if not gains or not names:
        return
    outcomes = specimen.run(specimen.tools(_without(rules, names)), list(gains))
    hurt = {function: gain for function, gain in gains.items() if outcomes[function].gain < gain}
    if len(names) == 1:
        yield names[0], {each.name: gain - outcomes[each].gain for each, gain in hurt.items()}
        return
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        yield from _losses(specimen, rules, half, hurt)
