"""Put a call before each watched condition and load. The callee does the counting.

So a function keeps its blocks, but for those on a switch's edges, and its code stays small.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from eqsel.ir.instructions import Branch, Load, Phi, Switch
from eqsel.ir.text.module import Block, Function, Instruction
from eqsel.profile.cache import LOOK_UP
from eqsel.profile.predictor import GATE, OBSERVE, OUTCOME_WORDS, SITE_WORDS, racy_load
from eqsel.profile.probes import Comparison, Probe
from eqsel.profile.runtime import COUNTERS

_BRANCH, _CASE = "@__eqsel.branch", "@__eqsel.case"
_CHOICE, _CHOICE_IF = "@__eqsel.choice", "@__eqsel.choice.if"
_LOAD = "@__eqsel.load"
_GOLDEN_RATIO = 0x9E3779B1


class Watched(NamedTuple):
    probe: Probe
    word: int  # where its state starts among the module's counters


def watch(
    function: Function,
    entries: int,
    sites: Sequence[Watched],
    loads: Mapping[int, int],
    convention: str,
) -> Function:
    """A copy of `function` that counts its calls in the word `entries`, and tells on each site.

    `loads` has, by place, the first of two words: how often a load ran, and how often it missed.
    """
    at: dict[int, list[Watched]] = defaultdict(list)
    for site in sites:
        at[site.probe.place.instruction].append(site)
    writer, indices = _Writer(function.copy(), convention), count()
    for block in function.blocks:
        writer.blocks.append(Block(block.name))
        if block is function.blocks[0]:
            writer.increment(f"getelementptr (i64, ptr {COUNTERS}, i64 {entries})")
        for instruction in block.instructions:
            if (index := next(indices)) in loads and isinstance(instruction.parsed, Load):
                writer.call(_LOAD, loads[index], f"ptr {instruction.parsed.address[1]}")
            for site in at.get(index, ()):
                if site.probe.test:
                    writer.count_choice(site)
                elif isinstance(instruction.parsed, Branch):
                    writer.call(_BRANCH, site.word, f"i1 {instruction.parsed.condition}")
            writer.blocks[-1].instructions.append(instruction)
        if block.terminator.opcode == "switch":
            writer.count_cases(at[index][-1])
    return writer.finish()


class _Writer:
    """Appends to the last of a function's new blocks."""

    def __init__(self, function: Function, convention: str) -> None:
        self._function, self._convention = function, convention
        self.blocks: list[Block] = []
        self._numbers = count()
        # By a switch's target, then by its own block: the new blocks between the two.
        self._edges: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def increment(self, address: str) -> None:
        """Volatile, so that a race between threads is no worse than a lost count."""
        old = self._compute(f"load volatile i64, ptr {address}")
        self._do(f"store volatile i64 {self._compute(f'add i64 {old}, 1')}, ptr {address}")

    def call(self, callee: str, word: int, *arguments: str) -> None:
        self._do(f"call {self._convention} void {callee}(i32 {word}, {', '.join(arguments)})")

    def count_choice(self, site: Watched) -> None:
        """A condition may be poison where its choice goes unused, so it is frozen."""
        if isinstance(test := site.probe.test, Comparison):
            test = self._compute(f"icmp {test.predicate} {test.type} {test.left}, {test.right}")
        holds = f"i1 {self._compute(f'freeze i1 {test}')}"
        if not site.probe.only_if:
            self.call(_CHOICE, site.word, holds)
            return
        value, wanted = site.probe.only_if
        counts = self._compute(f"icmp eq i1 {self._compute(f'freeze i1 {value}')}, {int(wanted)}")
        self.call(_CHOICE_IF, site.word, holds, f"i1 {counts}")

    def count_cases(self, site: Watched) -> None:
        """Lead each edge of the last block through a call."""
        source = self.blocks[-1]
        switch = source.terminator.parsed
        assert isinstance(switch, Switch)
        edges = [self._name() for _ in switch.targets]
        cases = tuple(zip((value for value, _ in switch.cases), edges[1:], strict=True))
        led = replace(switch, default=edges[0], cases=cases)
        source.instructions[-1] = source.terminator.with_parsed(led)
        for outcome, (edge, target) in enumerate(zip(edges, switch.targets, strict=True)):
            self.blocks.append(Block(edge))
            self.call(_CASE, site.word, f"i32 {outcome}")
            self._do(f"br label {target}")
            self._edges[target][source.name].append(edge)

    def finish(self) -> Function:
        for block in self.blocks:
            if edges := self._edges.get(block.name):
                block.instructions = [_rejoined(each, edges) for each in block.instructions]
        self._function.blocks = self.blocks
        return self._function

    def _name(self) -> str:
        return self._function.fresh_name(f"watch.{next(self._numbers)}")

    def _compute(self, text: str) -> str:
        self.blocks[-1].instructions.append(Instruction(name := self._name(), text))
        return name

    def _do(self, text: str) -> None:
        self.blocks[-1].instructions.append(Instruction("", text))


def _rejoined(instruction: Instruction, edges: Mapping[str, list[str]]) -> Instruction:
    if instruction.opcode != "phi" or not isinstance(phi := instruction.parsed, Phi):
        return instruction
    kept = [(value, source) for value, source in phi.incoming if source not in edges]
    values = {source: value for value, source in phi.incoming}
    moved = [(values[source], edge) for source, between in edges.items() for edge in between]
    return instruction.with_parsed(replace(phi, incoming=(*kept, *moved)))


def callees(salt: int, convention: str, attributes: str) -> str:
    """`salt` tells this module's sites from another's, and unlike an address it never varies."""

    def counter(name: str, parameters: str, is_jump: bool) -> str:
        """Only jumps keep the time between bursts."""
        outcome = "zext i32 %case to i64" if name == _CASE else "select i1 %holds, i64 0, i64 1"
        return f"""
define internal {convention} void {name}(i32 %word, {parameters}) {attributes} {{
entry:
  br i1 {"%counts" if name == _CHOICE_IF else "true"}, label %count, label %done
count:
  %outcome = {outcome}
  %site = getelementptr i64, ptr {COUNTERS}, i32 %word
  %counter = getelementptr [{OUTCOME_WORDS} x i64], ptr %site, i64 %outcome, i64 {SITE_WORDS}
  {racy_load("%old", "%counter")}
  %new = add i64 %old, 1
  store volatile i64 %new, ptr %counter
  {racy_load("%gate", GATE)}
  %bits = and i64 %gate, {"%new" if is_jump else -1}
  %is.due = icmp eq i64 %bits, 0
  br i1 %is.due, label %observe, label %done, !prof !{{!"branch_weights", i32 1, i32 2000}}
observe:
  %salted = add i32 %word, u0x{salt:08X}
  %spread = mul i32 %salted, u0x{_GOLDEN_RATIO * 2 % 2**32:08X}
  %identity = or i32 %spread, {int(is_jump)}
  call {convention} void {OBSERVE}(ptr %site, i64 %outcome, i32 %identity)
  br label %done
done:
  ret void
}}
"""

    load = f"""
define internal {convention} void {_LOAD}(i32 %word, ptr %address) {attributes} {{
  %site = getelementptr i64, ptr {COUNTERS}, i32 %word
  tail call {convention} void {LOOK_UP}(ptr %site, ptr %address)
  ret void
}}
"""
    return "".join(
        [
            counter(_BRANCH, "i1 %holds", is_jump=True),
            counter(_CASE, "i32 %case", is_jump=True),
            counter(_CHOICE, "i1 %holds", is_jump=False),
            counter(_CHOICE_IF, "i1 %holds, i1 %counts", is_jump=False),
            load,
        ]
    )
