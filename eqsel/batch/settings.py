"""What `Options` refers to outside itself: rule files, a CPU model, a profile, this machine."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from eqsel.batch.jobs import Job
from eqsel.files import read_bytes
from eqsel.options import Options
from eqsel.rules.catalog import load_rules, rule_files, rules_digest, shipped_sets

_CHOICE = re.compile(rb'(choice [0-9a-f ]+\{"function":"(?:[^":]*:)?([\w$]+)",.*\n)')


def check_options(options: Options) -> None:
    """Raise InputError for a bad setting, even one that no module would ever reach."""
    if options.rules != Options.rules:
        load_rules(options.rules)
    if options.cpu is not None:
        from eqsel.targets.select import load_model

        load_model(options.cpu)
    if options.profile is not None:
        from eqsel.profile.reader import read_profile

        read_profile(options.profile)


def files_read(options: Options, *other_cpus: str) -> Iterator[tuple[str, str]]:
    """What kind of file, and its path, for each that a run with these options reads."""
    if options.profile:
        yield "the profile", options.profile
    yield from (("a rule file", file) for file in rule_files(options.rules))
    for cpu in filter(None, (options.cpu, *other_cpus)):
        from eqsel.targets.select import model_files

        yield from (("a CPU model", str(file)) for file in model_files(cpu))


def named_files(options: Options) -> dict[str, bytes]:
    """The content that each name stands for, where that depends on this machine."""
    rules = [spec for spec in options.rules if spec != "default" and spec not in shipped_sets()]
    names = [*rules, options.profile]
    files = {name: read_bytes(name) for name in names if name and os.path.isfile(name)}
    if options.cpu and (options.cpu == "native" or os.path.isfile(options.cpu)):
        from eqsel.targets.files import format_model
        from eqsel.targets.select import load_model

        # Written out whole, because one model file may extend another.
        if not (model := load_model(options.cpu)).is_canonical:
            files[options.cpu] = format_model(model).encode()
    return files


def relocated(options: Options, places: Mapping[str, str]) -> Options:
    """The same options, for copies of the `named_files`."""
    return replace(
        options,
        rules=tuple(places.get(spec, spec) for spec in options.rules),
        cpu=places.get(options.cpu or "", options.cpu),
        profile=places.get(options.profile or "", options.profile),
    )


class Digest(NamedTuple):
    """Equal for two runs only if their options, and all that those stand for, are equal."""

    general: str
    choices: list[tuple[bytes, bytes]]  # a profile's tuned choices: each line, and its symbol

    def for_job(self, job: Job) -> tuple[str, list[bytes]]:
        """A choice matters only to modules that name its function, so that each trial of
        `eqsel tune` optimizes just those again. Only a compiler's IR is sure to spell names so."""
        is_searchable = job.dialect and job.source
        lines = [line for line, name in self.choices if not is_searchable or name in job.source]
        return self.general, lines


def settings_digest(options: Options) -> Digest:
    return _digest(options, rules_digest(options.rules), tuple(named_files(options).items()))


@lru_cache(maxsize=2)
def _digest(options: Options, rules: str, named: tuple[tuple[str, bytes], ...]) -> Digest:
    files, choices = dict(named), []
    if options.profile and b"\nchoice " in files.get(options.profile, b""):
        choices = _CHOICE.findall(files[options.profile])
        files[options.profile] = _CHOICE.sub(b"", files[options.profile])
    hashes = {name: hashlib.sha256(content).digest() for name, content in files.items()}
    return Digest(hashlib.sha256(repr((options, rules, hashes)).encode()).hexdigest(), choices)
