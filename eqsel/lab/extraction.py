"""How much greedy extraction leaves to exact extraction, and the time that each takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from time import process_time
from typing import NamedTuple

import click

from eqsel.egraph.rulebook import load_rulebook
from eqsel.errors import InputError
from eqsel.extract.greedy import Greedy, extract
from eqsel.extract.ilp.exact import solve
from eqsel.extract.weights import Weights
from eqsel.ir.slices import Slice
from eqsel.ir.slicing import find_sites, may_have_slices
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import read_file
from eqsel.options import Options
from eqsel.rewrite.budget import SEARCH
from eqsel.rewrite.explore import problem_of, spellings_of
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CpuModel
from eqsel.targets.select import load_model

_REAL_GAIN = 0.1  # more than tie-breaks add up to
_ROW = "{:14} {:>6} {:>8} {:>7} {:>6} {:>8} {:>12} {:>12}".format
_HEADING = _ROW("cpu", "slices", "finished", "cheaper", "gap", "largest", "greedy ms", "ilp ms")


class Extractions(NamedTuple):
    """Both extractors on one saturated slice."""

    greedy_cost: float
    exact_cost: float
    finished: bool
    greedy_seconds: float
    exact_seconds: float


def sample_slices(modules: Iterable[Module], most: int) -> list[Slice]:
    """Distinct slices of more than one operation, evenly spaced through the modules."""
    slices = list(
        dict.fromkeys(
            site.slice
            for module in modules
            for function in filter(may_have_slices, module.functions)
            for site in find_sites(module, function)
            if len(site.members) > 1
        )
    )
    count = min(most, len(slices))
    return [slices[index * len(slices) // count] for index in range(count)]


def extract_both_ways(
    slices: Sequence[Slice], models: Iterable[CpuModel]
) -> Iterator[list[Extractions]]:
    """For each model, the results on each slice."""
    options = Options()
    problems = {piece: problem_of(piece, [piece.roots], SEARCH) for piece in slices}
    snapshots = Tools(load_rulebook(options.rules), options).saturate(problems.values())
    for model in models:
        results = []
        for piece, problem in problems.items():
            weights, spellings = Weights(piece, model, "speed"), spellings_of(piece.roots)
            start = process_time()
            greedy = Greedy(snapshots[problem], weights, limit=weights.guess(piece.roots))
            quick = extract(greedy, spellings)
            middle = process_time()
            exact, finished = solve(greedy, spellings, quick)
            costs = weights.guess(quick), weights.guess(exact)
            results.append(Extractions(*costs, finished, middle - start, process_time() - middle))
        yield results


def format_row(cpu: str, results: Sequence[Extractions]) -> str:
    gains = [result.greedy_cost - result.exact_cost for result in results]
    total = sum(result.greedy_cost for result in results)
    times = [t.greedy_seconds for t in results], [t.exact_seconds for t in results]
    return _ROW(
        cpu,
        len(results),
        sum(result.finished for result in results),
        sum(gain > _REAL_GAIN for gain in gains),
        f"{sum(gains) / (total or 1):.1%}",
        f"{max(gains):.1f}",
        *(f"{1000 * median(seconds):.1f}/{1000 * max(seconds):.0f}" for seconds in times),
    )


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--cpu", metavar="NAME,...", default="x86-64,neoverse-v2", show_default=True)
@click.option("--slices", "most", type=click.IntRange(min=1), default=100, show_default=True)
def main(inputs: tuple[str, ...], cpu: str, most: int) -> None:
    """Run both extractors on a sample of the modules' slices. Times are CPU time: median/most."""
    try:
        models = [load_model(name) for name in cpu.split(",") if name]
        if not (slices := sample_slices(map(read_file, inputs), most)):
            raise InputError("the modules have no slice of more than one operation")
        click.echo(_HEADING)
        for model, results in zip(models, extract_both_ways(slices, models), strict=True):
            click.echo(format_row(model.name, results))
    except InputError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
