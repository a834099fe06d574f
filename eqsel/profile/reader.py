"""Read a profile of either version, and find a function's counts in it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from eqsel.errors import InputError
from eqsel.files import display_name, read_bytes
from eqsel.ir.text.locations import Location
from eqsel.ir.text.module import Function, Module
from eqsel.profile.counts import Condition, FunctionCounts, Outcomes, Place, Shape, Tested
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.lines import CONDITION_KINDS, MARK, VERSION, check_value
from eqsel.profile.version1 import spread

_HEADER = re.compile(r"eqsel-profile ([0-9]{1,9})")
_LINE = re.compile(r"([a-z-]+)((?: [0-9]{1,20})*) ([0-9a-f]{8}) (\{[ -~]*\})")
_VERSION_1_LINE = re.compile(
    r"site ([0-9a-f]{16}) ([0-9]{1,10})\.([0-2]) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20})"
    r" ([0-9a-f]{8}) ([ -~]+)"
)


class _DamageError(Exception):
    """What is wrong with a line."""


class Line(NamedTuple):
    kind: str
    numbers: list[int]
    about: dict[str, Any]


@dataclass
class Measured:
    """All runs of one body of a function."""

    entries: int | None = None
    work: int = 0  # from its entry to its first jump, as in `Shape`
    conditions: dict[Place, Condition] = field(default_factory=dict)
    forced: dict[int, bool] = field(default_factory=dict)  # as in `FunctionCounts`
    loads: dict[int, tuple[int, int]] = field(default_factory=dict)  # runs and cache misses
    moved: dict[int, int] = field(default_factory=dict)  # as in `FunctionCounts`
    is_plain: bool = False  # as in `FunctionCounts`
    marks: str = ""  # as its `outline` line has them


@dataclass
class Profile:
    name: str  # for messages
    # By function, then by the fingerprint of its body.
    functions: dict[str, dict[int, Measured]] = field(default_factory=dict)
    uninstrumented: set[str] = field(default_factory=set)  # objects linked in with no probes
    # Since the last verdict of `tune`: for each run of each module, whether each function ran.
    sections: list[dict[tuple[str, int], bool]] = field(default_factory=list)

    def counts_of(self, module: Module, function: Function) -> FunctionCounts | None:
        """None if the function was not instrumented as it is now. One that never ran is empty."""
        bodies = self.functions.get(profile_name(module, function))
        measured = bodies.get(fingerprint(function)) if bodies else None
        if not measured:
            return None
        at = {place: each.outcomes for place, each in measured.conditions.items()}
        complete = measured.entries is not None
        found = at if complete else spread(function, at)
        misses = {
            index: min(1, missed / runs) for index, (runs, missed) in measured.loads.items() if runs
        }
        return FunctionCounts(
            measured.entries,
            dict(found.items()),
            complete,
            measured.forced,
            misses,
            measured.is_plain,
            measured.moved,
        )

    def is_stale(self, module: Module, function: Function) -> bool:
        """Whether the function has changed since it was instrumented."""
        bodies = self.functions.get(profile_name(module, function))
        return bodies is not None and fingerprint(function) not in bodies

    @cached_property
    def names_every_function(self) -> bool:
        """Version 1 has nothing of a function in which no watched condition ran."""
        bodies = [each for bodies in self.functions.values() for each in bodies.values()]
        return bool(bodies) and all(each.entries is not None for each in bodies)

    def bodies(self) -> Iterator[tuple[str, int, Measured]]:
        """With the name and the fingerprint of each."""
        for name, bodies in self.functions.items():
            yield from ((name, hashed, measured) for hashed, measured in bodies.items())

    def conditions(self) -> Iterator[Condition]:
        for _, _, measured in self.bodies():
            yield from measured.conditions.values()

    @cached_property
    def total_branches(self) -> int:
        return sum(sum(each.counts) for each in self._jumps())

    def _jumps(self) -> Iterator[Outcomes]:
        """Version 1 does not tell branches from selects, so there both count."""
        for each in self.conditions():
            if each.is_jump or (each.kind == "site" and not each.place.part):
                yield each.outcomes


def read_profile(path: str | Path) -> Profile:
    return parse_profile(read_bytes(path), display_name(path))


@lru_cache(maxsize=1)  # a worker is given the same one with every module
def parse_profile(data: bytes, name: str = "<profile>") -> Profile:
    """Add up all the runs in a file. Any damage rejects the whole of it."""
    profile = Profile(name)
    for number, line in lines_of(data, name):
        try:
            if line:
                _take_fields(*line, profile)
            else:
                profile.sections.append({})
        except _DamageError as error:
            raise InputError(_damaged(str(error)), name, number) from None
        except (ValueError, TypeError, KeyError, OverflowError):
            cause = f"this is not what a `{line and line.kind}` line holds"
            raise InputError(_damaged(cause), name, number) from None
    return profile


def lines_of(data: bytes, name: str) -> Iterator[tuple[int, Line | None]]:
    """Each with its number, once it has passed its check. A header is None."""
    text = data.decode("latin-1").replace("\r\n", "\n").removeprefix("\xef\xbb\xbf")
    *lines, unfinished = text.split("\n")
    if not lines or not _HEADER.fullmatch(lines[0]):
        cause = "not a profile written by an instrumented program" if data else "empty profile"
        raise InputError(cause, name, 1)
    for number, line in enumerate(lines, 1):
        header = _HEADER.fullmatch(line)
        if header and not 1 <= int(header[1]) <= VERSION:
            cause = f"profile version {header[1]}; this eqsel reads versions 1 to {VERSION}"
            raise InputError(cause, name, number)
        try:
            yield number, None if header else _split(line)
        except _DamageError as error:
            raise InputError(_damaged(str(error)), name, number) from None
    if unfinished:
        raise InputError(_damaged("the last line is cut short"), name, len(lines) + 1)


def _damaged(cause: str) -> str:
    return f"damaged profile: {cause}; delete the file and run the instrumented program again"


def _split(line: str) -> Line:
    if match := _VERSION_1_LINE.fullmatch(line):
        instruction, part, *numbers = map(int, match.groups()[1:6])
        _check(f"{match[1]} {instruction}.{part} {match[8]}", numbers, match[7])
        about = {"function": match[8], "fingerprint": match[1], "place": [instruction, part]}
        return Line("site", numbers, about)
    if not (match := _LINE.fullmatch(line)):
        raise _DamageError("this line is neither a header nor a record")
    kind, numbers = match[1], [int(word) for word in match[2].split()]
    _check(f"{kind} {match[4]}", numbers, match[3])
    try:
        return Line(kind, numbers, json.loads(match[4]))
    except (ValueError, RecursionError):
        raise _DamageError(f"this is not what a `{kind}` line holds") from None


def _check(text: str, numbers: list[int], written: str) -> None:
    if check_value(text, numbers) != int(written, 16):
        raise _DamageError("the line does not match its check value")


def _take_fields(kind: str, numbers: list[int], about: dict[str, Any], profile: Profile) -> None:
    """Other kinds are passed over, so that later releases can add some."""
    if kind == "function":
        (entries,) = numbers
        measured = _measured(profile, *_subject(about))
        measured.entries = (measured.entries or 0) + entries
        measured.work = int(about.get("work", measured.work))
        profile.sections[-1][_subject(about)] = entries > 0
    elif kind == "outline":
        measured, marks = _measured(profile, *_subject(about)), str(about["marks"])
        if marks != measured.marks and not all(map(MARK.fullmatch, marks.split())):
            raise ValueError(marks)
        measured.marks = max(measured.marks, marks, key=lambda each: (len(each), each))
    elif kind == "site":
        _add(profile, _version_1_condition(numbers, about))
    elif kind == "choice":
        (converts,), (instruction, _) = numbers, about["place"]
        _measured(profile, *_subject(about)).forced[int(instruction)] = bool(converts)
        profile.sections[:] = [{}]
    elif kind == "plain":
        for function in [_subject(about)] if about else _last_program(profile.sections):
            _measured(profile, *function).is_plain = True
        profile.sections[:] = [{}]
    elif kind == "uninstrumented":
        profile.uninstrumented.add(str(about["module"]))
    elif kind == "load":
        (runs, missed), (index,) = numbers, map(int, about["place"])
        loads = _measured(profile, *_subject(about)).loads
        earlier = loads.get(index, (0, 0))
        loads[index] = earlier[0] + runs, earlier[1] + missed
    elif kind == "moved":
        (gained, lost), (index,) = numbers, map(int, about["place"])
        moved = _measured(profile, *_subject(about)).moved
        moved[index] = moved.get(index, 0) + gained - lost
    elif kind in CONDITION_KINDS:
        if kind != "switch" and len(numbers) != 6:
            raise ValueError(numbers)
        source = tuple(
            Location(str(file), int(line), int(column), str(function))
            for file, line, column, function in about["source"]
        )
        name, hashed = _subject(about)
        place = Place(*map(int, about["place"]))
        shape = _shape(*about["shape"]) if "shape" in about else None
        _add(profile, Condition(name, hashed, place, kind, source, extrapolated(numbers), shape))


def _shape(arms: int, tested: int, work: list[int]) -> Shape:
    return Shape(int(arms), Tested(tested), tuple(map(int, work)))


def _subject(about: dict[str, Any]) -> tuple[str, int]:
    return str(about["function"]), int(about["fingerprint"], 16)


def _last_program(sections: list[dict[tuple[str, int], bool]]) -> Iterator[tuple[str, int]]:
    """The functions that a verdict with no subject is about. Other programs' counts may stand
    before theirs, so it goes back only as far as one program can: to a second `main`."""
    own: set[frozenset[tuple[str, int]]] = set()
    has_main = is_whole = False
    for section in reversed(sections):
        module, is_main = frozenset(section), any(name == "main" for name, _ in section)
        is_whole |= module in own  # an earlier run of it has begun
        if module not in own and (is_whole or (is_main and has_main)):
            return
        own.add(module)
        has_main |= is_main
        yield from (function for function, ran in section.items() if ran)


def extrapolated(numbers: list[int]) -> Outcomes:
    """An outcome that was never simulated is taken to be predicted only if it is the usual one."""
    counts = numbers[::3]
    usual = counts.index(max(counts))
    mispredicts = (
        round(count * wrong / (right + wrong)) if right + wrong else count * (outcome != usual)
        for outcome, (count, right, wrong) in enumerate(
            zip(counts, numbers[1::3], numbers[2::3], strict=True)
        )
    )
    return Outcomes(tuple(counts), tuple(mispredicts))


def _version_1_condition(numbers: list[int], about: dict[str, Any]) -> Condition:
    runs, true, wrong = numbers
    if not runs or max(true, wrong) > runs:
        raise _DamageError("the counts are impossible")
    # A predictor errs on the rarer outcome: share in inverse proportion, as far as each has room.
    false = runs - true
    when_true = max(min(wrong * false // runs, true), wrong - false)
    outcomes = Outcomes((true, false), (when_true, wrong - when_true))
    return Condition(*_subject(about), Place(*about["place"]), "site", (), outcomes)


def _measured(profile: Profile, function: str, hashed: int) -> Measured:
    return profile.functions.setdefault(function, {}).setdefault(hashed, Measured())


def _add(profile: Profile, new: Condition) -> None:
    conditions = _measured(profile, new.function, new.fingerprint).conditions
    if old := conditions.get(new.place):
        if len(old.outcomes.counts) != len(new.outcomes.counts):
            raise _DamageError("an earlier line gives this condition other outcomes")
        fuller = max(old, new, key=lambda each: (each.kind != "site", len(each.source)))
        new = replace(fuller, outcomes=old.outcomes + new.outcomes)
    conditions[new.place] = new
