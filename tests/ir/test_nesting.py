"""Whatever nesting LLVM can read, eqsel can work around."""

import pytest
from commands import TRIPLE, eqsel, improvable, write_files

DEPTH = 1500


def nested(opening, core, closing):
    return opening * DEPTH + core + closing * DEPTH


def choosing(type, other="%b", attachment=""):
    return f"""define {type} @deep(i1 %c, {type} %a, {type} %b) {{
  %r = select i1 %c, {type} %a, {type} {other}{attachment}
  ret {type} %r
}}
"""


def chain(first, link):
    return first + "\n" + "".join(link.format(n + 1, n) + "\n" for n in range(DEPTH))


STRUCT, ARRAY = nested("{ ", "i8", " }"), nested("[1 x ", "i8", "]")
MODULES = {
    "struct": choosing(STRUCT),
    "struct constant": choosing(STRUCT, "zeroinitializer"),
    "packed struct": choosing(nested("<{ ", "i8", " }>")),
    "array": choosing(ARRAY),
    "named struct": chain("%t0 = type { i8 }", "%t{} = type {{ %t{} }}") + choosing(f"%t{DEPTH}"),
    "constant expression": "@g = global i8 0\n"
    + choosing("i64", nested("add (i64 ", "ptrtoint (ptr @g to i64)", ", i64 5)")),
    "address": "@g = global i8 0\n"
    + choosing("ptr", nested("getelementptr (i8, ptr ", "@g", ", i64 1)")),
    "metadata": choosing("i8", attachment=f", !note !{DEPTH}")
    + chain("!0 = !{}", "!{} = !{{!{}}}"),
    "memory": f"""define i8 @deep(i1 %c, ptr %p, {STRUCT} %v) {{
  br i1 %c, label %yes, label %end
yes:
  %q = getelementptr {STRUCT}, ptr %p, i64 1
  store {STRUCT} %v, ptr %q
  br label %end
end:
  %r = phi i8 [ 1, %yes ], [ 2, %0 ]
  ret i8 %r
}}
""",
}


@pytest.mark.parametrize("kind", MODULES)
def test_deep_nesting_leaves_the_rest_to_be_optimized_and_verified(tmp_path, kind):
    write_files(tmp_path, {"a.ll": TRIPLE + MODULES[kind] + improvable()})
    assert ": changed " in eqsel("opt", "a.ll", "-o", "b.ll", cwd=tmp_path).err
    assert eqsel("verify", "a.ll", "b.ll", cwd=tmp_path).out.startswith("proved")
    eqsel("instrument", "a.ll", cwd=tmp_path)
