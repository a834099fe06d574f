"""What is known about each condition. With no evidence nothing is, and it may be a secret."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum
from functools import cached_property
from itertools import takewhile

from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Switch
from eqsel.ir.regions.forms import Odds
from eqsel.ir.regions.picks import condition_of, pick_of
from eqsel.ir.slices import CHOOSING_OPCODES
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.weights import branch_weights
from eqsel.profile.counts import HARD, FunctionCounts

_ASSUMED_RUNS = 1000.0
_LEAVES_A_LOOP = 1 / 64
_LEAST_MOVED, _DEARER_LATER = 0.25, 1.25  # less is within the noise of the simulation
_MAY_CHOOSE = {"br", "switch", *CHOOSING_OPCODES}


class Source(IntEnum):
    NONE = 0
    WEIGHTS = 1  # they bound the rate from above, so they speak only for a branch
    RATE = 2  # the user named one
    MARK = 3  # `!unpredictable`
    PROFILE = 4


class Evidence:
    """A terminator is known by its block's name, and any other choice by its own."""

    def __init__(self, values: Values, counts: FunctionCounts | None, rate: float | None) -> None:
        self._values, self._rate = values, rate
        self.is_measured = counts is not None
        self.places: dict[str, int] = {}  # as a profile numbers instructions
        self._known: dict[tuple[str, int], tuple[Odds, Source]] = {}
        self.moving: dict[str, Odds] = {}  # as measured, where the mispredicts would largely move
        self.misses: dict[str, float] = {}  # how often a load misses the cache
        for index, each in enumerate(values.function.instructions()):
            if counts and index in counts.misses:
                self.misses[each.name] = counts.misses[index]
            if each.opcode not in _MAY_CHOOSE:  # and need not be parsed
                continue
            is_jump = condition_of(each) or isinstance(each.parsed, Switch)
            if not is_jump and not pick_of(each.operation):
                continue
            key = values.block_at[each] if is_jump else each.name
            self.places[key] = index
            for part in range(4) if counts else ():
                if counts and (seen := counts.at.get((index, part))):
                    self._known[key, part] = Odds(seen.counts, seen.mispredicts), Source.PROFILE
            if counts and (odds := self.odds(key)) and sum(odds.mispredicts):
                self._discount(key, max(0, counts.moved.get(index, 0)) / sum(odds.mispredicts))
            if (key, 0) not in self._known and counts and counts.never_ran(index):
                never = (0,) * (len(values.blocks[key].successors) if is_jump else 2)
                self._known[key, 0] = Odds(never, never), Source.PROFILE
            elif (key, 0) not in self._known:
                self._known[key, 0] = self._assumed(each, key if is_jump else None)

    @cached_property
    def _hard_tests(self) -> dict[str | None, dict[str, int]]:
        """For each value, the badly predicted branches that test it, in order, with their masks."""
        found: dict[str | None, dict[str, int]] = {}
        for block in self._values.cfg.order:
            if (odds := self.odds(block)) and odds.rate >= HARD:
                value, mask = self._tested(block)
                found.setdefault(value, {})[block] = mask
        return found

    def _tested(self, block: str) -> tuple[str | None, int]:
        """The value from which constants alone lead to its branch, and the mask on the way or 0."""
        jump, mask = self._values.blocks[block].terminator, 0
        name = jump.parsed.value[1] if isinstance(jump.parsed, Switch) else condition_of(jump)
        while (each := self._values.instructions.get(name or "")) and each.operation:
            if len(sources := {*each.uses}) != 1:
                break
            if each.opcode == "and" and (constant := each.operation.operands[1][1]).isdigit():
                mask = int(constant)
            (name,) = sources
        return name, mask

    def tells_a_hard_branch(self, head: str, inside: Collection[str]) -> bool:
        """Whether a later one that is not `inside` tests the same bits. Its mispredicts may then
        move there, which training measures only for branches that are easy to predict."""
        value, mask = self._tested(head)
        masks, successors = self._hard_tests.get(value, {}), self._values.cfg.successors
        later = takewhile(head.__ne__, reversed(masks)) if head in masks else ()
        staying = (masks[b] for b in later if b not in inside and successors.get(b, ())[1:])
        return any(other == mask or other & mask for other in staying)

    def _discount(self, key: str, moved: float) -> None:
        """Count only the mispredicts that would go with the branch. Those that move are found out
        later than before, and so cost more."""
        if moved < _LEAST_MOVED:
            return
        self.moving[key] = self._known[key, 0][0]
        kept = max(0.0, 1 - _DEARER_LATER * moved)
        for part in range(3):
            if odds := self.odds(key, part):
                missed = tuple(kept * each for each in odds.mispredicts)
                self._known[key, part] = odds._replace(mispredicts=missed), Source.PROFILE

    def odds(self, key: str, part: int = 0) -> Odds | None:
        return self._known.get((key, part), (None,))[0]

    def source(self, key: str) -> Source:
        return self._known.get((key, 0), (None, Source.NONE))[1]

    def learn(self, key: str, odds: Odds, source: Source) -> None:
        self._known[key, 0] = odds, source

    def follow(self, old: str, new: str) -> None:
        """A terminator has moved to another block."""
        self._known |= {(new, p): self._known[old, p] for p in range(4) if (old, p) in self._known}
        if old in self.moving:
            self.moving[new] = self.moving[old]
        if old in self.places:
            self.places[new] = self.places[old]

    def share(self, block: str, target: str) -> float:
        odds, targets = self.odds(block), self._values.blocks[block].successors
        shares = odds.shares if odds and len(targets) > 1 else [1 / len(targets)] * len(targets)
        return sum(share for share, to in zip(shares, targets, strict=True) if to == target)

    def _assumed(self, choice: Instruction, block: str | None) -> tuple[Odds, Source]:
        targets = self._values.blocks[block].successors if block else ["", ""]
        loop = self._values.loops.loop_of(block) if block else None
        weights = branch_weights(self._values.module, choice)
        if not weights or len(weights) != len(targets):
            weights = None
        guesses = weights or [_LEAVES_A_LOOP if loop and to not in loop else 1 for to in targets]
        counts = tuple(_ASSUMED_RUNS * guess / sum(guesses) for guess in guesses)
        if "unpredictable" in choice.attachments:
            rate, source = 1.0, Source.MARK
            counts = counts if weights else (_ASSUMED_RUNS / len(counts),) * len(counts)
        elif self._rate is not None:
            rate, source = self._rate, Source.RATE
        else:
            rate, source = (1.0, Source.WEIGHTS) if weights else (0.0, Source.NONE)
        # Always guessing the likeliest outcome is wrong no more often than this.
        rate = min(rate, 1 - max(counts) / _ASSUMED_RUNS)
        return Odds(counts, tuple(rate * count for count in counts)), source
