"""`eqsel instrument`."""

from __future__ import annotations

import click

from eqsel.batch.jobs import Job
from eqsel.batch.plan import plan
from eqsel.batch.runner import run_one
from eqsel.cli.common import check_outputs, load_module, output_option, say
from eqsel.files import write_output


@click.command("instrument")
@click.argument("source", metavar="INPUT")
@output_option
def command(source: str, output: str | None) -> None:
    """Make a module measure how predictable its conditions are.

    The program built from OUTPUT appends to $EQSEL_PROFILE_FILE (or default.eqprof) when it
    exits. Give that file, and the same INPUT, to `eqsel opt --profile`. OUTPUT's suffix
    decides between text, bitcode (.bc), assembly (.s) and an object file (.o).
    """
    from eqsel.profile.instrument import instrument_module

    module = load_module(source)
    [task] = plan([source], output, None, dry_run=False).tasks
    check_outputs({"-o": task.destination}, [source])
    watched = instrument_module(module)
    job = Job(module.name, module.text().encode(), action="copy", emit=task.emit or "ll")
    outcome = run_one(job, use_cache=False)
    if outcome.error:
        raise outcome.error
    write_output(task.destination, outcome.output)
    if not watched and any("optnone" in module.attributes(each) for each in module.functions):
        say(f"note: {module.name}: optnone functions are left alone; compile with -O1 or higher")
    say(f"{module.name}: watching {watched} condition{'s' * (watched != 1)}")
