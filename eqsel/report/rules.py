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
from eqsel.report.sites import figure
from eqsel.report.summary import count
from eqsel.rules.prove import refutation
from eqsel.rules.spelling import doubts
from eqsel.version import __version__

if TYPE_CHECKING:
    from eqsel.lab.ablation import Difference, ModuleUsage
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


def usage_document(rules: RuleSet, modules: Mapping[str, ModuleUsage]) -> dict[str, Any]:
    """Each rule and source, the most needed first."""
    sets = {rule.name: rule.set_name for rule in rules.every_rule}
    notes = {rule.name: list(doubts(rule)) for rule in rules.every_rule}
    entries = []
    for name in [*sets, *sorted(rules.mechanisms)]:
        used = {
            module: each.by_name[name] for module, each in modules.items() if name in each.by_name
        }
        places = [
            {"input": module, **place._asdict()}
            | {"gain_lost": usage.losses.get(place.function, 0)}
            | {"cycles_lost": round(usage.cycles_lost.get(place.function, 0), 2)}
            for module, usage in used.items()
            for place in dict.fromkeys(usage.places)
        ]
        entries.append(
            {
                "name": name,
                "set": sets.get(name),
                "matches": sum(usage.matches for usage in used.values()) if name in sets else None,
                "seconds": sum(usage.seconds for usage in used.values()) if name in sets else None,
                "gain_lost": sum(sum(usage.losses.values()) for usage in used.values()),
                "cycles_lost": round(sum(sum(u.cycles_lost.values()) for u in used.values()), 2),
                "functions": sum(len(u.losses) + len(u.cycles_lost) for u in used.values()),
                "notes": notes.get(name, []),
                "places": sorted(places, key=_by_loss),
            }
        )
    entries.sort(key=_by_need)
    gains = [gain for each in modules.values() for gain in each.gains]
    saved = [cycles for each in modules.values() for cycles in each.cycles_saved]
    totals = {"instructions_saved": sum(gains), "functions_shortened": len(gains)}
    choices = {"cycles_saved": round(sum(saved), 2), "functions_converted": len(saved)}
    return {"totals": totals | choices, "rules": entries}


def _by_loss(entry: Mapping[str, Any]) -> tuple[float, float]:
    return -entry["cycles_lost"], -entry["gain_lost"]


def _by_need(entry: Mapping[str, Any]) -> tuple[object, ...]:
    return *_by_loss(entry), -(entry["matches"] or 0), entry["name"]


def usage_lines(document: Mapping[str, Any], most_places: int) -> Iterator[str]:
    totals, idle = document["totals"], dict[str, list[str]]()
    has_cycles = bool(totals["functions_converted"])
    row = ("{:44} {:>9} {:>8} {:>10} {:>10}" + " {:>12}" * has_cycles).format
    yield row("rule", "matches", "ms", "gain lost", "functions", "cycles lost")
    for each in document["rules"]:
        if each["matches"] == 0:
            idle.setdefault(each["set"], []).append(each["name"])
            continue
        work = each["name"], "-", "-"
        if each["set"]:
            work = f"{each['set']}/{each['name']}", each["matches"], f"{1000 * each['seconds']:.1f}"
        yield row(*work, each["gain_lost"], each["functions"], figure(each["cycles_lost"]))
        for place in each["places"][:most_places]:
            parts = (place[key] for key in ("input", "function", "value", "file", "line"))
            yield f"  {located(*parts)}"
        if len(each["places"]) > most_places > 0:
            yield f"  and {len(each['places']) - most_places} more"
    yield ""
    for set_name, names in idle.items():
        text = f"never fired in {set_name}: {' '.join(names)}"
        yield textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)
    line = f"{count(totals['instructions_saved'], 'instruction')} saved in "
    line += f"{count(totals['functions_shortened'], 'function')}; "
    if has_cycles:
        line += f"{figure(totals['cycles_saved'])} cycles saved by the choice of branch or select "
        line += f"in {count(totals['functions_converted'], 'function')}; "
    rules = sum(bool(each["set"]) for each in document["rules"])
    yield f"{line}{sum(map(len, idle.values()))} of {rules} rules never fired"


def difference_document(by_cpu: Mapping[str, Sequence[Difference]]) -> dict[str, Any]:
    return {
        cpu: {
            "better": sum(each.verdict == "better" for each in found),
            "worse": sum(each.verdict == "worse" for each in found),
            "instructions": sum(new - old for old, new in (each.instructions for each in found)),
            "functions": [each._asdict() for each in found],
        }
        for cpu, found in by_cpu.items()
    }


def difference_lines(by_cpu: Mapping[str, Sequence[Difference]]) -> Iterator[str]:
    for cpu, totals in difference_document(by_cpu).items():
        yield "{}: {better} better, {worse} worse, {instructions:+} instructions".format(
            cpu, **totals
        )
        changed = [each for each in by_cpu[cpu] if each.verdict != "same"]
        for each in sorted(changed, key=lambda each: each.instructions[1] - each.instructions[0]):
            text = "{} -> {} ".format(*each.instructions)
            text += "instructions, {} -> {} cycles".format(*each.cycles) if each.cycles else "in IR"
            if any(each.cycles_saved):
                text += ", {} -> {} cycles saved in running it".format(
                    *map(figure, each.cycles_saved)
                )
            yield f"  {each.verdict:6} {printable(each.module)} @{each.function}: {text}"
