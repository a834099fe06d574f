"""Data that the back end names after a function is not taken for the function."""

from eqsel.backend.measure import measure_variants
from eqsel.ir.text.reader import read_module
from eqsel.targets.select import load_model

TWO_DOUBLES = """\
define double @f(double %x) {
  %a = fmul double %x, 1.000000e-09
  %b = fadd double %a, 3.300000e+00
  ret double %b
}
"""


def test_a_function_with_a_pool_of_doubles_is_measured():
    module = read_module(TWO_DOUBLES)
    (code,) = measure_variants(module, module.functions, load_model("sifive-p670"))
    assert any("fmul.d" in line for line in code.assembly)
