"""Time each program of this folder, built by eqsel with a profile, against its compiler alone.

Every choice is the cost model's own. A program trains on one input and is timed on another.
"""

import os
import shlex
import struct
import sys
import zlib
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import click
import numpy as np

from eqsel.build.tuning.commands import Command, CommandError, cpu_seconds_together, run
from eqsel.build.tuning.series import Series, is_precise

FILES = sorted(Path(__file__).resolve().parent.iterdir())
SOURCES = {path.stem: path for path in FILES if path.suffix in (".c", ".cpp", ".rs")}
EQSEL = f"{shlex.quote(sys.executable)} -m eqsel"
FLAGS = "-O2 -falign-functions=64"  # so that a change to one function does not shift the others
MANIFEST = """
package = { name = "app", version = "0.0.0", edition = "2021" }
bin = [{ name = "app", path = "main.rs" }]
"""


def photo(random: np.random.Generator, side: int = 1024) -> bytes:
    """A PNG of clouds: as in a photograph, detail fades with frequency. Rows use Paeth's filter."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(side), np.fft.fftfreq(side))) + 1 / side
    waves = np.fft.rfft2(random.normal(size=(3, side, side))) / frequency**1.3
    clouds = np.fft.irfft2(waves).transpose(1, 2, 0)
    pixels = np.clip(128 + 45 * (clouds - clouds.mean()) / clouds.std(), 0, 255).astype(int)
    padded = np.pad(pixels, ((1, 0), (1, 0), (0, 0)))
    near = np.stack([padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]])
    guess = np.choose(abs(near[0] + near[1] - near[2] - near).argmin(axis=0), near)
    rows = np.insert((pixels - guess).astype(np.uint8).reshape(side, -1), 0, 4, axis=1)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


def measure(source: Path, folder: str, seconds: float) -> float:
    def shell(line: str, **variables: str) -> Command:
        return Command(source.stem, line, variables, folder)

    for seed, name in enumerate(("training-input", "input")):
        random = np.random.default_rng(seed)
        is_png = source.stem == "png_decode"
        Path(folder, name).write_bytes(photo(random) if is_png else random.bytes(1 << 20))
    if source.suffix == ".rs":
        Path(folder, "main.rs").write_bytes(source.read_bytes())
        Path(folder, "Cargo.toml").write_text(MANIFEST)
        launcher, compile = EQSEL, "cargo build --release --offline && cp target/release/app"
    else:
        compiler = "clang-22" if source.suffix == ".c" else "clang++-22"
        launcher, compile = f"{EQSEL} cc", f"{compiler} {FLAGS} {shlex.quote(str(source))} -lm -o"
    run(shell(f"{compile} old"))
    run(shell(f"{launcher} {compile} training", EQSEL_FLAGS="--instrument"))
    run(shell("./training training-input", EQSEL_PROFILE_FILE="app.eqprof"))
    flags = f"{os.environ.get('EQSEL_FLAGS', '')} --profile app.eqprof"
    run(shell(f"{launcher} {compile} new", EQSEL_FLAGS=flags))
    both = [shell("./old input"), shell("./new input")]
    if run(both[0]).output != run(both[1]).output:
        sys.exit(f"{source.stem}: the two builds print different results")

    def time_pair(is_new_first: bool) -> tuple[float, float]:
        step = -1 if is_new_first else 1
        old, new = cpu_seconds_together(both[::step])[::step]
        return old, new

    found = Series(time_pair).measure(is_precise, seconds)
    print(f"{source.stem:15} {found}", flush=True)
    return found.estimate


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SOURCES)))
@click.option("--seconds", default=30.0, help="How long to go on narrowing each interval.")
def main(names: tuple[str, ...], seconds: float) -> None:
    speedups = []
    for name in names or SOURCES:
        with TemporaryDirectory() as folder:
            try:
                speedups.append(measure(SOURCES[name], folder, seconds))
            except CommandError as error:
                sys.exit(str(error))
    print(f"{'geometric mean':15} {geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
