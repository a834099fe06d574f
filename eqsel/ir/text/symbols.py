"""Read and edit what a module says outside its functions' bodies."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from eqsel.ir.text.lexing import NAME
from eqsel.ir.text.module import Function, Module

_ATTRIBUTE = re.compile(r'"[^"]*"(?:="[^"]*")?|(\w+)(?:\([^)]*\))?')
_CODE_FLAG = re.compile(
    r'^!\d+ = !\{i32 \d, !"(?:(PIC Level|Code Model)", i32 ([0-4])'
    r'|(override-stack-alignment)", i32 (\d+))\}$',
    re.M,
)
_CALLBACK = "{ i32, ptr, ptr }"


def source_base_name(module: Module) -> str:
    source = re.search(r'^source_filename = "(?:.*(?:/|\\\\))?(.*)"', module.gaps[0], re.M)
    return source[1] if source else ""


def is_local(function: Function) -> bool:
    return function.header.startswith(("define internal ", "define private "))


def variables(module: Module) -> set[str]:
    """The names of global variables, aliases and ifuncs, without `@`."""
    return set(re.findall(rf"^@({NAME}) = ", module.gaps[0], re.M))


def declarations(module: Module) -> set[str]:
    return set(re.findall(rf"^declare [^@\n]*@({NAME})\(", "".join(module.gaps), re.M))


def drop_attributes(module: Module, functions: Iterable[Function], names: Collection[str]) -> None:
    """Each group is copied, since other functions and calls may share it."""
    groups = module.attribute_groups
    copies = {"": ""}
    for function in functions:
        old = function.attribute_group
        if old not in copies:
            kept = _ATTRIBUTE.sub(lambda match: "" if match[1] in names else match[0], groups[old])
            copies[old] = old if kept == groups[old] else ""
            if kept.strip() and not copies[old]:
                copies[old] = f"#{max(int(name[1:]) for name in groups) + 1}"
                groups[copies[old]] = kept
                module.gaps[-1] += f"attributes {copies[old]} = {{ {kept} }}\n"
        if old:
            before, _, after = function.header.rpartition(f" {old} ")
            function.header = f"{before} {copies[old]} {after}"


def add_callback(module: Module, table: str, priority: int, function: str) -> None:
    """Append to `@llvm.global_ctors` or `@llvm.global_dtors`."""
    start = f"{table} = appending global"
    entry = f"{_CALLBACK} {{ i32 {priority}, ptr {function}, ptr null }}"

    def extended(match: re.Match[str]) -> str:
        entries = ", ".join(filter(None, (match[2], entry)))
        return f"{start} [{int(match[1]) + 1 if match[2] else 1} x {_CALLBACK}] [{entries}]"

    pattern = rf"^{re.escape(start)} \[(\d+) x {_CALLBACK}\] (?:\[(.*)\]|zeroinitializer)"
    module.gaps[0], found = re.subn(pattern, extended, module.gaps[0], flags=re.M)
    if not found:
        module.gaps[-1] += f"{start} [1 x {_CALLBACK}] [{entry}]\n"


def has_block_address(module: Module, function: Function) -> bool:
    return function.name in _with_block_addresses(module)


@lru_cache(maxsize=1)
def _with_block_addresses(module: Module) -> set[str]:
    texts = [*module.gaps, *(function.source for function in module.functions)]
    return {name for text in texts for name in re.findall(rf"blockaddress\(@({NAME}),", text)}


@lru_cache(maxsize=1)
def code_flags(module: Module) -> dict[str, int]:
    """The module flags that shape its machine code, where it has them."""
    flags = _CODE_FLAG.findall(module.gaps[-1])
    return {name or other: int(value or bytes) for name, value, other, bytes in flags}
