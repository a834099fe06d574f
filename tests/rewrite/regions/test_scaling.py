"""Work grows in step with a function's length. It is counted in lines of Python, not timed."""

import sys
from collections import Counter

import pytest
from commands import TRIPLE

from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline import passes
from eqsel.pipeline.run import Run

DIAMOND = """\
  %c{0} = icmp ult i32 %s{0}, %x
  br i1 %c{0}, label %arm{0}, label %b{1}, !unpredictable !{{}}
arm{0}:
  %t{0} = add i32 %s{0}, {1}
  br label %b{1}
b{1}:
  %s{1} = phi i32 [ %t{0}, %arm{0} ], [ %s{0}, %b{0} ]
"""
STORE = DIAMOND.replace("  br label", "  store i32 %t{0}, ptr %p\n  br label")
RARE_DIVIDE = """\
  %c{0} = icmp eq i32 %s{0}, %x
  %t{0} = udiv i32 %x, %s{0}
  %s{1} = select i1 %c{0}, i32 %t{0}, i32 %s{0}, !prof !{{!"branch_weights", i32 {1}, i32 9000}}
  br label %b{1}
b{1}:
"""


def lines_run(step, count):
    body = "".join(step.format(index, index + 1) for index in range(count))
    module = read_module(
        f"{TRIPLE}define i32 @f(i32 %x, ptr %p, i32 %s0) {{\nb0:\n{body}ret i32 %s{count}\n}}\n"
    )
    run, lines = Run(module, Options(cpu="znver3")), Counter()

    def trace(frame, *_):
        lines[frame.f_code] += 1
        return trace

    sys.settrace(lambda frame, *_: trace if "/eqsel/" in frame.f_code.co_filename else None)
    try:
        passes.convert_regions(run)
    finally:
        sys.settrace(None)
    assert len(run.result.functions[0].rewrites) == count
    return lines


@pytest.mark.parametrize("step", [DIAMOND, STORE, RARE_DIVIDE], ids=["add", "store", "divide"])
def test_no_function_of_eqsel_does_more_for_each_branch_when_there_are_more(step):
    few, many = (lines_run(step, count) for count in (15, 60))
    grown = {
        code.co_qualname: (few[code], count)
        for code, count in many.items()
        if count > 2000 and count > 7 * few[code] > 0
    }
    assert not grown and many.total() < 5 * few.total()
