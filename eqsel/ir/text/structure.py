"""Split a module's text into functions, blocks and instructions, and read what lies between."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eqsel.ir.instructions import Attributes
from eqsel.ir.text.calls import all_attributes
from eqsel.ir.text.lexing import NAME, split_commas, split_words

_DEFINITION = re.compile(r"^(define .*\{\n(?:[^}\n].*\n|\n)*\}\n)", re.M)
_FUNCTION_NAME = re.compile(rf"@({NAME})\(")
_LABEL_USE = re.compile(rf'label (%{NAME})|"[^"]*"')
# A label, or an instruction with its debug records and the further lines of a switch or invoke.
_BODY_PART = re.compile(
    rf"((?:\n    #dbg_.*)*)\n(?:  (?:(%{NAME}) = )?(.*(?:\n  (?!  #dbg_)[ \]].*)*)|({NAME}):)"
)
_OPCODES = {"tail": "call", "musttail": "call", "notail": "call", "unreachable,": "unreachable"}
_ESCAPE = re.compile(rb"\\([0-9A-F]{2})")

Line = tuple[str, str, tuple[str, ...]]  # an instruction's name, text and debug records


class Parameter(NamedTuple):
    name: str
    type: str
    attributes: Attributes

    def has(self, attribute: str) -> bool:
        return any(each.name == attribute for each in self.attributes)


def split_module(text: str) -> tuple[list[str], list[str]]:
    """The text before, between and after the definitions; and the definitions."""
    parts = _DEFINITION.split(text)
    return parts[::2], parts[1::2]


def split_header(header: str) -> tuple[str, str, str]:
    """A function's name, its list of parameters, and its attribute group."""
    match = _FUNCTION_NAME.search(header)
    assert match, header
    parameters, *words = split_words(header[match.end() - 1 :])
    return match[1], parameters[1:-1], next((word for word in words if word.startswith("#")), "")


def parse_parameters(text: str) -> Iterator[Parameter]:
    for part in split_commas(text):
        if part != "...":
            type, *attributes, name = split_words(part)
            if attributes and attributes[0].startswith("addrspace("):
                type += f" {attributes.pop(0)}"
            yield Parameter(name, type, all_attributes(attributes))


def split_body(source: str, entry: str) -> list[tuple[str, list[Line]]]:
    """Each block's name and instructions. `entry` names a first block that has no label."""
    blocks: list[tuple[str, list[Line]]] = []
    for records, name, text, label in _BODY_PART.findall(source):
        if label or not blocks:
            blocks.append((f"%{label}" if label else entry, []))
        if not label:
            blocks[-1][1].append(
                (name, text, tuple(records.split("\n    ")[1:]) if records else ())
            )
    return blocks


def join_body(header: str, blocks: Iterable[tuple[str, Iterable[Line]]]) -> str:
    lines = [header]
    for index, (label, instructions) in enumerate(blocks):
        if index:
            lines += ["", f"{label[1:]}:"]
        elif not label[1:].isdigit():
            lines.append(f"{label[1:]}:")
        for name, text, records in instructions:
            if records:
                lines += [f"    {record}" for record in records]
            lines.append(f"  {name} = {text}" if name else f"  {text}")
    return "\n".join([*lines, "}\n"])


def opcode_of(text: str) -> str:
    word = text.partition(" ")[0]
    return _OPCODES.get(word, word)


def labels_in(text: str) -> list[str]:
    return [name for name in _LABEL_USE.findall(text) if name]


def plain_stem(name: str) -> str:
    """The part of a name that needs no quotes and cannot be taken for a number."""
    return re.sub(r"[^-\w$.]", "", name, flags=re.ASCII).lstrip("0123456789.")[:200] or "v"


def unquoted(name: str) -> str:
    """As LLVM holds it: a numbered value has no name."""
    if name.isdigit():
        return ""
    raw = _ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()), name.strip('"').encode())
    return raw.decode(errors="replace")


def target_setting(text: str, key: str) -> str:
    match = re.search(rf'^target {key} = "(.*)"', text, re.M)
    return match[1] if match else ""


def metadata_nodes(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(!\d+) = (.*)", text, re.M))


def node_references(node: str) -> list[str]:
    return re.findall(r"!\d+", node)


def node_tag(node: str) -> str:
    """The string that a node starts with, or ""."""
    return match[1] if (match := re.match(r'!\{!"([^"]*)"', node)) else ""


def declared_groups(text: str) -> dict[str, str]:
    """The attribute group of each declared function."""
    return dict(re.findall(rf"^declare .*?(@{NAME})\(.*?(#\d+)?(?: [^#\n]*)?$", text, re.M))


def attribute_groups(text: str) -> dict[str, str]:
    return dict(re.findall(r"^attributes (#\d+) = \{ (.*) \}", text, re.M))
