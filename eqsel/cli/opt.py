"""`eqsel opt`."""

from __future__ import annotations

from pathlib import Path

import click

from eqsel.cli.common import load_module, optimizer_options, output_option, say
from eqsel.files import write_output
from eqsel.options import Options


@click.command("opt")
@click.argument("source", metavar="INPUT")
@output_option
@optimizer_options()
@click.option("--print-loops", is_flag=True)
@click.option("-j", "--jobs", type=int)
@click.option("--no-cache", is_flag=True)
def command(
    source: str, output: str | None, options: Options, print_loops: bool, jobs: int, no_cache: bool
) -> None:
    """Optimize LLVM IR: a file, standard input or a folder."""
    from eqsel.ir.reader import normalize
    from eqsel.pipeline.driver import optimize_module

    pairs = [(source, output)]
    if output and Path(source).is_dir():
        Path(output).mkdir(parents=True, exist_ok=True)
        pairs = [(str(p), str(Path(output, p.name))) for p in sorted(Path(source).glob("*.ll"))]
    for path, destination in pairs:
        module = load_module(path)
        result = optimize_module(module, options, print_loops)
        write_output(destination, normalize(module.text()))
        click.echo(result.loops, err=True, nl=False)
        say(f"{path}: {sum(f.changed for f in result.functions)} functions changed")
