"""Small edits to a module as clang has printed it, which leave every other byte as it is."""

from __future__ import annotations

import re

_MODULE_ID = re.compile(rb"\A; ModuleID = .*\n")
_FUSABLE = re.compile(rb'^  %(?:[-\w$.]+|"[^"]*") = f(?:add|sub|mul) ', re.M)


def without_heading(dump: bytes) -> bytes:
    """`-print-after` starts with a comment that names the pass."""
    return dump.partition(b"\n")[2]


def without_module_id(module: bytes) -> bytes:
    """It may be a temporary file's name."""
    return module[found.end() :] if (found := _MODULE_ID.match(module)) else module


def allow_contraction(module: bytes) -> bytes:
    """Say in the module what `-ffp-contract=fast` tells only the back end."""
    return _FUSABLE.sub(rb"\g<0>contract ", module)
