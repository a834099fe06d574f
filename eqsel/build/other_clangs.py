"""eqsel measures with LLVM 22's back end. Another clang's has to confirm each change itself."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from eqsel.backend.judge import judge
from eqsel.backend.measure import Measurement
from eqsel.batch.jobs import Job, Outcome
from eqsel.batch.use_lists import as_unchanged
from eqsel.ir.text.dialects import without_use_lists
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.structure import unquoted
from eqsel.rewrite.constant_time import gain_in_code
from eqsel.rewrite.results import FunctionResult
from eqsel.rewrite.work import objective_of
from eqsel.targets.select import model_for

# Where a function's code ends, on ELF and on Mach-O.
_END = re.compile(r"\n\.?Lfunc_end|\n\t\.cfi_endproc")


def confirmed(job: Job, outcome: Outcome, assemble: Callable[[bytes], bytes]) -> Outcome:
    """The outcome, less the functions that do not gain in the assembly that `assemble` gives."""
    texts = job.source, outcome.output
    old, new = (Module(text.decode(errors="replace")) for text in texts)
    listings = [assemble(text).decode(errors="replace") for text in texts]
    records = list(outcome.result.functions)
    for index, record in enumerate(records):
        if not record.changed:
            continue
        own = old.functions[index]
        model, _ = model_for(job.options.cpu, old.triple, old.attributes(own))
        before, after = (
            Measurement(_code_of(own, listing), model, Function(without_use_lists(each.source)))
            for listing, each in zip(listings, (own, new.functions[index]), strict=True)
        )
        if _holds(record, before, after, objective_of(old, own, job.options)):
            counts = before.instructions, after.instructions
            records[index] = replace(record, machine_before=counts[0], machine_after=counts[1])
        else:
            note = f"the back end of clang {job.dialect} does not confirm the change"
            sites = [
                {**site, "changed": False, "held": False, "note": note} if site["changed"] else site
                for site in record.sites
            ]
            # Only the orders of locals still hold, once other functions have changed.
            new.functions[index] = Function(without_use_lists(own.source)).with_use_lists_of(own)
            records[index] = as_unchanged(replace(record, sites=sites))
    status = outcome.status if any(record.changed for record in records) else "unchanged"
    return Outcome(status, new.text().encode(), replace(outcome.result, functions=records))


def _code_of(function: Function, listing: str) -> str:
    name = re.escape(unquoted(function.name).lstrip("\1"))
    label = re.search(rf'^"?{name}"?:', listing, re.M) or re.search(rf"^_{name}:", listing, re.M)
    end = label and _END.search(listing, label.end())
    return listing[label.end() : end.start()] if label and end else ""


def _holds(record: FunctionResult, before: Measurement, after: Measurement, objective: str) -> bool:
    """Choices that pull both ways cannot be told apart by counting jumps, so they do not hold."""
    if not (before.instructions and after.instructions):
        return False
    changed = [site for site in record.sites if site["changed"]]
    leaders = [site for site in changed if site["within"] is None] or changed
    to_branch = {site["choice"] in ("branch", "split") for site in leaders}
    if not to_branch:
        return judge(before, after, objective).outcome == "better" and not gain_in_code(
            before, after
        )
    gained = after.branches - before.branches
    return gained != 0 and to_branch == {gained > 0}
