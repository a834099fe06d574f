"""Why a branch or a select stays as it is. A report gives the name, and the text as its note."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Why(Enum):
    # It is not looked into.
    PREDICTABLE = "predicted well"
    MOVES = "its mispredicts would only move to a later branch"
    SELDOM = "it runs too seldom to matter"
    CFG_KEPT = "the CFG is kept"
    REWRITE_LIMIT = "beyond the rewrite limit"
    FOLLOWS = "it changed with the branch before it"
    MASK = "a mask may guard a secret"
    BARRIER = "the function has a value barrier, so it may gain no jump"
    # An arm cannot be part of a region.
    CALL = "the arm calls `{}`"
    INDIRECT_CALL = "the arm makes an indirect call"
    VOLATILE = "the arm makes a volatile or atomic access"
    BACK_EDGE = "the arm repeats the loop"
    LOOP_EXIT = "the arm leaves the loop"
    INNER_LOOP = "the arm holds a loop"
    SHARED_ARM = "the arm is shared with other paths"
    RETURN = "the arm returns"
    LONG_ARM = "the arm is too long"
    LARGE_COPY = "the arm copies {} bytes"
    UNMODELLED = "the arm {}"
    # It has no other form, or that one lost.
    NO_RULE = "no rule removes it within the size limits"
    NO_SLOT = "it needs a stack slot, which {} rules out"
    SLOWER = "the {} form would be slower"
    SMALL_GAIN = "the {} form would gain too little"
    TIMED = "the {} form timed no faster"
    UNPROVED = "the {} form was not proved"
    OVERRULED = "the back end would not keep the other form"
    TUNED_PLAIN = "`eqsel tune` measured no gain"

    def __call__(self, detail: object = "") -> Note:
        return Note(self, self.value.format(detail))


class Note(NamedTuple):
    why: Why
    text: str
