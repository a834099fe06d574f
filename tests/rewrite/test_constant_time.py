"""An expression rewrite adds no jump, divide or address that depends on data."""

import re

import pytest

from eqsel.backend.exposure import exposure_of, gain_in_exposure
from eqsel.backend.measure import measure_variants
from eqsel.ir.text.reader import normalize, read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.rewrite.constant_time import gain_in_code
from eqsel.targets.select import load_model

X86, ARM, RISCV = (f"{name}-unknown-linux-gnu" for name in ("x86_64", "aarch64", "riscv64"))


def blend(type="i64", condition="%c"):
    """%r is %a or %b, by masks."""
    return f"""
  %mask = sext i1 {condition} to {type}
  %both = xor {type} %a, %b
  %some = and {type} %both, %mask
  %r = xor {type} %some, %b"""


MASKED = f"""define i64 @f(i64 noundef %k, i64 noundef %j, i64 noundef %a, i64 noundef %b) {{
  %c = icmp ult i64 %k, %j {blend()}
  ret i64 %r
}}"""
LOADED = f"""define i64 @f(i64 noundef %k, i64 noundef %j, ptr %p, ptr %q) {{
  %a = load i64, ptr %p, !noundef !{{}}
  %b = load i64, ptr %q, !noundef !{{}}
  %c = icmp ult i64 %k, %j {blend()}
  ret i64 %r
}}"""
CONVERTED = """define double @f(i32 noundef %k, i32 noundef %j) {
  %c = icmp ult i32 %k, %j
  %n = select i1 %c, i32 3, i32 1000
  %x = sitofp i32 %n to double
  %y = fmul double %x, 1.1
  %r = fadd double %y, 0.3
  ret double %r
}"""


def optimize(text, triple, **options):
    module = read_module(f'target triple = "{triple}"\n{text}')
    optimize_module(module, Options(keep_cfg=True, **options))
    return normalize(module.text())


def compiled(text, triple, cpu):
    module = read_module(optimize(text, triple, cpu=cpu))
    return measure_variants(module, module.functions, load_model(cpu))[0]


@pytest.mark.parametrize("cpu", ["sifive-u74", "sifive-p670"])
def test_a_mask_does_not_become_a_short_forward_branch(cpu):
    assert compiled(MASKED, RISCV, cpu).branches == 0


@pytest.mark.parametrize(("triple", "cpu"), [(X86, "x86-64"), (ARM, "neoverse-v2")])
def test_a_mask_becomes_a_conditional_move_where_it_stays_one(triple, cpu):
    assert re.search("cmov|csel", "".join(compiled(MASKED, triple, cpu).assembly))


@pytest.mark.parametrize(("triple", "cpu"), [(X86, "x86-64"), (ARM, "neoverse-v2")])
def test_both_loads_behind_a_mask_are_still_made(triple, cpu):
    code = compiled(LOADED, triple, cpu)
    assert sum(bool(re.search(r"[(\[]", line)) for line in code.assembly) == 2


def test_no_table_of_constants_is_indexed_by_a_condition():
    code = compiled(CONVERTED, X86, "x86-64")
    assert not re.search(r",%r\w+,8\)", "".join(code.assembly)) and not code.branches


@pytest.mark.parametrize(
    ("triple", "options"), [(X86, {"backend_check": False}), ("thumbv6m-none-eabi", {})]
)
def test_without_a_back_end_no_select_is_made_from_a_mask(triple, options):
    masks = """define i32 @f(i32 noundef %k, i32 noundef %a, i32 noundef %b) {
      %mask = ashr i32 %k, 31
      %rest = xor i32 %mask, -1
      %x = and i32 %a, %mask
      %y = and i32 %b, %rest
      %r = or i32 %x, %y
      ret i32 %r
    }"""
    shared = """define i32 @f(i1 %c, i32 %k, i32 %a, i32 %b) {
      %x = mul i32 %k, %a
      %y = mul i32 %k, %b
      %r = select i1 %c, i32 %x, i32 %y
      ret i32 %r
    }"""
    assert "select" not in optimize(masks, triple, **options)
    assert optimize(shared, triple, **options).count(" mul ") == 1


def test_a_select_made_from_an_unpredictable_one_is_unpredictable():
    nested = """define i32 @f(i1 noundef %c, i1 noundef %d, i32 %a, i32 %b) {
      %inner = select i1 %d, i32 %a, i32 %b, !unpredictable !{}
      %r = select i1 %c, i32 %inner, i32 %b
      ret i32 %r
    }"""
    (select,) = re.findall(r"select i1 \S+ i32 .*", optimize(nested, X86, cpu="x86-64"))
    assert "!unpredictable" in select


def listing(text):
    lines = (line.strip() for line in text.split(";"))
    return "\n".join(each if ":" in each else "\t" + each.replace(" ", "\t", 1) for each in lines)


JUMP = "cmpq %rsi, %rdi; jb .LBB0_1; incq %rdx; .LBB0_1:; retq"
SPILLED = "movq %rdi, 8(%rsp); movq %rdx, %rdi; cmpq %rsi, 8(%rsp); jae .LBB0_1; .LBB0_1:; retq"
POOL = "adrp x8, .LCPI0_0; add x8, x8, #0; ldr d0, [x8, w0, uxtw #3]; ret"
CARRIED = ".LBB0_1:; movq (%rdi), %rax; addq {}, %rdi; decq %rcx; jne .LBB0_1; retq"


@pytest.mark.parametrize(
    ("architecture", "before", "after", "gain"),
    [
        ("x86_64", JUMP, SPILLED, ""),
        ("x86_64", JUMP, "retq", ""),
        ("x86_64", f"notq %rdi; notq %rdi; {JUMP}", JUMP, ""),
        ("x86_64", JUMP, JUMP.replace("%rsi", "%rcx"), "jump"),
        ("x86_64", JUMP, JUMP.replace("jb", "je"), "jump"),
        ("x86_64", JUMP, f"imulq %rsi, %rdi; {JUMP}", "jump"),
        (
            "x86_64",
            "movl (%rsi,%rdi,4), %eax; retq",
            "movl -24(%rsp,%rdi,4), %eax; retq",
            "address",
        ),
        ("x86_64", CARRIED.format("$8"), CARRIED.format("%rsi"), "address"),
        ("x86_64", "retq", "jmp fmod@PLT", "call"),
        ("aarch64", "ret", POOL, "address"),
        ("aarch64", "ret", POOL.replace(", w0, uxtw #3", ""), ""),
        ("riscv64", "ret", "add a0, a0, sp; lw a0, 0(a0); ret", "address"),
        ("riscv64", "sd a1, 0(a0); ret", "add a1, a1, a2; sd a1, 0(a0); ret", ""),
        ("riscv64", "ret", "remu a0, a0, a1; ret", "divide"),
    ],
)
def test_what_counts_as_a_gain(architecture, before, after, gain):
    old, new = (exposure_of(listing(each), architecture) for each in (before, after))
    found = gain_in_exposure(old, new, branches=0, respelled=0)
    assert gain in found and bool(found) == bool(gain)


@pytest.mark.parametrize(
    ("test", "is_same"),
    [("icmp eq i64 %bit, 0", True), ("icmp eq i64 %k, 8", False)],
)
def test_a_jump_may_be_respelled_only_if_it_is_proved_to_test_the_same(test, is_same):
    def function(name, condition):
        return f"""define i64 @{name}(i64 %k, i64 %a, i64 %b) {{
  %bit = and i64 %k, 8
  %low = trunc i64 %k to i4
  %c = {condition}
  %r = select i1 %c, i64 %a, i64 %b
  ret i64 %r
}}
"""

    bodies = function("old", "icmp slt i4 %low, 0") + function("new", test)
    module = read_module(f'target triple = "{RISCV}"\n{bodies}')
    before, after = measure_variants(module, module.functions, load_model("sifive-p670"))
    assert before.branches == after.branches == 1
    assert gain_in_exposure(before.exposure, after.exposure, 0, 0) == "a jump on another condition"
    assert (not gain_in_code(before, after)) == is_same
