"""The way in: give each job to the cache, or else to an executor."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Executor, Job, Outcome, Receiver
from eqsel.batch.pool import Pool
from eqsel.batch.settings import named_files


class Runner:
    """An Executor in front of another. A fault in the options is raised, not delivered."""

    def __init__(self, executor: Executor, use_cache: bool) -> None:
        self._executor = executor
        self.cache = Cache() if use_cache else None

    def submit(self, job: Job, receiver: Receiver) -> None:
        cache = self.cache
        parts = (job.source, pickle.dumps(job.study)) if job.study else ()
        key = cache.key(job, *parts) if cache else ""

        def receive(outcome: Outcome) -> None:
            if outcome.fatal and outcome.error:
                raise outcome.error
            if cache and not outcome.failed:
                cache.put(key, outcome)
            receiver(outcome)

        if cache and (outcome := cache.get(key)):
            receiver(outcome)
        else:
            self._executor.submit(replace(job, caches_slices=bool(cache)), receive)

    def finish(self) -> None:
        self._executor.finish()

    def close(self) -> None:
        self._executor.close()


class _InProcess:
    """An Executor with no protection, for debuggers and profilers."""

    def submit(self, job: Job, receiver: Receiver) -> None:
        from eqsel.batch.work import run_job

        receiver(run_job(job))

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


def local_executor(workers: int) -> Executor:
    """For eqsel's own commands, whose process is small and safe to fork."""
    return _InProcess() if os.environ.get("EQSEL_DEBUG") else Pool(workers, may_fork=True)


def outcome_of(job: Job, executor: Executor) -> Outcome:
    outcomes: list[Outcome] = []
    executor.submit(job, outcomes.append)
    executor.finish()
    return outcomes[0]


def run_one(job: Job, use_cache: bool) -> Outcome:
    with closing(Runner(local_executor(1), use_cache)) as runner:
        return outcome_of(job, runner)


# Inside someone else's program: warm one-worker pools, with the settings that each has loaded.
_spare: list[tuple[str, Pool]] = []


@contextmanager
def borrowed_pool(job: Job) -> Iterator[Pool]:
    """A worker that no other thread is using, and that has read no other version of a file."""
    wanted = _reuse_key(job)
    try:
        loaded, pool = _spare.pop()
    except IndexError:
        loaded, pool = wanted, Pool(1, may_fork=False)
    if loaded != wanted:
        pool.close()
    try:
        yield pool
    except BaseException:
        pool.close()
        raise
    finally:
        _spare.append((wanted, pool))


def _reuse_key(job: Job) -> str:
    files = named_files(job.options)
    return repr((os.getcwd(), files)) if files else ""
