"""Where eqsel keeps things between runs."""

from __future__ import annotations

import os
from pathlib import Path

# Made from the rules when the package is built, so it may be missing.
PREBUILT = Path(__file__).with_name("egraph") / "default-rulebook.jsonl"


def cache_directory() -> Path:
    """The folder for results that can be computed again. It may not exist, or be writable."""
    if chosen := os.environ.get("EQSEL_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache")) / "eqsel"


def shipped_folder() -> Path:
    package = Path(__file__).resolve().parent
    installed = package / "rulesets"
    return installed if installed.is_dir() else package.parent / "rulesets"
