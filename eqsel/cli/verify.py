"""`eqsel verify`: prove that one function refines another."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import click

from eqsel.cli.common import load_module
from eqsel.errors import InputError
from eqsel.ir.text.headers import parse_header
from eqsel.ir.text.symbols import declarations

if TYPE_CHECKING:
    from eqsel.ir.text.module import Function, Module
    from eqsel.verify.verdict import Verdict

_EXIT_CODES = {"refuted": 1, "undecided": 3, "proved": 0}  # the worst first


@click.command("verify")
@click.argument("file")
@click.argument("after", required=False)
@click.option(
    "--effort",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="The solver's resource limit, as a multiple of what `eqsel opt` allows one proof.",
)
@click.pass_context
def command(context: click.Context, file: str, after: str | None, effort: int) -> None:
    """Prove that @tgt in FILE refines @src, or that each function in AFTER refines its namesake
    in FILE.

    The output starts with the verdict: proved (exit 0), refuted (exit 1, with a counterexample)
    or undecided (exit 3, with the reason). Loops are undecided.
    """
    module = load_module(file)
    if after is None:
        source, target = _definition(module, "src"), _definition(module, "tgt")
        status, lines = _report(_verify(module, source, module, target, effort), source)
    else:
        status, lines = _compare_modules(module, load_module(after), effort)
    click.echo("\n".join(lines))
    context.exit(_EXIT_CODES[status])


def _definition(module: Module, name: str) -> Function:
    if function := module.function(name):
        return function
    raise InputError(f"no definition of @{name}; give @src and @tgt, or two files", module.name)


def _verify(
    before: Module, source: Function, after: Module, target: Function, effort: int
) -> Verdict:
    from eqsel.verify.functions import verify_functions

    return verify_functions(before, source, after, target, effort=effort, partly_undef=False)


def _report(verdict: Verdict, source: Function) -> tuple[str, list[str]]:
    from eqsel.verify.verdict import describe

    return verdict.status, describe(verdict, void=parse_header(source.header).result == "void")


def _compare_modules(before: Module, after: Module, effort: int) -> tuple[str, list[str]]:
    from eqsel.ir.text.identity import Fingerprints

    targets = {function.name: function for function in after.functions}
    pairs = [(each, targets[each.name]) for each in before.functions if each.name in targets]
    if not pairs:
        raise InputError(f"defines no function that {before.name} defines", after.name)
    old, new = Fingerprints(before), Fingerprints(after)
    counts: Counter[str] = Counter()
    details = []
    for source in before.functions:
        target = targets.get(source.name)
        if loss := _loss(source, target, after):
            counts["refuted"] += 1
            details.append(f"@{source.name}: refuted: {after.name} {loss}")
            continue
        if not target:
            continue
        if old.of(source) == new.of(target):
            counts["unchanged"] += 1
            continue
        status, lines = _report(_verify(before, source, after, target, effort), source)
        counts[status] += 1
        details += [f"@{source.name}: {lines[0]}", *lines[1:]]
    for module, compared in ((before, counts.total()), (after, len(pairs))):
        if alone := len(module.functions) - compared:
            details.append(f"not compared: {alone} defined only in {module.name}")
    worst = next((status for status in _EXIT_CODES if counts[status]), "proved")
    tally = ", ".join(
        f"{counts[word]} {word}" for word in (*_EXIT_CODES, "unchanged") if counts[word]
    )
    total = counts.total()
    return worst, [f"{worst}: {total} function{'s' * (total > 1)} ({tally})", *details]


def _loss(source: Function, target: Function | None, after: Module) -> str:
    """How `after` fails those who call `source`, if it does."""
    if target:
        return "no longer exports it" if target.is_discardable > source.is_discardable else ""
    is_needed = not source.is_discardable or source.name in declarations(after)
    return "does not define it" if is_needed and source.linkage != "available_externally" else ""
