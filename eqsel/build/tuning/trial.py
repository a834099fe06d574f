"""The trial build: each hot function in several forms, of which a variable picks one at start-up.

A function with N choices gets N more forms than the model's. Each has about half of the choices
the other way, as in the rows of a Hadamard matrix, so that every run tells something of them all.
"""

from __future__ import annotations

import json
import os
import string
import time
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsel.files import replace_file
from eqsel.ir.text import symbols
from eqsel.ir.text.dialects import calls_newer_intrinsic, to_dialect
from eqsel.ir.text.excerpt import Cutter
from eqsel.ir.text.headers import parse_header, result_words
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.structure import split_header
from eqsel.profile.choices import SiteName
from eqsel.profile.instrument import runtime_attributes
from eqsel.profile.reader import Profile, read_profile
from eqsel.rewrite.results import FunctionResult, ModuleResult

if TYPE_CHECKING:
    from eqsel.pipeline.run import Run

VARIABLE_PREFIX = "EQSEL_FORM_"
PICKS, ORIGINAL = string.ascii_letters, "-"  # the values of a variable. The first is the model's.
_DEADLINE = "deadline"
_MOST_CHOICES = 31  # in one function
_MISPREDICT = 20  # roughly its cost, in runs of a predicted condition
# Of all conditions' weight. It is low because one that misses the cache weighs more than it seems.
_LEAST_SHARE = 0.002
_OTHER_FORM = {
    "select": "as a branch",
    "branch": "as a select",
    "joined": "as two branches",
    "split": "as one branch",
}
_TIED_TO_ITS_FRAME = ("inalloca", "preallocated", "@llvm.returnaddress", "@llvm.frameaddress")


class Site(NamedTuple):
    """A select-or-branch decision that is worth timing the other way."""

    name: SiteName
    is_changed: bool  # by the model
    weight: float
    trial: str  # the other form, in words


class Forms(NamedTuple):
    """What a trial build has of one function."""

    variable: str
    sites: list[Site]
    flips: list[list[int]]  # for each form, the indices of the sites that it has the other way
    untried: int  # further sites, for which there was no time
    seconds: float  # that the model's form took to make


class Trial(NamedTuple):
    text: str  # of the module
    changed: list[int]  # its functions, by index
    forms: list[Forms]


def set_deadline(folder: Path, seconds: float) -> None:
    """The build's workers make no more forms than they can finish in this time."""
    (folder / _DEADLINE).write_text(str(time.time() + seconds))


def read_deadline(folder: str) -> float:
    return float(Path(folder, _DEADLINE).read_text())


def write_forms(folder: str, forms: Sequence[Forms]) -> None:
    """An inline function is in many modules, and counts once."""
    for each in forms:
        replace_file(Path(folder, f"{each.variable}.json"), json.dumps(each).encode(), False)


def read_forms(folder: Path) -> list[Forms]:
    found = []
    for path in sorted(folder.glob("*.json")):
        variable, rows, *rest = json.loads(path.read_text())
        sites = [Site(SiteName(*name), *more) for name, *more in rows]
        sites = [site._replace(trial=site.trial.removeprefix(f"{os.getcwd()}/")) for site in sites]
        found.append(Forms(variable, sites, *rest))
    return found


def make_trial(deadline: float, version: int, run: Run) -> Trial:
    """A study of one module, whose text is that of clang `version`."""
    from eqsel.pipeline.driver import PASSES

    assert run.options.profile
    PASSES["profile"](run)
    module, profile = run.module, read_profile(run.options.profile)
    total = sum(
        _weight(sum(each.outcomes.counts), sum(each.outcomes.mispredicts))
        for each in profile.conditions()
        if not each.place.part
    )
    bodies, results, sites, seconds = {}, {}, {}, {}
    for index in [index for index, _ in run.open_functions() if index in run.counts]:
        start = time.monotonic()
        bodies[index], results[index] = _optimized(run, index, {}, version)
        seconds[index] = time.monotonic() - start
        sites[index] = list(_sites(results[index], profile, _LEAST_SHARE * total))
    movable = [index for index in bodies if _can_be_forwarded(module, module.functions[index])]
    tried = _affordable({index: sites[index] for index in movable}, seconds, deadline)
    forms, rivals = [], {}
    for index in movable:
        rivals[index], flips = [bodies[index]], [list[int]()]
        for row in range(1, len(tried[index]) + 1):
            flipped = [tried[index][number] for number in flipped_in(row, len(tried[index]))]
            forced = {site.name.instruction: not site.is_changed for site in flipped}
            body, result = _optimized(run, index, forced, version)
            made = {site["place"]: site["changed"] for site in result.sites}
            rivals[index].append(body)
            flips.append(
                [
                    number
                    for number, site in enumerate(tried[index])
                    if site in flipped and made.get(site.name.instruction, False) != site.is_changed
                ]
            )
        if results[index].changed or any(flips) or sites[index]:
            untried = len(sites[index]) - len(tried[index])
            variable = _variable(results[index])
            forms.append(Forms(variable, tried[index], flips, untried, seconds[index]))
        else:
            del rivals[index]
    _dispatch(module, rivals, [each.variable for each in forms])
    for index in bodies.keys() - rivals.keys():
        module.functions[index] = bodies[index]
    changed = [index for index in bodies if index in rivals or results[index].changed]
    return Trial(to_dialect(module.text(), version), changed, forms)


def flipped_in(row: int, sites: int) -> list[int]:
    """Counted from 1, a site is the other way in the rows that share an odd number of its bits."""
    return [index for index in range(sites) if (row & (index + 1)).bit_count() % 2]


def _optimized(
    run: Run, index: int, forced: Mapping[int, bool], version: int
) -> tuple[Function, FunctionResult]:
    """One function through the passes, with these choices. The module keeps the original."""
    from eqsel.pipeline.driver import PASSES

    original, alone = run.module.functions[index], copy(run)
    alone.rulebook, alone.tools, alone.converted = run.rulebook, run.tools, {}
    alone.counts = {index: replace(run.counts[index], forced=forced)}
    alone.result = ModuleResult(
        [
            replace(each, skipped="not now" * (number != index), rewrites=[], sites=[])
            for number, each in enumerate(run.result.functions)
        ]
    )
    try:
        for apply in [*PASSES.values()][1:]:
            apply(alone)
        if not calls_newer_intrinsic((body := run.module.functions[index]).text(), version):
            return body, alone.result.functions[index]
    except Exception:  # the final build reports a bug that matters to it
        pass
    finally:
        run.module.functions[index] = original
    return original, run.result.functions[index]


def _weight(runs: float, mispredicts: float) -> float:
    """A select that would be mispredicted has as much at stake as a branch that is."""
    return runs + _MISPREDICT * mispredicts


def _sites(result: FunctionResult, profile: Profile, least: float) -> Iterator[Site]:
    assert result.profile_name and result.fingerprint
    function, hashed = result.profile_name, int(result.fingerprint, 16)

    def where(site: dict[str, Any]) -> str:
        body = profile.functions[function].get(hashed)
        found = (
            c.source for p, c in (body.conditions if body else {}).items() if p[0] == site["place"]
        )
        place = next((place for source in found for place in source if place.line), None)
        if not place:
            return f"{site['value']} in {function}"
        return f"{os.path.normpath(place.file)}:{place.line}"

    for site in result.sites:
        if site["count"] and site["place"] is not None and site["select_cost"] is not None:
            weight = _weight(site["count"], site["count"] * site["mispredict_rate"])
            if weight >= least:
                name = SiteName(function, hashed, site["place"])
                yield Site(
                    name, site["changed"], weight, f"{where(site)} {_OTHER_FORM[site['choice']]}"
                )


def _affordable(
    sites: Mapping[int, list[Site]], seconds: Mapping[int, float], deadline: float
) -> dict[int, list[Site]]:
    """Of each function, the hottest. Each costs one more form, and later modules need time too."""
    chosen: dict[int, list[Site]] = {index: [] for index in sites}
    left = (deadline - time.time()) * 0.75
    everything = ((site, index) for index, each in sites.items() for site in each)
    for site, index in sorted(everything, key=lambda each: -each[0].weight):
        if seconds[index] <= left and len(chosen[index]) < _MOST_CHOICES:
            chosen[index].append(site)
            left -= seconds[index]
    return chosen


def _variable(result: FunctionResult) -> str:
    digest = sha256(f"{result.profile_name} {result.fingerprint}".encode()).hexdigest()
    return VARIABLE_PREFIX + digest[:10]


def _can_be_forwarded(module: Module, function: Function) -> bool:
    signature = parse_header(function.header)
    return not (
        signature.is_variadic
        or "intr" in signature.convention
        or {"interrupt", "returns_twice"} & module.attributes(function).keys()
        or any(word in function.source for word in _TIED_TO_ITS_FRAME)
        or symbols.has_block_address(module, function)
    )


def _dispatch(module: Module, rivals: Mapping[int, list[Function]], variables: list[str]) -> None:
    """Make each function jump to one of its forms, as a constructor has picked."""
    if not rivals:
        return
    cutter, added, picking = Cutter(module, foreign=False, keeps_asm=True), [], []
    for (index, bodies), variable in zip(rivals.items(), variables, strict=True):
        original, pick = module.functions[index], f"@__eqsel.pick.{index}"
        result, parameters = (
            " ".join(result_words(original.header)),
            split_header(original.header)[1],
        )
        type = parse_header(original.header).result
        tail = "musttail" if "musttail " in original.source else "tail"
        numbers: dict[str, int] = {}  # equal forms are compiled once
        cases, calls = [], []
        for letter, body in (*zip(PICKS, bodies, strict=False), (ORIGINAL, original)):
            if (text := body.text()) not in numbers:
                number = numbers[text] = len(numbers)
                name = f"__eqsel.form.{index}.{number}"
                added.append(f"define internal {result} @{name}(")
                added.append(cutter.body(body, name).partition(f"@{name}(")[2])
                call, value = (
                    f"{tail} call {result} @{name}({parameters})",
                    f"%eqsel.{number}.value",
                )
                ending = (
                    f"{call}\n  ret void"
                    if type == "void"
                    else f"{value} = {call}\n  ret {type} {value}"
                )
                calls.append(f"eqsel.{number}:\n  {ending}\n")
            cases.append(f"i8 {ord(letter)}, label %eqsel.{numbers[text]}")
        module.functions[index] = Function(
            f"{original.header}\neqsel.entry:\n  %eqsel.pick = load i8, ptr {pick}\n"
            f"  switch i8 %eqsel.pick, label %eqsel.0 [ {' '.join(cases)} ]\n{''.join(calls)}}}\n"
        )
        added.append(
            f"{pick} = internal global i8 0\n"
            f'{pick}.name = private constant [{len(variable) + 1} x i8] c"{variable}\\00"\n'
        )
        picking.append(
            f"  %set.{index} = call ptr @getenv(ptr {pick}.name)\n"
            f"  %unset.{index} = icmp eq ptr %set.{index}, null\n"
            f"  %from.{index} = select i1 %unset.{index}, ptr {pick}, ptr %set.{index}\n"
            f"  %letter.{index} = load i8, ptr %from.{index}\n"
            f"  store i8 %letter.{index}, ptr {pick}\n"
        )
    if "getenv" not in symbols.declarations(module) | {each.name for each in module.functions}:
        added.append("declare ptr @getenv(ptr)\n")
    attributes = runtime_attributes(module)
    added.append(
        f"define internal void @__eqsel.pick() {attributes} {{\n{''.join(picking)}  ret void\n}}\n"
    )
    module.gaps[-1] += "".join(added)
    symbols.add_callback(module, "@llvm.global_ctors", 101, "@__eqsel.pick")
