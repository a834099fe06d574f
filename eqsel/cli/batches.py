"""The flags of the commands that run on workers or a cluster."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from eqsel.batch.jobs import Executor, Limits
from eqsel.batch.pool import usable_cores
from eqsel.batch.runner import Runner, local_executor
from eqsel.cli.common import say, unwinding_on_signals, warn_if_unmatched, worker_options
from eqsel.options import Options

if TYPE_CHECKING:
    from eqsel.batch.studies import Studies


class Batch(NamedTuple):
    jobs: int | None
    scheduler: str | None
    no_cache: bool
    limits: Limits

    @contextmanager
    def runner(self, options: Options) -> Iterator[Runner]:
        runner = Runner(self._executor(options), use_cache=not self.no_cache)
        with unwinding_on_signals(), closing(runner):
            yield runner

    @contextmanager
    def studies(self, options: Options, paths: Sequence[str]) -> Iterator[Studies]:
        """If any of them fails, the command exits as `eqsel opt` does, after the block."""
        from eqsel.batch.studies import Studies

        with self.runner(options) as runner:
            yield (studies := Studies(runner, self.limits, say))
        if studies.failures:
            sys.exit(2 if len(paths) == 1 and studies.failures[0].status == "error" else 1)
        warn_if_unmatched(options, studies.function_names)

    def _executor(self, options: Options) -> Executor:
        if self.scheduler is None:
            return local_executor(self.jobs or usable_cores())
        from eqsel.batch.cluster import Cluster

        return Cluster(self.scheduler, options)


def batch_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the argument `batch`."""

    @click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="Worker processes.  [default: all cores]",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    @worker_options
    @functools.wraps(command)
    def gather(*arguments: Any, **values: Any) -> Any:
        batch = Batch(*(values.pop(name) for name in Batch._fields))
        return command(*arguments, batch=batch, **values)

    return gather
