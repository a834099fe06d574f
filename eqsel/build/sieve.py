"""Tell at a glance that a module has nothing to gain, so that no worker is started for it."""

from __future__ import annotations

import json
from dataclasses import replace

from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Job, Outcome
from eqsel.ir.text.glance import instruction_count, may_have_choices
from eqsel.ir.text.module import Module
from eqsel.options import Options
from eqsel.profile.identity import profile_name


def is_idle(job: Job, cache: Cache | None) -> bool:
    """Whether each function hardly ran in training or, with no profile, is one plain operation."""
    options = job.options
    if job.action != "recompile" or options != Options(
        codegen_level=options.codegen_level, profile=options.profile
    ):
        return False  # other settings are checked, and may be given work, by the worker
    module = Module(job.source.decode(errors="replace"))
    if options.profile:
        names = {profile_name(module, function) for function in module.functions}
        return names <= _unused(job, options.profile, cache)
    return not any(instruction_count(f) > 2 or may_have_choices(f) for f in module.functions)


def _unused(job: Job, profile: str, cache: Cache | None) -> set[str]:
    """Reading a profile takes as long as a compile, so a build does it once."""
    key = cache.key(replace(job, source=b""), b"unused functions") if cache else ""
    if cache and (stored := cache.get(key)):
        return set(json.loads(stored.output))
    from eqsel.profile.reader import read_profile

    names = read_profile(profile).unused_functions()
    if cache:
        cache.put(key, Outcome("unchanged", json.dumps(sorted(names)).encode()))
    return names
