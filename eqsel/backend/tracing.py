"""See which IR instruction each machine instruction comes from.

Each instruction is given a source line of its own. The back end passes it on to its `.loc`
directives, and does not change the code for it.
"""

from __future__ import annotations

import re
from collections import Counter

from eqsel.backend.excerpt import excerpts_of
from eqsel.backend.measure import Measurement, assembly_of
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.targets.model import CpuModel

# Nodes from here on stand for lines. No module has so many of its own.
_FIRST_NODE = 2_000_000_000
_NAME = "eqsel.traced"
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
    if model.architecture not in _JUMPS or not (traced := trace(module, function, model)):
        return None
    # A jump that the back end merged with another comes from no instruction.
    merged, is_jump = (
        Instruction("", "unreachable"),
        re.compile(rf"\t({_JUMPS[model.architecture]})\t").match,
    )
    pairs = zip(traced[0].assembly, traced[1], strict=True)
    return Counter(origin or merged for line, origin in pairs if is_jump(line))


def trace(
    module: Module, function: Function, model: CpuModel
) -> tuple[Measurement, list[Instruction | None]] | None:
    """The code and the origin of each of its instructions, or None if it cannot be compiled."""
    numbered, line = function.copy(), 0
    for block in numbered.blocks:
        for index, each in enumerate(block.instructions):
            line += 1
            located = each.with_attachments(each.attachments | {"dbg": f"!{_FIRST_NODE + line}"})
            block.instructions[index] = located.with_records(())
    if (assembly := _with_lines(module, numbered, model)) is None:
        return None
    listing = re.split(rf"^\S*{_NAME}:.*$", assembly, maxsplit=1, flags=re.M)[-1]
    listing = listing.partition("\n.Lfunc_end")[0]
    instructions, origins, line = [None, *function.instructions()], [], 0
    for new_line in re.findall(r"^\t(?:\.loc\t\d+ (\d+)|[^.\s])", listing, re.M):
        if new_line:
            line = int(new_line)
        else:
            origins.append(instructions[line])
    return Measurement(re.sub(r"\.?Ltmp\d+:\n", "", listing), model, function), origins


def _with_lines(module: Module, function: Function, model: CpuModel) -> str | None:
    excerpts = excerpts_of(module, model)
    # An excerpt has no debug information, so the lines travel under another name.
    header, _, body = function.text().partition("\n")
    body = re.sub(r"!dbg !(\d+)", r"!eqsel.line\1 !{}", body)
    text = excerpts.body(Function(f"{header}\n{body}"), _NAME)
    text = re.sub(
        r"!eqsel\.line(\d+) !\{\}",
        lambda line: f"!dbg !DILocation(line: {int(line[1]) - _FIRST_NODE}, scope: !{_FIRST_NODE})",
        text.replace(" {\n", f" !dbg !{_FIRST_NODE} {{\n", 1),
    )
    return assembly_of(excerpts.module([text]) + _LINE_TABLE, excerpts.machine(model))
