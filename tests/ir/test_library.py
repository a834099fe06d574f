"""A call is taken for the C library's only when nothing says that it is another function."""

import pytest

from eqsel.ir.flow.views import library_operation
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import normalize

PLAIN = {
    "triple": "x86_64-unknown-linux-gnu",
    "caller": "f",
    "type": "double",
    "name": "fabs",
    "declaration": "declare {type} @{name}({type})",
    "call": "call",
    "on_call": "",
    "on_caller": "",
}
TEXT = """
target triple = "{triple}"
DECLARATION
define {type} @{caller}({type} %x) {on_caller} {{
  %r = {call} {type} @{name}({type} %x) {on_call}
  ret {type} %r
}}
"""


def operator(**changes):
    parts = PLAIN | changes
    module = Module(normalize(TEXT.replace("DECLARATION", parts["declaration"]).format(**parts)))
    caller = module.function(parts["caller"])
    found = library_operation(module, caller, next(caller.instructions()).parsed)
    return found and found.op


def test_the_library_is_recognized():
    assert operator() == operator(name="fabsf", type="float", call="tail call nnan") == "fabs"
    assert operator(name="trunc") == "ftrunc"
    assert operator(name="abs", type="i32") == operator(name="llabs", type="i64") == "abs"
    assert operator(on_caller='"no-builtin-sqrt"') == "fabs"


def test_a_root_may_set_errno_unless_it_touches_no_memory():
    assert operator(name="sqrt") is None
    assert operator(name="sqrt", on_call="memory(errnomem: write)") is None
    assert operator(name="sqrt", on_call="memory(none)") == "sqrt"


@pytest.mark.parametrize(
    "changes",
    [
        {"type": "float"},
        {"name": "abs", "type": "i64"},
        {"declaration": "declare float @fabs(float)"},
        {"declaration": "declare double @fabs(double, ...)"},
        {"declaration": "declare double @fabs(double) nobuiltin"},
        {"declaration": "declare extern_weak double @fabs(double)"},
        {"declaration": "declare fastcc double @fabs(double)", "call": "call fastcc"},
        {"declaration": "define double @fabs(double %x) {{\n  ret double 1.0\n}}"},
        {"on_call": "nobuiltin"},
        {"on_call": "strictfp", "on_caller": "strictfp"},
        {"on_call": '[ "deopt"() ]'},
        {"on_caller": '"no-builtins"'},
        {"on_caller": '"no-builtin-fabs"'},
        {"on_caller": '"denormal-fp-math"="preserve-sign"'},
        {"call": "musttail call"},
        {"caller": "fabsl"},
        {"triple": "amdgcn-amd-amdhsa"},
    ],
    ids=str,
)
def test_any_other_function_is_left_alone(changes):
    assert operator(**changes) is None
