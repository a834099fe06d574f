"""`eqsel targets`."""

from __future__ import annotations

import sys

import click

from eqsel.cli.common import check_outputs, load_module, output_option, reject_nan, say
from eqsel.files import STREAM, make_parent, write_output
from eqsel.targets.files import format_model, shipped_model, shipped_names
from eqsel.targets.select import model_for

_BENCHMARK_CPUS = "x86-64,znver3,neoverse-v2,sifive-p670"


@click.group("targets", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the CPU models, or work with one.

    --cpu also takes 'native', a model file, or any other CPU that LLVM knows.
    """
    if context.invoked_subcommand:
        return
    row = "{:16} {:12} {:>11} {:>10} {:>12} {:>11}".format
    click.echo(
        row("model", "architecture", "issue width", "mispredict", "load latency", "vector bits")
    )
    for model in sorted(map(shipped_model, shipped_names()), key=lambda model: model.architecture):
        figures = model.issue_width, model.mispredict_penalty, model.load_latency, model.vector_bits
        click.echo(row(model.name, model.architecture, *figures))
    click.echo(f"{'canonical':16} any: fewest IR instructions, in LLVM's canonical forms")


@command.command()
@click.argument("cpu")
def show(cpu: str) -> None:
    """Print the model for CPU, as a file that --cpu can load."""
    model, note = model_for(cpu or '""', "", {})
    if note:
        say(note)
    if model.is_canonical:
        click.echo("# canonical is built in and has no file: each IR instruction costs 1.")
    else:
        write_output(None, format_model(model))


@command.command()
@click.argument("cpu")
@output_option
def calibrate(cpu: str, output: str | None) -> None:
    """Derive a model for CPU from LLVM's back end and llvm-mca.

    Needs llvm-mca, llc, opt and clang from LLVM 22.
    """
    from eqsel.ir.host import host_target
    from eqsel.lab.calibrate.cpus import architecture_with
    from eqsel.lab.calibrate.derive import calibrate as derive

    name = host_target()[1]["target-cpu"] if cpu == "native" else cpu
    if name in shipped_names():
        model = derive(shipped_model(name).cpu, shipped_model(name).architecture, name)
    else:
        model = derive(name, architecture_with(name))
    write_output(output, format_model(model, f"Written by `eqsel targets calibrate {name}`."))


@command.command()
@click.option("-o", "--output", metavar="FILE", help="The model to write.")
@click.option(
    "--seconds",
    type=click.FloatRange(0.5, 600),
    default=40,
    show_default=True,
    callback=reject_nan,
    help="Stop after this long, even if the figures have not settled.",
)
def measure(output: str | None, seconds: float) -> None:
    """Time this machine, and print its figures beside LLVM's."""
    from eqsel.lab.calibrate.host import measure_host
    from eqsel.report.host import host_lines, noise_warning

    check_outputs({"-o": output}, [])
    make_parent(output or "")
    timed = measure_host(seconds)
    table, warning = "\n".join(host_lines(timed)), noise_warning(timed)
    click.echo(table, err=output == STREAM)
    if warning:
        say(f"warning: {warning}")
    if output:
        comment = f"Written by `eqsel targets measure`.\n{table}\n{warning}"
        write_output(output, format_model(timed.model(), comment))


@command.command(hidden=True)
@output_option
def index(output: str | None) -> None:
    """Find the nearest shipped model for every CPU that LLVM knows."""
    from eqsel.lab.calibrate.cpus import cpu_index

    write_output(output, cpu_index())


@command.command()
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--cpu", metavar="NAME,...", default=_BENCHMARK_CPUS, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True, help="For the generated pairs.")
@click.option(
    "--pairs",
    type=click.IntRange(min=1),
    default=1000,
    show_default=True,
    help="How many pairs of each kind to generate.",
)
def benchmark(inputs: tuple[str, ...], cpu: str, seed: int, pairs: int) -> None:
    """Check that models rank equivalent forms as the back end and llvm-mca do.

    The pairs are generated, or else are each straight-line function of the INPUT modules and
    InstCombine's version of it. Exits 1 if a model agrees on under 90%. Needs llvm-mca.
    """
    from eqsel.errors import InputError
    from eqsel.lab.calibrate import agreement

    models = [model_for(name or '""', "", {})[0] for name in cpu.split(",")]
    if any(model.is_canonical for model in models):
        raise InputError("canonical stands for no machine, so there is nothing to compare it with")
    if inputs:
        groups = {"inputs": [p for path in inputs for p in agreement.combined(load_module(path))]}
    else:
        groups = agreement.generated(seed, pairs)
    click.echo(agreement.HEADING)
    met = True
    for model in models:
        tallies = {name: agreement.tally(group, model) for name, group in groups.items()}
        total = sum(tallies.values(), agreement.Tally())
        for name, tally in ({**tallies, "all": total} if len(tallies) > 1 else tallies).items():
            click.echo(agreement.format_tally(model.name, name, tally))
        met &= total["ranked"] > 0 and total["agreed"] >= agreement.GOAL * total["ranked"]
    sys.exit(0 if met else 1)
