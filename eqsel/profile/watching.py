"""Put counters into a function's body."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from eqsel.ir.instructions import Branch, Load, Phi, Switch
from eqsel.ir.text.module import Block, Function, Instruction
from eqsel.profile.cache import ABSENT, LINE_BITS, LINES, TAGS
from eqsel.profile.predictor import GATE, OBSERVE, OUTCOME_WORDS, SITE_WORDS
from eqsel.profile.probes import Comparison, Probe
from eqsel.profile.runtime import COUNTERS

_SELDOM = '!prof !{!"branch_weights", i32 1, i32 2000}'


class Watched(NamedTuple):
    probe: Probe
    word: int  # where its state starts among the module's counters
    salt: int  # 31 bits that stand for its address, and are the same in every run


def watch(
    function: Function, entries: int, sites: Sequence[Watched], loads: Mapping[int, int]
) -> Function:
    """A copy of `function` that counts its calls in the word `entries`, and tells on each site.

    `loads` has, by place, the first of two words: how often a load ran, and how often it missed.
    """
    at: dict[int, list[Watched]] = defaultdict(list)
    for site in sites:
        at[site.probe.place.instruction].append(site)
    writer, indices = _Writer(function.copy()), count()
    # For each old edge, the blocks that it now arrives from.
    arrivals: dict[tuple[str, str], list[str]] = defaultdict(list)
    for block in function.blocks:
        writer.open(block.name)
        if block is function.blocks[0]:
            writer.increment(_word(entries))
        jump = None
        for instruction in block.instructions:
            if (index := next(indices)) in loads and isinstance(instruction.parsed, Load):
                writer.count_load(instruction.parsed.address[1], loads[index])
            for site in at[index]:
                if site.probe.test:
                    writer.count_choice(site)
                else:
                    jump = site
            writer.blocks[-1].instructions.append(instruction)
        targets = block.successors
        sources = writer.count_edges(jump) if jump else [writer.blocks[-1].name] * len(targets)
        for source, target in zip(sources, targets, strict=True):
            arrivals[block.name, target].append(source)
    for block in writer.blocks:
        block.instructions = [_rejoined(each, block, arrivals) for each in block.instructions]
    writer.function.blocks = writer.blocks
    return writer.function


def _word(index: int) -> str:
    return f"getelementptr (i64, ptr {COUNTERS}, i64 {index})"


def _rejoined(
    instruction: Instruction, block: Block, arrivals: dict[tuple[str, str], list[str]]
) -> Instruction:
    if instruction.opcode != "phi" or not isinstance(phi := instruction.parsed, Phi):
        return instruction
    values = {source: value for value, source in phi.incoming}
    incoming = [(value, new) for old, value in values.items() for new in arrivals[old, block.name]]
    return instruction.with_parsed(replace(phi, incoming=tuple(incoming)))


class _Writer:
    """Appends to the last of a function's new blocks."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.blocks: list[Block] = []
        self._numbers = count()

    def open(self, name: str) -> None:
        self.blocks.append(Block(name))

    def increment(self, address: str) -> str:
        """Volatile, so that a race between threads is no worse than a lost count."""
        old = self._compute(f"load volatile i64, ptr {address}")
        new = self._compute(f"add i64 {old}, 1")
        self._do(f"store volatile i64 {new}, ptr {address}")
        return new

    def count_load(self, pointer: str, word: int) -> None:
        self.increment(_word(word))
        line = self._compute(
            f"lshr i64 {self._compute(f'ptrtoint ptr {pointer} to i64')}, {LINE_BITS}"
        )
        index = self._compute(f"and i64 {line}, {LINES - 1}")
        place = self._compute(f"getelementptr i64, ptr {TAGS}, i64 {index}")
        tag = self._compute(f"freeze i64 {self._compute(f'load volatile i64, ptr {place}')}")
        is_absent, absent, done = (
            self._compute(f"icmp ne i64 {tag}, {line}"),
            self._name(),
            self._name(),
        )
        self._do(f"br i1 {is_absent}, label {absent}, label {done}, {_SELDOM}")
        self.open(absent)
        self._do(f"call void {ABSENT}(ptr {_word(word + 1)}, ptr {place}, i64 {line})")
        self._do(f"br label {done}")
        self.open(done)

    def count_choice(self, site: Watched) -> None:
        """A condition may be poison where its choice goes unused, so it is frozen."""
        done = self._name()
        if site.probe.only_if:
            value, wanted = site.probe.only_if
            counted = self._name()
            yes, no = (counted, done) if wanted else (done, counted)
            self._do(f"br i1 {self._compute(f'freeze i1 {value}')}, label {yes}, label {no}")
            self.open(counted)
        if isinstance(test := site.probe.test, Comparison):
            test = self._compute(f"icmp {test.predicate} {test.type} {test.left}, {test.right}")
        holds = self._compute(f"freeze i1 {test}")
        outcome = self._compute(f"select i1 {holds}, i64 0, i64 1")
        first = _word(site.word + SITE_WORDS)
        counter = self._compute(
            f"getelementptr [{OUTCOME_WORDS} x i64], ptr {first}, i64 {outcome}"
        )
        self._count(site, counter, outcome, done)

    def count_edges(self, site: Watched) -> list[str]:
        """Lead each edge of the last block through a counter, and name where it comes out."""
        last = self.blocks[-1].instructions
        jump = last[-1].parsed
        assert isinstance(jump, Branch | Switch)
        edges = [self._name() for _ in jump.targets]
        if isinstance(jump, Branch):
            last[-1] = last[-1].with_parsed(replace(jump, targets=tuple(edges)))
        else:
            cases = tuple(zip((value for value, _ in jump.cases), edges[1:], strict=True))
            last[-1] = last[-1].with_parsed(replace(jump, default=edges[0], cases=cases))
        ends = [self._name() for _ in edges]
        for outcome, target in enumerate(jump.targets):
            self.open(edges[outcome])
            counter = _word(site.word + SITE_WORDS + outcome * OUTCOME_WORDS)
            self._count(site, counter, str(outcome), ends[outcome])
            self._do(f"br label {target}")
        return ends

    def _count(self, site: Watched, counter: str, outcome: str, done: str) -> None:
        """Only jumps keep the time between bursts, which spares each select a test."""
        total = self.increment(counter)
        bits = self._compute(f"load volatile i64, ptr {GATE}")
        if not site.probe.test:
            bits = self._compute(f"and i64 {total}, {bits}")
        is_due, observe = self._compute(f"icmp eq i64 {bits}, 0"), self._name()
        self._do(f"br i1 {is_due}, label {observe}, label {done}, {_SELDOM}")
        self.open(observe)
        identity = site.salt << 1 | (not site.probe.test)
        self._do(f"call void {OBSERVE}(ptr {_word(site.word)}, i64 {outcome}, i32 {identity})")
        self._do(f"br label {done}")
        self.open(done)

    def _name(self) -> str:
        return self.function.fresh_name(f"watch.{next(self._numbers)}")

    def _compute(self, text: str) -> str:
        self.blocks[-1].instructions.append(Instruction(name := self._name(), text))
        return name

    def _do(self, text: str) -> None:
        self.blocks[-1].instructions.append(Instruction("", text))
