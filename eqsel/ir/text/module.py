"""A module as LLVM prints it, split just far enough to edit function bodies.

Numbered values (`%7`) may be deleted but must keep their order, so an edit that moves one
renames it first. Intrinsics need no declaration: LLVM's parser adds them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from eqsel.ir.instructions import Operation, Parsed, Phi
from eqsel.ir.text import structure
from eqsel.ir.text.declarations import is_big_endian, named_types
from eqsel.ir.text.dialects import Clang
from eqsel.ir.text.headers import parse_group
from eqsel.ir.text.lexing import join_attachments, local_names, split_attachments, substitute_locals
from eqsel.ir.text.parse import parse_instruction
from eqsel.ir.text.printing import print_instruction
from eqsel.ir.text.structure import Parameter as Parameter


class Instruction:
    """One instruction. Treat it as immutable: copies of a function share instructions."""

    __slots__ = ("_parsed", "_uses", "name", "opcode", "records", "text")

    def __init__(self, name: str, text: str, records: tuple[str, ...] = ()) -> None:
        self.name = name  # with its `%`; empty when there is no result
        self.text = text  # all that follows `name = `
        self.records = records  # the `#dbg_` records printed just before it
        self.opcode = structure.opcode_of(text)
        self._uses: list[str] | None = None
        self._parsed: Parsed | None = None

    @classmethod
    def of(
        cls, name: str, parsed: Parsed, attachments: dict[str, str] | None = None
    ) -> Instruction:
        return cls(name, join_attachments(print_instruction(parsed), attachments or {}))

    @property
    def parsed(self) -> Parsed:
        if self._parsed is None:
            self._parsed = parse_instruction(self.name, self.text)
        return self._parsed

    @property
    def operation(self) -> Operation | None:
        return self.parsed if isinstance(self.parsed, Operation) else None

    def __repr__(self) -> str:
        return f"{self.name} = {self.text}" if self.name else self.text

    @property
    def uses(self) -> list[str]:
        """The local names it mentions, labels and named types among them."""
        if self._uses is None:
            self._uses = local_names(self.text)
        return self._uses

    @property
    def attachments(self) -> dict[str, str]:
        return split_attachments(self.text)[1]

    def attached(self, *kinds: str) -> dict[str, str]:
        """Its metadata of these kinds."""
        return {kind: node for kind, node in self.attachments.items() if kind in kinds}

    def is_like(self, other: Instruction | None) -> bool:
        return other is not None and self.text == other.text

    def spelling(self, rename: Callable[[str], str] = str) -> str:
        """What it does, for people or for a key: without its name and its metadata."""
        return substitute_locals(split_attachments(self.text)[0], rename)

    def with_text(self, text: str) -> Instruction:
        return Instruction(self.name, text, self.records)

    def with_name(self, name: str) -> Instruction:
        return Instruction(name, self.text, self.records)

    def with_records(self, records: tuple[str, ...]) -> Instruction:
        return Instruction(self.name, self.text, records)

    def with_parsed(self, parsed: Parsed) -> Instruction:
        return self.with_text(join_attachments(print_instruction(parsed), self.attachments))

    def with_attachments(self, attachments: dict[str, str]) -> Instruction:
        return self.with_text(join_attachments(split_attachments(self.text)[0], attachments))

    def renamed(self, names: Mapping[str, str]) -> Instruction:
        """With each local in `names` replaced where it is used, debug records included."""
        in_text = any(use in names for use in self.uses)
        if not in_text and not any(use in names for r in self.records for use in local_names(r)):
            return self

        def rewrite(text: str) -> str:
            return substitute_locals(text, lambda name: names.get(name, name))

        text = rewrite(self.text) if in_text else self.text
        return Instruction(self.name, text, tuple(map(rewrite, self.records)))

    def incoming(self) -> list[tuple[str, str]]:
        """A phi's (value, block) pairs."""
        assert isinstance(self.parsed, Phi), self
        return list(self.parsed.incoming)


@dataclass(eq=False)
class Block:
    name: str  # with its `%`
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def terminator(self) -> Instruction:
        return self.instructions[-1]

    @property
    def successors(self) -> list[str]:
        return structure.labels_in(self.terminator.text)


class Hints(NamedTuple):
    """What an edit says that it did. They guide its proof, which takes none of them on trust."""

    heirs: Mapping[str, str] = {}  # the operand that is now used in the place of a value
    since: str = ""  # if that is so only in the blocks that this one dominates
    inputs: Mapping[
        str, Collection[str]
    ] = {}  # what each rewritten value was seen as a function of
    renamed: Mapping[str, str] = {}  # the name that a value had


class Function:
    """A definition. Its body is parsed on first use of `blocks`, and printed anew if edited."""

    def __init__(self, source: str) -> None:
        self.source = source  # as it was read
        self.header = source[: source.index("\n")]
        # The name has no `@`, and is quoted where LLVM quotes it.
        self.name, self._parameters, self.attribute_group = structure.split_header(self.header)
        self._taken: set[str] | None = None
        self._last_suffix: dict[str, int] = {}  # for each stem of a fresh name
        self._as_parsed: list[object] = []
        self.parent: Function | None = None  # of which it is an edited copy
        self.hints = Hints()

    def __repr__(self) -> str:
        return f"<function @{self.name}>"

    @cached_property
    def parameters(self) -> list[Parameter]:
        return list(structure.parse_parameters(self._parameters))

    @property
    def linkage(self) -> str:
        """The first word after `define`: the linkage, unless that is external."""
        return self.header.split(" ", 2)[1]

    @property
    def is_discardable(self) -> bool:
        """Whether its linkage lets a module drop it once nothing there uses it."""
        return self.linkage.startswith(("private", "internal", "linkonce", "available_"))

    @cached_property
    def blocks(self) -> list[Block]:
        numbered = sum(parameter.name[1:].isdigit() for parameter in self.parameters)
        blocks = [
            Block(label, [Instruction(*line) for line in lines])
            for label, lines in structure.split_body(self.source, f"%{numbered}")
        ]
        self._as_parsed = _outline(blocks)
        return blocks

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def copy(self) -> Function:
        """A function that can be edited without changing this one."""
        blocks = [Block(block.name, block.instructions[:]) for block in self.blocks]
        twin = copy(self)
        twin.blocks, twin._taken, twin._last_suffix = blocks, None, {}
        twin.parent, twin.hints = self, Hints()
        return twin

    def fresh_name(self, stem: str) -> str:
        """An unused local name like `stem`, which may itself be a name (`%x`, `%"a b"`, `%7`)."""
        if self._taken is None:
            self._taken = {parameter.name for parameter in self.parameters}
            self._taken.update(block.name for block in self.blocks)
            for instruction in self.instructions():
                self._taken.add(instruction.name)
                self._taken.update(instruction.uses)
        stem = structure.plain_stem(stem)
        name, count = f"%{stem}", self._last_suffix.get(stem, 0)
        while name in self._taken:
            count += 1
            name = f"%{stem}{count}"
        self._last_suffix[stem] = count
        self._taken.add(name)
        return name

    def replace_uses(self, names: Mapping[str, str]) -> None:
        """Use other operands, or labels, in place of these locals. Definitions keep their names."""
        for block in self.blocks:
            block.instructions = [instruction.renamed(names) for instruction in block.instructions]

    def text(self) -> str:
        if "blocks" not in self.__dict__ or _outline(self.blocks) == self._as_parsed:
            return self.header + self.source[self.source.index("\n") :]
        body = (
            (block.name, [(each.name, each.text, each.records) for each in block.instructions])
            for block in self.blocks
        )
        return structure.join_body(self.header, body)


def _outline(blocks: list[Block]) -> list[object]:
    return [(block.name, *block.instructions) for block in blocks]


class Module:
    """`functions` may be edited or replaced one for one; all else is printed back as it came."""

    def __init__(self, text: str, name: str = "<module>", clang: Clang | None = None) -> None:
        self.name = name  # for messages
        self.clang = clang  # that will compile it, in a build
        self.codegen_level = 2  # the `-O` that the back end will get, which IR does not record
        # The gaps are the text before, between and after the definitions.
        self.gaps, definitions = structure.split_module(text)
        self.functions = list(map(Function, definitions))
        self.triple = structure.target_setting(self.gaps[0], "triple")
        self.data_layout = structure.target_setting(self.gaps[0], "datalayout")
        self._added_metadata: dict[str, str] = {}
        self._attribute_cache: dict[str, dict[str, str]] = {}

    @property
    def big_endian(self) -> bool:
        return is_big_endian(self.data_layout, self.triple)

    @cached_property
    def type_names(self) -> frozenset[str]:
        """Named types, which are spelled like locals."""
        return frozenset(named_types(self.gaps[0]))

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The text of each numbered node: {"!3": '!{!"branch_weights", i32 1, i32 9}'}."""
        return structure.metadata_nodes(self.gaps[-1])

    @cached_property
    def attribute_groups(self) -> dict[str, str]:
        return structure.attribute_groups(self.gaps[-1])

    def attributes(self, function: Function) -> dict[str, str]:
        """A function's attributes: {"optsize": "", "target-cpu": "znver3", ...}."""
        group = function.attribute_group
        if group not in self._attribute_cache:
            found = parse_group(self.attribute_groups.get(group, ""))
            self._attribute_cache[group] = {name.strip('"'): value for name, value in found}
        return self._attribute_cache[group]

    def add_metadata(self, text: str) -> str:
        """The name of a node with this text, such as `!{}`."""
        if text not in self._added_metadata:
            last = [next(reversed(self.metadata))] if self._added_metadata else self.metadata
            name = f"!{max((int(name[1:]) for name in last), default=-1) + 1}"
            self._added_metadata[text], self.metadata[name] = name, text
            self.gaps[-1] += f"{name} = {text}\n"
        return self._added_metadata[text]

    def function(self, name: str) -> Function | None:
        return next((f for f in self.functions if name in (f.name, f.name.strip('"'))), None)

    def shadows_a_type(self, function: Function) -> bool:
        """Whether a local is spelled like a named type, which makes renaming by text unsafe."""
        names = self.type_names
        return bool(names) and (
            any(parameter.name in names for parameter in function.parameters)
            or any(block.name in names for block in function.blocks)
            or any(instruction.name in names for instruction in function.instructions())
        )

    def text(self) -> str:
        bodies = [function.text() for function in self.functions]
        return "".join(gap + body for gap, body in zip(self.gaps, [*bodies, ""], strict=True))
