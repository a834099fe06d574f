"""The program that the plugin starts: it optimizes a compiler's functions, and says what it did."""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, closing
from dataclasses import replace

from eqsel.batch.cache import program_digest, store_answer
from eqsel.batch.jobs import Job, Outcome
from eqsel.batch.pool import usable_cores
from eqsel.batch.runner import Runner, local_executor, outcome_of
from eqsel.build.commands import Command
from eqsel.build.settings import Stored
from eqsel.build.worker import Answer, Question, serve
from eqsel.errors import InputError
from eqsel.ir.text.dialects import calls_newer_intrinsic
from eqsel.ir.text.structure import split_module
from eqsel.rewrite.results import FunctionResult

_TEMPORARY_OBJECT = re.compile(r"-[0-9a-f]{6}\.o$")
_MOST_TRIAL_WORKERS = 4
_WHOLE_PROGRAM = "ld-temp.o"


def main() -> None:
    folder, address, slots = sys.argv[1:]
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # a build tool would wait for its pipes to close
    os.chdir(folder)
    stored = Stored.read(folder)
    if stored.program != program_digest():
        sys.exit("eqsel has changed since these flags were printed: run `eqsel flags` again")
    os.environ["EQSEL_CACHE_DIR"] = stored.cache
    gc.freeze()
    workers = _trial_workers() if stored.settings.trial else 1
    with closing(Runner(local_executor(workers), stored.settings.use_cache)) as runner:
        serve(address, int(slots), lambda question: _answer(question, stored, runner))


def _trial_workers() -> int:
    """A trial build has many forms of few functions, so a parallel build does not spread it."""
    return min(usable_cores(), _MOST_TRIAL_WORKERS)


def _answer(question: Question, stored: Stored, runner: Runner) -> Answer:
    settings, name = stored.settings, _name_of(question)
    job = stored.job(name, question.text, question.level)
    if settings.trial:
        return _trial(job, settings.trial, runner)
    try:
        outcome = outcome_of(job, runner)
    except InputError as error:
        outcome = Outcome("error", error=error)
    outcome = _as_taken(outcome, question, stored)
    functions = outcome.result.functions
    problems = list(_problems(outcome, name, stored))
    remarks = [] if settings.is_strict else problems
    with chdir(question.folder or os.sep):  # paths are shown from there
        remarks += _remarks(outcome, name, stored)
    if settings.report:
        try:
            _write_report(outcome, question, name, stored)
        except InputError as error:
            problems.append(f"warning: {error}")
    refusal = "; ".join(each.partition(": ")[2] for each in problems) * settings.is_strict
    if outcome.status != "changed":
        changed = []
    elif settings.instruments:
        changed = list(range(len(split_module(question.text.decode())[1])))
    else:
        changed = [index for index, function in enumerate(functions) if function.changed]
    remarks = list(dict.fromkeys(remarks))
    answer = Answer(remarks, refusal and f"eqsel --strict: {refusal}", "", changed)
    answer = answer._replace(text=outcome.output * bool(changed))
    if settings.stores_answers and not (remarks or refusal):
        store_answer(question.key, answer.encoded())
    return answer


def _trial(job: Job, folder: str, runner: Runner) -> Answer:
    from eqsel.build.tuning.trial import make_trial, read_deadline, write_forms

    trial = make_trial(job, runner, _trial_workers(), read_deadline(folder))
    write_forms(folder, trial.forms)
    return Answer(changed=trial.changed, text=trial.text.encode())


def _as_taken(outcome: Outcome, question: Question, stored: Stored) -> Outcome:
    """Less the changes that the compiler is not to get, and with the user's names for files."""
    result = outcome.result
    for name, place in stored.places.items():
        result.notes = [note.replace(place, name) for note in result.notes]
    if outcome.status != "changed" or stored.settings.instruments:
        return outcome
    bodies = split_module(outcome.output.decode())[1]
    for index, (function, body) in enumerate(zip(result.functions, bodies, strict=True)):
        if function.changed and index in question.cold:
            result.functions[index] = _unchanged(function, "it runs too seldom to matter")
        elif function.changed and calls_newer_intrinsic(body, stored.clang.version):
            why = f"clang {stored.clang.version} is too old"
            result.functions[index] = _unchanged(function, why)
    is_changed = any(function.changed for function in result.functions)
    return outcome if is_changed else replace(outcome, status="unchanged")


def _unchanged(function: FunctionResult, why: str) -> FunctionResult:
    sites = [site for site in function.sites if not site["changed"]]
    return replace(function, changed=False, skipped=why, rewrites=[], sites=sites)


def _problems(outcome: Outcome, name: str, stored: Stored) -> Iterator[str]:
    """What `--strict` does not allow. Each starts with its severity."""
    if outcome.error:
        cause = outcome.error.cause.removeprefix("passed through unchanged: ")
        yield f"warning: not optimized by eqsel: {name}: {cause}"
    for each in outcome.result.functions:
        if each.failed:
            yield f"warning: not optimized by eqsel: {name}: @{each.name}: {each.skipped}"
    stale = [f"@{each.name}" for each in outcome.result.functions if each.stale]
    if stale and stored.settings.is_strict:  # otherwise a note says so
        yield f"warning: {name}: {stored.settings.options.profile} is stale for {stale[0]}"


def _remarks(outcome: Outcome, name: str, stored: Stored) -> Iterator[str]:
    settings, result = stored.settings, outcome.result
    # Notes on the profile matter to whoever asked for it; the rest would flood a build's log.
    if settings.verbose or settings.options.profile:
        bugs = [each.skipped for each in result.functions if each.failed]  # each has its warning
        yield from (f"note: {name}: {n}" for n in result.notes if not any(b in n for b in bugs))
    pattern, names = settings.options.function, [each.name.strip('"') for each in result.functions]
    if pattern and names and not settings.verbose and not any(re.search(pattern, n) for n in names):
        yield f"warning: --function '{pattern}' matches no function in {name}"
    if not settings.verbose or outcome.error:
        return
    if settings.instruments:
        yield f"{name}: {'instrumented' if outcome.status == 'changed' else 'no sites'}"
        return
    from eqsel.report.document import file_report
    from eqsel.report.summary import changed_branches, describe

    functions = file_report(name, None, outcome)["functions"]
    yield f"{name}: {describe(functions)}"
    yield from changed_branches(name, functions)


def _name_of(question: Question) -> str:
    """One that is the same in the next build."""
    if question.name == _WHOLE_PROGRAM:
        return _output_of(question)
    return question.source_file if _TEMPORARY_OBJECT.search(question.name) else question.name


def _output_of(question: Question) -> str:
    """The module does not say which file it is for, but the command line does."""
    import psutil

    process = psutil.Process(question.process)
    words, driver = process.cmdline(), process.parent()
    if words[1:2] == ["-cc1"] and driver and driver.exe() == process.exe():
        words = driver.cmdline()
    # Response files are named from the compiler's folder.
    words = [f"@{os.path.join(question.folder, w[1:])}" if w[:1] == "@" else w for w in words]
    command = Command(words)
    named = dict(zip(command.sources, command.outputs, strict=False))
    return named.get(question.name, next(iter(command.outputs), question.name))


def _write_report(outcome: Outcome, question: Question, name: str, stored: Stored) -> None:
    from eqsel.report.document import write_report

    assert stored.settings.report
    source, output = (
        os.path.normpath(os.path.join(question.folder, path))
        for path in (name, _output_of(question))
    )
    if outcome.error:
        outcome = replace(outcome, status="passed-through")
    options = replace(stored.settings.options, codegen_level=question.level)
    write_report(stored.settings.report, source, output, outcome, options)
