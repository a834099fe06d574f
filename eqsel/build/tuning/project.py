"""The user's project: build it in each way, run it, and name the cause when that goes wrong."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eqsel.build.tuning.calls import TUNE_LOG, read_calls
from eqsel.build.tuning.commands import Command, CommandError, Finished, cpu_seconds_together, run
from eqsel.build.tuning.products import (
    Snapshot,
    holds,
    is_instrumented,
    machine_code_under,
    mirror,
    put_back,
    take_snapshot,
)
from eqsel.build.tuning.series import TimePair
from eqsel.build.tuning.trial import VARIABLE_PREFIX, Forms, read_forms, set_deadline
from eqsel.errors import InputError
from eqsel.files import read_bytes
from eqsel.profile.choices import Choices
from eqsel.profile.reader import parse_profile

_FULL_REBUILD = "--build must rebuild everything each time, as `make -B` or `make clean all` do"
_USE_EQSEL = 'it must compile with `eqsel cc`, as in `make -B CC="eqsel cc clang-22"`'
_CLOCK_SLACK = 0.05  # seconds: files get their times from a coarser clock
_SHORTEST_RUN = 0.02
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Recipe:
    build: str
    run: str
    train: str
    check: str | None = None
    flags: str = ""  # the user's own EQSEL_FLAGS
    watched: Sequence[str] = ()
    together: bool = False
    wall_clock: bool = False


@dataclass(frozen=True)
class Build:
    name: str  # for messages
    choices: Choices
    files: Snapshot
    picks: Mapping[str, str] = field(default_factory=dict)  # the forms to run, of a trial build


class Project:
    def __init__(self, recipe: Recipe, scratch: Path, say: Callable[[str], None]) -> None:
        self._recipe, self._scratch, self._say = recipe, scratch, say
        self._store = self._new_folder()
        self._written = scratch / "written.eqprof"  # by any instrumented program that we run
        self._roots = {os.curdir, *recipe.watched, *_files_named_in(recipe.run)}
        self._compiled: set[str] = set()  # the plain build's outputs
        self._has_called = self._has_built_others = False
        self._plain: Snapshot = {}
        self._trained: set[str] | None = None  # the files that eqsel's code ends up in
        self._counts = b""
        self._may_have_strays = False  # until a run shows that we know where the program is
        self._started = time.time() - _CLOCK_SLACK
        self._relayed: set[str] = set()
        self.uninstrumented: set[str] = set()  # objects of the training build
        # By the wall clock: the plain build, and the latest pairs of runs.
        self.build_seconds = self.pair_seconds = 0.0

    def prepare(self) -> Build:
        """Build plainly, then record a profile. Returns the plain build."""
        self._say("building plainly")
        start = time.monotonic()
        self._build("the plain build", "--off")
        self.build_seconds = time.monotonic() - start
        made = machine_code_under(self._roots, self._started)
        self._plain = take_snapshot(made, self._store)
        plain = Build("the plain build", Choices(is_plain=True), self._plain)
        self.check(plain)
        self._train()
        self._plain = {path: self._plain[path] for path in self._trained or () if path in made}
        training = take_snapshot(self._plain, self._store)
        self._rehearse()
        put_back(training, training)  # so that a file which the next build skips shows itself
        return Build(plain.name, plain.choices, self._plain)

    def _train(self) -> None:
        self._say("building for training")
        self._may_have_strays = True
        remarks = self._build("the training build", "--instrument")
        self._trained = self._instrumented()
        # A link that does not go through eqsel cannot name them itself.
        self.uninstrumented = {
            os.path.relpath(path)
            for path in self._plain.keys() - self._trained
            if path.endswith(".o") and holds(path, ".eh_frame")
        }
        if remarks and not self._trained:
            cause = remarks[0].partition("not optimized by eqsel: ")[2] or remarks[0]
            raise InputError(f"eqsel could work on no file of the training build: {cause}")
        if stale := [p for p, copy in self._plain.items() if is_instrumented(str(copy.file))]:
            raise InputError(f"{_listed(stale)} had training code before: {_FULL_REBUILD}")
        self._say("training")
        self._written.unlink(missing_ok=True)
        run(self._command("the training run", self._recipe.train))
        if not self._written.exists():
            raise InputError(
                "the training run wrote no profile: it must run a program that --build makes with"
                " `eqsel cc`, pass $EQSEL_PROFILE_FILE on to it, and let it end by `exit` or by"
                " returning from `main`. The build needs -O1 or higher"
            )
        self._counts = read_bytes(self._written)
        parse_profile(self._counts, "the training run's profile")
        self._written.unlink()

    def _rehearse(self) -> None:
        """Any file that timing would fail to exchange still has training code, and shows itself."""
        folder = None
        if self._recipe.together:
            folder = mirror(self._plain, self._scratch / "old")
        else:
            put_back(self._plain, self._plain)
        before = _stamps(self._plain)
        done = run(self._command("the run of the plain build", self._recipe.run, folder))
        if self._written.exists() and self._recipe.together:
            raise InputError(
                "--together runs each build in a mirror of this folder, so --run must reach the"
                " program and its libraries by relative paths; name other folders with --watch"
            )
        if self._written.exists():
            raise InputError(
                "--run uses a program or library that is not among the files that the build was"
                " seen to write; name its folder with --watch"
            )
        self._may_have_strays, self.pair_seconds = False, 2 * done.wall_seconds
        if _stamps(self._plain) != before:
            raise InputError("--run rebuilds the program: it must only run it")
        if (seconds := self._seconds(done)) < _SHORTEST_RUN:
            self._say(f"warning: a run takes {seconds * 1000:.0f} ms, which is mostly start-up")

    def profile(self, choices: Choices) -> bytes:
        return choices.added_to(self._counts)

    def build(self, name: str, choices: Choices) -> Build:
        """The flags are just those of a later build with the profile."""
        build = self._build_with_profile(name, choices)
        if stale := [path for path in self._plain if holds(path, VARIABLE_PREFIX)]:
            raise InputError(f"{name} did not recompile {_listed(stale)}: {_FULL_REBUILD}")
        return build

    def build_trial(self, seconds: float) -> tuple[Build, list[Forms]]:
        """`seconds` bound the making of other forms than the model's."""
        set_deadline(folder := self._new_folder(), seconds)
        build = self._build_with_profile("the trial build", Choices(), "--trial", str(folder))
        return build, read_forms(folder)

    def _build_with_profile(self, name: str, choices: Choices, *words: str) -> Build:
        (profile := self._scratch / "tuned.eqprof").write_bytes(self.profile(choices))
        self._build(name, "--profile", str(profile), *words)
        if stale := [path for path in self._plain if is_instrumented(path)]:
            raise InputError(f"{name} did not recompile {_listed(stale)}: {_FULL_REBUILD}")
        if lost := [path for path in self._plain if not os.path.isfile(path)]:
            raise InputError(f"{name} did not make {_listed(lost)}, as the plain build did")
        return Build(name, choices, take_snapshot(self._plain, self._store))

    def put_in_place(self, build: Build) -> None:
        put_back(build.files, build.files)

    def _build(self, name: str, *words: str) -> list[str]:
        """Returns eqsel's notes and warnings."""
        log, ours = str(self._new_folder()), shlex.join(words)
        output = run(self._build_command(name, ours, log)).output
        calls, is_first = read_calls(log), not self._has_called
        self._roots |= {path for call in calls for path in (call.folder, *call.outputs)}
        if any(ours not in call.flags for call in calls):
            raise InputError(
                "the build sets EQSEL_FLAGS itself, which hides the flags of `eqsel tune`;"
                " set the variable for `eqsel tune` instead"
            )
        if not calls and is_first:
            cause = f"{_USE_EQSEL}. If it does, it did not recompile: {_FULL_REBUILD}"
            raise InputError(f"the build never called eqsel: {cause}")
        if not calls:
            raise InputError(f"{name} did not recompile anything: {_FULL_REBUILD}")
        compiled = {path for call in calls if call.optimizes for path in call.outputs}
        if kept := [path for path in self._compiled - compiled if os.path.exists(path)]:
            raise InputError(f"{name} did not recompile {_listed(kept)}: {_FULL_REBUILD}")
        self._compiled, self._has_called = self._compiled or compiled, True
        remarks = re.findall(r"\beqsel: ((?:warning|note): .*)", output)
        for remark in remarks:
            if remark not in self._relayed and len(self._relayed) < _MOST_SHOWN:
                self._relayed.add(remark)
                self._say(remark)
        return remarks

    def _build_command(self, name: str, flags: str, log: str) -> Command:
        variables = {
            "EQSEL_FLAGS": f"{self._recipe.flags} {flags}".lstrip(),
            "EQSEL_PROFILE_FILE": os.devnull,  # a build may run the tools that it makes
            "CCACHE_DISABLE": "1",  # a hit would look like a file that was not recompiled
            TUNE_LOG: log,
        }
        self._has_built_others |= flags != "--off"
        return Command(name, self._recipe.build, variables)

    def check(self, build: Build) -> None:
        """Raises CommandError if the user's check fails."""
        if self._recipe.check is not None:
            put_back(build.files, build.files if self._trained else ())
            run(self._command(f"the check of {build.name}", self._recipe.check))

    def pair(self, old: Build, new: Build) -> TimePair:
        builds = old, new
        differing = [path for path in old.files if old.files[path] != new.files[path]]

        def command(index: int, folder: str | None = None) -> Command:
            own = self._command(f"the run of {builds[index].name}", self._recipe.run, folder)
            return own._replace(variables={**own.variables, **builds[index].picks})

        def in_turn(order: Sequence[int]) -> list[float]:
            times = []
            for index in order:
                # Even over itself, so that each run starts from a fresh copy.
                put_back(builds[index].files, differing)
                times.append(self._seconds(run(command(index))))
            return times

        def together(order: Sequence[int]) -> list[float]:
            # Folders go by order, so that neither build always has the same one.
            roots = self._scratch / "one", self._scratch / "two"
            folders = [mirror(builds[i].files, root) for i, root in zip(order, roots, strict=True)]
            return cpu_seconds_together(list(map(command, order, folders)))

        def time_pair(is_new_first: bool) -> tuple[float, float]:
            order, start = (1, 0) if is_new_first else (0, 1), time.monotonic()
            times = together(order) if self._recipe.together else in_turn(order)
            self.pair_seconds += (time.monotonic() - start - self.pair_seconds) / 4
            return times[order[0]], times[order[1]]

        return time_pair

    def abandon(self) -> None:
        """After an error or Ctrl-C: build plainly once more, and say what is left.

        Only the build knows all that it makes from its code, and what it believes to be up to date.
        """
        if not self._has_built_others:
            return
        self._say("restoring the plain build (Ctrl-C skips this)")
        removed, is_restored = self._instrumented() & self._plain.keys(), False
        try:
            for path in removed:
                os.unlink(path)  # so that a build which skips what looks new makes it too
            run(self._build_command("the plain build", "--off", str(self._new_folder())))
            is_restored = True
        except CommandError as error:
            self._say(f"warning: {error}")
        finally:
            lost = [path for path in removed if not os.path.exists(path)]
            put_back(self._plain, [path for path in lost if os.path.isdir(os.path.dirname(path))])
            if left := self._instrumented():
                self._say(f"warning: {_listed(left)} still has slow training code: rebuild it")
            elif is_restored:
                self._say("the plain build is back in place")
            else:
                self._say("the build is incomplete, and may hold training code: rebuild it all")
            if self._may_have_strays and not left:
                self._say("any copy that the build installs elsewhere may still have training code")

    def _instrumented(self) -> set[str]:
        """The files that hold training code, or a trial build's."""
        made = machine_code_under(self._roots, self._started)
        return {path for path in made if is_instrumented(path) or holds(path, VARIABLE_PREFIX)}

    def _command(self, role: str, line: str, folder: str | None = None) -> Command:
        return Command(role, line, {"EQSEL_PROFILE_FILE": str(self._written)}, folder)

    def _seconds(self, done: Finished) -> float:
        return done.wall_seconds if self._recipe.wall_clock else done.cpu_seconds

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def _files_named_in(line: str) -> list[str]:
    """Paths that may be the program, once it is built."""
    words = re.findall(r"[^\s'\";&|<>()=]*/[^\s'\";&|<>()]+", line)
    return [word for word in map(os.path.expanduser, words) if not os.path.isdir(word)]


def _stamps(paths: Iterable[str]) -> list[int | None]:
    return [os.stat(path).st_mtime_ns if os.path.exists(path) else None for path in paths]


def _listed(paths: Iterable[str]) -> str:
    names = sorted(path.removeprefix(os.path.join(os.getcwd(), "")) for path in paths)
    more = len(names) - _MOST_SHOWN
    return ", ".join(names[:_MOST_SHOWN]) + f" and {more} more" * (more > 0)
