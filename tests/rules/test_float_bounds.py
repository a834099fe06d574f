"""The graph knows floats' ranges and classes by itself, with no search."""

import pytest

from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import normalize
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module

FUNCTION = """
define i1 @f(float %x, float nofpclass(nan) %real, float nofpclass(ninf nnorm nsub) %abs, i8 %n) {{
  {}
  %r = fcmp {}
  ret i1 %r
}}
"""
SUM = "%square = fmul float %x, %x\n %v = fadd float %square, %abs"
CAPPED = "%v = call float @llvm.{}(float {}, float -2.0)"
ASSUMED = "%c = fcmp {} float %x, -4.0\n call void @llvm.assume(i1 %c)\n %v = fneg float %x"


@pytest.mark.parametrize(
    ("code", "test", "answer"),
    [
        (SUM, "olt float %v, -1.0", "false"),
        (SUM, "oge float %v, 0.0", None),
        ("%v = call float @llvm.exp2(float %x)", "olt float %v, 0.0", "false"),
        ("%v = call float @llvm.exp2(float %x)", "ogt float %v, 0.0", None),
        ("%v = call float @llvm.log2(float %x)", "olt float %v, 0.0", None),
        (CAPPED.format("minimum", "%x"), "ule float %v, -1.0", "true"),
        (CAPPED.format("minimum", "%x"), "ule float %v, -3.0", None),
        (CAPPED.format("minnum", "%real"), "olt float %v, 0.0", "true"),
        ("%w = sext i8 %n to i32\n %v = sitofp i32 %w to float", "oge float %v, -128.0", "true"),
        ("%v = uitofp i8 %n to float", "uno float %v, %real", "false"),
        (ASSUMED.format("olt"), "ogt float %v, 3.0", "true"),
        (ASSUMED.format("ult"), "ogt float %v, 3.0", None),
    ],
)
def test_a_comparison_is_settled_only_if_its_bounds_say_so(code, test, answer):
    module = Module(normalize(FUNCTION.format(code, test)))
    optimize_module(module, Options(cpu="canonical", rules=("default", "-search")))
    returned = module.functions[0].blocks[0].terminator.text.split()[-1]
    assert returned == answer if answer else returned.startswith("%")
