"""A module as LLVM prints it, split just far enough to edit function bodies.

Numbered values (`%7`) may be deleted but must keep their order, so an edit that moves one
renames it first. Intrinsics need no declaration: LLVM's parser adds them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from eqsel.ir.byte_order import is_big_endian
from eqsel.ir.instructions import Attributes, Operation, Parsed, Phi
from eqsel.ir.text.calls import all_attributes
from eqsel.ir.text.lexing import (
    NAME,
    join_attachments,
    local_names,
    split_attachments,
    split_commas,
    split_words,
    substitute_locals,
)
from eqsel.ir.text.parse import parse_instruction
from eqsel.ir.text.printing import print_instruction

_DEFINITION = re.compile(r"^define .*\{\n(?:[^}\n].*\n|\n)*\}\n", re.M)
_FUNCTION_NAME = re.compile(rf"@({NAME})\(")
_LABEL_USE = re.compile(rf'label (%{NAME})|"[^"]*"')
# A label, or an instruction with its debug records and the further lines of a switch or invoke.
_BODY_PART = re.compile(
    rf"((?:\n    #dbg_.*)*)\n(?:  (?:(%{NAME}) = )?(.*(?:\n  (?!  #dbg_)[ \]].*)*)|({NAME}):)"
)
_OPCODES = {"tail": "call", "musttail": "call", "notail": "call", "unreachable,": "unreachable"}
_STRING_ATTRIBUTE = re.compile(r'"([^"]*)"(?:="([^"]*)")?|(\w+)(?:\(([^)]*)\))?')


class Instruction:
    """One instruction. Treat it as immutable: copies of a function share instructions."""

    __slots__ = ("_parsed", "_uses", "name", "opcode", "records", "text")

    def __init__(self, name: str, text: str, records: tuple[str, ...] = ()) -> None:
        self.name = name  # with its `%`; empty when there is no result
        self.text = text  # all that follows `name = `
        self.records = records  # the `#dbg_` records printed just before it
        word = text.partition(" ")[0]
        self.opcode = _OPCODES.get(word, word)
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

    def with_text(self, text: str) -> Instruction:
        return Instruction(self.name, text, self.records)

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
        return [name for name in _LABEL_USE.findall(self.terminator.text) if name]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    attributes: Attributes

    def has(self, attribute: str) -> bool:
        return any(each.name == attribute for each in self.attributes)


class Function:
    """A definition. Its body is parsed on first use of `blocks`, and printed anew if edited."""

    def __init__(self, source: str) -> None:
        self.source = source  # as it was read
        self.header = source[: source.index("\n")]
        match = _FUNCTION_NAME.search(self.header)
        assert match, self.header
        self.name = match[1]  # without `@`, and quoted where LLVM quotes it
        self._signature = split_words(self.header[match.end() - 1 :])
        self._taken: set[str] | None = None
        self._as_parsed: list[object] = []

    def __repr__(self) -> str:
        return f"<function @{self.name}>"

    @cached_property
    def parameters(self) -> list[Parameter]:
        parameters = []
        for part in split_commas(self._signature[0][1:-1]):
            if part != "...":
                type, *attributes, name = split_words(part)
                if attributes and attributes[0].startswith("addrspace("):
                    type += f" {attributes.pop(0)}"
                parameters.append(Parameter(name, type, all_attributes(attributes)))
        return parameters

    @property
    def attribute_group(self) -> str:
        return next((word for word in self._signature[1:] if word.startswith("#")), "")

    @cached_property
    def blocks(self) -> list[Block]:
        numbered = sum(parameter.name[1:].isdigit() for parameter in self.parameters)
        blocks = _parse_body(self.source, f"%{numbered}")
        self._as_parsed = _outline(blocks)
        return blocks

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def copy(self) -> Function:
        """A function that can be edited without changing this one."""
        blocks = [Block(block.name, block.instructions[:]) for block in self.blocks]
        twin = copy(self)
        twin.blocks, twin._taken = blocks, None
        return twin

    def fresh_name(self, stem: str) -> str:
        """An unused local name like `stem`, which may itself be a name (`%x`, `%"a b"`, `%7`)."""
        if self._taken is None:
            self._taken = {parameter.name for parameter in self.parameters}
            self._taken.update(block.name for block in self.blocks)
            for instruction in self.instructions():
                self._taken.add(instruction.name)
                self._taken.update(instruction.uses)
        stem = re.sub(r"[^-\w$.]", "", stem, flags=re.ASCII).lstrip("0123456789.")[:200] or "v"
        name, count = f"%{stem}", 0
        while name in self._taken:
            count += 1
            name = f"%{stem}{count}"
        self._taken.add(name)
        return name

    def replace_uses(self, names: Mapping[str, str]) -> None:
        """Use other operands, or labels, in place of these locals. Definitions keep their names."""
        for block in self.blocks:
            block.instructions = [instruction.renamed(names) for instruction in block.instructions]

    def text(self) -> str:
        if "blocks" not in self.__dict__ or _outline(self.blocks) == self._as_parsed:
            return self.header + self.source[self.source.index("\n") :]
        lines = [self.header]
        for block in self.blocks:
            if block is not self.blocks[0]:
                lines += ["", f"{block.name[1:]}:"]
            elif not block.name[1:].isdigit():
                lines.append(f"{block.name[1:]}:")
            for instruction in block.instructions:
                if instruction.records:
                    lines += [f"    {record}" for record in instruction.records]
                lines.append(f"  {instruction!r}")
        return "\n".join([*lines, "}\n"])


def _outline(blocks: list[Block]) -> list[object]:
    return [(block.name, *block.instructions) for block in blocks]


def _parse_body(source: str, entry: str) -> list[Block]:
    blocks: list[Block] = []
    current: list[Instruction] = []
    for records, name, text, label in _BODY_PART.findall(source):
        if label:
            current = []
            blocks.append(Block(f"%{label}", current))
            continue
        if not blocks:
            blocks.append(Block(entry, current))
        before = tuple(records.split("\n    ")[1:]) if records else ()
        current.append(Instruction(name, text, before))
    return blocks


class Module:
    """`functions` may be edited or replaced one for one; all else is printed back as it came."""

    def __init__(self, text: str, name: str = "<module>") -> None:
        self.name = name  # for messages
        self.functions: list[Function] = []
        self.gaps: list[str] = []  # the text before, between and after the definitions
        start = 0
        for match in _DEFINITION.finditer(text):
            self.gaps.append(text[start : match.start()])
            self.functions.append(Function(match[0]))
            start = match.end()
        self.gaps.append(text[start:])
        self.triple = self._setting("triple")
        self.data_layout = self._setting("datalayout")
        self._added_metadata: dict[str, str] = {}
        self._attribute_cache: dict[str, dict[str, str]] = {}

    def _setting(self, key: str) -> str:
        match = re.search(rf'^target {key} = "(.*)"', self.gaps[0], re.M)
        return match[1] if match else ""

    @property
    def big_endian(self) -> bool:
        return is_big_endian(self.data_layout, self.triple)

    @cached_property
    def type_names(self) -> frozenset[str]:
        """Named types, which are spelled like locals."""
        return frozenset(re.findall(rf"^(%{NAME}) = type ", self.gaps[0], re.M))

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The text of each numbered node: {"!3": '!{!"branch_weights", i32 1, i32 9}'}."""
        return dict(re.findall(r"^(!\d+) = (.*)", self.gaps[-1], re.M))

    @cached_property
    def attribute_groups(self) -> dict[str, str]:
        return dict(re.findall(r"^attributes (#\d+) = \{ (.*) \}", self.gaps[-1], re.M))

    def attributes(self, function: Function) -> dict[str, str]:
        """A function's attributes: {"optsize": "", "target-cpu": "znver3", ...}."""
        group = function.attribute_group
        if group not in self._attribute_cache:
            found = _STRING_ATTRIBUTE.findall(self.attribute_groups.get(group, ""))
            self._attribute_cache[group] = {a or c: b or d for a, b, c, d in found}
        return self._attribute_cache[group]

    def add_metadata(self, text: str) -> str:
        """The name of a node with this text, such as `!{}`."""
        if text not in self._added_metadata:
            name = f"!{max((int(name[1:]) for name in self.metadata), default=-1) + 1}"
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
