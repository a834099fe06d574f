"""What a search is after, and the blocks that it can afford."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eqsel.ir.terms import Term
from eqsel.ir.types import Type
from eqsel.search.bank import PROBE, Blocks
from eqsel.search.rows import U64, Truths, Words

_ROW_BITS = U64(1) << np.arange(PROBE, dtype=U64)


class Goal(NamedTuple):
    """Equal `want` on the rows in `care`, in the bits of `mask`."""

    type: Type
    want: Words
    care: Truths
    mask: int

    def differs(self, words: Any, want: Any) -> Any:
        return (
            words != want if self.mask == self.type.mask else (words ^ want) & U64(self.mask) != 0
        )

    def probe_rows(self, count: int) -> Any:
        """The probe rows that count, with those first that rule out the most."""
        rows = np.flatnonzero(self.care[:count])
        want = self.want[rows] & U64(self.mask)
        if self.type.is_bool:
            turn = np.where(want == 1, np.cumsum(want == 1), np.cumsum(want == 0))
            return rows[np.argsort(turn, kind="stable")]
        repeats = (want[:, None] == want).sum(1)
        return rows[
            np.argsort(repeats * 64 - np.bitwise_count(want ^ want >> U64(1)), kind="stable")
        ]


class Pool:
    """Distinct blocks of one type, cheapest first."""

    def __init__(self, blocks: Blocks, paid: int, budget: int, banned: int) -> None:
        self.blocks = blocks
        costs = np.bitwise_count(blocks.cones & U64(paid)).astype(np.int64) + blocks.is_new
        usable = np.flatnonzero((costs <= budget) & (blocks.cones & U64(banned) == 0))
        depth = np.bitwise_count(blocks.cones[usable])
        usable = usable[np.lexsort((depth, blocks.is_new[usable], costs[usable]))]
        _, first = np.unique(blocks.hashes[usable], return_index=True)
        # Blocks that agree on the probe rows may still differ, so every leaf is kept.
        keep = ~blocks.is_new[usable]
        keep[first] = True
        self.indices = usable[keep]
        self.costs = costs[self.indices]
        self.words = blocks.words.take(self.indices, axis=1)
        self.leaves = np.flatnonzero(~blocks.is_new[self.indices])

    def within(self, budget: int) -> int:
        """How many of the first blocks cost at most `budget`."""
        return int(np.searchsorted(self.costs, budget, "right"))

    def term(self, position: Any) -> Term:
        return self.blocks.term(int(self.indices[position]))


def row_sets(truths: Truths) -> Words:
    """For each column, the rows that are true, as a bit set."""
    return np.asarray(_ROW_BITS[: len(truths)] @ truths.astype(U64))
