"""Do one job in this process. It may crash, so the callers are workers."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from functools import cache, partial

from eqsel.batch.cache import SliceStore
from eqsel.batch.jobs import Job, Outcome
from eqsel.batch.settings import check_options
from eqsel.errors import InputError
from eqsel.ir.text.dialects import LLVM_MAJOR, from_dialect, to_dialect
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import normalize, parse
from eqsel.pipeline.recovery import without_culprits
from eqsel.rewrite.results import ModuleResult

_check_once = cache(check_options)


class BrokenOutputError(Exception):
    """eqsel made a module that LLVM rejects, which is never the input's fault."""


def run_job(job: Job) -> Outcome:
    try:
        if job.action != "copy":
            _check_once(job.options)
    except InputError as error:
        return Outcome("error", error=error, fatal=True)
    try:
        if job.dialect:
            original = from_dialect(job.source.decode(errors="replace"), job.dialect)
            if job.dialect > LLVM_MAJOR:
                parse(original, job.name)
        else:
            original = normalize(job.source, job.name)
        if job.study:
            return _study(original, job)
        text, result = _transform(original, job)
        output = _encode(text, job)
    except InputError as error:
        error.args = (error.cause, error.file or job.name, error.line, error.column)
        return Outcome("error", error=type(error)(*error.args))
    return Outcome("unchanged" if text == original else "changed", output, result)


def _study(original: str, job: Job) -> Outcome:
    from eqsel.pipeline.run import Run

    assert job.study
    store = SliceStore(job.options) if job.caches_slices else None
    run = Run(Module(original, job.name, job.clang), job.options, store)
    return Outcome("unchanged", pickle.dumps(job.study(run)), run.result)


def _transform(original: str, job: Job) -> tuple[str, ModuleResult]:
    if job.action == "copy":
        return original, ModuleResult()
    if job.action == "instrument":
        from eqsel.profile.instrument import instrument_module

        instrument_module(module := Module(original, job.name))
        text = module.text()
        # A compiler verifies what it is given.
        return (to_dialect(text, job.dialect) if job.dialect else _verified(text)), ModuleResult()
    if os.environ.get("EQSEL_DEBUG"):
        return _optimize(original, job, {})
    return without_culprits(
        partial(_optimize, original, job), lambda: [f.name for f in Module(original).functions]
    )


def _optimize(original: str, job: Job, failing: Mapping[str, str]) -> tuple[str, ModuleResult]:
    from eqsel.pipeline.driver import optimize_module

    module = Module(original, job.name, job.clang)
    store = SliceStore(job.options) if job.caches_slices else None
    result = optimize_module(module, job.options, job.print_loops, store, failing)
    if not any(function.changed for function in result.functions):
        return original, result
    if not job.dialect:
        return _verified(module.text()), result
    # Printing it again would renumber its metadata, by which the plugin knows the compiler's own.
    _verified(text := to_dialect(module.text(), job.dialect))
    return text, result


def _verified(text: str) -> str:
    try:
        return normalize(text)
    except InputError as error:
        raise BrokenOutputError(error.cause) from None


def _encode(text: str, job: Job) -> bytes:
    if job.emit == "ll":
        return text.encode()
    if job.emit == "bc":
        return bytes(parse(text, job.name).as_bitcode())

    from eqsel.backend.emit import emit

    return emit(text, job.emit, job.options.cpu, job.options.codegen_level)
