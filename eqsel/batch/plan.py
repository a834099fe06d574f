"""From the names on a command line to the files to read and write, and through each of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from eqsel.batch.jobs import Executor, Format, Job, Outcome
from eqsel.errors import InputError
from eqsel.files import (
    STREAM,
    display_name,
    file_size,
    is_bitcode,
    make_parent,
    read_bytes,
    refuse_overwriting,
    same_file,
    write_output,
)

_SUFFIXES: dict[Format, str] = {"ll": ".ll", "bc": ".bc", "asm": ".s", "obj": ".o"}
_FORMATS: dict[str, Format] = {suffix: format for format, suffix in _SUFFIXES.items()}
_FORMATS |= {".asm": "asm", ".obj": "obj"}


@dataclass(frozen=True)
class Task:
    source: str
    destination: str
    emit: Format | None  # None: the same as the source


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    is_batch: bool

    @property
    def sources(self) -> list[str]:
        return [task.source for task in self.tasks]

    def outputs(self) -> list[tuple[str, str]]:
        """Described for messages. A module may go back to its own file as IR, and is left out."""
        return [
            (f"the output for {display_name(task.source)}", task.destination)
            for task in self.tasks
            if task.emit in ("asm", "obj") or not same_file(task.source, task.destination)
        ]


def plan(inputs: Sequence[str], output: str | None, emit: Format | None, dry_run: bool) -> Plan:
    if output == "":
        raise InputError("the name after -o is empty")
    if len(inputs) == 1 and (inputs[0] == STREAM or not os.path.isdir(inputs[0])):
        return Plan([_single_task(inputs[0], output or STREAM, emit)], is_batch=False)
    if STREAM in inputs:
        raise InputError("standard input cannot be one of several inputs")
    if output in (None, STREAM) and not dry_run:
        raise InputError("a folder or several files need -o FOLDER, or --dry-run")
    if output and os.path.exists(output) and not os.path.isdir(output):
        raise InputError("not a folder, but there are several modules to write", output)
    tasks = []
    for name in inputs:
        if not os.path.exists(name):
            raise InputError("cannot read: No such file or directory", name)
        for source, relative in _modules_under(name, output, alone=len(inputs) == 1):
            tasks.append(_task_in_folder(source, os.path.join(output or "", relative), emit))
    work = Plan(tasks, is_batch=True)
    if output:
        refuse_overwriting(work.outputs(), [("a module", path) for path in work.sources])
    return work


def module_paths(
    inputs: Sequence[str], output: str | None = None, passed_over: Collection[str] = ()
) -> list[str]:
    """Each module once, for a command that only reads them.

    A folder's modules leave out the folder `output`, and the real paths in `passed_over`.
    """
    paths: dict[str, str] = {}
    for name in inputs:
        if name != STREAM and not os.path.exists(name):
            raise InputError("cannot read: No such file or directory", name)
        for path, _ in [(name, "")] if name == STREAM else _modules_under(name, output, True):
            if (real := os.path.realpath(path)) not in passed_over or path == name:
                paths.setdefault(real, path)
    if not paths:
        raise InputError("there are no modules here", inputs[0])
    return list(paths.values())


def _single_task(source: str, output: str, emit: Format | None) -> Task:
    if output != STREAM and source != STREAM:
        if os.path.isdir(output) or output.endswith(os.sep):
            return _task_in_folder(source, os.path.join(output, Path(source).name), emit)
        if same_file(source, output) and not emit:
            return _task_in_folder(source, output, None)
    return Task(source, output, emit or _FORMATS.get(Path(output).suffix.lower(), "ll"))


def _task_in_folder(source: str, destination: str, emit: Format | None) -> Task:
    stem, suffix = os.path.splitext(destination)
    if emit:
        return Task(source, stem + _SUFFIXES[emit], emit)
    return Task(source, destination, _FORMATS[suffix] if suffix in (".ll", ".bc") else None)


def _modules_under(name: str, output: str | None, alone: bool) -> Iterator[tuple[str, str]]:
    """Each module's path, and its path within the output folder."""
    base = os.path.basename(os.path.abspath(name))
    if not os.path.isdir(name):
        yield name, base
        return

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read: {error.strerror}", error.filename)

    earlier_output = os.path.realpath(output) if output else None
    for folder, subfolders, files in os.walk(name, onerror=refuse):
        subfolders[:] = sorted(
            subfolder
            for subfolder in subfolders
            if not subfolder.startswith(".")
            and os.path.realpath(os.path.join(folder, subfolder)) != earlier_output
        )
        for file in sorted(files):
            path = os.path.join(folder, file)
            if not file.startswith(".") and _is_module(path):
                yield path, os.path.join("" if alone else base, os.path.relpath(path, name))


def _is_module(path: str) -> bool:
    if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe could wait for ever
        return False
    if path.lower().endswith((".ll", ".bc")):
        return True
    try:
        with open(path, "rb") as file:
            return is_bitcode(file.read(4))
    except OSError:
        return False


def run_plan(
    plan: Plan, template: Job, executor: Executor, write: bool, on_done: Callable[[], None]
) -> dict[Task, Outcome]:
    """The outcomes in the plan's order, without their output. `template` lacks only a module."""
    outcomes: dict[Task, Outcome] = {}

    def receive(task: Task, outcome: Outcome) -> None:
        if write and outcome.status != "error":
            try:
                make_parent(task.destination)
                write_output(task.destination, outcome.output)
            except InputError as error:
                outcome = Outcome("error", error=error)
        outcomes[task] = replace(outcome, output=b"")
        on_done()

    # Largest first, so that no worker is left with a long job at the end.
    for task in sorted(plan.tasks, key=lambda task: file_size(task.source), reverse=True):
        try:
            source = read_bytes(task.source)
        except InputError as error:
            receive(task, Outcome("error", error=error))
            continue
        emit = task.emit or ("bc" if is_bitcode(source) else "ll")
        job = replace(template, name=display_name(task.source), source=source, emit=emit)
        executor.submit(job, partial(receive, task))
    executor.finish()
    return {task: outcomes[task] for task in plan.tasks}
