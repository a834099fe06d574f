"""Compiling and measuring: the counts, the estimate of cycles, the verdict, and LLVM's crashes."""

import os
import re

import pytest
from commands import needs, run
from random_ir import Generator

from eqsel.backend import worker
from eqsel.backend.baseline import instcombine
from eqsel.backend.emit import emit
from eqsel.backend.excerpt import excerpts_of
from eqsel.backend.judge import judge
from eqsel.backend.measure import Measurement, measure_terms, measure_variants
from eqsel.errors import InputError
from eqsel.ir.terms import apply, variable
from eqsel.ir.text.reader import read_module
from eqsel.ir.types import int_type
from eqsel.targets.model import CANONICAL
from eqsel.targets.select import load_model

X86 = 'target triple = "x86_64-unknown-linux-gnu"\n'
LINKED = """
%pair = type { i32, %inner }
%inner = type { i64 }
%unused = type { i8 }
$shared = comdat any

@text = private unnamed_addr constant [8 x i8] c"@a #9 !7"
@table = internal constant [2 x ptr] [ptr @helper, ptr @unrelated], align 16
@counter = dso_local thread_local global i32 0
@outside = external global %pair
@0 = internal global i32 5
@other_name = alias i32 (i32), ptr @"odd name"

declare i32 @personality(...)
declare void @may_throw()

define internal fastcc i32 @helper(i32 %x) {
  %y = load i32, ptr @0
  %r = mul i32 %x, %y
  ret i32 %r
}

define i32 @"odd name"(i32 %x) {
  %again = call i32 @"odd name"(i32 %x)
  %r = call i32 @other_name(i32 %again)
  ret i32 %r
}

define void @unrelated(ptr %to) {
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr @text, i64 8, i1 false)
  ret void
}

define linkonce_odr i32 @shared(i64 %i, i1 %c) comdat personality ptr @personality {
  %slot = getelementptr ptr, ptr @table, i64 %i
  %target = load ptr, ptr %slot
  store ptr %target, ptr getelementptr (%pair, ptr @outside, i64 0, i32 1)
  %place = call ptr @llvm.threadlocal.address.p0(ptr @counter)
  %n = load i32, ptr %place
  br i1 %c, label %risky, label %done, !prof !1
risky:
  invoke void @may_throw() to label %done unwind label %caught
caught:
  %thrown = landingpad { ptr, i32 } cleanup
  resume { ptr, i32 } %thrown
done:
  %r = call fastcc i32 @helper(i32 %n)
  ret i32 %r
}

!llvm.module.flags = !{!0}
!0 = !{i32 8, !"PIC Level", i32 2}
!1 = !{!"branch_weights", i32 1, i32 1000}
"""


def measure(text, cpu):
    module = read_module(text)
    return measure_variants(module, module.functions, load_model(cpu))


def mnemonics(lines):
    return [line.split()[0] for line in lines]


def code_of(assembly):
    bodies = re.findall(r"^\t\.type\t.*,@function\n((?s:.*?))^\.Lfunc_end", assembly, re.M)
    return [mnemonics(re.findall(r"^\t[a-z].*", body, re.M)) for body in bodies]


@pytest.mark.parametrize("cpu", ["znver3", "neoverse-v2", "sifive-p670"])
def test_a_function_compiles_as_it_does_inside_its_module(cpu):
    module = read_module(f'target triple = "{load_model(cpu).triple}"\n{LINKED}')
    alone = [measure_variants(module, [f], load_model(cpu))[0] for f in module.functions]
    whole = code_of(emit(module.text(), "asm", cpu).decode())
    assert [mnemonics(code.assembly) for code in alone] == whole


@needs("llc-22")
@pytest.mark.parametrize("cpu", ["x86-64", "kryo", "sifive-p670"])
def test_the_code_is_what_llc_gives(cpu):
    text = f'target triple = "{load_model(cpu).triple}"\n{LINKED}'
    done = run("llc-22", "-O2", f"-mcpu={cpu}", "-relocation-model=pic", stdin=text, check=0)
    assert [mnemonics(code.assembly) for code in measure(text, cpu)] == code_of(done.out)


@pytest.mark.parametrize("cpu", ["x86-64", "kryo", "sifive-u74"])
def test_only_conditional_branches_are_counted(cpu):
    assert [code.branches for code in measure(LINKED, cpu)] == [0, 0, 0, 1]


def test_a_quoted_name_hides_nothing_after_it():
    body = '  %"at@" = select i1 %c, i32 1, i32 5, !prof !0\n  ret i32 %"at@"\n'
    weights = '!0 = !{!"branch_weights", i32 1, i32 9}\n'
    assert measure(f"{X86}define i32 @f(i1 %c) {{\n{body}}}\n{weights}", "x86-64")[0]


def test_an_excerpt_holds_only_what_it_needs():
    module = read_module(X86 + LINKED)
    excerpts = excerpts_of(module, load_model("x86-64"))
    text = excerpts.module([excerpts.body(module.function("shared"), "copy")])
    assert text.count("define ") == 1 and "%inner = type" in text
    assert not re.search("unrelated|unused|@text|comdat", text)


def test_variants_of_one_function_are_measured_apart():
    body = "  %a = mul i32 %x, %x\n  %b = udiv i32 %a, %y\n  ret i32 %b\n"
    module = read_module(f"{X86}define i32 @f(i32 %x, i32 %y) {{\n{body}}}\n")
    (original,) = module.functions
    edited = original.copy()
    edited.replace_uses({"%b": "%a"})
    first, second, third = measure_variants(
        module, [original, edited, original], load_model("x86-64")
    )
    assert (first.divides, second.divides) == (1, 0) and third.assembly == first.assembly
    assert judge(first, second).outcome == "better" and judge(second, first).outcome == "worse"


@needs("clang-22")
def test_debug_information_changes_nothing():
    source = "int g(int); int f(int *p, int n) { int s = 0; while (n--) s += g(*p++); return s; }"
    flags = ("--target=x86_64-linux-gnu", "-O2", "-S", "-emit-llvm", "-xc", "-", "-o-")
    plain, debug = (
        measure(run("clang-22", *flags, level, stdin=source, check=0).out, "x86-64")[0]
        for level in ("-g0", "-g")
    )
    assert plain.assembly == debug.assembly


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [
        ("", "kryo"),
        ("x86_64-linux-gnu", "sifive-p670"),
        ("powerpc64-linux-gnu", "znver3"),
        ("arm64-apple-macosx", "apple-m1"),
        ("x86_64-pc-windows-msvc", "skylake"),
    ],
)
def test_other_triples(triple, cpu):
    native = triple.startswith(("arm64", "x86_64-pc"))
    attributes = "" if native else '"target-cpu"="other" "target-features"="+unheard-of"'
    text = f'target triple = "{triple}"\n' + "".join(
        f"define i64 @{op}(i64 %x, i64 %y) {attributes} {{\n"
        f"  %r = {op} i64 %x, %y\n  ret i64 %r\n}}\n"
        for op in ("add", "xor")
    )
    assert all(2 <= code.instructions <= 3 for code in measure(text, cpu))


def test_what_kills_llvm_gives_none_and_spares_the_rest():
    calls = ["call void @llvm.donothing()"] * 5
    calls[1] = "call void @llvm.aarch64.dmb(i32 0)"
    calls[3] = 'call void asm sideeffect "no such instruction", "{nowhere}"(i32 0)'
    text = X86 + "".join(
        f"define i32 @f{n}() {{\n  {call}\n  ret i32 {n}\n}}\n" for n, call in enumerate(calls)
    )
    assert [code is None for code in measure(text, "x86-64")] == [False, True, False, True, False]
    with pytest.raises(InputError, match=r"cannot compile.*aarch64\.dmb"):
        emit(text, "obj", "x86-64")


@pytest.mark.parametrize("cpu", ["x86-64", "kryo", "sifive-u74"])
def test_inline_assembly_compiles_for_any_architecture(cpu):
    body = '  call void asm sideeffect "nop", ""()\n  ret void\n'
    (code,) = measure(
        f'target triple = "{load_model(cpu).triple}"\ndefine void @f() {{\n{body}}}', cpu
    )
    assert code.cycles > 0


def test_outsized_types_are_not_compiled():
    types = ("i8388607", "<100000 x float>", "<2 x i9000>", "<999 x i999>", "<16 x i8>", "i1024")
    text = X86 + "".join(
        f"define {t} @f{n}({t} %i99999) {{\n  ret {t} %i99999\n}}\n" for n, t in enumerate(types)
    )
    assert [code is None for code in measure(text, "x86-64")] == [True] * 4 + [False] * 2


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v4", "neoverse-v2", "sifive-p670"])
def test_the_code_of_random_programs_can_be_timed(cpu):
    programs = [[Generator(seed, widths=(5, 16, 32, 64, 128)).root()] for seed in range(60)]
    compiled = list(filter(None, measure_terms(programs, load_model(cpu))))
    assert len(compiled) > 50
    assert all(code.cycles >= code.instructions / 8 for code in compiled)


def test_size_optimized_variants_share_no_outlined_code():
    steps = "".join(f"  store volatile i32 {n + 70000}, ptr %p\n" for n in range(8))
    functions = [
        f"define i32 @f{n}(ptr %p) minsize {{\n{steps}  ret i32 {n}\n}}\n" for n in (1, 2, 3)
    ]
    triple = 'target triple = "aarch64-linux-gnu"\n'
    (alone,) = measure(triple + functions[0], "kryo")
    together = measure(triple + "".join(functions), "kryo")
    assert [code.instructions for code in together] == [alone.instructions] * 3


def test_terms_follow_the_attributes_of_their_function():
    x, y = (variable(name, int_type(32, 4)) for name in ("%x", "%y"))
    programs, model = [[apply("umin", x, y)], [apply("add", x, y), x]], load_model("x86-64")
    assert measure_terms(programs, model)[0].instructions > 4
    newer = measure_terms(programs, model, {"target-cpu": "x86-64", "target-features": "+sse4.1"})
    assert mnemonics(newer[0].assembly) == ["pminud", "retq"] and newer[1]
    assert measure_terms(programs, model, {"target-cpu": "kryo"})[0].instructions > 4
    assert measure_terms(programs, CANONICAL) == [None, None]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_a_compiler_of_its_own():
    mine = worker.isolated(os.getcwdb)
    if not (child := os.fork()):
        try:
            os.chdir("/")
            os._exit(worker.isolated(os.getcwdb) != b"/")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert worker.isolated(os.getcwdb) == mine


def code(*lines, cpu="x86-64"):
    return Measurement(
        "\n".join(f"\t{line}".replace(" ", "\t", 1) for line in lines), load_model(cpu)
    )


def test_cycles_follow_dependencies_and_pipes():
    chain = code(*["imull %eax, %eax"] * 4).cycles
    apart = code(*(f"imull %esi, %r{n}d" for n in (8, 9, 10, 11))).cycles
    adds = code(*(f"addl %esi, %r{n}d" for n in (8, 9, 10, 11))).cycles
    assert (chain, apart, adds) == (15, 9, 5)
    waiting = ("mul x0, x0, x0", "add x1, x0, x0", "mul x2, x2, x2", "add x3, x2, x2")
    reordered = [waiting[index] for index in (0, 2, 1, 3)]
    assert code(*waiting, cpu="cortex-a55").cycles > code(*reordered, cpu="cortex-a55").cycles


ADD, MULTIPLY, DIVIDE = "addl %esi, %eax", "imull %esi, %eax", "divl %esi"


@pytest.mark.parametrize(
    ("before", "after", "speed", "latency", "size"),
    [
        ([ADD] * 3, [ADD] * 2, "better", "better", "better"),
        ([ADD], ["subl %esi, %eax"], "same", "same", "same"),
        ([MULTIPLY], [ADD], "better", "better", "better"),
        ([ADD], [MULTIPLY], "worse", "worse", "worse"),
        ([ADD] * 2, [MULTIPLY], "better", "worse", "better"),
        ([ADD] * 4, [DIVIDE], "worse", "worse", "worse"),
        ([DIVIDE], [MULTIPLY, ADD, ADD], "better", "better", "worse"),
        ([MULTIPLY] * 3, [ADD] * 4, "worse", "better", "worse"),
        ([MULTIPLY], [ADD] * 2, "worse", "worse", "worse"),
    ],
)
def test_verdicts(before, after, speed, latency, size):
    verdicts = [
        judge(code(*before), code(*after), goal).outcome for goal in ("speed", "latency", "size")
    ]
    assert verdicts == [speed, latency, size]


def test_emit():
    text = "define i32 @f(i32 %x) {\n  ret i32 %x\n}\n"
    assert emit(text, "obj", "kryo").startswith(b"\x7fELF")
    assert b"movl\t%edi, %eax" in emit(X86 + text, "asm")
    with pytest.raises(InputError, match="no target triple"):
        emit(text, "asm")
    with pytest.raises(InputError, match="with --cpu kryo"):
        emit(X86 + text, "asm", "kryo")


def test_the_instcombine_baseline():
    body = "  %c = icmp slt i8 %x, %y\n  %r = select i1 %c, i8 %x, i8 %y\n  ret i8 %r\n"
    assert "@llvm.smin.i8" in instcombine(f"define i8 @f(i8 %x, i8 %y) {{\n{body}}}\n")


def test_a_shorter_function_is_worse_if_a_deeper_loop_grew():
    def nest(outside, outer, inner):
        add = "\taddq\t%rdx, %rsi\n"
        listing = (
            f"{add * outside}.LBB0_1:\n{add * outer}.LBB0_2:\n{add * inner}"
            "\tdecq\t%rax\n\tjne\t.LBB0_2\n\tdecq\t%rcx\n\tjne\t.LBB0_1\n\tretq\n"
        )
        return Measurement(listing, load_model("x86-64"))

    before = nest(4, 4, 2)
    assert before.in_loops == {1: 10, 2: 4}
    assert judge(before, nest(4, 1, 3)).outcome == judge(before, nest(1, 5, 2)).outcome == "worse"
    assert judge(before, nest(4, 5, 0)).outcome == judge(before, nest(2, 4, 2)).outcome == "better"
    assert judge(before, nest(4, 1, 3), "size").outcome == "better"
