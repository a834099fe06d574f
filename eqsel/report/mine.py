"""The folder that `eqsel mine` writes: for each finding a file for Alive2 and a page for a report.

Each file ends with a checksum of its name and text. One that was edited, copied or renamed no
longer matches, is the user's from then on, and is not replaced by a later run.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from eqsel.errors import InputError
from eqsel.files import read_bytes, write_output
from eqsel.lab.mine.findings import Finding
from eqsel.report.names import located, printable, shortened
from eqsel.report.summary import count
from eqsel.version import __version__

_MOST_PLACES_ON_A_PAGE = 10
# The heading of each group in the index, and what a page says.
_DRAWBACKS = {
    "turned back": (
        "Turned back by `opt -O2`",
        "`opt -O2` turns `@tgt` back, so this fold would have to be made in the back end.",
    ),
    "loses": (
        "Losing on most CPUs",
        "`@tgt` loses on at least as many CPUs as it wins on, so it suits only some back ends.",
    ),
    "slower": (
        "Shorter but slower",
        "`@tgt` gains a little length for many cycles, so it suits only code built for size.",
    ),
}


def _code(text: str) -> str:
    """As a Markdown code span, in which nothing is markup, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * (len(fence) > 1)
    return f"{fence}{space}{printable(text)}{space}{fence}"


def summary(finding: Finding) -> str:
    return shortened(finding.pair.summary, 240)


def headline(finding: Finding) -> str:
    return (
        finding.pair.title.replace("-of-", " of ").replace("-", ".") + f" to {finding.pair.result}"
    )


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
        located(each.module, *each.place) + f", {each.runs:,} runs" * bool(each.runs)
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
    yield f"# Missed fold: {headline(finding)}"
    yield _code(summary(finding))
    yield from (_DRAWBACKS[name][1] for name in finding.drawbacks)
    yield "`opt -O2` of LLVM 22 does not turn `@src` into `@tgt`:"
    yield f"```llvm\n{pair.text}```"
    yield f"eqsel {__version__} proved with Z3 that `@tgt` refines `@src`."
    if pair.defined:
        needed = " and ".join(map(_code, pair.defined))
        yield f"The proof needs `noundef` on {needed}: a fold must show that, or add a `freeze`."
    if pair.source.count("noundef") > len(pair.defined):
        which = "The other inputs are" if pair.defined else "The inputs are"
        yield f"{which} `noundef` only to save Alive2 time. The proof does without that."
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
    group = ""
    for rank, (stem, finding) in enumerate(findings.items(), 1):
        heading = next((_DRAWBACKS[name][0] for name in finding.drawbacks), "Worth filing")
        if heading != group:
            lines += [*[""] * bool(group), f"## {heading}", ""]
            group = heading
        lines.append(
            f"{rank}. [{stem}]({stem}.md) ([pair]({stem}.ll)): {_code(summary(finding))}. "
            f"{frequency(finding)}, such as {_code(_places(finding)[0])}. "
            f"Instructions: {_code(savings(finding))}."
        )
    return "\n".join(lines) + "\n"


def findings_document(findings: Mapping[str, Finding]) -> dict[str, object]:
    return {"findings": [_entry(stem, finding) for stem, finding in findings.items()]}


def _entry(stem: str, finding: Finding) -> dict[str, object]:
    return {
        "name": stem,
        "title": headline(finding),
        "summary": finding.pair.summary,
        "pair": finding.pair.text,
        "drawbacks": finding.drawbacks,
        "runs": finding.runs,
        "ir_instructions": finding.in_ir.operations,
        "cpus": {
            cpu: {"verdict": gain.verdict, "instructions": gain.instructions, "cycles": gain.cycles}
            for cpu, gain in finding.gains.items()
            if gain.verdict
        },
        "places": [
            {"input": each.module, **each.place._asdict(), "runs": each.runs}
            for each in finding.occurrences
        ],
    }


_SEALS = {".ll": "; {}\n", ".md": "\n<!-- {} -->\n"}


def _seal(path: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(os.fsencode(path.name) + content).hexdigest()[:16]
    return _SEALS[path.suffix].format(f"eqsel mine {digest}").encode()


def earlier_findings(folder: Path) -> list[Path]:
    found = []
    for path in (path for suffix in _SEALS for path in folder.glob(f"*{suffix}")):
        with suppress(InputError):
            if path.suffix and path.is_file() and not path.is_symlink():
                content, length = read_bytes(path), len(_seal(path, b""))
                found += [path] * content.endswith(_seal(path, content[:-length]))
    return found


def prepare(folder: Path) -> None:
    """Find out before the work whether it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is not a folder" if folder.is_file() else error.strerror
        raise InputError(f"cannot write findings here: {cause}", str(folder)) from None


def write_findings(folder: Path, findings: Sequence[Finding]) -> tuple[Path, dict[str, Finding]]:
    """Gives the index, and the findings by the stem of their files."""
    earlier = set(earlier_findings(folder))

    def free(stem: str, *suffixes: str) -> str:
        stems = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        return next(
            each
            for each in stems
            if all(
                p in earlier or not os.path.lexists(p)
                for p in (folder / f"{each}{s}" for s in suffixes)
            )
        )

    digits = max(3, len(str(len(findings))))
    named = {
        free(f"{rank:0{digits}}-{each.pair.title}", *_SEALS): each
        for rank, each in enumerate(findings, 1)
    }
    texts = {folder / f"{stem}.ll": pair_file(each) for stem, each in named.items()}
    texts |= {folder / f"{stem}.md": page(each) for stem, each in named.items()}
    texts[front := folder / f"{free('index', '.md')}.md"] = index(named)
    for path, text in texts.items():
        write_output(path, text.encode() + _seal(path, text.encode()))
    for path in earlier - texts.keys():
        path.unlink(missing_ok=True)
    return front, named
