"""The table of `eqsel targets measure`."""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.lab.calibrate.host import TOLERANCE, Reading, Timed

_MOST_DISTURBED = 0.98  # beyond this, even the fastest bursts may have shared their core


def _cells(figure: Reading) -> str:
    llvm = "-" if figure.llvm is None else f"{figure.llvm:g}"
    return f"{figure.cycles:9.2f}{'?' if figure.spread > TOLERANCE else ' '} {llvm:>6}"


def host_lines(timed: Timed) -> Iterator[str]:
    base = timed.base
    yield f"{base.cpu} at {timed.gigahertz:.1f} GHz, in cycles, beside LLVM's {base.name}"
    yield f"{'':26}{'latency':>9} {'LLVM':>7}  {'throughput':>10} {'LLVM':>6}"
    for name, figure in timed.figures.items():
        stem = name.removesuffix(" latency")
        if throughput := timed.figures.get(f"{stem} throughput"):
            instruction = timed.instructions.get(stem, "").partition(":")[0]
            yield f"{stem:13}{instruction:13}{_cells(figure)}  {_cells(throughput)}"
        elif not name.endswith(" throughput"):
            yield f"{name:26}{_cells(figure)}"


def noise_warning(timed: Timed) -> str:
    unsettled = [figure.spread for figure in timed.figures.values() if figure.spread > TOLERANCE]
    if unsettled:
        cause = f"the figures marked ? moved by up to {max(unsettled):.0%} during the run"
    elif timed.disturbed > _MOST_DISTURBED:
        cause = "other work shared the core nearly all the time, so throughputs may be too slow"
    else:
        return ""
    return f"this machine is too noisy: {cause}; measure again when it is idle"
