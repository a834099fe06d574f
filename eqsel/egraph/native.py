"""egglog's native module, behind the differences between versions 13.2 and 14."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any


@cache
def _bindings() -> Any:
    """Load the extension alone: the Python package around it takes 0.6 s to import."""
    if "egglog.bindings" in sys.modules:
        return sys.modules["egglog.bindings"]
    package = importlib.util.find_spec("egglog")
    if package is None or package.submodule_search_locations is None:
        raise ModuleNotFoundError("No module named 'egglog'", name="egglog")
    folders = list(package.submodule_search_locations)
    spec = importlib.machinery.PathFinder.find_spec("egglog.bindings", folders)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Egglog:
    def __init__(self, transcript: list[str] | None = None) -> None:
        self._transcript = transcript  # of the commands that it runs
        graph_type = _bindings().EGraph
        self._modern = hasattr(graph_type, "parse_and_run_program")
        self.graph = graph_type(no_decomp=True) if self._modern else graph_type()

    def run(self, commands: Iterable[str]) -> list[Any]:
        if self._transcript is not None:
            self._transcript += (commands := list(commands))
        if self._modern:
            return list(self.graph.parse_and_run_program("\n".join(commands)))
        # 13.2 copies the whole text into every span, so it is given one command at a time.
        parsed = [each for text in commands for each in self.graph.parse_program(text)]
        return list(self.graph.run_program(*parsed))
