"""`eqsel explain`."""

from __future__ import annotations

import re
from dataclasses import replace

import click

from eqsel.batch.settings import files_read
from eqsel.cli.common import check_outputs, load_module, optimizer_options, say
from eqsel.errors import InputError, near_names
from eqsel.files import STREAM, write_output
from eqsel.options import Options


@click.command("explain")
@click.argument("source", metavar="INPUT")
@click.option("--function", "name", metavar="NAME", help="The function.  [default: all of them]")
@click.option("--dot", metavar="FILE", help="Draw the e-graphs, in Graphviz's language.")
@click.option("--svg", metavar="FILE", help="Draw the e-graphs as SVG. Needs Graphviz.")
@optimizer_options(
    *("cpu", "rules", "objective", "extractor", "effort", "keep_cfg", "backend_check"),
    *("codegen_level", "mispredict_rate", "profile", "branch_on_masks"),
)
def command(
    source: str, name: str | None, dot: str | None, svg: str | None, options: Options
) -> None:
    """Show what eqsel opt does to each branch and slice of a function, and why."""
    from eqsel.lab.explain import explain
    from eqsel.lab.replay import Replay
    from eqsel.pipeline.run import why_skipped
    from eqsel.report.egraph import find_dot, to_dot, to_svg
    from eqsel.report.explain import explanation_lines
    from eqsel.rules.catalog import load_rules

    check_outputs({"--dot": dot, "--svg": svg}, [source], files_read(options))
    if svg is not None:
        find_dot()
    rules, module = load_rules(options.rules), load_module(source)
    for note in rules.notes:
        say(note)
    names = [function.name.strip('"') for function in module.functions]
    if name is not None:
        name = name.removeprefix("@").strip('"')
        if name not in names:
            hint = near_names(name, names) if names else "it defines none"
            raise InputError(f"no function '{name}' is defined here; {hint}", module.name)
        options = replace(options, function=f"^{re.escape(name)}$")
    if not names:
        say("the module defines no functions")
    replay, stories = Replay(module, options), []
    for note in replay.start.result.notes:
        if note not in rules.notes:
            say(f"note: {note}")
    draws, is_quiet = dot is not None or svg is not None, STREAM in (dot, svg)
    for function, own_name in zip(replay.module.functions, names, strict=True):
        if name not in (None, own_name):
            continue
        if skipped := why_skipped(replay.module, function, options):
            lines = [f"@{function.name}: left alone ({skipped})"]
        else:
            stories.append(explain(replay, function, rules, draws))
            lines = list(explanation_lines(stories[-1]))
        click.echo("\n".join(lines) + "\n" * (name is None), err=is_quiet)
    if dot is not None:
        write_output(dot, to_dot(stories))
    if svg is not None:
        write_output(svg, to_svg(to_dot(stories)))
