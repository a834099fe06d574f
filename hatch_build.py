"""Do at build time what every run would otherwise repeat."""

import compileall
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        command = [sys.executable, "-m", "eqsel.egraph.rulebook"]
        if subprocess.run(command, cwd=self.root, check=False).returncode:
            self.app.display_warning("The rules were not prebuilt, so each run will compile them.")
        build_data["artifacts"].append("/eqsel/egraph/default-rulebook.jsonl")
        if version == "editable":  # installers write bytecode only for the files that they copy
            compileall.compile_dir(Path(self.root, "eqsel"), quiet=2)
