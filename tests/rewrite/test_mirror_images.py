"""The back end chooses the order of a winner's operands."""

from itertools import permutations

import pytest

from eqsel.ir.terms import apply, constant, variable
from eqsel.ir.text.reader import read_module
from eqsel.ir.types import int_type
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.rewrite.lookalikes import mirror_images

GREATEST = """
target triple = "x86_64-unknown-linux-gnu"
define <4 x i32> @f(<4 x i32> %a, <4 x i32> %b, <4 x i32> %c) {{
  %first = icmp ugt <4 x i32> %{0}, %{1}
  %left = select <4 x i1> %first, <4 x i32> %{0}, <4 x i32> %{1}
  %second = icmp ugt <4 x i32> %{1}, %{2}
  %right = select <4 x i1> %second, <4 x i32> %{1}, <4 x i32> %{2}
  %r = call <4 x i32> @llvm.umin(<4 x i32> %left, <4 x i32> %right)
  ret <4 x i32> %r
}}"""


def test_constants_and_fixed_terms_keep_their_places():
    a, b, c = (variable(name, int_type(8)) for name in "abc")
    fixed = apply("mul", a, b)

    def program(first, second):
        return (apply("and", apply("add", first, second), constant(a.type, 7)),)

    assert mirror_images(program(fixed, c), {fixed}) == [program(c, fixed)]


def test_they_save_moves_and_never_cost_any():
    def lengths():
        modules = (read_module(GREATEST.format(*order)) for order in permutations("abc"))
        return [optimize_module(m, Options()).functions[0].machine_after for m in modules]

    mirrored = lengths()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eqsel.rewrite.slices.mirror_images", lambda *_: [])
        plain = lengths()
    assert all(map(int.__le__, mirrored, plain)) and mirrored != plain
