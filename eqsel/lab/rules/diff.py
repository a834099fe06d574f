"""How two choices of rules differ. Each side is a job of its own, so the cache keeps the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from eqsel.backend.measure import judge, measure_variants
from eqsel.lab.rules.trial import Specimen
from eqsel.pipeline.run import Run
from eqsel.rewrite.work import count_instructions
from eqsel.rules.catalog import load_rules


class Code(NamedTuple):
    """As much of a `Measurement` as `judge` reads."""

    assembly: list[str]
    instructions: int
    cycles: int
    divides: int
    in_loops: dict[int, int]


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
    specimen, changes = Specimen(run.module, run.options), {}
    outcomes = specimen.run(specimen.tools(load_rules(run.options.rules)), specimen.functions)
    for old, chosen in zip(run.module.functions, specimen.module.functions, strict=True):
        pair = [old, outcomes[chosen].function if chosen in outcomes else chosen]
        if pair[0].text() == pair[1].text():
            continue
        work = specimen.work(chosen)
        bodies = (
            Body(
                sha256(function.text().encode()).digest(),
                count_instructions(function),
                Code(*(getattr(code, field) for field in Code._fields)) if code else None,
            )
            for function, code in zip(
                pair, measure_variants(specimen.module, pair, work.model), strict=True
            )
        )
        changes[old.name] = Change(work.model.name, work.objective, *bodies)
    cpus = dict.fromkeys(specimen.model_of(function).name for function in specimen.functions)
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
    verdict = judge(a.code, b.code, objective)  # type: ignore[arg-type]
    counts = a.code.instructions, b.code.instructions
    return Difference(module, function, verdict, counts, (a.code.cycles, b.code.cycles))
