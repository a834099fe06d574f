"""One side of a proof: its blocks, and what it may assume of the code around them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from eqsel.ir.instructions import BINDING_MARKERS, Attribute, Call, Copy, Operand, marker_of
from eqsel.ir.layout import Layout
from eqsel.ir.text.declarations import spelled_out
from eqsel.ir.text.module import Block, Instruction, Module
from eqsel.ir.text.promises import range_attribute
from eqsel.verify.attributes import HARMLESS_METADATA, PASSING, plain_assumption

Promises = frozenset[Attribute]
RETURN = ""  # the label that a `ret` leaves to
_OF_A_LOADED_VALUE = ("range", "nonnull", "noundef", "!align")
_SCOPES = {"alias.scope", "noalias"}


@dataclass(frozen=True)
class Fragment:
    blocks: Sequence[Block]  # acyclic, in topological order; the first is the only entry
    exits: Mapping[tuple[str, str], Sequence[Operand]]  # (block, label): the values handed over


@dataclass(frozen=True)
class Surroundings:
    """What holds of the inputs, which are the names that a fragment does not define."""

    is_readable: Callable[[str, int, int], bool]
    outer: Callable[[str], Instruction | None]
    is_defined: Callable[[str], bool]
    unmarked: Container[str] = ()  # allocas of which the target function has no lifetime marker
    slots_hold: bool = True  # whether a load from a slot surely gives what was last stored there
    may_read_stored: bool = True  # whether a store in the source excuses a load in the target


class Code:
    def __init__(
        self,
        module: Module,
        fragment: Fragment,
        slots: Mapping[str, tuple[int, int]],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.aliases = aliases or {}  # what the other side calls an input
        self.module, self.layout = module, Layout.of(module)
        self.entry, self.exits, self.slots = fragment.blocks[0], fragment.exits, slots
        self.blocks = {block.name: block for block in fragment.blocks}
        self._promises: dict[Instruction, tuple[Promises, Promises]] = {}
        self.instructions = [each for block in fragment.blocks for each in block.instructions]
        self.idle = {each for each in self.instructions if each.name in slots}  # no run sees these

    def rename(self, name: str) -> str:
        return self.aliases.get(name, name)

    def spelled_out(self, marker: Instruction) -> str:
        """With the contents of its metadata operands."""
        call = marker.parsed
        assert isinstance(call, Call)
        nodes = (spelled_out(each.value[1], self.module.metadata) for each in call.arguments)
        return " ".join([call.callee, *nodes])

    @cached_property
    def definitions(self) -> dict[str, tuple[Instruction, str]]:
        """Each name's instruction and block."""
        return {
            instruction.name: (instruction, block.name)
            for block in self.blocks.values()
            for instruction in block.instructions
            if instruction.name and instruction.name not in self.slots
        }

    def promises(self, instruction: Instruction) -> tuple[Promises, Promises]:
        """What an instruction claims of its result, and of its access to memory."""
        if instruction not in self._promises:
            found = set(self._metadata(instruction))
            parsed = instruction.parsed
            if operation := instruction.operation:
                found.update(*operation.attributes[:1])
            elif isinstance(parsed, Copy) and parsed.call:
                found.update(_copy_promises(parsed))
            of_value = {each for each in found if operation or each.name in _OF_A_LOADED_VALUE}
            self._promises[instruction] = binding(of_value), frozenset(found - of_value)
        return self._promises[instruction]

    def _metadata(self, instruction: Instruction) -> list[Attribute]:
        nodes, found = self.module.metadata, []
        for kind, node in instruction.attachments.items():
            if kind == "range":
                found.append(range_attribute(nodes[node]))
            elif kind in ("nonnull", "noundef"):
                found.append(Attribute(kind))
            elif kind not in HARMLESS_METADATA:
                found.append(Attribute(f"!{kind}", spelled_out(node, nodes)))
        return found


def set_markers_aside(source: Code, target: Code, unmarked: Container[str]) -> None:
    """Hide the markers that the target may lose or move. A marker that is left counts as a call.

    The source only becomes more defined without an assumption or the end of a lifetime, or without
    all the markers of an alloca, which `unmarked` says that the whole target function lacks.
    """
    kept = {each.spelling(target.rename) for each in target.instructions if marker_of(each.parsed)}
    is_scoped = any(_SCOPES & each.attachments.keys() for each in target.instructions)
    for code in (source, target):
        for each in code.instructions:
            marker = marker_of(each.parsed)
            if marker in BINDING_MARKERS:
                is_idle = marker == "sideeffect" or not is_scoped
            elif marker in ("donothing", "pseudoprobe"):
                is_idle = True
            elif not marker or code is target or plain_assumption(each) or each.spelling() in kept:
                is_idle = False
            else:
                is_idle = marker != "lifetime.start" or each.uses[-1] in unmarked
            code.idle.update([each] * is_idle)


def binding(attributes: set[Attribute] | Sequence[Attribute]) -> Promises:
    return frozenset(each for each in attributes if each.name not in PASSING)


def _copy_promises(copy: Copy) -> list[Attribute]:
    """Those that the copy does not itself imply. `tail` promises to touch no alloca."""
    assert copy.call
    implied = Attribute("noundef"), Attribute("dereferenceable", str(copy.size))
    found = [Attribute(word) for word in (copy.call.tail, copy.call.group) if word]
    for role, argument in zip(("destination", "source"), copy.call.arguments, strict=False):
        for each in argument.attributes:
            if each.name != "align" and each not in implied:
                found.append(Attribute(f"{each.name} on the {role}", each.argument))
    return found
