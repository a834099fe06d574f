"""Everything that can change what eqsel writes for a module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    cpu: str | None = None  # a name or a model file; None lets each function decide
    rules: tuple[str, ...] = ("default",)  # set names, files, and "-NAME" to leave one out
    objective: Literal["speed", "latency", "size"] | None = None  # None: size for optsize
    extractor: Literal["greedy", "ilp"] = "greedy"
    effort: Literal["normal", "high"] = "normal"
    keep_cfg: bool = False
    branch_on_masks: bool = False
    backend_check: bool = True
    codegen_level: int = 2  # of the back end that will compile the output, as in `llc -O2`
    mispredict_rate: float | None = None  # assumed of every condition that has no profile
    profile: str | None = None  # a file written by an instrumented program
    function: str | None = None  # a regular expression; other functions are left alone
    rewrite_limit: int | None = None
