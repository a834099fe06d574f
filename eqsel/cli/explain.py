"""`eqsel explain`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from eqsel.batch.settings import files_read
from eqsel.cli.common import check_outputs, json_option, load_module, optimizer_options, say
from eqsel.errors import InputError, near_names
from eqsel.files import STREAM, make_parent, refuse_overwriting, write_output
from eqsel.options import Options

if TYPE_CHECKING:
    from eqsel.lab.explain import Explanation


@click.command("explain")
@click.argument("source", metavar="INPUT")
@click.option("--function", "name", metavar="NAME", help="The function.  [default: all of them]")
@click.option("--dot", metavar="FILE", help="Draw the e-graphs, in Graphviz's language.")
@click.option("--svg", metavar="FILE", help="Draw the e-graphs as SVG. Needs Graphviz.")
@click.option(
    "--export",
    metavar="FOLDER",
    help="Write each e-graph as egraph-serialize's JSON, and for egglog.",
)
@json_option
@optimizer_options(
    *("cpu", "rules", "objective", "extractor", "effort", "keep_cfg", "backend_check"),
    *("codegen_level", "mispredict_rate", "profile", "branch_on_masks"),
)
def command(
    source: str,
    name: str | None,
    dot: str | None,
    svg: str | None,
    export: str | None,
    json_file: str | None,
    options: Options,
) -> None:
    """Show what eqsel opt does to each branch and slice of a function, and why."""
    from eqsel.lab.explain import explain
    from eqsel.lab.graphs.drawing import find_dot, to_dot, to_svg
    from eqsel.lab.replay import Replay
    from eqsel.pipeline.run import why_skipped
    from eqsel.report.document import json_text
    from eqsel.report.explain import explanation_entry, explanation_lines
    from eqsel.rules.catalog import load_rules

    check_outputs({"--dot": dot, "--svg": svg, "--json": json_file}, [source], files_read(options))
    if export is not None:
        if export in ("", STREAM) or (os.path.exists(export) and not os.path.isdir(export)):
            raise InputError("--export needs the name of a folder", export)
        make_parent(os.path.join(export, "graph"))
    make_parent(json_file or "")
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
    is_quiet = STREAM in (dot, svg, json_file)
    for function, own_name in zip(replay.module.functions, names, strict=True):
        if name not in (None, own_name):
            continue
        if skipped := why_skipped(replay.module, function, options):
            lines = [f"@{function.name}: left alone ({skipped})"]
        else:
            stories.append(explain(replay, function, rules))
            lines = list(explanation_lines(stories[-1]))
        click.echo("\n".join(lines) + "\n" * (name is None), err=is_quiet)
    if dot is not None or svg is not None:
        slices = (each for story in stories for each in story.slices)
        text = to_dot(
            [s.graph.drawing(s.candidate or s.site.slice.roots) for s in slices if s.graph]
        )
        if dot is not None:
            write_output(dot, text)
        if svg is not None:
            write_output(svg, to_svg(text))
    if json_file is not None:
        fields = {"input": module.name, "functions": list(map(explanation_entry, stories))}
        write_output(json_file, json_text("explain", options, fields))
    if export is not None:
        files = {os.path.join(export, name): text for name, text in _exported(stories)}
        read = [("a module", source), *files_read(options)]
        refuse_overwriting([("--export", path) for path in files], read)
        for path, text in files.items():
            write_output(path, text)
        say(f"wrote {len(files) // 2} e-graph{'s' * (len(files) != 2)} to {export}")


def _exported(stories: Sequence[Explanation]) -> Iterator[tuple[str, str]]:
    from eqsel.lab.laws.ir_text import Names

    names = Names("-", "f")
    for story in stories:
        for graph in (*story.regions, *(each.graph for each in story.slices if each.graph)):
            stem = names.fresh(f"{graph.function[:50]} {graph.kind} {graph.name}")
            yield from (
                (f"{stem}.json", graph.to_json() + "\n"),
                (f"{stem}.egg", graph.to_egglog()),
            )
