"""How often a model ranks two equivalent forms as the back end and llvm-mca do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eqsel.backend.judge import judge
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.ir.terms import Term, inputs_of
from eqsel.ir.text.module import Module
from eqsel.ir.text.render import render_body
from eqsel.lab.calibrate.equivalents import Equivalents
from eqsel.lab.calibrate.mca import total_cycles
from eqsel.targets.model import CpuModel

GOAL = 0.9
Tally = Counter[str]

_ROW = "{:14} {:9} {:>6} {:>5} {:>6} {:>7} {:>7} {:>9} {:>10}".format
HEADING = _ROW(
    "model", "pairs", "total", "tied", "traded", "ranked", "agreed", "cycles±1", "misjudged"
)


class Observed(NamedTuple):
    term: Term
    code: Measurement
    cycles: int  # llvm-mca's


def _harness(root: Term, inputs: Sequence[Term]) -> str:
    """The result is stored, because returning it would add moves to whichever form is unlucky."""
    names = {term: f"%a{index}" for index, term in enumerate(inputs)}
    parameters = "".join(f"{term.type} {name}, " for term, name in names.items())
    lines, (result,) = render_body([root], names)
    if root.type.bits == 1:  # storing booleans would take packing
        type, ending = root.type.text, f"ret {root.type} {result}"
    else:
        type, ending = "void", f"store {root.type} {result}, ptr %out\n  ret void"
    body = "".join(f"  {line}\n" for line in [*lines, ending])
    return f"define {type} @f({parameters}ptr %out) nounwind {{\n{body}}}\n"


def observe(pairs: Sequence[Equivalents], model: CpuModel) -> list[tuple[Observed, Observed]]:
    """Compile both forms of each pair with the same parameters. Pairs that fail are left out."""
    texts = []
    for pair in pairs:
        inputs = sorted(inputs_of(pair), key=lambda term: term.detail.name)
        texts += [_harness(term, inputs) for term in pair]
    module = Module(f'target triple = "{model.triple}"\n' + "".join(texts))
    code = measure_variants(module, module.functions, model)
    compiled = [
        (term, found)
        for pair, first, second in zip(pairs, code[::2], code[1::2], strict=True)
        if first and second
        for term, found in zip(pair, (first, second), strict=True)
    ]
    cycles = total_cycles(model, [found.assembly for _, found in compiled]) if compiled else []
    observed = [Observed(*both, count) for both, count in zip(compiled, cycles, strict=True)]
    return list(zip(observed[::2], observed[1::2], strict=True))


def outcome(first: Observed, second: Observed, model: CpuModel) -> str:
    """A pair is ranked when one form is shorter or faster, and neither longer nor slower.

    A model that gives both forms the same weight has missed it.
    """
    length, time = first.code.instructions - second.code.instructions, first.cycles - second.cycles
    if not length and not time:
        return "tied"
    if length * time < 0:
        return "traded"
    weights = [model.cost([form.term], "speed") for form in (first, second)]
    return "agreed" if (weights[0] - weights[1]) * (length + time) > 1e-9 else "missed"


def _regresses(before: Observed, after: Observed) -> bool:
    """Longer and no faster, or much slower."""
    longer = after.code.instructions > before.code.instructions
    return (longer and after.cycles >= before.cycles) or after.cycles > 1.5 * before.cycles + 2


def tally(pairs: Sequence[Equivalents], model: CpuModel) -> Tally:
    counts = Tally()
    for first, second in observe(pairs, model):
        counts.update(("total", outcome(first, second, model)))
        for before, after in ((first, second), (second, first)):
            counts["close"] += abs(before.code.cycles - before.cycles) <= 1
            accepted = judge(before.code, after.code).outcome != "worse"
            counts["misjudged"] += accepted and _regresses(before, after)
    counts["ranked"] = counts["agreed"] + counts["missed"]
    return counts


def format_tally(model: str, group: str, counts: Tally) -> str:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if whole else "-"

    return _ROW(
        model,
        group,
        *(counts[name] for name in ("total", "tied", "traded", "ranked")),
        share(counts["agreed"], counts["ranked"]),
        share(counts["close"], 2 * counts["total"]),
        counts["misjudged"],
    )
