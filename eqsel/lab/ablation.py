"""What rules earn: each alone (`rules stats`), or one choice against another (`rules diff`)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from eqsel.backend.judge import judge
from eqsel.backend.measure import measure_variants
from eqsel.ir.text.module import Function
from eqsel.lab.replay import Location, Replay, location_of
from eqsel.pipeline.run import Run
from eqsel.rewrite.explore import explore
from eqsel.rewrite.expressions import attach_sites
from eqsel.rewrite.work import count_instructions
from eqsel.rules.catalog import RuleSet, load_rules


class Usage(NamedTuple):
    """Of one name that `--rules` can leave out: a family of rules, or a mechanism."""

    matches: int
    seconds: float
    losses: dict[str, int]  # by function: instructions of gain, when this alone is left out
    places: list[Location]


class Usages(NamedTuple):
    by_name: dict[str, Usage]  # those that fired
    gains: list[int]  # of the functions that improved


def _without(rules: RuleSet, names: Sequence[str]) -> RuleSet:
    kept = tuple(rule for rule in rules.rules if rule.name not in names)
    return RuleSet(kept, rules.mechanisms - set(names))


def measure_usage(run: Run) -> Usages:
    replay, rules = Replay(run.module, run.options), load_rules(run.options.rules)
    tools = replay.tools(rules)
    outcomes = replay.run(tools, replay.functions)
    gains = {function: each.gain for function, each in outcomes.items() if each.gain > 0}
    # Rules that never matched change nothing, and each would be compiled for every run.
    fired = rules.only(tools.fired())
    names = list(dict.fromkeys([*(rule.name for rule in fired.rules), *sorted(rules.mechanisms)]))
    losses, places = dict(_losses(replay, fired, names, gains)), _places(replay, fired)

    def usage(name: str) -> Usage:
        members = [index for index, rule in enumerate(rules.rules) if rule.name == name]
        matches = sum(tools.statistics.matches[index] for index in members)
        seconds = sum(tools.statistics.seconds.get(index, 0) for index in members)
        return Usage(matches, seconds, losses.get(name, {}), places[name])

    return Usages({name: usage(name) for name in names}, list(gains.values()))


def _places(replay: Replay, rules: RuleSet) -> dict[str, list[Location]]:
    """egglog counts matches for its whole database, so each slice is explored again, alone."""
    module, tools = replay.module, replay.tools(rules)
    places: dict[str, list[Location]] = defaultdict(list)

    def take_names() -> set[str]:
        names = {rule.name for rule in tools.fired()}
        tools.statistics.matches.clear()
        tools.engine.clear()
        return names

    works, names_in = list(map(replay.work, replay.functions)), {}
    for exploration in attach_sites(module, works, tools):
        explore([exploration], tools)
        names_in[exploration] = take_names()
    for work in works:
        for site, exploration in work.sites:
            place = location_of(module, work.function, [*site.roots, *site.members[::-1]])
            for name in names_in[exploration]:
                places[name].append(place)
    # The others fire only on what an earlier change left, which has no place in the input.
    if later := {rule.name for rule in rules.rules} - places.keys():
        for function in replay.functions:
            replay.run(tools, [function])
            for name in later & take_names():
                places[name].append(Location(function.name))
    return places


def _losses(
    replay: Replay, rules: RuleSet, names: Sequence[str], gains: dict[Function, int]
) -> Iterator[tuple[str, dict[str, int]]]:
    """Bisect: a function that can do without all of `names` is taken to need none of them."""
    if not gains or not names:
        return
    outcomes = replay.run(replay.tools(_without(rules, names)), list(gains))
    hurt = {function: gain for function, gain in gains.items() if outcomes[function].gain < gain}
    if len(names) == 1:
        yield names[0], {each.name: gain - outcomes[each].gain for each, gain in hurt.items()}
        return
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        yield from _losses(replay, rules, half, hurt)


class Code(NamedTuple):
    """As much of a `Measurement` as `judge` reads."""

    assembly: list[str]
    instructions: int
    cycles: int
    latency: int
    branches: int
    divide_widths: list[int]
    in_loops: dict[int, int]
    running: None


class Body(NamedTuple):
    digest: bytes
    size: int
    code: Code | None


class Change(NamedTuple):
    cpu: str
    objective: str
    before: Body
    after: Body


class Rewritten(NamedTuple):
    cpus: list[str]  # of the functions that the rules could work on
    changes: dict[str, Change]  # by function


class Difference(NamedTuple):
    module: str
    function: str
    verdict: str  # on the first rule set: "better", "same" or "worse"
    instructions: tuple[int, int]  # under the rules compared against, then under the first
    cycles: tuple[int, int] | None  # None where IR instructions are counted


def rewrite_all(run: Run) -> Rewritten:
    replay, changes = Replay(run.module, run.options), {}
    outcomes = replay.run(replay.tools(load_rules(run.options.rules)), replay.functions)
    for old, chosen in zip(run.module.functions, replay.module.functions, strict=True):
        pair = [old, outcomes[chosen].function if chosen in outcomes else chosen]
        if pair[0].text() == pair[1].text():
            continue
        work = replay.work(chosen)
        bodies = (
            Body(
                sha256(function.text().encode()).digest(),
                count_instructions(function),
                Code(*(getattr(code, field) for field in Code._fields)) if code else None,
            )
            for function, code in zip(
                pair, measure_variants(replay.module, pair, work.model), strict=True
            )
        )
        changes[old.name] = Change(work.model.name, work.objective, *bodies)
    cpus = dict.fromkeys(replay.model_of(function).name for function in replay.functions)
    return Rewritten(list(cpus), changes)


def differences(modules: Mapping[str, Sequence[Rewritten]]) -> dict[str, list[Difference]]:
    """By CPU. For each CPU, a module has the side to compare against, and then the other."""
    found: dict[str, list[Difference]] = {}
    for module, sides in modules.items():
        for old, new in zip(sides[::2], sides[1::2], strict=True):
            found |= {cpu: [] for cpu in new.cpus if cpu not in found}
            for name, change in (old.changes | new.changes).items():
                a, b = (
                    side.changes[name].after if name in side.changes else change.before
                    for side in (old, new)
                )
                if a.digest != b.digest:
                    difference = _difference(module, name, a, b, change.objective)
                    found.setdefault(change.cpu, []).append(difference)
    return found


def _difference(module: str, function: str, a: Body, b: Body, objective: str) -> Difference:
    if not (a.code and b.code):
        verdict = "better" if b.size < a.size else "worse" if b.size > a.size else "same"
        return Difference(module, function, verdict, (a.size, b.size), None)
    verdict = judge(a.code, b.code, objective).outcome
    counts = a.code.instructions, b.code.instructions
    return Difference(module, function, verdict, counts, (a.code.cycles, b.code.cycles))
