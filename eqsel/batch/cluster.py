"""Run jobs on a Dask cluster. Each job carries its files, so no file system is shared."""

from __future__ import annotations

import hashlib
import logging
import time
import uuid
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from eqsel.batch.cache import program_digest
from eqsel.batch.jobs import Job, Outcome, Receiver
from eqsel.batch.pool import pass_through
from eqsel.batch.runner import borrowed_pool, outcome_of
from eqsel.batch.settings import check_options, named_files, relocated
from eqsel.errors import InputError
from eqsel.files import replace_file
from eqsel.options import Options
from eqsel.rules.catalog import rules_digest

_CONNECT_SECONDS = 10
_DESERTED_SECONDS = 120  # how long to wait while the cluster has no workers
_JOBS_PER_THREAD = 4


class Cluster:
    """An Executor. Dask runs again the jobs of a worker that it loses."""

    def __init__(self, address: str, options: Options) -> None:
        try:
            import distributed
        except ImportError:
            cause = '--scheduler needs Dask: run `pip install ".[dask]"` in eqsel\'s checkout'
            raise InputError(cause) from None
        check_options(options)  # here, where a message can name the user's own files
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._dask: Any = distributed
        self._address, self._files = address, cache(named_files)
        self._running: dict[Any, tuple[Job, Receiver]] = {}
        try:
            # The client would take a long time to give up on a malformed address.
            self._dask.comm.get_address_host_port(address, strict=False)
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        self._threads = 0
        self._last_staffed = time.monotonic()

    def submit(self, job: Job, receiver: Receiver) -> None:
        while len(self._running) >= _JOBS_PER_THREAD * max(self._threads, 1):
            self._wait()
        self._start(job, receiver)

    def finish(self) -> None:
        while self._running:
            self._wait()

    def close(self) -> None:
        self._client.close()

    def _start(self, job: Job, receiver: Receiver) -> None:
        parcel = _Parcel(job, self._files(job.options), program_digest())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(parcel.run, key=f"eqsel-{uuid.uuid4().hex}")
        self._running[future] = (job, receiver)

    def _wait(self) -> None:
        try:
            self._threads = sum(self._client.nthreads().values())
            with self._client.as_current():
                self._dask.wait(list(self._running), timeout=1, return_when="FIRST_COMPLETED")
        except TimeoutError:
            pass
        except Exception as error:  # Dask has many ways to say that the connection is gone
            raise InputError(f"lost the Dask scheduler at {self._address}: {error}") from None
        if self._threads:
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > _DESERTED_SECONDS:
            raise InputError(f"the Dask cluster at {self._address} has no workers")
        for future in [future for future in self._running if future.done()]:
            self._collect(future, *self._running.pop(future))

    def _collect(self, future: Any, job: Job, receiver: Receiver) -> None:
        try:
            outcome = future.result(timeout=_DESERTED_SECONDS)
        except self._dask.KilledWorker:
            if job.action == "copy":
                receiver(Outcome("error", error=InputError("it kills Dask workers", job.name)))
            else:
                self._start(*pass_through(job, "killed several Dask workers", receiver))
        except Exception as error:
            cause = f"the Dask cluster cannot run eqsel's jobs (is eqsel installed there?): {error}"
            raise InputError(cause) from None
        else:
            receiver(outcome)


class _Parcel:
    """A job with all that it needs on another machine. Dask does not look inside it."""

    def __init__(self, job: Job, files: dict[str, bytes], program: str) -> None:
        self._job, self._files, self._program = job, files, program
        self._rules = rules_digest(job.options.rules)

    def run(self) -> Outcome:
        places = {name: _unpack(name, content) for name, content in self._files.items()}
        moved = relocated(self._job.options, places)
        if (self._program, self._rules) != (program_digest(), rules_digest(moved.rules)):
            error = InputError("a Dask worker has another build of eqsel; install the same on all")
            return Outcome("error", error=error, fatal=True)
        job = replace(self._job, options=moved)
        with borrowed_pool(job) as pool:
            outcome = outcome_of(job, pool)
        for name, place in places.items():
            outcome.result.notes = [note.replace(place, name) for note in outcome.result.notes]
        return outcome


def _unpack(name: str, content: bytes) -> str:
    """Put a file in the Dask worker's scratch folder. Rule sets are named after their files."""
    from distributed import get_worker

    folder = Path(get_worker().local_directory, "eqsel", hashlib.sha256(content).hexdigest())
    path = folder / Path(name).name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    return str(path)
