"""The process that the build started. The compiler must be its child, wherever eqsel works."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import NoReturn

from eqsel.batch.jobs import Executor
from eqsel.batch.runner import local_executor
from eqsel.build.client import become
from eqsel.options import Options


class Caller:
    """This very process."""

    def __init__(self) -> None:
        self.parent = os.getppid()
        self._compiler: subprocess.Popen[bytes] | None = None

    def become(self, command: Sequence[str]) -> NoReturn:
        become(list(command))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self._make_scratch()
        try:
            yield folder
        finally:
            if self._compiler:
                self._compiler.terminate()
                self._compiler.wait()
            rmtree(folder, ignore_errors=True)

    def _make_scratch(self) -> Path:
        return Path(mkdtemp(prefix="eqsel-"))

    @contextmanager
    def executor(self, options: Options) -> Iterator[Executor]:
        with closing(local_executor(1)) as executor:
            yield executor

    def start(self, command: Sequence[str], scratch: Path) -> None:
        self._compiler = subprocess.Popen(command, close_fds=False)

    def exit_code(self, patience: float | None = None) -> int | None:
        """The compiler's, or None if it is still running after so many seconds."""
        assert self._compiler
        try:
            code = self._compiler.wait(patience)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code


class Bereaved(Caller):
    """This process, whose compiler has succeeded, and whose server has died."""

    def __init__(self, scratch: str) -> None:
        super().__init__()
        self._scratch = Path(scratch)

    def _make_scratch(self) -> Path:
        return self._scratch

    def start(self, command: Sequence[str], scratch: Path) -> None:
        pass

    def exit_code(self, patience: float | None = None) -> int:
        return 0
