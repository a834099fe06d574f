"""Function bodies between text and blocks, and the identity of terms."""

import pytest

from eqsel.ir import terms
from eqsel.ir.terms import apply, constant, variable
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import int_type

SEVERAL_LINES = """
declare i32 @g()
define i32 @f(i32 %0) personality ptr @g {
  switch i32 %0, label %"a b" [ i32 1, label %2  i32 2, label %dead ]
2:
  %"x = y" = invoke i32 @g() to label %"a b" unwind label %pad
pad:
  %caught = landingpad { ptr, i32 } cleanup catch ptr null
  resume { ptr, i32 } %caught
dead:
  unreachable, !note !{}
"a b":
  %r = tail call i32 @g()
  ret i32 %r
}
"""


def test_instructions_that_span_lines_are_read_whole():
    (function,) = read_module(SEVERAL_LINES).functions
    found = [[(each.name, each.opcode) for each in block.instructions] for block in function.blocks]
    assert found == [
        [("", "switch")],
        [('%"x = y"', "invoke")],
        [("%caught", "landingpad"), ("", "resume")],
        [("", "unreachable")],
        [("%r", "call"), ("", "ret")],
    ]
    assert function.blocks[0].successors == ['%"a b"', "%2", "%dead"]


def replace_result(function):
    last = function.blocks[-1].instructions
    last[-1] = last[-1].with_text("ret i32 7")


def change_header(function):
    function.header = function.header.replace("define", "define weak")


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [(replace_result, "ret i32 %r", "ret i32 7"), (change_header, "define", "define weak")],
)
def test_an_edit_is_printed_and_leaves_the_original_as_it_was(edit, old, new):
    module = read_module(SEVERAL_LINES)
    original = module.functions[0]
    module.functions[0] = original.copy()
    edit(module.functions[0])
    assert normalize(module.text()) == normalize(SEVERAL_LINES.replace(old, new))
    assert original.text() == original.source


def test_a_term_stays_unique_however_many_others_are_made(monkeypatch):
    monkeypatch.setattr(terms, "_MOST_RECENT", 10)
    x = variable("%x", int_type(32))
    kept = [apply("add", x, constant(x.type, value)) for value in range(100)]
    assert all(apply("add", x, constant(x.type, value)) is kept[value] for value in range(100))
    assert len(terms._recent) <= 10
