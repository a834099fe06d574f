"""See which IR instructions the back end turns into conditional jumps.

Each instruction is given a source line of its own. The back end passes it on to its `.loc`
directives, and does not change the code for it.
"""

from __future__ import annotations

import re
from collections import Counter

from eqsel.backend.excerpt import excerpts_of
from eqsel.backend.measure import assembly_of
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.targets.model import CpuModel

# Nodes from here on stand for lines. No module has so many of its own.
_FIRST_NODE = 2_000_000_000
_JUMPS = {
    "x86_64": r"j(?!mp)\w+",
    "aarch64": r"b\.\w+|[ct]bn?z",
    "riscv64": r"b(?:eq|ne|lt|le|gt|ge)[uz]?",
}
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


def jumps_of(module: Module, function: Function, model: CpuModel) -> Counter[Instruction] | None:
    """How many conditional jumps each instruction became, or None if it cannot be compiled."""
    numbered, line = function.copy(), 0
    for block in numbered.blocks:
        for index, each in enumerate(block.instructions):
            line += 1
            located = each.with_attachments(each.attachments | {"dbg": f"!{_FIRST_NODE + line}"})
            block.instructions[index] = located.with_records(())
    if (jumps := _jumps_by_line(module, numbered, model)) is None:
        return None
    # Line 0 is that of a jump which the back end merged with another.
    instructions = [Instruction("", "unreachable"), *function.instructions()]
    return Counter({instructions[line]: count for line, count in jumps.items()})


def _jumps_by_line(module: Module, function: Function, model: CpuModel) -> Counter[int] | None:
    """How many conditional jumps each line became, or None if it cannot be compiled."""
    excerpts = excerpts_of(module, model)
    # An excerpt has no debug information, so the lines travel under another name.
    header, _, body = function.text().partition("\n")
    body = re.sub(r"!dbg !(\d+)", r"!eqsel.line\1 !{}", body)
    text = excerpts.body(Function(f"{header}\n{body}"), "eqsel.traced")
    text = re.sub(
        r"!eqsel\.line(\d+) !\{\}",
        lambda line: f"!dbg !DILocation(line: {int(line[1]) - _FIRST_NODE}, scope: !{_FIRST_NODE})",
        text.replace(" {\n", f" !dbg !{_FIRST_NODE} {{\n", 1),
    )
    assembly = assembly_of(excerpts.module([text]) + _LINE_TABLE, excerpts.machine(model))
    if assembly is None or model.architecture not in _JUMPS:
        return None
    events = rf"^\t(?:\.loc\t\d+ (\d+)|(?:{_JUMPS[model.architecture]})\t)"
    found: Counter[int] = Counter()
    line = 0
    for new_line in re.findall(events, assembly, re.M):
        if new_line:
            line = int(new_line)
        else:
            found[line] += 1
    return found
