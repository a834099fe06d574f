"""Intrinsics that emit no code keep no branch, and keep their meaning."""

import pytest
from hot_loops import RANDOM, choose, extra_jumps, loop, sites

from eqsel.ir.text.reader import read_module
from eqsel.verify.functions import verify_functions

ARM = """%c = icmp ult i64 %word, %n
  br i1 %c, label %arm, label %join
arm:
  {}
  br label %join
join:
  {}
  %next = add i64 %carried, %word"""
STORE = "store i64 %i, ptr %table"
SCOPE = "call void @llvm.experimental.noalias.scope.decl(metadata !1)"
NODES = "!1 = !{!2}\n!2 = distinct !{!2, !3}\n!3 = distinct !{!3}\n"
START, END = (f"call void @llvm.lifetime.{each}.p0(ptr %local)" for each in ("start", "end"))
THROUGH = "store i64 %i, ptr %local\n  %v = load i64, ptr %local\n  store i64 %v, ptr %table"


def converted(*arm, after="", before="", attributes=""):
    text = loop(f"{before}\n  " + ARM.format("\n  ".join(arm), after), attributes)
    text = text.replace("entry:", "entry:\n  %local = alloca i64")
    return choose(text + NODES, RANDOM)


@pytest.mark.parametrize(
    ("marker", "stays"),
    [
        (SCOPE, True),
        ("call void @llvm.sideeffect()", True),
        ("call void @llvm.donothing()", False),
        ("call void @llvm.pseudoprobe(i64 7, i64 2, i32 0, i64 -1)", False),
        ("call void @llvm.assume(i1 %c)", False),
        ('call void @llvm.assume(i1 true) [ "align"(ptr %table, i64 64) ]', False),
    ],
)
def test_an_arm_with_a_marker_loses_its_branch(marker, stays):
    module, _ = converted(marker, STORE)
    assert extra_jumps(module) == 0
    assert ("@llvm." in module.functions[0].text()) == stays


def test_a_scope_is_still_declared_before_the_accesses_that_name_it():
    module, _ = converted(SCOPE, STORE, after="store i64 0, ptr %at, !noalias !1")
    text = module.functions[0].text()
    assert extra_jumps(module) == 0 and text.index("scope.decl") < text.index("!noalias")


def test_a_local_of_the_arm_lives_all_the_time():
    module, _ = converted(START, THROUGH, END)
    assert extra_jumps(module) == 0 and "lifetime" not in module.functions[0].text()


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_lifetime_that_has_markers_elsewhere_keeps_its_start(place):
    module, _ = converted(START, THROUGH, **{place: f"{START}\n  {END}"})
    assert module.functions[0].text().count("lifetime.start") == 2


def test_a_sanitizer_keeps_its_lifetimes():
    module, result = converted(START, END, attributes="sanitize_address")
    assert module.functions[0].text().count("lifetime") == 2
    assert sites(result)[0]["note"] == "the arm has a local of its own"


def verdict(before, after):
    def whole(body):
        start = "define void @f(ptr %table, i64 %i) {\n%local = alloca i64"
        module = read_module(f"{start}\n{body}\nret void\n}}\n{NODES}")
        return module, module.functions[0]

    return verify_functions(*whole("\n".join(before)), *whole("\n".join(after))).proved


def test_the_prover_knows_which_markers_may_go_or_move():
    scoped = f"{STORE}, !noalias !1"
    assert verdict([STORE, SCOPE], [SCOPE, STORE])
    assert not verdict([STORE, SCOPE], [STORE])
    assert not verdict([scoped, SCOPE], [SCOPE, scoped])
    assert verdict([START, STORE, END], [START, STORE])
    assert not verdict([START, STORE], [START, END, STORE])
    assert not verdict([END, START, STORE], [END, STORE])
