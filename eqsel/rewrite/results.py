"""What the pipeline did to a module, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Rewrite:
    """One proved replacement that was written."""

    value: str  # the instruction's name
    before: str
    after: str
    file: str | None = None  # its place in the source, if the module has debug locations
    line: int | None = None


@dataclass
class FunctionResult:
    name: str
    cpu: str
    changed: bool = False
    skipped: str = ""  # why the function was left alone, such as "optnone"
    failed: bool = False  # whether that was an error in eqsel
    stale: bool = False  # whether the profile knows another version of it
    slices: int = 0
    rewrites: list[Rewrite] = field(default_factory=list)
    unproved: int = 0  # cheaper forms dropped because no proof was found
    no_gain: int = 0  # cheaper forms dropped by the back-end check
    ir_before: int = 0  # instruction counts, set when changed
    ir_after: int = 0
    machine_before: int | None = None  # set when the back end measured a change
    machine_after: int | None = None
    sites: list[dict[str, Any]] = field(default_factory=list)  # select-or-branch decisions
    profile_name: str | None = None  # how a profile knows it; set when one is used
    fingerprint: str | None = None
    trained: dict[str, Any] | None = None  # as in a report, if it has an earlier body's counts


@dataclass
class ModuleResult:
    functions: list[FunctionResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # things the user should know
    loops: str = ""  # the updated loop forests, when asked for
