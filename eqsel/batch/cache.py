"""Finished jobs on disk. Any trouble with the cache is a miss, never an error."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from eqsel.batch.jobs import Job, Outcome
from eqsel.batch.settings import Digest, settings_digest
from eqsel.files import replace_file
from eqsel.options import Options
from eqsel.paths import PREBUILT, cache_directory
from eqsel.rewrite.results import FunctionResult, ModuleResult, Rewrite

_PACKAGE = str(Path(__file__).parent.parent)
_MAX_BYTES = 2 << 30
_MAX_SLICE_BYTES = 256 << 20
_MAX_ANSWER_BYTES = 1 << 30
_BLOCK_BYTES = 4096
_BUCKETS = 256  # each is trimmed on its own, so that no write has to list the whole cache


def _own_files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        if not entry.is_dir():
            yield entry
        elif entry.name not in ("__pycache__", "rulesets"):
            yield from _own_files(entry.path)


@cache
def program_digest() -> str:
    """A hash of eqsel's code and CPU models, which tells two builds of one version apart."""
    digest = hashlib.sha256()
    for entry in _own_files(_PACKAGE):
        if entry.name != PREBUILT.name:
            with suppress(FileNotFoundError), open(entry, "rb") as file:
                digest.update(entry.name.encode() + file.read())
    return digest.hexdigest()


@cache
def _libraries() -> list[str]:
    specs = [find_spec(name) for name in ("egglog", "highspy", "llvmlite", "z3")]
    return [spec.origin for spec in specs if spec and spec.origin]


def _stamps(files: Iterable[str]) -> list[tuple[int, int]]:
    """They change when a file is installed again. Asking for versions takes 50 times as long."""
    return [(found.st_size, found.st_mtime_ns) for found in map(os.stat, files)]


def installed_files() -> list[str]:
    """Those of eqsel and its libraries that a result depends on."""
    return [*(entry.path for entry in _own_files(_PACKAGE)), *_libraries()]


class Cache:
    """The outcome of each job."""

    def __init__(self) -> None:
        self._modules = _Folder("modules", _MAX_BYTES)
        self._settings: dict[Options, Digest] = {}

    def key(self, job: Job, *parts: bytes) -> str:
        """With `parts`, the key of something else that is made of them under the job's settings."""
        if job.options not in self._settings:
            self._settings[job.options] = settings_digest(job.options)
        context = (
            program_digest(),
            _stamps([*_libraries(), *([job.clang.path] if job.clang else [])]),
            self._settings[job.options].for_job(job),
        )
        digest = hashlib.sha256(
            repr((context, job.action, job.emit, job.print_loops, job.clang)).encode()
        )
        for part in parts or [job.source]:
            digest.update(b"%d %d " % (len(parts), len(part)) + part)
        return digest.hexdigest()

    def get(self, key: str) -> Outcome | None:
        if (content := self._modules.get(key)) is None:
            return None
        header, _, output = content.partition(b"\n")
        status, fields = json.loads(header)
        for function in fields["functions"]:
            function["rewrites"] = [Rewrite(**rewrite) for rewrite in function["rewrites"]]
        fields["functions"] = [FunctionResult(**function) for function in fields["functions"]]
        return Outcome(status, output, ModuleResult(**fields), cached=True)

    def put(self, key: str, outcome: Outcome) -> None:
        header = json.dumps([outcome.status, asdict(outcome.result)]).encode()
        self._modules.put(key, header + b"\n" + outcome.output)


class SliceStore:
    """What is known of slices. It holds for any file, profile and level of the back end."""

    def __init__(self, options: Options) -> None:
        shared = Options(options.cpu, options.rules, None, options.extractor, options.effort)
        self._context = Cache().key(Job("", b"", shared)).encode()
        self._slices = _Folder("slices", _MAX_SLICE_BYTES)

    def get(self, key: bytes) -> bytes | None:
        return self._slices.get(hashlib.sha256(self._context + key).hexdigest())

    def put(self, key: bytes, content: bytes) -> None:
        self._slices.put(hashlib.sha256(self._context + key).hexdigest(), content)


def store_answer(key: str, answer: bytes) -> None:
    """For the plugin, which reads `answers_folder` itself and may have no zlib."""
    _Folder(answers_folder().name, _MAX_ANSWER_BYTES).write(key, answer)


def answers_folder() -> Path:
    return cache_directory().absolute() / "answers"


class _Folder:
    """An entry is one file, written atomically: a checksum, then the compressed content."""

    def __init__(self, name: str, most_bytes: int) -> None:
        self._folder, self._share = cache_directory() / name, most_bytes // _BUCKETS

    def get(self, key: str) -> bytes | None:
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        if entry[:4] != _checksum(key, entry[4:]):
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return zlib.decompress(entry[4:])

    def put(self, key: str, content: bytes) -> None:
        self.write(key, zlib.compress(content, 1))

    def write(self, key: str, body: bytes) -> None:
        path = self._path(key)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, _checksum(key, body) + body)
            _trim(path.parent, self._share)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]


def _checksum(key: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(key.encode())).to_bytes(4, "little")


def _trim(bucket: Path, share: int) -> None:
    """Drop the least recently used entries that exceed the bucket's share, but never the last."""
    with os.scandir(bucket) as listing:
        entries = sorted(listing, key=lambda entry: -entry.stat().st_mtime_ns)
    total = 0
    for entry in entries:
        total += max(entry.stat().st_size, _BLOCK_BYTES)
        if total > share and entry is not entries[0]:
            os.unlink(entry)
