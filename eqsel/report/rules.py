"""The text and JSON of `eqsel rules`."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from eqsel.lab.check import Checked, tally
from eqsel.report.names import located, printable
from eqsel.report.summary import count
from eqsel.rules.advice import refutation
from eqsel.version import __version__

if TYPE_CHECKING:
    from eqsel.lab.ablation import Difference, Usage, Usages
    from eqsel.rules.catalog import RuleSet

VERSION = 1
_STATUSES = ("equality", "refinement", "unproved", "refuted")


def _runs(numbers: Iterable[int], prefix: str = "") -> list[str]:
    """Three or more numbers in a row are written as a range."""
    words = []
    for _, group in itertools.groupby(enumerate(sorted(set(numbers))), lambda p: p[1] - p[0]):
        run = [f"{prefix}{number}" for _, number in group]
        words += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return words


def _types(typings: Iterable[str]) -> str:
    parts = [part.rpartition("x") for typing in typings for part in typing.split(",")]
    scalars = dict.fromkeys(scalar for _, _, scalar in parts)
    widths = [int(scalar[1:]) for scalar in scalars if re.fullmatch(r"i\d+", scalar)]
    words = [*_runs(widths, "i"), *(scalar for scalar in scalars if scalar[0] != "i")]
    lanes = _runs(int(lanes) for lanes, _, _ in parts if lanes)
    return " ".join(words) + (f", lanes {' '.join(lanes)}" if lanes else "")


def _kinds(counts: Counter[str], always_numbered: bool = False) -> str:
    numbered = always_numbered or counts.total() > 1
    return ", ".join(f"{counts[s]} {s}" if numbered else s for s in _STATUSES if counts[s])


def family_lines(family: Sequence[Checked]) -> Iterator[str]:
    first, proofs = family[0].rule, [each.proof for each in family]
    line = f"{first.set_name + '/' + first.name:44} {_kinds(tally([family]))}"
    if proved := [typing for proof in proofs if proof.holds for typing in proof.proved_at]:
        line += f" at {_types(proved)}"
    if unsettled := [typing for proof in proofs if proof.holds for typing in proof.open_at]:
        line += f"; undecided at {_types(unsettled)}"
    yield line
    yield from dict.fromkeys(f"  note: {note}" for each in family for note in each.notes)
    for status in ("refuted", "unproved"):
        failed = [each for each in family if each.proof.status == status]
        for each in failed[:1]:
            file, line_number, column = each.rule.place
            reason = f": {each.proof.reason}" if each.proof.reason else ""
            yield f"  {file}:{line_number}:{column}: {each.rule.label} is {status}{reason}"
            yield from (f"    {text}" for text in refutation(each.proof, each.advice))
        if failed[1:]:
            yield f"  also {status}: {', '.join(each.rule.label for each in failed[1:])}"


def check_summary(checked: Sequence[Sequence[Checked]]) -> str:
    counts = tally(checked)
    line = f"{count(counts.total(), 'rule')}{': ' * bool(counts)}{_kinds(counts, True)}"
    if unsettled := [each for family in checked for each in family if each.is_partly_undecided]:
        types = _types(typing for each in unsettled for typing in each.proof.open_at)
        line += f"; {len(unsettled)} of them undecided at {types}"
    return line


def check_document(checked: Sequence[Sequence[Checked]]) -> dict[str, Any]:
    counts = tally(checked)
    return {
        "format": "eqsel-rules",
        "version": VERSION,
        "eqsel": __version__,
        "counts": {status: counts[status] for status in _STATUSES},
        "partly_undecided": sum(each.is_partly_undecided for some in checked for each in some),
        "rules": [_entry(each) for family in checked for each in family],
    }


def _entry(checked: Checked) -> dict[str, Any]:
    rule, proof, example = checked.rule, checked.proof, checked.proof.counterexample
    return {
        "name": rule.name,
        "member": rule.variant,
        "set": rule.set_name,
        **rule.place._asdict(),
        "text": rule.text,
        "status": proof.status,
        "proved_at": proof.proved_at,
        "undecided_at": proof.open_at,
        "reason": proof.reason,
        "counterexample": example
        and {
            "inputs": {name: {"type": t, "value": v} for name, (t, v) in example.inputs.items()},
            "left": example.left[1],
            "right": example.right[1],
        },
        "suggestions": checked.advice,
        "notes": checked.notes,
    }


def usage_lines(rules: RuleSet, modules: Mapping[str, Usages], most_places: int) -> Iterator[str]:
    sets = {rule.name: rule.set_name for rule in rules.rules}
    used: dict[str, dict[str, Usage]] = {}
    for module, usages in modules.items():
        for name, usage in usages.by_name.items():
            used.setdefault(name, {})[module] = usage
    losses = {name: [n for u in used[name].values() for n in u.losses.values()] for name in used}
    matches = {name: sum(usage.matches for usage in used[name].values()) for name in used}
    row = "{:44} {:>9} {:>8} {:>10} {:>10}".format
    yield row("rule", "matches", "ms", "gain lost", "functions")
    for name in sorted(used, key=lambda name: (-sum(losses[name]), -matches[name], name)):
        milliseconds = f"{sum(usage.seconds for usage in used[name].values()) * 1000:.1f}"
        work = (f"{sets[name]}/{name}", matches[name], milliseconds) if name in sets else ()
        yield row(*(work or (name, "-", "-")), sum(losses[name]), len(losses[name]))
        yield from _place_lines(used[name], most_places)
    idle: dict[str, list[str]] = {}
    for name in (name for name in sets if name not in used):
        idle.setdefault(sets[name], []).append(name)
    gains = [gain for usages in modules.values() for gain in usages.gains]
    yield ""
    for set_name, names in idle.items():
        text = f"never fired in {set_name}: {' '.join(names)}"
        yield textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)
    yield (
        f"{count(sum(gains), 'instruction')} saved in {count(len(gains), 'function')}; "
        f"{sum(map(len, idle.values()))} of {len(sets)} rules never fired"
    )


def _place_lines(modules: Mapping[str, Usage], most: int) -> Iterator[str]:
    """First those in the functions that need the rule."""
    losses = {
        located(module, place): usage.losses.get(place.function, 0)
        for module, usage in modules.items()
        for place in usage.places
    }
    yield from (f"  {text}" for text in sorted(losses, key=lambda text: -losses[text])[:most])
    if len(losses) > most > 0:
        yield f"  and {len(losses) - most} more"


def difference_lines(cpu: str, differences: Sequence[Difference]) -> Iterator[str]:
    counts = Counter(each.verdict for each in differences)
    change = sum(new - old for old, new in (each.instructions for each in differences))
    yield f"{cpu}: {counts['better']} better, {counts['worse']} worse, {change:+} instructions"
    changed = [each for each in differences if each.verdict != "same"]
    for each in sorted(changed, key=lambda each: each.instructions[1] - each.instructions[0]):
        figures = "{} -> {} ".format(*each.instructions)
        figures += "instructions, {} -> {} cycles".format(*each.cycles) if each.cycles else "in IR"
        yield f"  {each.verdict:6} {printable(each.module)} @{each.function}: {figures}"
