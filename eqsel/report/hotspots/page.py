"""Hotspots as one HTML file with no script. It is built as a tree, so users' text stays text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from os.path import basename
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from eqsel.report.hotspots.document import Json, conclusions, decision_text, kind_of, place_of
from eqsel.report.hotspots.sources import Sources
from eqsel.report.names import brief, place_text, printable, shortened
from eqsel.report.sites import figure

_CONTEXT, _LONGEST_LINE, _LONGEST_NAME = 5, 500, 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_HEADINGS = {
    "Share": "Of all mispredicts",
    "Count": "How often it ran",
    "Bias": "The share of its commonest outcome",
    "Missed": "How often it is mispredicted",
}


def page(report: Json, sources: Sources, top: int) -> str:
    jumps = {str(rank): each for rank, each in enumerate(report["hotspots"][:top], 1)}
    selects = {f"S{rank}": each for rank, each in enumerate(report["selects"][:top], 1)}
    files = _marks(jumps | selects)
    linked = {rank for lines in files.values() for marks in lines.values() for rank, _ in marks}
    style = Element("style")
    style.text = Path(__file__).with_suffix(".css").read_text("utf-8")
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", f"Hotspots of {report['profile']}"),
        style,
    )
    body = _tag(
        "body",
        _tag("h1", "Hotspots ", _tag("small", report["profile"])),
        *(_tag("p", f"{line[0].upper()}{line[1:]}.") for line in conclusions(report)),
        _tag("ul.notes", *(_tag("li", note) for note in report["notes"])),
    )
    if jumps:
        some = f"{len(jumps)} of {report['totals']['conditions']} conditions"
        body.extend([_tag("h2", "The worst ", _tag("small", some)), _chart(jumps, linked)])
    if selects:
        about = _tag(
            "small", "with what they would lose as branches; the back end may make them that"
        )
        body.extend([_tag("h2", "Selects ", about), _chart(selects, linked)])
    if files:
        body.append(_tag("h2", "Source"))
        body.extend(_listing(file, lines, sources) for file, lines in files.items())
    html = tostring(_tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{html}\n"


def _tag(selector: str, *children: Element | str, **attributes: str) -> Element:
    name, *classes = selector.split(".")
    element = Element(name, {key: printable(value) for key, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def _state(entry: Json) -> str:
    is_changed = any(decision["changed"] for decision in entry["decisions"] or ())
    return "changed" if is_changed else "calm" if entry["share"] is None else "hot"


def _chart(entries: dict[str, Json], linked: set[str]) -> Element:
    most = max(entry["cycles"] for entry in entries.values()) or 1
    figures = (_tag("th.number", name, title=about) for name, about in _HEADINGS.items())
    head = _tag("tr", _tag("th"), _tag("th", "Condition"), _tag("th", "Cycles lost"), *figures)
    rows = []
    for rank, entry in entries.items():
        path = place_of(entry)
        place = _tag("a" if rank in linked else "b", basename(path), title=path)
        if rank in linked:
            place.set("href", f"#source-{rank}")
        name = _tag("small.name", brief(entry["function"], 80), title=entry["function"])
        about = _tag("td.about", place, " ", _tag("small", kind_of(entry)), name)
        if entry["source"]:
            about.append(_tag("code", _code(entry["source"].strip())))
        if caller := entry["caller"]:
            about.append(_tag("small.inlined", f"inlined at {basename(place_of(caller))}"))
        about.extend(_decisions(entry, advises=rank not in linked))
        bar = _tag("div.bar", style=f"width: {100 * entry['cycles'] / most:.1f}%")
        cells = (
            "" if entry["share"] is None else f"{entry['share']:.1%}",
            figure(entry["count"]),
            f"{entry['bias']:.0%}",
            f"{entry['mispredict_rate']:.1%}",
        )
        rows.append(
            _tag(
                f"tr.{_state(entry)}",
                _tag("td", _tag("span.rank", rank)),
                about,
                _tag(
                    "td.cycles", _tag("div", _tag("b", figure(entry["cycles"])), _tag("div", bar))
                ),
                *(_tag("td.number", cell) for cell in cells),
                id=f"rank-{rank}",
            )
        )
    return _tag("div.card", _tag("table.chart", _tag("thead", head), _tag("tbody", *rows)))


def _decisions(entry: Json, advises: bool) -> Iterator[Element]:
    for decision in entry["decisions"] or ():
        yield _tag("div.done" if decision["changed"] else "div", decision_text(entry, decision))
        if advises and decision["advice"]:
            yield _tag("div.hint", f"Hint: {decision['advice']}")


def _code(line: str) -> str:
    return shortened(line, _LONGEST_LINE).expandtabs()


Marks = dict[int, list[tuple[str, Element]]]  # by line: a rank, and what to say of it


def _marks(entries: dict[str, Json]) -> dict[str, Marks]:
    """By file, the worst first. An inlined condition is marked at its caller too."""
    files: dict[str, Marks] = defaultdict(lambda: defaultdict(list))
    for rank, entry in entries.items():
        places = [each for each in (entry, entry["caller"]) if each and each["source"] is not None]
        for place in places:
            lost = "would lose" if entry["share"] is None else "loses"
            mark = _tag(
                f"div.mark.{_state(entry)}",
                _tag("a.rank", rank, href=f"#rank-{rank}"),
                _tag("b", f" {lost} {figure(entry['cycles'])} cycles"),
                f" · {entry['mispredict_rate']:.1%} of {figure(entry['count'])} missed",
                f" · {kind_of(entry)}",
            )
            if place is not entry:
                mark.append(_tag("span", f" · inlined here from {place_of(entry)}"))
            elif entry["column"]:
                mark.append(_tag("span", f" · column {entry['column']}"))
            if place is places[0]:
                mark.set("id", f"source-{rank}")
                mark.extend(_whereabouts(entry))
                mark.extend(_decisions(entry, advises=True))
            files[place["file"]][place["line"]].append((rank, mark))
    return files


def _whereabouts(entry: Json) -> Iterator[Element]:
    calls: Sequence[Json] = entry["inlined_at"]
    route = "".join(f", inlined at {place_of(call)}" for call in calls if call["file"])
    inner = f"in {brief(entry['written_in'], _LONGEST_NAME)}{route}, all " if calls else ""
    yield _tag("small.inlined", f"{inner}in {brief(entry['function'], _LONGEST_NAME)}")


def _listing(file: str, marks: Marks, sources: Sources) -> Element:
    near = {line + step for line in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    card, last = _tag("section.card", _tag("h3", place_text(file, None))), None
    for number in sorted(near):
        if (line := sources.line(file, number)) is None:
            continue
        if last not in (None, number - 1):
            card.append(_tag("div.gap"))
        kind = "div.line.marked" if number in marks else "div.line"
        card.append(_tag(kind, _tag("span", str(number)), _tag("code", _code(line))))
        card.extend(mark for _, mark in marks.get(number, ()))
        last = number
    return card
