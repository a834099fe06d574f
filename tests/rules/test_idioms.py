"""The `idioms` set does without the search, as it must in large functions."""

import pytest

import eqsel

BODIES = {
    "growth": """
      %step = call i32 @llvm.umax.i32(i32 %x, i32 4)
      %sum = add nsw i32 %step, %x
      %wraps = icmp ult i32 %sum, %x
      %capped = call i32 @llvm.umin.i32(i32 %sum, i32 1000000)
      %r = select i1 %wraps, i32 1000000, i32 %capped""",
    "remainder": """
      %low = and i32 %x, 31
      %none = icmp eq i32 %low, 0
      %rest = select i1 %none, i32 32, i32 %low
      %r = sub i32 %x, %rest""",
    "reduction": """
      %over = icmp ugt i32 %x, 96
      %less = add i32 %x, -97
      %r = select i1 %over, i32 %less, i32 %x""",
}


@pytest.mark.parametrize("name", BODIES)
def test_the_select_goes(name):
    module = f"define i32 @f(i32 noundef %x) {{{BODIES[name]}\n  ret i32 %r\n}}"
    assert "select" not in eqsel.optimize(module, rules="default,-search").module
