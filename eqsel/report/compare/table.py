"""A comparison as tables for a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from string import ascii_uppercase

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eqsel.report.compare.document import VARIANTS, Json, conclusion, functions_of
from eqsel.report.names import printable

_LEGEND = "Machine instructions (model cost). The same letter is the same form; = is the input."
_CHOICES = "The form chosen (cycles as branch/as select). * marks where the CPUs differ."
_UNLIMITED = 1000


def print_tables(report: Json) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED, highlight=False)
    functions = functions_of(report)
    with console.capture() as capture:
        if functions:
            console.print(_functions_table(report))
            if len(functions) > 1:
                console.print(_totals_table(report, functions))
            console.print(_LEGEND, style="dim", soft_wrap=True)
        if report["totals"]["conditions"]:
            console.print("", _conditions_table(report, functions), sep="\n")
            console.print(_CHOICES, style="dim", soft_wrap=True)
        console.print(conclusion(report), soft_wrap=True)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_figure = heading.lower() in VARIANTS
        table.add_column(heading, justify="right" if is_figure else "left", overflow="fold")
    table.caption = " "
    return table


def _functions_table(report: Json) -> Table:
    names = [file["input"] for file in report["files"]]
    folders = {os.path.dirname(name) for name in names}
    has_kin = any(_elsewhere(f, each) for f in functions_of(report) for each in f["cpus"].values())
    table = _table(
        "function", "cpu", "form", "input", "InstCombine", "eqsel", *["this form on"][:has_kin]
    )
    for file in report["files"]:
        for function in file["functions"]:
            labels = [f"@{function['name']}"]
            if len(names) > 1:
                labels.append(
                    file["input"] if len(folders) > 1 else os.path.basename(file["input"])
                )
            if len(labels) > len(function["cpus"]):
                labels = ["\n".join(labels)]
            for cpu, choice in function["cpus"].items():
                form = Text(_letter(choice["form"]), "bold" if function["differs"] else "")
                cells = [_plain(labels.pop(0) if labels else ""), _plain(cpu), form]
                cells += [_figures(choice[name], choice["input"]) for name in VARIANTS]
                table.add_row(*cells, *[_elsewhere(function, choice)][:has_kin])
            table.add_section()
    return table


def _elsewhere(function: Json, choice: Json) -> Text:
    """Only where the other CPU chose another form: otherwise its own row has the figures."""
    return Text(", ").join(
        _plain(f"{host} ") + _figures(figures, function["cpus"][host]["eqsel"])
        for host, figures in choice["elsewhere"].items()
        if function["cpus"][host]["form"] != choice["form"]
    )


def _totals_table(report: Json, functions: Sequence[Json]) -> Table:
    table = _table("total on", "input", "InstCombine", "eqsel", "functions")
    for cpu in (cpu["name"] for cpu in report["cpus"]):
        choices = [f["cpus"][cpu] for f in functions if f["cpus"][cpu]["instcombine"]]
        compiled = [c for c in choices if all(c[v]["instructions"] is not None for v in VARIANTS)]
        sums = [
            {
                "cost": sum(choice[name]["cost"] for choice in compiled or choices),
                "instructions": sum(c[name]["instructions"] for c in compiled)
                if compiled
                else None,
            }
            for name in VARIANTS
        ]
        cells = (_figures(each, sums[0]) for each in sums)
        table.add_row(_plain(cpu), *cells, str(len(compiled or choices)))
    return table


def _conditions_table(report: Json, functions: Sequence[Json]) -> Table:
    table = _table("", "function", "condition", "missed")
    for cpu in report["cpus"]:
        table.add_column(_plain(cpu["name"]), overflow="fold")
    for function in functions:
        for each in function["conditions"]:
            table.add_row(
                "*" * each["differs"],
                _plain(f"@{function['name']}"),
                _plain(each["label"]),
                f"{each['mispredict_rate']:.1%}",
                *map(_choice, each["cpus"].values()),
                style="bold" if each["differs"] else "",
            )
    return table


def _choice(choice: Json) -> str:
    if choice["held"] is False:
        return f"{choice['choice']} (back end's choice)"
    costs = choice["branch_cost"], choice["select_cost"]
    return str(choice["choice"]) + ("" if None in costs else " ({:.1f}/{:.1f})".format(*costs))


def _letter(form: int) -> str:
    return f"={ascii_uppercase}"[form] if form <= len(ascii_uppercase) else str(form)


def _figures(figures: Json | None, reference: Json) -> Text:
    if not figures:
        return Text("-")
    mine, theirs = figures["instructions"], reference["instructions"]
    style = "" if None in (mine, theirs) or mine == theirs else "green" if mine < theirs else "red"
    return Text(f"{'-' if mine is None else mine} ({figures['cost']:.1f})", style)


def _plain(name: str) -> Text:
    """Neither markup nor a terminal's control codes."""
    return Text("\n".join(map(printable, name.split("\n"))))
