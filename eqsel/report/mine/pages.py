"""A finding as a line, as a file for Alive2, and as a page for a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from eqsel.lab.mine.findings import Finding
from eqsel.report.names import located, printable, shortened
from eqsel.report.summary import count
from eqsel.version import __version__

_MOST_PLACES_ON_A_PAGE = 10


def _code(text: str) -> str:
    """As a Markdown code span, in which nothing is markup, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * (len(fence) > 1)
    return f"{fence}{space}{printable(text)}{space}{fence}"


def summary(finding: Finding) -> str:
    return shortened(finding.pair.summary, 240)


def frequency(finding: Finding) -> str:
    occurrences = count(len(finding.occurrences), "occurrence")
    return f"{finding.runs:,} runs, {occurrences}" if finding.runs else occurrences


def savings(finding: Finding) -> str:
    """The change in instructions."""
    pairs = {cpu: gain.instructions for cpu, gain in finding.gains.items() if gain.verdict}
    changes = [("IR", finding.in_ir.operations), *pairs.items()]
    return printable(", ".join(f"{name} {new - old:+}" for name, (old, new) in changes))


def _places(finding: Finding) -> list[str]:
    return [
        located(each.module, each.place) + f", {each.runs:,} runs" * bool(each.runs)
        for each in finding.occurrences
    ]


def pair_file(finding: Finding) -> str:
    comments = [summary(finding), f"{frequency(finding)}; instructions: {savings(finding)}"]
    places = "".join(f"; {line}\n" for line in _places(finding))
    return "".join(f"; {line}\n" for line in comments) + f"\n{finding.pair.text}\n{places}"


def page(finding: Finding) -> str:
    return "\n\n".join(_paragraphs(finding)) + "\n"


def _paragraphs(finding: Finding) -> Iterator[str]:
    pair, places = finding.pair, _places(finding)
    yield f"# Missed optimization: {_code(summary(finding))}"
    yield "`opt -O2` of LLVM 22 does not turn `@src` into `@tgt`:"
    yield f"```llvm\n{pair.text}```"
    yield f"eqsel {__version__} proved with Z3 that `@tgt` refines `@src`."
    if pair.defined:
        needed = " and ".join(map(_code, pair.defined))
        yield f"The proof needs `noundef` on {needed}: a fold must show that, or add a `freeze`."
    if pair.source.count("noundef") > len(pair.defined):
        which = "The other inputs are" if pair.defined else "The inputs are"
        yield f"{which} `noundef` only to save Alive2 time. The proof does without that."
    if finding.in_ir.is_undone:
        yield "`opt -O2` turns `@tgt` back, so this fold would have to be made in the back end."
    rows = ["| Target | Instructions | Estimated cycles | `@tgt` is |", "|---|---|---|---|"]
    rows.append("| IR | {} → {} | | |".format(*finding.in_ir.operations))
    for cpu, gain in finding.gains.items():
        cells = "{} → {} | {} → {} | {}".format(*gain.instructions, *gain.cycles, gain.verdict)
        name = _code(cpu.replace("|", r"\x7c"))  # a bar would end the cell even there
        rows.append(f"| {name} | {cells if gain.verdict else '| | not compiled'} |")
    yield "From `@src` after `opt -O2` to `@tgt` as it stands, each compiled alone by `llc -O2`:"
    yield "\n".join(rows)
    variants = len({each.pair for each in finding.occurrences})
    kinds = f", in {variants} variants of type, constants or operand order" * (variants > 1)
    yield f"{frequency(finding)}{kinds}:"
    more = len(places) - _MOST_PLACES_ON_A_PAGE
    shown = [*map(_code, places[:_MOST_PLACES_ON_A_PAGE]), *[f"and {more} more"] * (more > 0)]
    yield "\n".join(f"- {line}" for line in shown)


def index(findings: Mapping[str, Finding]) -> str:
    """`findings` are by the stem of their files' names."""
    lines = ["# What `opt -O2` misses", "", *["Nothing was found."] * (not findings)]
    for rank, (stem, finding) in enumerate(findings.items(), 1):
        lines.append(
            f"{rank}. [{stem}]({stem}.md) ([pair]({stem}.ll)): {_code(summary(finding))}. "
            f"{frequency(finding)}, such as {_code(_places(finding)[0])}. "
            f"Instructions: {_code(savings(finding))}."
        )
    return "\n".join(lines) + "\n"
