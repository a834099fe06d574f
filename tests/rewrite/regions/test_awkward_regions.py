"""Unusual types and edges: what can be converted is, and the output is valid IR."""

import pytest
from commands import TRIPLE
from random_choices import convert_at_random

from eqsel.ir.text.reader import normalize, read_module

ARMS = """\
@t = global [4 x i64] zeroinitializer
@local = thread_local global i64 0
define {type} @f(i1 %c, {pointer} %p, {pointer} %q, {type} %x, i64 %i) {{
entry:
  br i1 %c, label %yes, label %no
yes:
  %old = load {type}, {pointer} %p
  store {type} %x, {pointer} {address}
  br label %join
no:
  store {type} {constant}, {pointer} %p
  br label %join
join:
  %r = phi {type} [ %old, %yes ], [ {constant}, %no ]
  %d = icmp eq i64 %i, 3
  %s = select i1 %d, {type} %r, {type} {constant}
  ret {type} %s
}}
"""
UNMODELLED = "x86_fp80", "<vscale x 2 x i64>", "{ i8, i64 }", "[2 x i8]", "ptr addrspace(256)", "{}"
TYPES = [
    *("i1", "i7", "i24", "i128", "i512", "half", "bfloat", "fp128", "ptr"),
    *("<3 x i1>", "<2 x ptr>", "<3 x float>", *UNMODELLED),
]
START = "@t = global [4 x i64] zeroinitializer\ndeclare i32 @g(i32)\n"
EDGES = {
    "an arm that dead code enters": """
  br i1 %c, label %arm, label %join
dead:
  %loop = add i32 %loop, %y
  br i1 %c, label %dead, label %join
arm:
  %y = load i32, ptr %p
  br label %join
join:
  %r = phi i32 [ %y, %arm ], [ %x, %entry ], [ %loop, %dead ]
  ret i32 %r""",
    "both edges to one block": """
  br i1 %c, label %arm, label %join
arm:
  %y = load i32, ptr %p
  %d = icmp eq i32 %y, %x
  br i1 %d, label %join, label %join
join:
  %r = phi i32 [ %y, %arm ], [ %y, %arm ], [ %x, %entry ]
  ret i32 %r""",
    "the same test twice, and constant ones": """
  br i1 %c, label %arm, label %other
arm:
  br i1 %c, label %join, label %other
other:
  br i1 undef, label %join, label %last
last:
  br i1 true, label %join, label %end
end:
  br label %join
join:
  %r = phi i32 [ 1, %arm ], [ undef, %other ], [ poison, %last ], [ %x, %end ]
  ret i32 %r""",
    "a block that is its own loop": """
  br label %loop
loop:
  %a = phi i32 [ 0, %entry ], [ %b, %loop ], [ %y, %arm ]
  %b = phi i32 [ %x, %entry ], [ %a, %loop ], [ %b, %arm ]
  %d = icmp ult i32 %a, %b
  br i1 %d, label %loop, label %arm
arm:
  %y = load i32, ptr %p
  %e = icmp eq i32 %y, 9
  br i1 %e, label %exit, label %loop
exit:
  %r = add i32 %y, %a
  ret i32 %r""",
    "a switch on a wide value, with many edges to a block": """
  %wide = sext i32 %x to i128
  switch i128 %wide, label %call [ i128 -1, label %arm  i128 1, label %arm  i128 2, label %join
    i128 3, label %join  i128 4, label %far  i128 5, label %far  i128 6, label %call ]
arm:
  %twice = phi i32 [ 4, %entry ], [ 4, %entry ]
  store i32 %twice, ptr %p
  br label %join
far:
  %k = phi i32 [ 7, %entry ], [ 7, %entry ]
  %z = call i32 @g(i32 %k)
  ret i32 %z
call:
  %y = call i32 @g(i32 %x)
  br label %join
join:
  %r = phi i32 [ 1, %arm ], [ 2, %entry ], [ 2, %entry ], [ %y, %call ]
  ret i32 %r""",
    "a switch on a bit, and one with no cases": """
  switch i1 %c, label %never [ i1 true, label %arm  i1 false, label %join ]
arm:
  store i32 %x, ptr %p
  switch i32 %x, label %join [ ]
never:
  unreachable
join:
  ret i32 %x""",
    "a switch with no cases and no way out": """
  br i1 %c, label %arm, label %join
arm:
  store i32 %x, ptr %p
  switch i32 %x, label %never [ ]
never:
  unreachable
join:
  ret i32 %x""",
    "a select before what must stay in the entry block": """
  %local = alloca i32
  %q = udiv i32 7, %x
  %s = select i1 %c, i32 %q, i32 %x
  call void (...) @llvm.localescape(ptr %local)
  ret i32 %s""",
    "an arm that stores a swifterror value": """
  %error = alloca swifterror ptr
  br i1 %c, label %arm, label %join
arm:
  store ptr %p, ptr %error
  br label %join
join:
  ret i32 %x""",
    "switches that share a dead end with a phi": """
  switch i32 %x, label %never [ i32 0, label %arm  i32 1, label %join ]
arm:
  %y = load i32, ptr %p
  switch i32 %y, label %never [ i32 0, label %join  i32 1, label %other ]
other:
  store i32 %x, ptr %p
  br label %join
never:
  %unused = phi i32 [ %x, %entry ], [ %y, %arm ]
  unreachable
join:
  ret i32 %x""",
    "a select that an invoke and its landing pad use": """
  %m = mul i32 %x, %x
  %s = select i1 %c, i32 %m, i32 %x
  %y = invoke i32 @g(i32 %s) to label %next unwind label %pad
next:
  %z = invoke i32 @g(i32 %y) to label %done unwind label %pad
pad:
  %k = phi i32 [ %s, %entry ], [ %y, %next ]
  %caught = landingpad { ptr, i32 } cleanup
  %t = select i1 %c, i32 %k, i32 %s
  ret i32 %t
done:
  ret i32 %z""",
    "vectors of addresses, an assumption, freezes and overflow": """
  br i1 %c, label %arm, label %join
arm:
  %all = getelementptr i32, ptr %p, <2 x i32> <i32 0, i32 1>
  %one = extractelement <2 x ptr> %all, i32 1
  br label %join
join:
  %at = phi ptr [ %one, %arm ], [ getelementptr (i8, ptr @t, i64 4), %entry ]
  %d = icmp eq ptr %at, null
  br i1 %d, label %sum, label %end
sum:
  %"a b" = freeze i32 %x
  %pair = call { i32, i1 } @llvm.sadd.with.overflow.i32(i32 %"a b", i32 %"a b")
  %flag = extractvalue { i32, i1 } %pair, 1
  call void @llvm.assume(i1 %flag)
  %y = extractvalue { i32, i1 } %pair, 0
  br label %end
end:
  %r = phi i32 [ %y, %sum ], [ ptrtoint (ptr @t to i32), %join ]
  ret i32 %r""",
    "picks with constants, and a pick of itself": """
  %a = call i32 @llvm.umin.i32(i32 %x, i32 %x)
  %b = call i32 @llvm.smax.i32(i32 %a, i32 undef)
  %k = call i32 @llvm.smin.i32(i32 %b, i32 5)
  %unused = select i1 %c, i32 %k, i32 %k
  %s = select i1 %c, i32 poison, i32 %k
  %both = and i1 %c, %c
  br i1 %both, label %arm, label %join
arm:
  %y = call i32 @g(i32 %s)
  %d = icmp eq i32 %y, 0
  %either = or i1 true, %d
  br i1 %either, label %join, label %arm
join:
  ret i32 %s""",
}
LEFT_ALONE = {
    "an arm that dead code enters",
    "the same test twice, and constant ones",
    "a switch on a bit, and one with no cases",
    "a switch with no cases and no way out",
    "a select before what must stay in the entry block",
    "an arm that stores a swifterror value",
}


def check(text):
    """Gives the kinds of site that changed in any run."""
    kinds = set()
    for seed in range(5):
        module = read_module(TRIPLE + text)
        run, _ = convert_at_random(module, seed, backend_check=seed == 0 and "vscale" not in text)
        normalize(module.text())
        kinds.update(site["kind"] for site in run.result.functions[0].sites if site["changed"])
    return kinds


@pytest.mark.parametrize("type", TYPES)
def test_any_type_in_memory(type):
    kinds = check(ARMS.format(type=type, pointer="ptr", address="%q", constant="zeroinitializer"))
    assert ("branch" in kinds) == (type not in UNMODELLED)


@pytest.mark.parametrize(
    ("pointer", "address", "constant"),
    [
        ("ptr addrspace(256)", "%q", "1"),
        ("ptr", "null", "undef"),
        ("ptr", "@local", "ptrtoint (ptr @t to i64)"),
        ("ptr", "getelementptr inbounds (i8, ptr @t, i64 8)", "poison"),
        ("ptr", "inttoptr (i64 4096 to ptr)", "-1"),
    ],
)
def test_any_address(pointer, address, constant):
    kinds = check(ARMS.format(type="i64", pointer=pointer, address=address, constant=constant))
    assert ("branch" in kinds) == (pointer == "ptr")  # a slot is in the default address space


@pytest.mark.parametrize("name", EDGES)
def test_any_edges(name):
    header = "define i32 @f(i1 %c, i32 %x, ptr %p) personality ptr @g {\nentry:"
    assert bool(check(f"{START}{header}{EDGES[name]}\n}}\n")) == (name not in LEFT_ALONE)
