"""What can be said of an instruction that has no typed form, or of the parts that form omits."""

from __future__ import annotations

import re

from eqsel.ir.text.lexing import split_attachments
from eqsel.ir.text.module import Instruction

# These keep a back end from flattening a branch, and do nothing else.
_HOLDS = ('fence syncscope("singlethread") acquire', 'call void asm sideeffect "", ""()')


def is_hold(instruction: Instruction) -> bool:
    return split_attachments(instruction.text)[0] in _HOLDS


def template(instruction: Instruction) -> str:
    """All of it but its metadata and the names in `uses`."""
    return instruction.spelling(lambda _: "%")


def call_group(instruction: Instruction) -> str:
    """The attribute group of a call without bundles, such as "#3"."""
    match = re.search(r"\) (#\d+)$", split_attachments(instruction.text)[0])
    return match[1] if match else ""


def shown(instruction: Instruction) -> str:
    """On one line and without metadata, for a message."""
    return f"`{' '.join(repr(instruction.with_attachments({})).split())[:200]}`"
