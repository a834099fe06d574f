"""A value that is used twice is not visited twice, or a chain of them would take for ever."""

import pytest
from commands import TRIPLE, eqsel


def chain(type, tests, length=45):
    """Each select picks one of the two before it, so the last has 2^30 paths to the first."""
    lines = []
    for n in range(2, length):
        test = tests.format(n=n, m=n - 1, k=n * 37 % 50)
        lines += [test, f"%p{n} = select i1 %c{n}, {type} %p{n - 1}, {type} %p{n - 2}"]
    return "\n".join(lines), f"%p{length - 1}"


def function(type, body, end):
    return f"""{TRIPLE}define void @f(i1 %c, {type} %p0, {type} %p1, i32 %x, ptr %q) {{
e:
br i1 %c, label %a, label %d, !unpredictable !{{}}
a:
{body}
{end}
b:
store i32 2, ptr %q
br label %d
d:
ret void
}}
"""


def tree(depth):
    nodes = "".join(f"!{n} = !{{!{n + 1}, !{n + 1}}}\n" for n in range(depth))
    return f"{nodes}!{depth} = !{{}}\n"


COMPARES = "%c{n} = icmp ult i32 %x, {k}"
CASES = {
    "addresses": ("ptr", COMPARES, "store i32 1, ptr {}\nbr label %d"),
    "loaded": ("ptr", COMPARES, "%v = load i32, ptr {}\nstore i32 %v, ptr %q\nbr label %d"),
    "values": ("i32", COMPARES, "store i32 {}, ptr %q\nbr label %d"),
    "conditions": ("i1", COMPARES, "br i1 {}, label %b, label %d, !unpredictable !{{}}"),
    "own conditions": ("i1", "%c{n} = xor i1 %p{m}, true", "br i1 {}, label %b, label %d"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_chain_of_selects(case):
    type, tests, end = CASES[case]
    body, last = chain(type, tests, 40)
    text = function(type, body, end.format(last))
    assert "passed through" not in eqsel("opt", "--timeout=30", "-", stdin=text).err


def test_a_tree_of_metadata():
    text = function("i32", "store i32 1, ptr %q, !own !0", "br label %d") + tree(60)
    assert "select" in eqsel("opt", "--timeout=30", "-", stdin=text).out
