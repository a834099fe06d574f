"""What each rule costs and earns on some modules, and how two rule sets differ there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsel.backend.measure import judge, measure_variants
from eqsel.ir.text.module import Function
from eqsel.lab.rules.trial import Specimen
from eqsel.rewrite.work import count_instructions
from eqsel.rules.catalog import RuleSet


@dataclass
class Usage:
    """Of one name that `--rules` can leave out: a family of rules, or a mechanism."""

    name: str
    set_name: str
    is_rule: bool = True
    matches: int = 0
    seconds: float = 0
    lost: int = 0  # instructions of gain, when this alone is left out
    functions: int = 0  # those that lose them


@dataclass
class Usages:
    by_name: dict[str, Usage] = field(default_factory=dict)
    gain: int = 0
    improved: int = 0  # functions


def _without(rules: RuleSet, names: Sequence[str]) -> RuleSet:
    kept = tuple(rule for rule in rules.rules if rule.name not in names)
    return RuleSet(kept, rules.mechanisms - set(names))


def measure_usage(
    specimens: Iterable[Specimen], rules: RuleSet, progress: Callable[[str], None]
) -> Usages:
    usages = Usages({rule.name: Usage(rule.name, rule.set_name) for rule in rules.rules})
    usages.by_name |= {name: Usage(name, name, False) for name in sorted(rules.mechanisms)}
    for specimen in specimens:
        progress(f"{specimen.module.name}: running all rules")
        tools = specimen.tools(rules)
        outcomes = specimen.run(tools, specimen.functions)
        for index, rule in enumerate(rules.rules):
            usages.by_name[rule.name].matches += tools.statistics.matches[index]
            usages.by_name[rule.name].seconds += tools.statistics.seconds.get(index, 0)
        gains = {function: each.gain for function, each in outcomes.items() if each.gain > 0}
        usages.gain += sum(gains.values())
        usages.improved += len(gains)
        # Rules that never matched change nothing, and each would be compiled for every run.
        fired = rules.only(tools.fired())
        names = list(dict.fromkeys([*(rule.name for rule in fired.rules), *rules.mechanisms]))
        progress(f"{specimen.module.name}: leaving out each of {len(names)} that fired")
        for name, losses in _losses(specimen, fired, names, gains):
            usages.by_name[name].lost += sum(losses)
            usages.by_name[name].functions += len(losses)
    return usages


def _losses(
    specimen: Specimen, rules: RuleSet, names: Sequence[str], gains: dict[Function, int]
) -> Iterator[tuple[str, list[int]]]:
    """Bisect: a function that can do without all of `names` is taken to need none of them."""
    if not gains or not names:
        return
    outcomes = specimen.run(specimen.tools(_without(rules, names)), list(gains))
    hurt = {function: gain for function, gain in gains.items() if outcomes[function].gain < gain}
    if len(names) == 1:
        yield names[0], [gain - outcomes[function].gain for function, gain in hurt.items()]
        return
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        yield from _losses(specimen, rules, half, hurt)


class Difference(NamedTuple):
    module: str
    function: str
    cpu: str
    verdict: str  # on the first rule set: "better", "same" or "worse"
    instructions: tuple[int, int]  # under the rules compared against, then under the first
    cycles: tuple[int, int] | None  # None where IR instructions are counted


def differences(specimen: Specimen, rules: RuleSet, against: RuleSet) -> Iterator[Difference]:
    """One for each function that the two rule sets leave different."""
    old, new = (specimen.run(specimen.tools(r), specimen.functions) for r in (against, rules))
    for function in specimen.functions:
        pair = [old[function].function, new[function].function]
        if pair[0].text() == pair[1].text():
            continue
        work = specimen.work(function)
        place = specimen.module.name, function.name, work.model.name
        before, after = measure_variants(specimen.module, pair, work.model)
        if before and after:
            verdict = judge(before, after, work.objective)
            counts, cycles = (
                (before.instructions, after.instructions),
                (before.cycles, after.cycles),
            )
            yield Difference(*place, verdict, counts, cycles)
        else:
            a, b = map(count_instructions, pair)
            yield Difference(
                *place, "better" if b < a else "worse" if b > a else "same", (a, b), None
            )
