"""The `eqsel` command. Subcommand NAME is `eqsel.cli.NAME.command`, imported only when it runs."""

from __future__ import annotations

import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from eqsel.errors import InputError, WrongRuleError, near_names
from eqsel.version import __version__

COMMANDS = {
    "opt": "Optimize LLVM IR: a file, standard input or a folder.",
    "cc": "Run a clang command, with eqsel as its last pass.",
    "cargo": "Run cargo, with eqsel as LLVM's last pass.",
    "flags": "Print the flags that make clang run eqsel, for any build system.",
    "verify": "Prove that one function refines another, or show why not.",
    "instrument": "Make a module record how predictable its conditions are.",
    "profile": "Merge profiles, with weights, into a small one to commit.",
    "hotspots": "Show where a profiled program mispredicts, and what a build did about it.",
    "tune": "Profile and optimize a program, and keep what measures faster.",
    "explain": "Show which rules led to each rewrite.",
    "compare": "Show how the best form differs between CPUs, beside InstCombine's.",
    "mine": "Find what opt -O2 misses, as pairs and pages for bug reports.",
    "rules": "List, check and study rewrite rules.",
    "targets": "List, show, calibrate and measure CPU models.",
    "benchmark": "Time eqsel against opt -O2.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if Path(__file__).with_name(f"{name}.py").exists()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            ctx.fail(f"no command '{cmd_name}'; {near_names(cmd_name, names)}")
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, COMMANDS[name]) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"eqsel: error: {error}", err=True)
            ctx.exit(1 if isinstance(error, WrongRuleError) else 2)
        except BrokenPipeError:
            # Python flushes standard output again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            click.echo("eqsel: interrupted", err=True)
            ctx.exit(128 + signal.SIGINT)


@click.group("eqsel", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="eqsel", message="%(prog)s %(version)s")
def main() -> None:
    """Optimize selects in LLVM IR by equality saturation, proving every change.

    \b
    Exit codes: 0 success, 1 a negative verdict or some files failed,
    2 bad usage or input, 3 undecided.
    """
