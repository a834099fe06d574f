"""A function cut out of its module, with a source line of its own for each instruction."""

from __future__ import annotations

import re

from eqsel.ir.text.excerpt import Cutter
from eqsel.ir.text.module import Function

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
