"""What a profile keeps of a function's conditions, to know each again once the function changes.

Stored profiles hold these hashes, so a change to how one is made costs them their fit.
"""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Address, Branch, Call, Load, Phi, Switch
from eqsel.ir.regions.picks import logic_of, pick_of
from eqsel.ir.text.identity import anonymous_part, without_incidentals
from eqsel.ir.text.locations import source_chain
from eqsel.ir.text.module import Instruction
from eqsel.profile.counts import Place
from eqsel.profile.lines import MARK
from eqsel.profile.probes import Comparison, Probe

_DEPTH = 3  # of the operations behind a test that are part of its shape
_MOST_SOURCES = 32  # values to look through, for what a pointer or a phi starts from
# They come and go with the target's types.
_TRANSPARENT = ("zext", "sext", "trunc", "freeze", "fpext")
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "fadd", "fmul")
_NOT = ("xor", "true")
_INTEGER = re.compile(r"-?\d+")
LOAD = 4  # the part of a `Place` that stands for a load


class Mark(NamedTuple):
    """A condition, or a watched load."""

    place: Place
    is_negated: bool  # whether it is true when the test is false
    rank: int  # of its line and column among the function's, from 1; 0 if they are unknown
    scope: str  # the function that it is written in, and those that this was inlined through
    test: str  # the predicate, and any constant
    shape: str  # how the tested values are computed, and from which objects
    arms: str  # the kinds of work that it decides
    loop: str  # the whole code of its innermost loop; empty outside loops


def format_outline(marks: Iterable[Mark]) -> str:
    return " ".join(
        f"{place.instruction}.{place.part}{'+-'[is_negated]}{rank}:{''.join(hashes)}"
        for place, is_negated, rank, *hashes in marks
    )


def parse_outline(text: str) -> list[Mark]:
    return [
        Mark(Place(int(index), int(part)), sign == "-", int(rank), *hashes)
        for word in text.split()
        for index, part, sign, rank, *hashes in MARK.findall(word)
    ]


def outline(values: Values, probes: Sequence[Probe], loads: Sequence[int]) -> list[Mark]:
    instructions, shapes = list(values.function.instructions()), _Shapes(values)
    found = [(probe.place, *shapes.of_probe(probe)) for probe in probes]
    for index in loads:
        load = instructions[index]
        found.append((Place(index, LOAD), load, _Test("load", shapes.of(load.name, _DEPTH), False)))
    chains = [source_chain(values.module, maker) for _, maker, _ in found]
    positions = [
        tuple((each.line, each.column) for each in chain[::-1]) if chain and chain[0].line else ()
        for chain in chains
    ]
    ranks = {position: rank for rank, position in enumerate(sorted({(), *positions}))}

    @cache
    def code_of(loop: Loop | None) -> str:
        if not loop:
            return ""
        blocks = (block for block in values.function.blocks if block.name in loop)
        return _hashed(anonymous_part(blocks), 5)

    marks = []
    for (place, _, test), chain, position in zip(found, chains, positions, strict=True):
        chooser = instructions[place.instruction]
        hashes = (
            _hashed([each.function for each in chain[:-1]], 3),
            _hashed(test.kind, 3),
            _hashed(test.shape, 4),
            _hashed(sorted(_work(values, chooser)), 3),
            code_of(values.loops.loop_of(values.block_at[chooser])),
        )
        marks.append(Mark(place, test.is_negated, ranks[position], *hashes))
    return marks


def _hashed(what: object, letters: int) -> str:
    return b64encode(blake2b(str(what).encode(), digest_size=6).digest()).decode()[:letters]


def _work(values: Values, chooser: Instruction) -> set[str]:
    """What a select picks from, or what the blocks do that only a jump reaches."""
    if chooser.name:
        made = (values.instructions[name] for name in chooser.uses if name in values.instructions)
        return {each.opcode for each in made} - {"phi", "select", *_TRANSPARENT}
    targets = values.blocks[values.block_at[chooser]].successors
    arms = (values.blocks[to] for to in targets if len(values.cfg.predecessors.get(to, ())) == 1)
    return {
        without_incidentals(each.parsed.callee) if isinstance(each.parsed, Call) else each.opcode
        for arm in arms
        for each in arm.instructions
    } - {"phi", *_TRANSPARENT}


class _Test(NamedTuple):
    kind: str
    shape: str
    is_negated: bool


class _Shapes:
    """Descriptions that leave out indices and carried values, which unrolling spells anew."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._numbers = {name: f"argument {n}" for n, name in enumerate(values.parameters)}
        self._known: dict[tuple[str, int], str] = {}

    def of_probe(self, probe: Probe) -> tuple[Instruction, _Test]:
        """With the compare, which keeps its place in the source if a branch becomes a select."""
        jump = probe.origin.parsed
        if isinstance(jump, Switch):
            kind = f"switch {[value for value, _ in jump.cases]}"
            return probe.origin, _Test(kind, self.of(jump.value[1], _DEPTH), False)
        condition = probe.test or (isinstance(jump, Branch) and jump.condition) or ""
        if isinstance(condition, Comparison):
            predicate, _, left, right = condition
            return probe.origin, self._compare("icmp", F.ICMP[predicate], left, right, _DEPTH)
        maker = self._values.instructions.get(condition)
        is_placed = maker and maker.opcode in F.PREDICATES and "dbg" in maker.attachments
        return maker if maker and is_placed else probe.origin, self._condition(condition, _DEPTH)

    def _condition(self, name: str, depth: int) -> _Test:
        maker = self._values.instructions.get(name)
        operation = maker.operation if maker else None
        operands = [value for _, value in operation.operands] if operation else []
        if operation and operation.op in F.PREDICATES:
            return self._compare(operation.op, operation.detail, operands[0], operands[1], depth)
        if operation and (operation.op == "freeze" or (operation.op, operands[-1]) == _NOT):
            test = self._condition(operands[0], depth)
            return test._replace(is_negated=test.is_negated != (operation.op == "xor"))
        if depth and (logic := logic_of(operation)):
            is_and, *parts = logic  # an `or` is the negated `and` of the negated parts
            tests = [self._condition(part, depth - 1) for part in parts]
            shape = sorted((*test[:2], test.is_negated == is_and) for test in tests)
            return _Test("and", str(shape), not is_and)
        return _Test("flag", self.of(name, depth), False)

    def _compare(self, op: str, predicate: int, left: str, right: str, depth: int) -> _Test:
        """The same for `a < b`, `b > a` and `a >= b`, and for `x < 8` and `x > 7`."""
        shapes, constant = [self.of(left, depth), self.of(right, depth)], ""
        if not right.startswith("%"):
            constant = shapes.pop()
        elif shapes[0] > shapes[1]:
            shapes, predicate = shapes[::-1], F.swapped(predicate)
        is_negated = bool(predicate & F.GREATER)
        predicate = F.inverse(op, predicate) if is_negated else predicate
        if op == "icmp" and predicate & F.LESS and _INTEGER.fullmatch(constant):
            constant, predicate = str(int(constant) + (predicate & F.EQUAL)), predicate & ~F.EQUAL
        return _Test(f"{op} {predicate} {constant}", str(shapes), is_negated)

    def of(self, name: str, depth: int) -> str:
        if (name, depth) not in self._known:
            self._known[name, depth] = self._describe(name, depth)
        return self._known[name, depth]

    def _describe(self, name: str, depth: int) -> str:
        if not (maker := self._values.instructions.get(name)):
            return self._numbers.get(name) or without_incidentals(name)
        parsed, operation = maker.parsed, maker.operation
        if operation and operation.op in _TRANSPARENT:
            return self.of(operation.operands[0][1], depth)
        if not depth or pick_of(operation):
            return "value"
        if isinstance(parsed, Phi):
            return self._reloaded(name, depth) or "value"
        if isinstance(parsed, Load):
            return f"load({self._address(parsed.address[1], depth - 1)})"
        if operation:
            operands = [self.of(value, depth - 1) for _, value in operation.operands]
            op = "add" if operation.op == "or" and operation.flags else operation.op  # disjoint
            return f"{op}({', '.join(sorted(operands) if op in _COMMUTATIVE else operands)})"
        if isinstance(parsed, Call) and parsed.callee.startswith("@"):
            return without_incidentals(parsed.callee)
        return "value" if isinstance(parsed, Address) else maker.opcode

    def _reloaded(self, phi: str, depth: int) -> str | None:
        """A new call or store nearby makes a phi of one load and its repetition."""
        sources, shapes = [phi], set()
        for name in sources:
            maker = self._values.instructions.get(name)
            if not maker or len(sources) > _MOST_SOURCES:
                return None
            if isinstance(maker.parsed, Load):
                shapes.add(self.of(name, depth))
            elif maker.opcode == "phi":
                sources += (value for value, _ in maker.incoming() if value not in sources)
            elif maker.operation and maker.opcode in _TRANSPARENT:
                sources.append(maker.operation.operands[0][1])
            else:
                return None
        return shapes.pop() if len(shapes) == 1 else None

    def _address(self, pointer: str, depth: int) -> str:
        """The field, and the objects that the pointer may have started from."""
        maker = self._values.instructions.get(pointer)
        steps = maker.parsed.indices if maker and isinstance(maker.parsed, Address) else ()
        field = [index for _, index in steps if not index.startswith("%") and index != "0"]
        sources, objects = [pointer], set()
        for name in sources:
            if len(sources) > _MOST_SOURCES:
                return str(field)
            if not (earlier := self._pointers_before(name)):
                objects.add(self.of(name, depth))
            sources += (each for each in earlier if each not in sources)
        return f"{field} in {sorted(objects)}"

    def _pointers_before(self, name: str) -> list[str]:
        if not (maker := self._values.instructions.get(name)):
            return []
        if isinstance(maker.parsed, Address):
            return [maker.parsed.base[1]]
        if isinstance(maker.parsed, Phi):
            return [value for value, _ in maker.parsed.incoming]
        pick = pick_of(maker.operation)
        return [pick.yes, pick.no] if pick else []
