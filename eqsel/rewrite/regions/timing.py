"""Give the timer a loop of IR, or a stretch of IR that is in none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

from eqsel.backend import timer
from eqsel.backend.timer import Jump, TimedBlock, TimedStep, time_blocks
from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.cfg import reverse_postorder
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Call, Copy, Load, Phi, Store
from eqsel.ir.regions.forms import Odds
from eqsel.ir.regions.picks import pick_of
from eqsel.ir.text.module import Instruction
from eqsel.rewrite.regions.aliases import Aliases
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.prices import Prices

LONGEST_LOOP, _LONGEST_STRETCH = 500, 60  # instructions
_REFILL = 1.25  # a scheduling model's penalty leaves out the time to get back up to speed
_JUMP, _TAKEN_JUMPS = 0.5, 2  # one not taken; out to the colder arm and back
_CACHE_MISS, _SLOW_CALL = 60, 30  # cycles
_USUAL_RATE = 1 / 3
_TABLE_WAYS = 4  # of a switch
_Cell = tuple[str, int]  # a pointer and an offset


class Scope(NamedTuple):
    start: str
    blocks: Container[str]
    is_loop: bool
    # Where the model cannot know, it assumes what favours the form that the compiler chose.
    has_slow_calls: bool = True  # a callee may chase pointers, and a branch hides that
    overlaps: bool = False  # whether one entry to the loop may start before the last has ended

    def including(self, new: Iterable[str]) -> Scope:
        """A loop learns of its new blocks by itself."""
        return self._replace(blocks={*self.blocks, *new}) if isinstance(self.blocks, set) else self


class ScopeTiming(NamedTuple):
    turn: timer.Cycles
    visits: dict[str, float]  # to each block, in one turn

    @property
    def cycles(self) -> float:
        return self.turn.cycles


def scope_around(values: Values, head: str, region: Collection[str]) -> Scope:
    """The loop around a region if it is short, and otherwise the region and a little after it."""
    loop = values.loops.loop_of(head)
    if loop and len(loop.blocks) < LONGEST_LOOP // 3:
        size = sum(len(values.blocks[name].instructions) for name in loop.blocks)
        if size <= LONGEST_LOOP:
            return Scope(loop.header, loop.blocks, True)
    blocks, size = [head, *region], 0
    for block in blocks:
        for successor in values.cfg.successors[block]:
            if successor not in blocks and size < _LONGEST_STRETCH:
                blocks.append(successor)
                size += len(values.blocks[successor].instructions)
    return Scope(head, set(blocks), False)


@dataclass
class Timer:
    values: Values
    evidence: Evidence
    prices: Prices
    addresses: Addresses
    # What the back end makes of the input: selects that it branches on, and branches it splits.
    jumping: set[str] = field(default_factory=set)
    followers: set[str] = field(default_factory=set)  # of those, the ones that share a jump
    _located: dict[Instruction | str, _Cell] = field(default_factory=dict)

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.values)

    def time(self, scope: Scope) -> ScopeTiming:
        successors = self.values.cfg.successors
        order = reverse_postorder(
            scope.start, lambda block: (to for to in successors[block] if to in scope.blocks)
        )
        rank = {block: index for index, block in enumerate(order)}
        visits: dict[str, float] = defaultdict(float, {scope.start: 1.0})
        edges: dict[str, dict[Hashable, float]] = defaultdict(dict)  # by target, then source
        for block in order:  # an inner loop counts as one turn of it
            onward = [to for to in successors[block] if not 0 < rank.get(to, 0) <= rank[block]]
            shares = {to: self.evidence.share(block, to) + 1e-6 for to in onward}
            for target, share in shares.items():
                edges[target][block] = weight = visits[block] * share / sum(shares.values())
                visits[target] += weight * (target != scope.start)
        blocks = [
            TimedBlock(
                name, visits[name], edges[name], self._phis(name), [*self._steps(name, scope)]
            )
            for name in order
        ]
        leaves = 1 - sum(edges[scope.start].values())
        trips = 1 / leaves if scope.overlaps and leaves > 0 else inf
        return ScopeTiming(time_blocks(blocks, scope.is_loop, self.prices.model, trips), visits)

    def _phis(self, block: str) -> list[tuple[str, list[tuple[str, str]]]]:
        phis = (each for each in self.values.blocks[block].instructions if each.opcode == "phi")
        return [(each.name, sorted(set(each.incoming()))) for each in phis]

    def _steps(self, block: str, scope: Scope) -> Iterator[TimedStep]:
        *body, terminator = self.values.blocks[block].instructions
        for each in body:
            name, parsed = each.name, each.parsed
            if name in self.jumping and (odds := self.evidence.odds(name)):
                pick = pick_of(each.operation)
                assert pick
                tested = [text for _, text in pick.tested]
                step = (
                    TimedStep(name, ())
                    if name in self.followers
                    else self._jump(name, odds, tested)
                )
                yield step._replace(
                    name=name, arms=[*zip((pick.yes, pick.no), odds.shares, strict=True)]
                )
            elif not isinstance(parsed, Phi):
                latency, work, test = self.prices.of(each)
                if test:
                    yield TimedStep((name, "test"), each.uses[:1], test)
                    yield TimedStep(name, [(name, "test"), *each.uses[1:]], latency - test, work)
                    continue
                latency += _CACHE_MISS * self.evidence.misses.get(name, 0)
                reads: Sequence[Hashable] = ()
                if isinstance(parsed, Load):
                    reads = self._cells(parsed.address[1], scope)
                written = parsed.address if isinstance(parsed, Store) else None
                written = parsed.destination if isinstance(parsed, Copy) else written
                writes = self._cells(written[1], scope) if written else ()
                if isinstance(parsed, Load) and not reads and scope.is_loop:
                    reads = self._aliases.waits_for(parsed.address[1], scope.start)
                if isinstance(parsed, Call) and not parsed.intrinsic:
                    # It may hand back its results through its pointers.
                    latency = _SLOW_CALL if scope.has_slow_calls else latency
                    name = name or "the last call"
                    pointers = [
                        arg.value[1] for arg in parsed.arguments if arg.value[0].kind == "ptr"
                    ]
                    yield TimedStep(name, each.uses, latency, work)
                    cells = (cell for pointer in pointers for cell in self._cells(pointer, scope))
                    yield from (TimedStep("", [name], writes=[cell]) for cell in cells)
                    continue
                yield TimedStep(name, each.uses, latency, work, reads, writes)
                if written and scope.is_loop:
                    yield TimedStep("", [written[1]], may_write=self._aliases.objects(written[1]))
        if len(self.values.cfg.successors[block]) > 1 and (odds := self.evidence.odds(block)):
            yield self._jump(block, odds, terminator.uses)

    def _jump(self, key: str, odds: Odds, tested: list[str]) -> TimedStep:
        work, rate = _JUMP + _TAKEN_JUMPS * (1 - max(odds.shares)), odds.rate
        parts = [part for number in (1, 2) if (part := self.evidence.odds(key, number))]
        if key in self.jumping and parts:
            work += _JUMP * (len(parts) - 1) * parts[-1].runs / (odds.runs or 1)
            rate = sum(sum(part.mispredicts) for part in parts) / (odds.runs or 1)
        # An assumed rate near LLVM's own 25% goes with LLVM's milder formula, which is the one
        # that it was chosen for.
        is_assumed = self.evidence.source(key) is Source.RATE and rate <= _USUAL_RATE
        penalty = self.prices.model.mispredict_penalty * (1 if is_assumed else _REFILL)
        if len(odds.shares) >= _TABLE_WAYS:  # its target is loaded, or found by several tests
            work, penalty = work + 2 * _JUMP, penalty + self.prices.model.load_latency
        return TimedStep("", tested, work=work, jump=Jump(rate, penalty, is_assumed))

    def _cells(self, pointer: str, scope: Scope, depth: int = 3) -> list[_Cell]:
        """The places that it may point to, among those that stay the same from turn to turn."""
        if (key := self.values.instructions.get(pointer, pointer)) not in self._located:
            self._located[key] = self.addresses.locate(pointer)
        base, offset = self._located[key]
        choice = self.values.instructions.get(base)
        if depth and choice and choice.opcode == "select" and (pick := pick_of(choice.operation)):
            cells = (
                cell for arm in (pick.yes, pick.no) for cell in self._cells(arm, scope, depth - 1)
            )
            return [*((base, start + offset) for base, start in cells), (base, offset)]
        moves = scope.is_loop and self.values.block_of.get(base, "") in scope.blocks
        return [] if moves else [(base, offset)]
