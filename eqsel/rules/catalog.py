"""From `--rules` to a proved rule set."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from eqsel.errors import InputError, near_names
from eqsel.files import decode_text, read_bytes
from eqsel.paths import shipped_folder

if TYPE_CHECKING:
    from eqsel.rules.parser import RuleFile
    from eqsel.rules.pattern import Rule

SUFFIX = ".rules"
_PRELUDE = "prelude"
_ANALYSES = ("bounds", "guards")  # the sets whose `infer` rules answer a guard on values
_WITH_ANY_RULE = ("lane-by-lane", "narrowing")  # sources that carry the rules to more types


class Source(NamedTuple):
    set_name: str
    file: str
    text: str


@dataclass(frozen=True, eq=False)
class RuleSet:
    rules: tuple[Rule, ...]
    mechanisms: frozenset[str] = frozenset()
    digest: str = ""
    notes: tuple[str, ...] = field(default=())
    conversions: tuple[Rule, ...] = ()

    @property
    def every_rule(self) -> tuple[Rule, ...]:
        return self.rules + self.conversions

    def only(self, rules: Iterable[Rule]) -> RuleSet:
        return RuleSet(tuple(rules), self.mechanisms)


@cache
def shipped_sets() -> dict[str, Path]:
    files = sorted(shipped_folder().glob(f"*{SUFFIX}"))
    return {file.stem: file for file in files if file.stem != _PRELUDE}


def _read(path: Path) -> Source:
    return Source(path.stem, str(path), decode_text(read_bytes(path)))


def is_text(spec: str) -> bool:
    """Whether it is the statements themselves, and not the name of a set or a file."""
    return spec.lstrip("\ufeff \t\r\n").startswith(("(", ";")) and not os.path.exists(spec)


def _sources(specs: Sequence[str]) -> tuple[tuple[Source, ...], tuple[str, ...]]:
    """The files that `specs` name, and the names to leave out."""
    excluded = tuple(spec[1:] for spec in specs if spec.startswith("-"))
    paths: list[Path] = []
    texts: list[Source] = []
    for spec in [spec for spec in specs if not spec.startswith("-")] or ["default"]:
        if spec == "default":
            paths += shipped_sets().values()
        elif spec in shipped_sets():
            paths.append(shipped_sets()[spec])
        elif is_text(spec):
            texts.append(Source("rules", "<rules>", spec))
        elif os.path.exists(spec) or Path(spec).suffix or len(Path(spec).parts) > 1:
            paths.append(Path(spec))
        else:
            hint = near_names(spec, [*shipped_sets(), "default"])
            raise InputError(f"unknown rule set '{spec}'; {hint}")
    return (*map(_read, dict.fromkeys(paths)), *dict.fromkeys(texts)), excluded


def rule_files(specs: Sequence[str]) -> list[str]:
    return [source.file for source in (_prelude_source(), *_sources(specs)[0])]


def rules_digest(specs: Sequence[str]) -> str:
    """A hash of all that `specs` stand for, found without parsing them."""
    return _digest(*_sources(specs))


def _digest(sources: tuple[Source, ...], excluded: tuple[str, ...]) -> str:
    texts = [_prelude_source().text, *(f"{s.set_name}\0{s.text}" for s in sources), *excluded]
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()


@cache
def _prelude_source() -> Source:
    return _read(shipped_folder() / f"{_PRELUDE}{SUFFIX}")


@lru_cache(maxsize=64)
def parse_source(source: Source) -> RuleFile:
    from eqsel.rules.parser import parse_rules

    prelude = None if source == _prelude_source() else parse_source(_prelude_source())
    parsed = parse_rules(source.text, source.file, source.set_name, prelude)
    # The tests check the shipped files, which saves every run the time.
    if Path(source.file).parent != shipped_folder():
        from eqsel.rules.instances import type_assignments
        from eqsel.rules.types import infer_types

        for rule in parsed.rules:
            next(type_assignments(rule, infer_types(rule)))
    return parsed


def parse_text(text: str, file: str = "<rules>") -> RuleFile:
    """Parse and type-check the text of a rule file."""
    return parse_source(Source(Path(file).stem, file, text))


def read_rules(specs: Sequence[str]) -> RuleSet:
    """The rules that `specs` select, parsed but not yet proved."""
    return _select(*_sources(specs))


def _select(sources: tuple[Source, ...], excluded: tuple[str, ...]) -> RuleSet:
    files = [(source.set_name, parse_source(source)) for source in sources]
    names = {name for name, _ in files}
    names |= {rule.name for _, file in files for rule in file.rules + file.conversions}
    names |= {*_WITH_ANY_RULE, *(name for _, file in files for name in file.mechanisms)}
    for name in excluded:
        if name not in names and name not in shipped_sets():
            raise InputError(f"no rule or set '{name}' to leave out; {near_names(name, names)}")
    kept = [file for name, file in files if name not in excluded]
    _refuse_clashing_views(kept)
    rules = tuple(rule for file in kept for rule in file.rules if rule.name not in excluded)
    mechanisms = frozenset(name for file in kept for name in file.mechanisms)
    mechanisms = mechanisms.union(_WITH_ANY_RULE if rules or mechanisms else ()) - set(excluded)
    conversions = [rule for file in kept for rule in file.conversions if rule.name not in excluded]
    return RuleSet(rules, mechanisms, _digest(sources, excluded), (), tuple(conversions))


def _refuse_clashing_views(files: Sequence[RuleFile]) -> None:
    """The graph knows a view by its name alone."""
    meanings: dict[str, str] = {}
    for file in files:
        for name, view in file.definitions.items():
            if view.is_view and meanings.setdefault(name, view.text) != view.text:
                raise view.body.place.error(f"another file gives the view '{name}' another meaning")


def with_analyses(selected: RuleSet, excluded: Sequence[str] = ()) -> RuleSet:
    """A guard on values would seldom hold without them."""
    from eqsel.rules.pattern import is_on_values

    if not any(is_on_values(guard) for rule in selected.rules for guard in rule.guards):
        return selected
    known = {rule.digest for rule in selected.rules}
    added = [
        rule
        for rule in read_rules(_ANALYSES).rules
        if rule.infers and rule.digest not in known and not {rule.name, rule.set_name} & {*excluded}
    ]
    return replace(selected, rules=(*selected.rules, *added))


def load_rules(specs: Sequence[str]) -> RuleSet:
    """The rules that `specs` select. Raises WrongRuleError if one has a counterexample."""
    return _load(*_sources(specs))


@lru_cache(maxsize=8)
def _load(sources: tuple[Source, ...], excluded: tuple[str, ...]) -> RuleSet:
    from eqsel.rules.spelling import doubts
    from eqsel.rules.verdicts import classify

    selected = with_analyses(_select(sources, excluded), excluded)
    classify(selected.every_rule)
    unproved = dict.fromkeys(rule.name for rule in selected.every_rule if rule.kind == "unproved")
    notes = [f"rule '{name}' is not proved; each of its results still is" for name in unproved]
    own = (rule for rule in selected.every_rule if Path(rule.place.file).parent != shipped_folder())
    notes += dict.fromkeys(f"rule '{rule.name}': {doubt}" for rule in own for doubt in doubts(rule))
    return replace(selected, notes=tuple(notes))
