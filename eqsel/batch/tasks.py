"""Carry out a plan: read each file, run its job, write what comes back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from eqsel.batch.jobs import Executor, Job, Outcome
from eqsel.batch.plan import Plan, Task
from eqsel.errors import InputError
from eqsel.files import display_name, file_size, is_bitcode, make_parent, read_bytes, write_output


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
