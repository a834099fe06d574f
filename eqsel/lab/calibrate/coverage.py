"""More instructions to time than the probes use: memory, control flow and other spellings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from eqsel.backend.measure import measure_variants
from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import Step, split_instruction
from eqsel.ir import flags as F
from eqsel.ir.text.reader import read_module
from eqsel.targets.model import CpuModel

_STORED = ("i8", "i16", "i32", "i64", "i128", "float", "double")
_STORED_VECTORS = ("<4 x i8>", "<2 x i32>", "<8 x i16>", "<4 x i32>", "<2 x i64>", "<8 x i32>")

_MEMORY = """
define {type} @memory{n}(ptr %p, ptr %q, i64 %i, {type} %v) {{
  %element = getelementptr {type}, ptr %p, i64 %i
  %a = load {type}, ptr %element
  %before = getelementptr i8, ptr %q, i64 -3
  %b = load {type}, ptr %before, align 1
  %c = load {type}, ptr %q
  store {type} %v, ptr %q
  call void @use({type} %a, {type} %b, {type} %c)
  store {type} zeroinitializer, ptr %p
  store {type} %a, ptr %element
  store {type} %b, ptr %before, align 1
  store {type} %c, ptr @place
  ret {type} %v
}}
"""
_WIDENING = """
define {wide} @widen{n}(ptr %p) {{
  %narrow = load {type}, ptr %p
  %wide = {cast} {type} %narrow to {wide}
  ret {wide} %wide
}}
"""
_BRANCH = """
define void @branch{n}({type} %a, {type} %b, {type} %c, ptr %next) {{
  %first = icmp {predicate} {type} %a, {other}
  br i1 %first, label %yes, label %no
yes:
  %second = icmp {predicate} {type} %b, {other}
  %third = icmp {predicate} {type} %c, {other}
  %both = and i1 %second, %third
  %wide = zext i1 %both to i32
  call void %next(i32 %wide)
  br label %no
no:
  tail call void @use()
  ret void
}}
"""
_VECTOR_SHAPES = [
    f"e{bits}, {group}"
    for bits, group in product((8, 16, 32, 64), ("mf8", "mf4", "mf2", "m1", "m2", "m4"))
    if not group.startswith("mf") or bits * int(group[2]) <= 64
]
_X86_MEMORY = "(%rdi)"
# Kinds of instruction that the code generator makes only from combinations of operations.
_ALSO = {
    "x86_64": (
        *("movdqu (%rdi), %xmm0", "movdqu %xmm0, (%rdi)", "pushq $0", "testq $1, %rdi"),
        *("vmovdqu (%rdi), %xmm0", "vmovdqu %xmm0, (%rdi)", "vmovdqu %ymm0, (%rdi)"),
        *("leal 1(%rdi,%rsi), %eax", "leaq 1(%rdi,%rsi), %rax", "leaq 1(%rdi), %rax", "cltq"),
        *("btsl %esi, %edi", "btrl %esi, %edi", "btcl %esi, %edi", "btl $3, %edi", "jp next"),
        *("blsrl %esi, %edi", "blsil %esi, %edi", "blsmskl %esi, %edi"),
    ),
    "aarch64": (
        *("index z0.s, w8, w9", "index z0.s, #1, w8", "index z0.s, w8, #1", "index z0.s, #1, #2"),
        *(
            "index z0.s, #0, w8",
            "index z0.d, #0, x8",
            "add z0.s, z0.s, #1",
            "saba v0.4s, v1.4s, v2.4s",
            "uabd v0.4s, v1.4s, v2.4s",
        ),
    ),
    "riscv64": (
        *("vmadd.vx v8, a0, v9", "vmacc.vx v8, a0, v9", "vfrsub.vf v8, v8, fa5", "j next"),
        *(
            "vmfle.vf v0, v8, fa5",
            "vnclip.wi v8, v10, 0",
            "vwadd.vv v10, v9, v8",
            "vwsub.vv v10, v9, v8",
            "vl1r.v v8, (a0)",
            "vs1r.v v8, (a0)",
        ),
    ),
}


def with_relatives(functions: Iterable[Sequence[str]], model: CpuModel) -> Iterator[Sequence[str]]:
    """`functions`, and then code like theirs. llvm-mca skips whatever does not exist."""
    module = read_module(_ordinary_code())
    compiled = measure_variants(module, module.functions, model)
    code = [*functions, *(found.assembly for found in compiled if found)]
    code.append([f"\t{line}" for line in _ALSO[model.architecture]])
    yield from code
    steps = {step.key: step for lines in code for step in read_steps(lines, model.architecture)}
    if model.architecture == "x86_64":
        yield [line for step in steps.values() for line in _x86_relatives(step)]
    elif model.architecture == "riscv64":
        vector = {step.key.partition(":")[0]: step for step in steps.values() if step.address}
        for shape in _VECTOR_SHAPES:
            yield [f"\tvsetvli\ta0, zero, {shape}, ta, ma", *(s.text for s in vector.values())]


def _ordinary_code() -> str:
    parts = [_MEMORY.format(n=n, type=type) for n, type in enumerate(_STORED + _STORED_VECTORS)]
    for n, (type, wide, cast) in enumerate(product(_STORED[:3], _STORED[2:4], ("zext", "sext"))):
        if type != wide:
            parts.append(_WIDENING.format(n=n, type=type, wide=wide, cast=cast))
    tests = product(_STORED[2:4], F.ICMP, ("%b", "0", "7", "-7", "8192"))
    for n, (type, predicate, other) in enumerate(tests):
        parts.append(_BRANCH.format(n=n, type=type, predicate=predicate, other=other))
    return "@place = external global i8\ndeclare void @use(...)\n" + "".join(parts)


def _x86_relatives(step: Step) -> Iterator[str]:
    """The instruction with each register in turn in memory, and with the other float tests."""
    mnemonic, operands = split_instruction(step.text)
    mnemonics = [mnemonic]
    if test := re.fullmatch(r"(v?cmp)lt([sp][sd])", mnemonic):
        mnemonics += [test[1] + name + test[2] for name in ("le", "nle", "nlt", "eq", "neq", "ord")]
    for name in mnemonics:
        yield f"\t{name}\t{', '.join(operands)}"
        for index, operand in enumerate(operands if ":m" not in step.key else ()):
            if operand.startswith("%"):
                changed = [*operands[:index], _X86_MEMORY, *operands[index + 1 :]]
                yield f"\t{name}\t{', '.join(changed)}"
