"""Read what stands outside function bodies: byte order, types, global variables and metadata."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from eqsel.ir.text.lexing import NAME, split_commas, split_words

_SEQUENCE = re.compile(r"[\[<](\d+) x (.*)[\]>]")
_NODE = re.compile(r'"[^"]*"|!\d+')
# By LLVM's canonical names, to which it maps spellings such as `ppc64`, `armv7eb` and `bpf`.
_BIG_ENDIAN = (
    *("aarch64_be", "armeb", "bpfeb", "lanai", "m68k", "mips", "mips64", "powerpc", "powerpc64"),
    *("riscv32be", "riscv64be", "s390x", "sparc", "sparcv9", "tce", "thumbeb"),
)


class Global(NamedTuple):
    type: str
    align: int  # 0 when it is not given
    qualifiers: tuple[str, ...]  # linkage and the like, ending in `global` or `constant`
    initializer: str


def named_types(text: str) -> dict[str, str]:
    return dict(re.findall(rf"^(%{NAME}) = type (.*)", text, re.M))


def has_thread_locals(text: str) -> bool:
    return bool(re.search(rf"^@{NAME} = [\w ]*\bthread_local\b", text, re.M))


def global_definitions(text: str) -> dict[str, str]:
    return dict(re.findall(rf"^(@{NAME}) = (.*)", text, re.M))


def parse_global(definition: str) -> Global | None:
    """None for an alias or an ifunc."""
    head, *options = split_commas(definition)
    words = split_words(head)
    end = next((i + 1 for i, word in enumerate(words) if word in ("global", "constant")), 0)
    aligns = [int(option.split()[1]) for option in options if option.startswith("align ")]
    align, initializer = max(aligns, default=0), " ".join(words[end + 1 :])
    return Global(words[end], align, tuple(words[:end]), initializer) if end else None


def sequence_of(type: str) -> tuple[int, str] | None:
    """The length and element type of an array or a fixed vector."""
    match = _SEQUENCE.fullmatch(type)
    return (int(match[1]), match[2]) if match else None


def fields_of(type: str) -> tuple[list[str], bool] | None:
    """The field types of a literal struct, and whether it is packed."""
    packed = type.startswith("<{")
    body = type[1:-1] if packed else type
    return (split_commas(body[1:-1].strip()), packed) if body.startswith("{") else None


def spelled_out(node: str, nodes: dict[str, str]) -> str:
    """A metadata node and those under it, numbered afresh where LLVM goes by their contents."""
    order = {node: 0}

    def renumbered(match: re.Match[str]) -> str:
        if match[0][0] != "!":
            return match[0]
        if match[0] not in order:
            order[match[0]] = len(order)
            pending.append(match[0])
        return f"!{order[match[0]]}"

    pending, texts = [node], []
    for name in pending:
        text = nodes.get(name, "")
        texts.append(_NODE.sub(renumbered, text) if text.startswith("!{") else f"{name} {text}")
    return " ".join(texts)


@cache
def is_big_endian(data_layout: str, triple: str) -> bool:
    """As in LLVM's tools, the triple decides when there is no layout."""
    if data_layout:
        return [part for part in data_layout.split("-") if part in ("e", "E")][-1:] == ["E"]
    from llvmlite.binding import get_triple_parts

    return get_triple_parts(triple).Arch in _BIG_ENDIAN
