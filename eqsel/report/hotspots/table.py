"""Hotspots as a table for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eqsel.report.hotspots.document import Json, conclusions, decision_text, kind_of, place_of
from eqsel.report.names import brief, printable, shortened
from eqsel.report.sites import figure

_UNLIMITED, _LONGEST, _LONGEST_NAME = 1000, 100, 80
_SELECTS = "Selects, with what they would lose as branches. The back end may make them that."


def print_tables(report: Json, top: int) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED, highlight=False)
    with console.capture() as capture:
        if report["hotspots"]:
            console.print(_table(report["hotspots"][:top]))
        if report["selects"]:
            console.print(_SELECTS, style="bold", soft_wrap=True, end="\n\n")
            console.print(_table(report["selects"][: (top + 1) // 2]))
        for line in conclusions(report):
            console.print(_plain(line), soft_wrap=True)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding), flush=True)


def _table(entries: Sequence[Json]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("cycles", "share", "count", "bias", "missed"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("condition", overflow="fold")
    table.caption = " "
    for entry in entries:
        table.add_row(
            Text(figure(entry["cycles"]), "bold"),
            "-" if entry["share"] is None else f"{entry['share']:.1%}",
            figure(entry["count"]),
            f"{entry['bias']:.0%}",
            f"{entry['mispredict_rate']:.1%}",
            Text("\n").join(_lines(entry)),
            end_section=True,
        )
    return table


def _lines(entry: Json) -> list[Text]:
    about = f" in {brief(entry['function'], _LONGEST_NAME)} ({kind_of(entry)})"
    lines = [Text.assemble(_plain(place_of(entry), "bold"), _plain(about)), *_source(entry)]
    if caller := entry["caller"]:
        name = brief(entry["written_in"], _LONGEST_NAME // 2)
        lines += [_plain(f"{name} is inlined at {place_of(caller)}", "dim"), *_source(caller)]
    for decision in entry["decisions"] or ():
        lines.append(_plain(decision_text(entry, decision), "green" if decision["changed"] else ""))
        lines += [_plain(f"hint: {decision['advice']}", "yellow")] * bool(decision["advice"])
    return lines


def _source(location: Json) -> list[Text]:
    line = (location["source"] or "").strip().replace("\t", " ")
    return [_plain(f"| {shortened(line, _LONGEST)}", "cyan")] if line else []


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
