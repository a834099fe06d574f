"""A slot changes the stack frame, which no proof sees."""

import re

import pytest
from hot_loops import choose

from eqsel.backend.measure import measure_variants
from eqsel.backend.tracing import transfers_of
from eqsel.ir.text.reader import read_module
from eqsel.targets.select import load_model

STORE = "store i64 %x, ptr %p"
COPY = "call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %q, i64 24, i1 false)"


def guarded(arm=STORE, convention="", attributes="", end="ret void"):
    return f"""\
define {convention} void @f(i1 %c, i64 %x, ptr %p, ptr %q) {attributes} {{
entry:
  br i1 %c, label %arm, label %join, !unpredictable !{{}}
arm:
  {arm}
  br label %join
join:
  {end}
}}
declare void @next(i64)
"""


def converted(text, cpu="x86-64-v3", **options):
    """The function's text and its assembly."""
    module, _ = choose(text, cpu=cpu, **options)
    (code,) = measure_variants(module, module.functions, load_model(cpu))
    return module.functions[0].text(), code.listing


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize(
    ("convention", "attributes"),
    [
        ("ghccc", ""),
        ("cc 11", ""),
        ("anyregcc", ""),
        ("", "safestack"),
        ("", "alignstack(32)"),
        ("", '"split-stack"'),
        ("", '"stackrealign"'),
        ("", '"warn-stack-size"="0"'),
        ("", '"of a later release"'),
        ("", 'gc "shadow-stack"'),
    ],
)
def test_only_known_conventions_and_attributes_get_a_slot(convention, attributes, checks):
    module, _ = choose(guarded(STORE, convention, attributes), backend_check=checks)
    assert "alloca" not in module.text()


@pytest.mark.parametrize(
    ("convention", "attributes"),
    [
        ("fastcc", "nounwind uwtable"),
        ("preserve_mostcc", "noredzone"),
        ("", 'sspstrong "stack-protector-buffer-size"="8" "frame-pointer"="all"'),
        ("", 'nonlazybind "probe-stack"="inline-asm"'),
    ],
)
def test_the_usual_ones_do(convention, attributes):
    text, code = converted(guarded(STORE, convention, attributes))
    assert "alloca" in text and "stack_chk" not in code


@pytest.mark.parametrize("cpu", ["x86-64-v3", "neoverse-v2"])
def test_an_over_aligned_store_costs_no_tail_call(cpu):
    end = "tail call void @next(i64 %x)\n  ret void"
    text, code = converted(guarded(f"{STORE}, align 64", end=end), cpu)
    assert "alloca i64, align 16" in text and re.search(r"\t(jmp|b)\tnext", code)


def test_a_slot_is_no_more_aligned_than_the_stack():
    arm = "store <8 x i32> zeroinitializer, ptr %p, align 32"
    text, code = converted(guarded(arm, attributes='"no-realign-stack"'))
    assert "alloca" in text and "vmovups" in code and "vmovaps" not in code


@pytest.mark.parametrize(
    "setting",
    [
        'target datalayout = "e-m:e-i64:64-n8:16:32:64-S64"',
        '!llvm.module.flags = !{!9}\n!9 = !{i32 1, !"override-stack-alignment", i32 8}',
    ],
)
def test_a_module_may_have_a_stack_with_less_alignment(setting):
    text, _ = converted(f"{setting}\n{guarded(f'{STORE}, align 16')}")
    assert "alloca i64, align 8" in text and "align 16" not in text


@pytest.mark.parametrize("checks", [True, False])
def test_no_function_gains_a_stack_protector(checks):
    assert "alloca" in converted(guarded(COPY), backend_check=checks)[0]
    _, code = converted(guarded(COPY, attributes="sspstrong"), backend_check=checks)
    assert "stack_chk" not in code


@pytest.mark.parametrize("cpu", ["x86-64", "neoverse-v2", "sifive-p670"])
@pytest.mark.parametrize("callee", ["@next", "%q"])
def test_the_assembly_shows_a_lost_tail_call(cpu, callee):
    model = load_model(cpu)

    def code(mark):
        end = f"{mark} call void {callee}(i64 %x)\n  ret void"
        text = guarded(f"call void {callee}(i64 1)", end=end)
        module = read_module(f'target triple = "{model.triple}"\n{text}')
        return transfers_of(module, module.functions[0], model)

    kept, lost = code("tail"), code("notail")
    assert lost.calls_more_than(kept)
    assert not kept.calls_more_than(lost) and not kept.calls_more_than(code("tail"))
