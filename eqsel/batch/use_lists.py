"""Keep the compiler's own code for each function that eqsel does not really improve.

LLVM's back end is steered by the order of each value's uses, which printing a module loses. clang
can write that order down, and a function that gets its directives back compiles exactly as it would
have. A rewritten function cannot get them back, so it has to beat that code, not just its input.
"""

from __future__ import annotations

from eqsel.batch.jobs import Job
from eqsel.ir.text.dialects import calls_newer_intrinsic
from eqsel.ir.text.module import Function, Module
from eqsel.options import Options
from eqsel.rewrite.results import FunctionResult, ModuleResult
from eqsel.rewrite.work import objective_of


def keep_compilers_own(edited: Module, original: Module, job: Job, result: ModuleResult) -> str:
    """The text to compile. `result` is corrected for each function that is put back."""
    written = Module(job.source.decode(errors="replace")).functions
    own = [
        plain.with_use_lists_of(theirs)
        for plain, theirs in zip(original.functions, written, strict=True)
    ]
    for index, record in enumerate(result.functions):
        if record.changed and not (
            _is_readable(edited.functions[index], job.dialect)
            and _wins(edited, own[index], index, record, job.options)
        ):
            result.functions[index] = record = as_unchanged(record)
        if not record.changed:
            edited.functions[index] = own[index]
    return edited.text()


def as_unchanged(record: FunctionResult) -> FunctionResult:
    return FunctionResult(
        record.name,
        record.cpu,
        slices=record.slices,
        unproved=record.unproved,
        no_gain=record.no_gain + max(len(record.rewrites), 1),
        sites=record.sites,
        profile_name=record.profile_name,
        fingerprint=record.fingerprint,
    )


def _is_readable(function: Function, dialect: int | None) -> bool:
    return dialect is None or not calls_newer_intrinsic(function.text(), dialect)


def _wins(
    module: Module, own: Function, index: int, record: FunctionResult, options: Options
) -> bool:
    """Also puts the two real instruction counts in `record`."""
    # A branch is longer than a select on purpose, and has been confirmed in the assembly.
    if not options.backend_check or any(site["changed"] for site in record.sites):
        return True

    from eqsel.backend.judge import judge
    from eqsel.backend.measure import measure_variants
    from eqsel.rewrite.constant_time import gain_in_code
    from eqsel.targets.select import model_for

    model, _ = model_for(options.cpu, module.triple, module.attributes(own))
    before, after = measure_variants(module, [own, module.functions[index]], model)
    if before is None or after is None:
        return False
    record.machine_before, record.machine_after = before.instructions, after.instructions
    verdict = judge(before, after, objective_of(module, own, options)).outcome
    return verdict == "better" and not gain_in_code(before, after)
