"""A build's settings, and the folder from which the plugin and its worker read them.

The folder is named by a hash of all that steers eqsel, and holds copies of the plugin and of the
files that the settings name. So the compiler's flags change whenever its output could, and equal
flags give equal output.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import md5, sha256
from pathlib import Path
from typing import NamedTuple

from eqsel.batch.cache import Cache, answers_folder, installed_files, program_digest
from eqsel.batch.jobs import Job, Limits
from eqsel.batch.settings import check_options, files_read, named_files, relocated
from eqsel.build.commands import CONFIGURE_PROBES, python_command
from eqsel.build.compilers import (
    LIBRARY,
    PIN,
    NoEntryError,
    find_clang,
    homes,
    new_folder,
    plugin_for,
    prune,
    release_of,
)
from eqsel.build.setups import Setup
from eqsel.errors import InputError
from eqsel.files import is_stream
from eqsel.ir.text.dialects import Clang
from eqsel.options import Options
from eqsel.paths import cache_directory

_WORKER_FILE = "worker-settings.json"
_PATIENCE = 50  # times the limit on CPU time, which the worker itself enforces long before


@dataclass(frozen=True)
class Settings:
    options: Options
    limits: Limits
    instruments: bool
    use_cache: bool
    verbose: bool
    report: str | None  # a folder
    is_strict: bool
    is_off: bool
    trial: str | None = None  # the folder through which `eqsel tune` directs a trial build

    @property
    def uses_profile(self) -> bool:
        return self.instruments or bool(self.options.profile)

    @property
    def explains(self) -> bool:
        return self.verbose or bool(self.report)

    @property
    def stores_answers(self) -> bool:
        """Whether the plugin may take an answer from the cache, with no word from a worker."""
        return self.use_cache and not (self.explains or self.trial)


class Stored(NamedTuple):
    """What a worker needs. Its working directory is the folder."""

    settings: Settings
    places: dict[str, str]  # of the copies, by the names that the user gave
    clang: Clang
    program: str  # the digest of the eqsel that wrote it
    cache: str

    def job(self, name: str, text: bytes, level: int) -> Job:
        options = replace(relocated(self.settings.options, self.places), codegen_level=level)
        job = Job(name, text, options, limits=self.settings.limits, clang=self.clang)
        return replace(job, action="instrument") if self.settings.instruments else job

    def text(self) -> str:
        return json.dumps([asdict(self.settings), *self[1:]])

    @classmethod
    def read(cls, folder: str) -> Stored:
        fields, places, clang, *rest = json.loads(Path(folder, _WORKER_FILE).read_text())
        options = Options(**fields["options"] | {"rules": tuple(fields["options"]["rules"])})
        parts = {"options": options, "limits": Limits(**fields["limits"])}
        return cls(Settings(**fields | parts), places, Clang(*clang), *rest)


def set_up(settings: Settings, compiler: Sequence[str], is_lasting: bool = False) -> Setup:
    """Raises InputError for a bad setting. Flags that are `is_lasting` may be kept for years."""
    setup, options = Setup(), settings.options
    setup.is_strict, setup.inputs = settings.is_strict, list(files_read(options))
    programs = list(filter(None, map(shutil.which, compiler)))
    setup.watch([*installed_files(), *(path for _, path in setup.inputs), *programs])
    setup.identity = _digest(*map(release_of, programs))
    for kind, path in setup.inputs:
        if is_stream(path):
            raise InputError(f"in a build, {kind} must be a file that can be read again", path)
    if settings.is_off:
        return setup
    if settings.report:
        try:
            os.makedirs(settings.report, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder: {error.strerror}", settings.report) from None
    try:
        clang = find_clang(compiler)
        setup.watch([clang.path])
        setup.severity = "warning"
        library = plugin_for(clang)
        folder = _folder_for(settings, library, clang)
        if is_lasting:
            (folder / PIN).touch()
    except (NoEntryError, OSError) as error:
        check_options(options)
        setup.obstacle = str(error)
        return setup
    plugin = str(folder / LIBRARY)
    setup.watch([plugin, str(library)])
    setup.severity, setup.library = "note", str(library)
    setup.instruments = settings.instruments
    setup.compile_flags = [f"-fpass-plugin={plugin}"]
    if settings.uses_profile or settings.explains:
        # Given a format for remarks, clang tracks lines, yet emits neither remarks nor debug info.
        words = ["-Xclang", "-opt-record-format", "-Xclang", "yaml"]
        # A training object names its sources in full. Any -g flag makes ccache hash the folder.
        setup.line_flags = words + ["-gcolumn-info"] * settings.instruments
    # lld's cache knows nothing of plugins. If a later flag turns it on again, it hashes -mllvm's.
    for option in ("--load-pass-plugin=" + plugin, f"-mllvm=-ir-dump-directory={folder.name}"):
        setup.link_flags += ["-Xlinker", option] if "," in option else [f"-Wl,{option}"]
    setup.link_flags.append("-Wl,--thinlto-cache-dir=")
    where = os.getcwd() if settings.instruments else ""
    setup.identity = _digest(setup.identity, folder.name, where)
    if settings.report or not settings.use_cache:
        setup.identity = ""
    return setup


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def _folder_for(settings: Settings, library: Path, clang: Clang) -> Path:
    files = named_files(settings.options)
    # Rule sets are named after their files.
    places = {name: f"files/{index}/{Path(name).name}" for index, name in enumerate(files)}
    stored = Stored(settings, places, clang, program_digest(), str(cache_directory().absolute()))
    for_plugin = _plugin_settings(settings)
    parts = stored.text().encode(), for_plugin, bytes(library), *files.values()
    folder = homes()[0] / "settings" / Cache().key(Job("", b"", settings.options), *parts)[:24]
    if (folder / LIBRARY).exists():
        os.utime(folder)
        return folder
    check_options(settings.options)
    contents = {places[name]: content for name, content in files.items()}
    contents |= {_WORKER_FILE: parts[0], "plugin-settings": for_plugin}
    contents |= _names_by_heat(settings.options) | {LIBRARY: library.read_bytes()}
    if folder.exists() and not (folder / LIBRARY).exists():
        shutil.rmtree(folder, ignore_errors=True)
    with new_folder(folder) as draft:
        for name, content in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
    prune(folder.parent)
    return folder


def _plugin_settings(settings: Settings) -> bytes:
    """Fields of `NAME=VALUE`, each ended by a NUL. A missing one is false."""
    checks_all = settings.explains or settings.is_strict or settings.options.function
    fields = [
        *(("worker", word) for word in python_command("eqsel.cli.worker", "main")),
        ("configure-probes", CONFIGURE_PROBES),
        ("patience", round(_PATIENCE * max(settings.limits.seconds, Limits.seconds))),
        ("strict", settings.is_strict),
        ("instruments", settings.instruments),
        ("uses-profile", settings.uses_profile),
        ("sends-all", bool(checks_all)),
        ("answers", settings.stores_answers and answers_folder()),
    ]
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in fields if value)


def _names_by_heat(options: Options) -> dict[str, bytes]:
    """The functions that eqsel may change, and those that it would not. Others are unknown."""
    if not options.profile:
        return {}
    from eqsel.profile.heat import may_gain
    from eqsel.profile.reader import read_profile

    profile = read_profile(options.profile)
    hot = {
        name
        for name, bodies in profile.functions.items()
        if any(may_gain(body, profile.total_branches, options.effort) for body in bodies.values())
    }
    return {"hot": _hashes(hot), "cold": _hashes(profile.functions.keys() - hot)}


def _hashes(names: Iterable[str]) -> bytes:
    """Sorted, and as LLVM's `MD5Hash` gives them."""
    digests = (md5(name.encode(), usedforsecurity=False).digest()[:8] for name in names)
    return b"".join(sorted(digests, key=lambda digest: digest[::-1]))
