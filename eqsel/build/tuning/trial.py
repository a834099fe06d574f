"""The trial build: each hot function in several forms, of which a variable picks one at start-up.

A function with N choices gets N more forms than the model's. Each has about half of the choices
the other way, as in the rows of a Hadamard matrix, so that every run tells something of them all.
These forms leave the arithmetic as it is, which would take most of the time to make.
"""

from __future__ import annotations

import json
import os
import re
import string
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsel.batch.jobs import Executor, Job, Outcome
from eqsel.batch.studies import answer_in
from eqsel.files import replace_file
from eqsel.ir.text import symbols
from eqsel.ir.text.dialects import calls_newer_intrinsic, from_dialect, to_dialect
from eqsel.ir.text.excerpt import Cutter
from eqsel.ir.text.headers import parse_header, result_words
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.structure import split_header
from eqsel.profile.choices import SiteName
from eqsel.profile.instrument import runtime_attributes
from eqsel.profile.reader import Profile, read_profile

if TYPE_CHECKING:
    from eqsel.pipeline.run import Run

VARIABLE_PREFIX = "EQSEL_FORM_"
# The values of a variable: the forms in turn, the model's whole work, and the compiler's own.
PICKS, MODEL, ORIGINAL = string.ascii_letters, "+", "-"
_DEADLINE = "deadline"
_MOST_CHOICES = 31  # in one function
_SHARE_OF_A_MODULE = 0.75  # of the time that is left, since later modules need some too
_REFERENCE = re.compile(r'"[^"]*"|[!#]\d+')
_MISPREDICT = 20  # roughly its cost, in runs of a predicted condition
# Of all conditions' weight. Timing could not tell the effect of a lesser one.
_LEAST_SHARE = 0.005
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


def make_trial(template: Job, executor: Executor, workers: int, deadline: float) -> Trial:
    """`template` holds the module and the profile. Each form is a job of its own."""
    assert template.dialect and template.options.profile
    module = Module(from_dialect(template.source.decode(), template.dialect))
    profile = read_profile(template.options.profile)
    total = sum(
        _weight(sum(each.outcomes.counts), sum(each.outcomes.mispredicts))
        for each in profile.conditions()
        if not each.place.part
    )
    made: dict[int, dict[str, _Made]] = {index: {} for index in range(len(module.functions))}

    def start(index: int, pick: str, **how: Any) -> None:
        def receive(outcome: Outcome) -> None:
            # A failure costs this form. The final build reports one that matters to it.
            form = None if outcome.error else answer_in(outcome)
            if form and not calls_newer_intrinsic(form.text, template.dialect or 0):
                made[index][pick] = form

        study = partial(_make_form, index, **how)
        executor.submit(replace(template, action="study", study=study), receive)

    for index in made:
        start(index, MODEL)
    executor.finish()
    models = {index: forms[MODEL] for index, forms in made.items() if forms}
    sites = {i: list(_sites(form, profile, _LEAST_SHARE * total)) for i, form in models.items()}
    varied = [index for index, form in models.items() if form.is_changed or sites[index]]
    varied = [index for index in varied if _can_be_forwarded(module, module.functions[index])]
    seconds = (deadline - time.time()) * workers
    tried = _affordable({index: sites[index] for index in varied}, models, seconds)
    for index, own in tried.items():
        made[index][PICKS[0]] = models[index]._replace(text=models[index].after_regions)
        for row in range(1, len(own) + 1):
            flipped = {own[number].name.instruction for number in flipped_in(row, len(own))}
            chosen = models[index].converted
            if time.time() < deadline:
                forced = {place: place not in chosen for place in sorted(flipped)}
                start(index, PICKS[row], forced=forced, only=sorted(chosen ^ flipped))
    executor.finish()

    forms, rivals, adopt = [], {}, _Adopter(module)
    for index in varied:
        own, model = tried[index], models[index]
        rows = [made[index][pick] for pick in PICKS[: len(own) + 1] if pick in made[index]]
        own, rows = (own, rows) if len(rows) > len(own) else ([], [model])
        flips = [
            [n for n, s in enumerate(own) if (s.name.instruction in row.converted) != s.is_changed]
            for row in rows
        ]
        forms.append(
            Forms(_variable(model), own, flips, len(sites[index]) - len(own), model.seconds)
        )
        picked = {MODEL: model, **dict(zip(PICKS, rows, strict=False))}
        rivals[index] = {pick: adopt(form) for pick, form in picked.items()}
    changed = [index for index, form in models.items() if form.is_changed or index in rivals]
    for index in set(changed) - rivals.keys():
        module.functions[index] = adopt(models[index])
    _dispatch(module, rivals, [each.variable for each in forms])
    return Trial(to_dialect(module.text(), template.dialect), changed, forms)


def flipped_in(row: int, sites: int) -> list[int]:
    """Counted from 1, a site is the other way in the rows that share an odd number of its bits."""
    return [index for index in range(sites) if (row & (index + 1)).bit_count() % 2]


class _Made(NamedTuple):
    """One form of a function."""

    text: str
    support: str  # the metadata and attribute groups that it added to the module
    is_changed: bool
    name: str  # as the profile has it
    fingerprint: int
    sites: list[dict[str, Any]]  # as a report has them
    seconds: float
    region_seconds: float
    after_regions: str  # its text before the arithmetic was rewritten

    @property
    def converted(self) -> set[int]:
        return {s["place"] for s in self.sites if s["changed"] and s["place"] is not None}


def _make_form(
    index: int, run: Run, forced: Mapping[int, bool] = {}, only: Sequence[int] | None = None
) -> _Made | None:
    """The model's whole work on a function, or else the conversion of `only` these sites."""
    from eqsel.pipeline.driver import PASSES

    module, result, known = run.module, run.result.functions[index], len(run.module.gaps[-1])
    for other in run.result.functions:
        other.skipped = other.skipped or "not now" * (other is not result)
    PASSES["profile"](run)
    if index not in run.counts or not (result.profile_name and result.fingerprint):
        return None
    run.counts[index] = replace(run.counts[index], forced=forced, only=only)
    start, times, texts = time.monotonic(), [], []
    for name in [*PASSES][1:] if only is None else ["regions"]:
        PASSES[name](run)
        times.append(time.monotonic() - start)
        texts.append(module.functions[index].text())
    name, hashed, added = result.profile_name, int(result.fingerprint, 16), module.gaps[-1][known:]
    return _Made(
        texts[-1], added, result.changed, name, hashed, result.sites, times[-1], times[0], texts[0]
    )


class _Adopter:
    """Gives a form's metadata and attribute groups numbers that no other form has."""

    def __init__(self, module: Module) -> None:
        self._module = module
        taken = (int(name[1:]) for name in (*module.metadata, *module.attribute_groups))
        self._numbers = count(max(taken, default=0) + 1)
        self._known: dict[tuple[str, str], Function] = {}

    def __call__(self, form: _Made) -> Function:
        if (key := (form.text, form.support)) not in self._known:
            own = re.findall(r"^(?:attributes )?([!#]\d+) = ", form.support, re.M)
            names = {name: f"{name[0]}{next(self._numbers)}" for name in own}
            text, support = (_REFERENCE.sub(lambda m: names.get(m[0], m[0]), part) for part in key)
            self._module.gaps[-1] += support
            self._known[key] = Function(text)
        return self._known[key]


def _weight(runs: float, mispredicts: float) -> float:
    """A select that would be mispredicted has as much at stake as a branch that is."""
    return runs + _MISPREDICT * mispredicts


def _sites(form: _Made, profile: Profile, least: float) -> Iterator[Site]:
    function, hashed = form.name, form.fingerprint

    def where(site: dict[str, Any]) -> str:
        body = profile.functions[function].get(hashed)
        found = (
            c.source for p, c in (body.conditions if body else {}).items() if p[0] == site["place"]
        )
        place = next((place for source in found for place in source if place.line), None)
        if not place:
            return f"{site['value']} in {function}"
        return f"{os.path.normpath(place.file)}:{place.line}"

    for site in form.sites:
        if site["count"] and site["place"] is not None and site["select_cost"] is not None:
            weight = _weight(site["count"], site["count"] * site["mispredict_rate"])
            if weight >= least:
                name = SiteName(function, hashed, site["place"])
                yield Site(
                    name, site["changed"], weight, f"{where(site)} {_OTHER_FORM[site['choice']]}"
                )


def _affordable(
    sites: Mapping[int, list[Site]], models: Mapping[int, _Made], seconds: float
) -> dict[int, list[Site]]:
    """Of each function, the hottest. Each costs one more form."""
    chosen: dict[int, list[Site]] = {index: [] for index in sites}
    everything = ((site, index) for index, each in sites.items() for site in each)
    for site, index in sorted(everything, key=lambda each: -each[0].weight):
        cost = models[index].region_seconds / _SHARE_OF_A_MODULE
        if cost <= seconds and len(chosen[index]) < _MOST_CHOICES:
            chosen[index].append(site)
            seconds -= cost
    return chosen


def _variable(form: _Made) -> str:
    return VARIABLE_PREFIX + sha256(f"{form.name} {form.fingerprint}".encode()).hexdigest()[:10]


def _can_be_forwarded(module: Module, function: Function) -> bool:
    signature = parse_header(function.header)
    return not (
        signature.is_variadic
        or "intr" in signature.convention
        or {"interrupt", "returns_twice"} & module.attributes(function).keys()
        or any(word in function.source for word in _TIED_TO_ITS_FRAME)
        or symbols.has_block_address(module, function)
    )


def _dispatch(
    module: Module, rivals: Mapping[int, Mapping[str, Function]], variables: list[str]
) -> None:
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
        for letter, body in {**bodies, ORIGINAL: original}.items():  # the first is the default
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
