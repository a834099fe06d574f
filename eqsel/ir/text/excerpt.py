"""Cut functions out of a module with just what they need to compile as they would inside it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from eqsel.ir.text.lexing import NAME, split_commas, split_words
from eqsel.ir.text.module import Function, Module

# Strings are matched only to pass over them.
_REFERENCE = re.compile(rf'([@%]{NAME}|[#!]\d+)|"[^"]*"')
_STRING = re.compile(r'c"[^"]*"')
_ENTITY = re.compile(rf"^(?:([@%]{NAME}) = |declare [^@\n]*(@{NAME})\().*", re.M)
# `!llvm.loop` goes too: with `-g` it holds source locations, and appears on more loops.
_DEBUG_ATTACHMENT = re.compile(r",? !(?:dbg|DIAssignID|heapallocsite|llvm\.loop|srcloc) !\d+")
_DEBUG_RECORD = re.compile(r"^    #dbg_.*\n", re.M)
_ANY_ATTACHMENT = re.compile(r",? ![-\w.]+ !\d+")
_COMDAT = re.compile(rf",? comdat(?:\(\${NAME}\))?(?=[ ,]|$)")
_ASM_TEMPLATE = re.compile(r'( asm (?:[a-z]+ )*)"[^"]+"')
_CPU_ATTRIBUTE = re.compile(r'"(?:target-cpu|target-features|tune-cpu|probe-stack)"="[^"]*"')
_UNWANTED_FLAG = re.compile(r"Debug|debug|Dwarf|CodeView|CG Profile")
_LOCAL_LINKAGE = ("private", "internal")
_DEFINING_LINKAGE = (
    *_LOCAL_LINKAGE,
    *("available_externally", "linkonce", "linkonce_odr", "weak", "weak_odr", "common"),
    *("appending", "external"),
)
# The code generator copies short constants into instructions, and never looks into long ones.
_LONGEST_INITIALIZER = 1000
# No module has so many nodes of its own.
_FIRST_NODE = 2_000_000_000
_LINE_TABLE = f"""
!llvm.dbg.cu = !{{!{_FIRST_NODE + 1}}}
!llvm.module.flags = !{{!{_FIRST_NODE + 3}}}
!{_FIRST_NODE} = distinct !DISubprogram(unit: !{_FIRST_NODE + 1}, file: !{_FIRST_NODE + 2},
  type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition | DISPFlagOptimized)
!{_FIRST_NODE + 1} = distinct !DICompileUnit(language: DW_LANG_C, file: !{_FIRST_NODE + 2},
  isOptimized: true, emissionKind: LineTablesOnly)
!{_FIRST_NODE + 2} = !DIFile(filename: "lines", directory: "")
!{_FIRST_NODE + 3} = !{{i32 2, !"Debug Info Version", i32 3}}
"""


def module_flags(module: Module) -> dict[str, str]:
    listed = re.search(r"^!llvm\.module\.flags = !\{(.*)\}", module.gaps[-1], re.M)
    return {name: module.metadata[name] for name in split_commas(listed[1] if listed else "")}


class Cutter:
    """Cuts functions out of one module.

    Code for a `foreign` architecture loses the module's layout and its CPU attributes.
    """

    def __init__(self, module: Module, foreign: bool, keeps_asm: bool) -> None:
        self._foreign, self._keeps_asm = foreign, keeps_asm
        self._metadata, self._groups = module.metadata, module.attribute_groups
        self._layout = "" if foreign else module.data_layout
        self._entities = {
            match[1] or match[2]: match[0] for gap in module.gaps for match in _ENTITY.finditer(gap)
        }
        self._entities.update((f"@{f.name}", f.header) for f in module.functions)
        self._flags = [
            name
            for name, text in module_flags(module).items()
            if not _UNWANTED_FLAG.search(text) and not (foreign and '"target-abi"' in text)
        ]

    def body(self, function: Function, name: str) -> str:
        """The definition under a new name, without debug information."""
        header, _, body = function.text().partition("\n")
        header = _COMDAT.sub("", header.replace(f"@{function.name}(", f"@{name}(", 1))
        text = f"{header.replace('define available_externally ', 'define ')}\n{body}"
        if "!" in text:
            text = _DEBUG_ATTACHMENT.sub("", _DEBUG_RECORD.sub("", text))
        if "blockaddress(" in text:
            text = text.replace(f"blockaddress(@{function.name},", f"blockaddress(@{name},")
        if " asm " in text and not self._keeps_asm:
            text = _ASM_TEMPLATE.sub(r'\1""', text)
        return text

    def module(self, bodies: Iterable[str]) -> str:
        """The text of a module that holds `bodies` and declares what they use."""
        parts = list(bodies)
        if self._flags:
            parts.append(f"!llvm.module.flags = !{{{', '.join(self._flags)}}}")
        needed: dict[str, str] = {}
        unread = "\n".join(parts)
        while unread:
            names = dict.fromkeys(_REFERENCE.findall(unread))
            found = {name: self._support(name) for name in names if name and name not in needed}
            needed |= found
            unread = "\n".join(filter(None, found.values()))
        # Types must precede their uses, and numbered types and globals must ascend.
        order = sorted(
            filter(needed.get, needed), key=lambda name: (name[0] != "%", len(name), name)
        )
        layout = [f'target datalayout = "{self._layout}"'] if self._layout else []
        return "\n".join([*layout, *(needed[name] for name in order), *parts]) + "\n"

    def _support(self, name: str) -> str:
        """The line that makes `name` known, or "" if the module has no such thing."""
        if name[0] == "!":
            node = self._metadata.get(name)
            if node and not node.startswith(("!{", "distinct !{")):
                node = "!{}"  # debug information
            return f"{name} = {node}" if node else ""
        if name[0] == "#":
            group = self._groups.get(name, "")
            if group and self._foreign:
                group = _CPU_ATTRIBUTE.sub('"other-target"', group)
            # The outliner would share code between the variants of one function.
            return f'attributes {name} = {{ {group} "nooutline" }}' if group else ""
        line = self._entities.get(name, "")
        if line.startswith("@"):
            return _declare_global(name, line)
        if line.startswith("define "):
            return _declare_function(line)
        return _ANY_ATTACHMENT.sub("", line) if line.startswith("declare ") else line


def _as_external(words: list[str]) -> list[str]:
    """Qualifiers without their linkage, but still saying whether the symbol is local."""
    local = ["dso_local"] if words and words[0] in _LOCAL_LINKAGE else []
    return local + [word for word in words if word not in _DEFINING_LINKAGE]


def _declare_function(header: str) -> str:
    words = split_words(_COMDAT.sub("", _ANY_ATTACHMENT.sub("", header)).removesuffix(" {"))[1:]
    for keyword in ("prefix", "prologue", "personality"):
        if keyword in words:
            words = words[: words.index(keyword)]
    return " ".join(["declare", *_as_external(words)])


def _declare_global(name: str, line: str) -> str:
    line = _COMDAT.sub("", _ANY_ATTACHMENT.sub("", line))
    value = line[len(name) + 3 :]
    found = re.search(r"\b(global|constant|alias|ifunc) ", value)
    assert found, line
    qualifiers, rest = value[: found.start()].split(), value[found.end() :]
    is_variable = found[1] in ("global", "constant")
    if is_variable and len(rest) <= _LONGEST_INITIALIZER and "@" not in _STRING.sub("", rest):
        return line
    # Only the start is split into words, as the initializer may be megabytes long.
    type = _leading_type(rest) if is_variable else "i8"
    alignment = re.search(r", align \d+(?=[^\]}]*$)", rest[-200:])
    words = [name, "= external", *_as_external(qualifiers), found[1] if is_variable else "global"]
    return f"{' '.join(words)} {type}{alignment[0] if alignment else ''}"


def _leading_type(text: str) -> str:
    words = split_words(text[:_LONGEST_INITIALIZER])
    return words[0].rstrip(",") if len(words) > 1 else "[0 x i8]"


def with_lines(cutter: Cutter, function: Function, name: str) -> str:
    """A whole module, in which the function has this name. Its first instruction is line 1."""
    numbered, line = function.copy(), 0
    for block in numbered.blocks:
        for index, each in enumerate(block.instructions):
            line += 1
            # An excerpt has no debug information, so the lines travel under another name.
            attachments = {kind: node for kind, node in each.attachments.items() if kind != "dbg"}
            located = each.with_attachments(attachments | {f"eqsel.line{line}": "!{}"})
            block.instructions[index] = located.with_records(())
    text = re.sub(
        r"!eqsel\.line(\d+) !\{\}",
        rf"!dbg !DILocation(line: \1, scope: !{_FIRST_NODE})",
        cutter.body(numbered, name).replace(" {\n", f" !dbg !{_FIRST_NODE} {{\n", 1),
    )
    return cutter.module([text]) + _LINE_TABLE
