"""A comparison as tables for a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eqsel.report.compare.document import VARIANTS, Json, conclusion, functions_of
from eqsel.report.names import printable
from eqsel.report.summary import count

_LEGEND = "Machine instructions (model cost). The same letter is the same form; = is the input."
_CYCLES = "Cycles are for one pass through the input/InstCombine's/eqsel's code."
_BORROWED = "A form that is `from` another CPU is at least as good as this one's own."
_CHOICES = "The form chosen (cycles as branch/as select). * marks where the CPUs differ."
_UNLIMITED, _SHOWN_LINES = 1000, 12


def print_tables(report: Json) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED, highlight=False)
    functions = functions_of(report)
    with console.capture() as capture:
        if functions:
            console.print(_functions_table(report))
            if len(functions) > 1:
                console.print(_totals_table(report, functions))
            lends = any(each["borrowed_from"] for f in functions for each in f["cpus"].values())
            for line in (_LEGEND, _CYCLES, *[_BORROWED] * lends):
                console.print(line, style="dim", soft_wrap=True)
        if report["totals"]["conditions"]:
            console.print("", _conditions_table(report, functions), sep="\n")
            console.print(_CHOICES, style="dim", soft_wrap=True)
        console.print(conclusion(report), soft_wrap=True)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def sweep_lines(report: Json) -> Iterator[str]:
    """For each function whose form flips: the stretches of the sweep, and how the forms differ."""
    sweep, flipped = report["sweep"], 0
    for file in report["files"]:
        for function in file["functions"]:
            stretches = function["stretches"]
            if len(stretches) == len({each["cpu"] for each in stretches}):
                continue
            flipped += 1
            place = f" in {file['input']}" * (len(report["files"]) > 1)
            yield printable(f"@{function['name']}{place}")
            forms = {}
            for each in stretches:
                ends = [function["cpus"][each[end]] for end in ("first", "last")]
                cycles = "..".join(dict.fromkeys(_cycles(end["eqsel"]) for end in ends))
                lines = (
                    line.partition(" ; preds")[0].strip() for line in ends[0]["ir"].split("\n")
                )
                forms[letter := _letter(each["form"])] = list(lines)[1:]
                yield printable(
                    f"  {each['cpu']}, {sweep['key']} {each['from']}..{each['to']}: form {letter}, "
                    f"{ends[0]['eqsel']['instructions']} instructions, {cycles} cycles"
                )
            for letter, own in forms.items():
                body = [line for line in own if line and not all(line in f for f in forms.values())]
                yield f"  form {letter} has:"
                yield from (printable(f"    {line}") for line in body[:_SHOWN_LINES])
                yield from ["    ... --html shows the rest"] * (len(body) > _SHOWN_LINES)
            yield ""
    total = count(report["totals"]["functions"], "function")
    values = f"from {sweep['values'][0]} to {sweep['values'][-1]}"
    yield f"as {sweep['key']} goes {values}, the best form flips in {flipped} of {total}"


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
        "function",
        "cpu",
        "form",
        "input",
        "InstCombine",
        "eqsel",
        "cycles",
        *["this form on"][:has_kin],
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
                if lender := choice["borrowed_from"]:
                    form += _plain(f" from {lender}")
                cells = [_plain(labels.pop(0) if labels else ""), _plain(cpu), form]
                cells += [_figures(choice[name], choice["input"]) for name in VARIANTS]
                cells.append(Text("/".join(_cycles(choice[name]) for name in VARIANTS)))
                table.add_row(*cells, *[_elsewhere(function, choice)][:has_kin])
            table.add_section()
    return table


def _elsewhere(function: Json, choice: Json) -> Text:
    """Only where the other CPU chose another form: otherwise its own row has the figures."""
    return Text(", ").join(
        _plain(f"{host} ")
        + _figures(figures, function["cpus"][host]["eqsel"])
        + Text(f" in {_cycles(figures)} cycles")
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


def _cycles(figures: Json | None) -> str:
    return str(figures["cycles"]) if figures and figures["cycles"] is not None else "-"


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
