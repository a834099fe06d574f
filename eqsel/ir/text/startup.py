"""Write a module's constructors and destructors into the sections that ELF loaders run."""

from __future__ import annotations

import re

from eqsel.ir.text.lexing import NAME, split_commas, split_words

_LIST = re.compile(r"^@llvm\.global_([cd])tors = appending .*?\[\d+ x \{[^}]*\}\] (.*)$", re.M)
_SECTIONS = {"c": ".init_array", "d": ".fini_array"}
_DEFAULT_PRIORITY = 65535


def with_init_arrays(text: str) -> str:
    """Replace `llvm.global_ctors` and `llvm.global_dtors` by what `llc` makes of them."""

    def lower(found: re.Match[str]) -> str:
        lines: list[str] = []
        for priority, function, key in sorted(_entries(found[2]), key=lambda entry: entry[0]):
            if (group := _group_of(key, text)) is not None:
                suffix = f".{priority}" if priority != _DEFAULT_PRIORITY else ""
                lines.append(
                    f"@eqsel.{found[1]}tor.{len(lines)} = private global {function},"
                    f' section "{_SECTIONS[found[1]]}{suffix}"{group}'
                )
        return "\n".join(lines)

    return _LIST.sub(lower, text)


def _entries(initializer: str) -> list[tuple[int, str, str]]:
    """Each priority, typed function and key, up to the null function that ends the list."""
    array = split_commas(initializer)[0]
    entries = []
    for element in split_commas(array[1:-1]) if array.startswith("[") else ():
        value = split_words(element)[1]
        if not value.startswith("{"):
            break
        priority, function, key = split_commas(value[2:-2])
        if function.endswith(" null"):
            break
        entries.append((min(int(priority.split()[1]) % 2**32, _DEFAULT_PRIORITY), function, key))
    return entries


def _group_of(key: str, text: str) -> str | None:
    """The comdat that ties an entry to its key. None if another object has both."""
    if not (named := re.search(rf"@({NAME})$", key)):
        return ""
    name = re.escape(named[1])
    line = re.search(rf"^(?:@{name} = |(?:define|declare) [^@\n]*@{name}\().*", text, re.M)
    words = split_words(line[0]) if line else ["declare"]
    if {"declare", "external", "extern_weak", "available_externally"} & set(words):
        return None
    comdat = next((word.rstrip(",") for word in words if re.match(r"comdat\b", word)), "")
    return f", comdat(${named[1]})" if comdat == "comdat" else comdat and f", {comdat}"
