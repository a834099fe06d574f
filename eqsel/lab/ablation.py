"""What rules earn: each alone (`rules stats`), or one choice against another (`rules diff`)."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from eqsel.backend.judge import Estimate, judge
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.ir.text.locations import source_line
from eqsel.ir.text.module import Function, Module
from eqsel.lab.graphs.regions import matches_in
from eqsel.lab.replay import Replay, ValueLocation, location_of
from eqsel.options import Options
from eqsel.pipeline.run import Run
from eqsel.rewrite.bench import measure_hot
from eqsel.rewrite.explore import explore
from eqsel.rewrite.expressions import attach_sites
from eqsel.rewrite.work import count_instructions
from eqsel.rules.catalog import RuleSet, load_rules

_SLACK = 0.02  # the share by which two savings in cycles must differ


class RuleUsage(NamedTuple):
    """Of one name that `--rules` can leave out: a family of rules, or a mechanism."""

    matches: int
    seconds: float
    losses: dict[str, float]  # by function: instructions of gain, when this alone is left out
    places: list[ValueLocation]
    cycles_lost: dict[str, float]  # the same for a rule on branches or memory


class ModuleUsage(NamedTuple):
    by_name: dict[str, RuleUsage]  # those that fired
    gains: list[int]  # of the functions that improved
    cycles_saved: list[float]  # in each function whose branches or selects changed


def _without(rules: RuleSet, names: Sequence[str]) -> RuleSet:
    kept, conversions = (
        tuple(rule for rule in some if rule.name not in names)
        for some in (rules.rules, rules.conversions)
    )
    return RuleSet(kept, rules.mechanisms - set(names), conversions=conversions)


def measure_usage(run: Run) -> ModuleUsage:
    replay, rules = Replay(run.module, run.options), load_rules(run.options.rules)
    tools = replay.tools(rules)
    outcomes = replay.run(tools, replay.functions)
    gains = {function.name: each.gain for function, each in outcomes.items() if each.gain > 0}
    # Rules that never matched change nothing, and each would be compiled for every run.
    fired = rules.only(tools.fired())
    names = list(dict.fromkeys([*(rule.name for rule in fired.rules), *sorted(rules.mechanisms)]))

    def gains_without(names: Sequence[str], functions: Collection[str]) -> Mapping[str, float]:
        wanted = [function for function in replay.functions if function.name in functions]
        outcomes = replay.run(replay.tools(_without(fired, names)), wanted)
        return {function.name: each.gain for function, each in outcomes.items()}

    losses, places = dict(_losses(gains_without, names, gains)), _places(replay, fired)

    def usage(name: str) -> RuleUsage:
        members = [index for index, rule in enumerate(rules.rules) if rule.name == name]
        matches = sum(tools.statistics.matches[index] for index in members)
        seconds = sum(tools.statistics.seconds.get(index, 0) for index in members)
        return RuleUsage(matches, seconds, losses.get(name, {}), places[name], {})

    by_name = {name: usage(name) for name in names} | _usage_in_regions(run, replay, rules)
    return ModuleUsage(by_name, list(gains.values()), list(replay.cycles_saved().values()))


def _usage_in_regions(run: Run, replay: Replay, rules: RuleSet) -> dict[str, RuleUsage]:
    found: dict[str, list[tuple[int, float, ValueLocation]]] = defaultdict(list)
    for function in (each for each in run.module.functions if each.name in replay.regions):
        blocks = {block.name: block for block in function.blocks}
        for problem, graph in replay.regions[function.name]:
            head = problem.region.outline.head
            line = source_line(run.module, blocks[head].terminator) if head in blocks else ()
            for name, (matches, seconds) in matches_in(graph, problem).items():
                found[name].append((matches, seconds, ValueLocation(function.name, head, *line)))

    def gains_without(names: Sequence[str], functions: Collection[str]) -> Mapping[str, float]:
        pattern = "|".join(re.escape(name.strip('"')) for name in functions)
        options = replace(run.options, function=f"^({pattern})$")
        return Replay(run.module, options, _without(rules, names)).cycles_saved()

    losses = dict(_losses(gains_without, list(found), replay.cycles_saved()))
    return {
        name: RuleUsage(sum(matches), sum(seconds), {}, list(places), losses.get(name, {}))
        for name, uses in found.items()
        for matches, seconds, places in [zip(*uses, strict=True)]
    }


def _places(replay: Replay, rules: RuleSet) -> dict[str, list[ValueLocation]]:
    """egglog counts matches for its whole database, so each slice is explored again, alone."""
    module, tools = replay.module, replay.tools(rules)
    places: dict[str, list[ValueLocation]] = defaultdict(list)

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
                places[name].append(ValueLocation(function.name))
    return places


def _losses(
    gains_without: Callable[[Sequence[str], Collection[str]], Mapping[str, float]],
    names: Sequence[str],
    gains: Mapping[str, float],
) -> Iterator[tuple[str, dict[str, float]]]:
    """Bisect: a function that can do without all of `names` is taken to need none of them."""
    if not gains or not names:
        return
    left = gains_without(names, gains)
    hurt = {function: gain for function, gain in gains.items() if left.get(function, 0) < gain}
    if len(names) == 1:
        yield names[0], {function: gain - left.get(function, 0) for function, gain in hurt.items()}
        return
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        yield from _losses(gains_without, half, hurt)


class Size(NamedTuple):
    """Of one function. The last two are None where it was not compiled."""

    ir_instructions: int
    instructions: int | None
    cycles: int | None  # for one pass through all its instructions


def sizes(module: Module, options: Options) -> dict[str, Size]:
    run, codes = Run(module, options), dict[Function, Measurement | None]()
    for model in dict.fromkeys(map(run.model_of, module.functions)):
        own = [function for function in module.functions if run.model_of(function) is model]
        codes.update(zip(own, measure_variants(module, own, model), strict=True))
    return {
        f.name: Size(count_instructions(f), *((c.instructions, c.cycles) if c else (None, None)))
        for f in module.functions
        for c in [codes[f]]
    }


class StoredCode(NamedTuple):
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
    code: StoredCode | None
    saved: float  # cycles, by choices between branch and select and in hot code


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
    cycles_saved: tuple[float, float]


def rewrite_all(run: Run) -> Rewritten:
    replay, changes = Replay(run.module, run.options), {}
    outcomes = replay.run(replay.tools(load_rules(run.options.rules)), replay.functions)
    by_choices = replay.cycles_saved()
    for old, chosen in zip(run.module.functions, replay.module.functions, strict=True):
        new = outcomes[chosen].function if chosen in outcomes else chosen
        if old.text() == new.text():
            continue
        work, saved = replay.work(chosen), by_choices.get(old.name, 0)
        if work.heat and work.is_timed and new is not chosen:
            a, b = (measure_hot(replay.module, f, work.model, work.heat) for f in (chosen, new))
            saved += (
                a.running.cycles - b.running.cycles if a and b and a.running and b.running else 0
            )
        codes = measure_variants(replay.module, [old, new], work.model)
        bodies = (
            Body(
                sha256(function.text().encode()).digest(),
                count_instructions(function),
                StoredCode(*(getattr(code, field) for field in StoredCode._fields))
                if code
                else None,
                round(cycles, 2),
            )
            for function, code, cycles in zip((old, new), codes, (0, saved), strict=True)
        )
        changes[old.name] = Change(work.model.name, work.objective, *bodies)
    names = {*replay.regions, *(function.name for function in replay.functions)}
    open_to_rules = (function for function in replay.module.functions if function.name in names)
    return Rewritten(list(dict.fromkeys(replay.model_of(f).name for f in open_to_rules)), changes)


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
    saved = a.saved, b.saved
    if not (a.code and b.code):
        verdict = judge(Estimate(a.size), Estimate(b.size)).outcome
        return Difference(module, function, verdict, (a.size, b.size), None, saved)
    # A pass through the code shows neither mispredicts nor heat.
    by_time = judge(Estimate(-a.saved), Estimate(-b.saved))
    is_timed = abs(a.saved - b.saved) > _SLACK * max(saved)
    verdict = (by_time if is_timed else judge(a.code, b.code, objective)).outcome
    counts = a.code.instructions, b.code.instructions
    return Difference(module, function, verdict, counts, (a.code.cycles, b.code.cycles), saved)
