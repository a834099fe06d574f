"""Set the gain that the cost model predicts for each program here beside the measured one.

A program trains on one seed and is timed on another. The two builds take turns on one core.
"""

import json
import os
import shlex
import subprocess
import sys
from math import exp, log
from pathlib import Path
from statistics import correlation, geometric_mean, median
from tempfile import TemporaryDirectory

import click

SOURCES = {path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("*.c"))}
COMPILE = ["clang-22", "-O2", "-w", "-falign-functions=64"]
ROUNDS = 5  # as in bench.h
SLOWER = 0.97
MOST_GAIN = 10  # for a prediction that leaves the program next to no time


def build(source: Path, output: Path, flags: str = "") -> None:
    launcher = [sys.executable, "-m", "eqsel", "cc"] if flags else []
    settings = os.environ | {"EQSEL_FLAGS": f"{os.environ.get('EQSEL_FLAGS', '')} {flags}"}
    subprocess.run([*launcher, *COMPILE, source, "-o", output], env=settings, check=True)


def time_together(old: Path, new: Path) -> tuple[float, float]:
    """The speed-up, and the cycles of one round of `old`."""
    core = {max(os.sched_getaffinity(0))}
    started = [
        subprocess.Popen(
            [program, "test"],
            stdout=subprocess.PIPE,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )
        for program in (old, new)
    ]
    before, after = (each.communicate()[0].split() for each in started)
    if before[:1] != after[:1]:
        sys.exit(f"{new}: the two builds print different results")
    return float(before[1]) / float(after[1]), float(before[1]) / float(before[2])


def measure(source: Path, folder: Path, runs: int) -> tuple[float, float]:
    """The predicted speed-up and the measured one."""
    old, training, new, profile, reports = (
        folder / n for n in ("old", "training", "new", "p", "r")
    )
    build(source, old)
    build(source, training, "--instrument")
    settings = os.environ | {"EQSEL_PROFILE_FILE": str(profile)}
    subprocess.run([training, "train"], env=settings, check=True, capture_output=True)
    build(source, new, shlex.join(["--profile", str(profile), "--report", str(reports)]))
    saved = sum(
        site["cycles_saved"] or 0
        for path in reports.rglob("*.json")
        for file in json.loads(path.read_text())["files"]
        for function in file["functions"]
        for site in function["sites"]
    )
    speedup, cycles = map(median, zip(*(time_together(old, new) for _ in range(runs)), strict=True))
    return 1 / max(1 - saved / ROUNDS / cycles, 1 / MOST_GAIN), speedup


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SOURCES)))
@click.option("--runs", default=7, help="How often to time each pair.")
def main(names: tuple[str, ...], runs: int) -> None:
    rows = []
    print(f"{'':17} predicted  measured")
    for name in names or SOURCES:
        with TemporaryDirectory() as folder:
            rows.append(measure(SOURCES[name], Path(folder), runs))
        print(f"{name:17} {rows[-1][0]:8.2f}x {rows[-1][1]:8.2f}x", flush=True)
    measured = [speedup for _, speedup in rows]
    slower = sum(each < SLOWER for each in measured)
    print(f"mean {geometric_mean(measured):.2f}x, worst {min(measured):.2f}x, {slower} slower")
    if len(changed := [(log(a), log(b)) for a, b in rows if a > 1.01]) > 2:
        error = exp(median(abs(a - b) for a, b in changed))
        fit = correlation(*zip(*changed, strict=True))
        print(f"{len(changed)} predictions: median error {error:.2f}x, correlation {fit:.2f}")


if __name__ == "__main__":
    main()
