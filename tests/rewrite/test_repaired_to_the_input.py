"""Repair can lead a candidate back to the slice as it was. That is no rewrite."""

from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.rewrite.selection import Selector

TWO_SLICES = """
target triple = "x86_64-unknown-linux-gnu"
define void @f(i1 noundef %c, i32 noundef %n, i64 noundef %m, ptr %p, ptr %q) {
  %divisor = select i1 %c, i32 16, i32 4
  %quotient = udiv i32 %n, %divisor
  store volatile i32 %quotient, ptr %p
  %low = and i64 %m, 1
  %even = add i64 %low, %m
  store volatile i64 %even, ptr %q
  ret void
}
"""


def test_the_functions_other_rewrites_are_kept(monkeypatch):
    def back_to_the_input(self, contest, settle=Selector._settle):
        program, roots = settle(self, contest), contest.site.slice.roots
        return roots if program and roots[0].type.bits == 64 else program

    monkeypatch.setattr(Selector, "_settle", back_to_the_input)
    module = read_module(TWO_SLICES)
    (result,) = optimize_module(module, Options()).functions
    assert [rewrite.value for rewrite in result.rewrites] == ["%quotient"]
    assert "udiv" not in module.text()
