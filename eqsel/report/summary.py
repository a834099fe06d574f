"""What `eqsel opt` tells a person: one line for a run, a table and a bar for a batch."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from eqsel.report.document import FileReport, FunctionReport, totals
from eqsel.report.names import brief, demangled, printable
from eqsel.report.sites import costs, follows, verdict, where, with_figures

_TABLE_ROWS = 20


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def describe(functions: Sequence[FunctionReport]) -> str:
    """What was gained, or why nothing was."""
    changed = [function for function in functions if function["changed"]]
    if not changed:
        return f"nothing changed: {_why_unchanged(functions)}"
    parts = [f"changed {len(changed)} of {count(len(functions), 'function')}"]
    if rewrites := sum(len(function["rewrites"]) for function in changed):
        parts.append(count(rewrites, "proved rewrite"))
    sites = [site for function in changed for site in function["sites"] if site["changed"]]
    choices = Counter(site["choice"] for site in sites if not follows(site))
    if made := choices["branch"] + choices["split"]:
        parts.append(f"{made} branch{'es' * (made > 1)} made")
    if removed := sum(site["choice"] in ("select", "joined") for site in sites):
        parts.append(f"{removed} branch{'es' * (removed > 1)} removed")
    parts.append(f"IR instructions {_ir_change(changed)}")
    if machine := _machine_change(changed):
        parts.append(f"machine instructions {machine}")
    return "; ".join(parts)


def changed_branches(source: str, functions: Sequence[FunctionReport]) -> Iterator[str]:
    for function in functions:
        for site in (each for each in function["sites"] if each["changed"]):
            place = where(site) if site["line"] else f"{source}: {site['value']}"
            text = with_figures(verdict(site, function["sites"]), costs(site), site["cycles_saved"])
            yield printable(f"{place}: in {brief(demangled(function['name']), 80)}: {text}")


def describe_batch(files: Sequence[FileReport], cached: int) -> str:
    total = totals(files)
    if not files:
        return "nothing changed: found no .ll, .bc or other bitcode files"
    details = {
        f"{total['changed']} changed": total["changed"],
        f"{total['passed_through']} passed through": total["passed_through"],
        f"{total['errors']} failed": total["errors"],
        f"{cached} from the cache": cached,
    }
    line = ", ".join([count(len(files), "file"), *(text for text, n in details.items() if n)])
    if total["changed"] + total["unchanged"]:
        line += f"; {describe([function for file in files for function in file['functions']])}"
    return line


def _why_unchanged(functions: Sequence[FunctionReport]) -> str:
    if not functions:
        return "no function is defined"
    slices = sum(function["slices"] for function in functions)
    unproved = sum(function["unproved"] for function in functions)
    no_gain = sum(function["no_gain"] for function in functions)
    skipped = Counter(function["skipped"] for function in functions if function["skipped"])
    reasons = []
    if unproved:
        reasons.append(f"{count(unproved, 'cheaper form')} could not be proved")
    if no_gain:
        reasons.append(f"{count(no_gain, 'cheaper form')} gained nothing in machine code")
    if sites := sum(len(function["sites"]) for function in functions):
        reasons.append(f"kept the form of {count(sites, 'measured condition')}")
    if slices and not (unproved or no_gain):
        reasons.append(f"the rules found no cheaper form for {count(slices, 'expression')}")
    if not reasons and skipped.total() < len(functions):
        reasons.append("found no expression that the rules apply to")
    reasons += [f"{count(n, 'function')} left alone ({why})" for why, n in skipped.most_common()]
    return "; ".join(reasons)


def _ir_change(changed: Sequence[FunctionReport]) -> str:
    return _change([(function["ir_before"], function["ir_after"]) for function in changed])


def _machine_change(changed: Sequence[FunctionReport]) -> str:
    return _change([(each["machine_before"], each["machine_after"]) for each in changed])


def _change(pairs: list[tuple[int | None, int | None]]) -> str:
    known = [(before, after) for before, after in pairs if before is not None and after is not None]
    return f"{sum(p[0] for p in known)} -> {sum(p[1] for p in known)}" if known else ""


def print_table(files: Sequence[FileReport]) -> None:
    """The files that failed, then those with the most changed functions."""
    rows = sorted(
        (file for file in files if file["status"] != "unchanged"),
        key=lambda file: (not file["problem"], -sum(f["changed"] for f in file["functions"])),
    )
    if not rows:
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("File", overflow="fold")
    table.add_column("Status", no_wrap=True)
    for heading in ("Functions", "IR", "Machine"):
        table.add_column(heading, justify="right", no_wrap=True)
    for file in rows[:_TABLE_ROWS]:
        changed = [function for function in file["functions"] if function["changed"]]
        table.add_row(
            Text(file["input"]),
            Text(file["status"], "red" if file["problem"] else "green"),
            f"{len(changed)} of {len(file['functions'])}" if changed else "",
            _ir_change(changed),
            _machine_change(changed),
        )
    if len(rows) > _TABLE_ROWS:
        table.add_row(f"and {len(rows) - _TABLE_ROWS} more")
    Console(stderr=True, width=None if sys.stderr.isatty() else 160).print(table)


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each file. Draws only on a terminal."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Optimizing", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # No refresh thread: workers are forked while the bar is up.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.update(task, advance=1, refresh=True)
