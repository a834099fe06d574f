"""ccache hashes neither `EQSEL_FLAGS` nor the profile, so it has to be told to ask eqsel."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress

from eqsel.errors import InputError

CHECK = "eqsel-cc --identify %compiler%"


def is_ccache(program: str) -> bool:
    """It may stand under a compiler's name."""
    return os.path.basename(os.path.realpath(shutil.which(program) or program)).startswith("ccache")


def refuse_blind_ccache(parent: int) -> None:
    """What a failed command makes is never stored, so no later build can be served it."""
    if program := _calling_ccache(parent):
        asked = subprocess.run([program, "--get-config", "compiler_check"], capture_output=True)
        if b" --identify " not in asked.stdout:
            raise InputError(
                "ccache cannot see EQSEL_FLAGS or the profile, and would serve one build's objects"
                f" to another; set CCACHE_COMPILERCHECK='{CHECK}'"
            )


def _calling_ccache(process: int) -> str:
    """There may be scripts between it and eqsel."""
    while process > 1:
        try:
            with open(f"/proc/{process}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except OSError:
            break
        with suppress(OSError):  # another user's process
            if is_ccache(program := os.readlink(f"/proc/{process}/exe")):
                return program
        process = parent
    return ""
