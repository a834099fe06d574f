"""Proofs of regions that load and store. Each test is a pair of function bodies."""

import pytest

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.instructions import Return
from eqsel.ir.text.module import Block
from eqsel.ir.text.reader import read_module
from eqsel.verify.functions import verify_functions
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Fragment
from eqsel.verify.traces.search import prove_region

PARAMETERS = (
    "ptr %p, ptr %q, ptr align 4 dereferenceable(8) %safe, i1 %c, i1 %d, i32 %x, i32 %y,"
    " i64 %i, i64 %j, float %f, float %g"
)
EXTRA = """
declare void @call(i32)
!0 = !{!1, !1, i64 0}
!1 = !{!"int", !2, i64 0}
!2 = !{!"root"}
"""
COPY = "call void @llvm.memcpy.p0.p0.i64(ptr align 4 {}, ptr align 4 {}, i64 {}, i1 false)"
HOLD = 'fence syncscope("singlethread") acquire'


def branch(first, second="", values=None, condition="%c"):
    arms = f"a:; {first}; br label %z; b:; {second}; br label %z; z:"
    phi = "; %r = phi i32 [ {}, %a ], [ {}, %b ]".format(*values) if values else ""
    return f"br i1 {condition}, label %a, label %b; {arms}{phi}"


def module_of(source, target):
    text = EXTRA
    for name, body in (("src", source), ("tgt", target)):
        lines = ["%slot = alloca [8 x i8], align 4", "%both = select i1 %c, i1 %d, i1 false"]
        lines += [*body.split("; "), f"ret i32 {'%r' if '%r =' in body else 0}"]
        text += f"define i32 @{name}({PARAMETERS}) nofree nosync {{\n" + "\n".join(lines) + "\n}\n"
    return read_module(text)


def prove(source, target):
    module = module_of(source, target)
    fragments = []
    for function in module.functions:
        entry, *rest = function.blocks
        blocks = [Block(entry.name, entry.instructions[2:]), *rest]
        ends = [(block.name, block.terminator.parsed) for block in blocks]
        exits = {(name, ""): [end.value] for name, end in ends if isinstance(end, Return)}
        fragments.append(Fragment(blocks, exits))
    outer = {each.name: each for each in entry.instructions[:2]}.get
    return prove_region(
        Prover(),
        module,
        *fragments,
        slots={"%slot": (8, 4)},
        is_readable=Addresses(module, function, outer).is_readable,
        outer=outer,
        is_defined=lambda name: False,
    )


def verify_whole(source, target):
    module = module_of(source, target)
    return verify_functions(module, module.function("src"), module, module.function("tgt"))


STORE = branch("store i32 %x, ptr %p")
STORES = branch("store i32 %x, ptr %p", "store i32 %y, ptr %q")
LOAD = branch("%v = load i32, ptr %p", "", ("%v", 0))
TO_SLOT = "%t = select i1 %c, ptr %p, ptr %slot"
EITHER = "%t = select i1 %c, ptr %p, ptr %q"
MELDED = f"{EITHER}; %v = select i1 %c, i32 %x, i32 %y; store i32 %v, ptr %t"
OR_ZERO = "%r = select i1 %c, i32 %v, i32 0"
SELECT = "%r = select i1 %c, i32 %x, i32 %y"
INDEXED = branch(
    "%s = getelementptr inbounds i32, ptr %p, i64 %i; %u = load i32, ptr %s, !tbaa !0",
    "%t = getelementptr i32, ptr %q, i64 %j; %v = load i32, ptr %t, !tbaa !0",
    ("%u", "%v"),
)
MELDED_INDEX = (
    f"{EITHER}; %k = select i1 %c, i64 %i, i64 %j; %s = getelementptr {{}} i32, ptr %t, i64 %k;"
    " %r = load i32, ptr %s, !tbaa !0"
)
CHAIN = (
    "br i1 %c, label %a, label %z; a:; %v = load i32, ptr %p; %e = icmp slt i32 %v, %x;"
    " br i1 %e, label %b, label %z; b:; store i32 %v, ptr %q; br label %z; z:"
)
JOINED = (
    f"{TO_SLOT}; %v = load i32, ptr %t; %e = icmp slt i32 %v, %x; %w = {{}};"
    " %s = select i1 %w, ptr %q, ptr %slot; store i32 %v, ptr %s"
)
SWITCH = (
    "switch i32 %x, label %z [ i32 1, label %a i32 5, label %b ]; a:; store i32 %x, ptr %p;"
    " br label %z; b:; store i32 %x, ptr %q; br label %z; z:"
)
CASES = (
    "%e = icmp eq i32 %x, 1; %h = icmp {}; %s = select i1 %h, ptr %q, ptr %slot;"
    " %t = select i1 %e, ptr %p, ptr %s; store i32 %x, ptr %t"
)
FIELDS = (
    "%l = icmp slt i32 %x, %y; br i1 %l, label %z, label %a; a:; %e = icmp eq i32 %x, %y;"
    " br i1 %e, label %b, label %z; b:; %v = load i32, ptr %p; br label %z; z:;"
    " %r = phi i32 [ 1, %0 ], [ 0, %a ], [ %v, %b ]"
)
TIES = "%e = icmp eq i32 %y, %x; " + branch(
    "%v = load i32, ptr %p", "%l = icmp sgt i32 %y, %x; %w = zext i1 %l to i32", ("%v", "%w"), "%e"
)
NESTED = (
    "{0}br i1 {1}, label %a, label %z; a:; br i1 {2}, label %b, label %z; b:;"
    " store i32 %x, ptr %p; br label %z; z:"
)
BOTH = branch("store i32 %x, ptr %p", condition="%both")
SUMS = branch(
    "%u = fadd float %f, 1.0; store float %u, ptr %p",
    "%v = fadd float %g, 1.0; store float %v, ptr %q",
)
DIVIDE = branch("%v = udiv i32 %x, %y", "", ("%v", 0))
FROZEN = "%k = freeze i1 %c; "

PROVED = {
    "melded stores": (STORES, MELDED),
    "store to a slot": (STORE, f"{TO_SLOT}; store i32 %x, ptr %t"),
    "load from a slot": (LOAD, f"{TO_SLOT}; %v = load i32, ptr %t; {OR_ZERO}"),
    "readable field": tuple(
        body.format("%s = getelementptr inbounds i8, ptr %safe, i64 4; %v = load i32, ptr %s")
        for body in (branch("{}", "", ("%v", 0)), "{}; " + OR_ZERO)
    ),
    "readable since it is stored to later": (
        f"{LOAD}; store i32 1, ptr %p",
        f"%v = load i32, ptr %p; {OR_ZERO}; store i32 1, ptr %p",
    ),
    "melded addresses": (INDEXED, MELDED_INDEX.format("")),
    "copies": (
        branch(COPY.format("%p", "%q", 8)),
        f"{TO_SLOT}; %s = select i1 %c, ptr %q, ptr %slot; " + COPY.format("%t", "%s", 8),
    ),
    "chain": (CHAIN, JOINED.format("select i1 %c, i1 %e, i1 false")),
    "switch": (SWITCH, CASES.format("eq i32 %x, 5")),
    "switch by arithmetic": (
        SWITCH,
        "%m = add i32 %x, -5; " + CASES.format("ult i32 %m, 1"),
    ),
    "branch on ties": (FIELDS, TIES),
    "select to a branch": (SELECT, FROZEN + branch(HOLD, "", ("%x", "%y"), "%k")),
    "selected address to a branch": (
        f"{EITHER}; %r = load i32, ptr %t",
        FROZEN + branch("%u = load i32, ptr %p", "%v = load i32, ptr %q", ("%u", "%v"), "%k"),
    ),
    "split condition": (BOTH, NESTED.format(FROZEN, "%k", "%d")),
    "joined condition": (NESTED.format("", "%c", "%d"), BOTH),
    "floats as integers": (
        SUMS,
        "%u = bitcast float %f to i32; %v = bitcast float %g to i32;"
        " %w = select i1 %c, i32 %u, i32 %v; %h = bitcast i32 %w to float;"
        f" %s = fadd float %h, 1.0; {EITHER}; store float %s, ptr %t",
    ),
    "guarded divide": (
        DIVIDE,
        f"%w = select i1 %c, i32 %y, i32 1; %v = udiv i32 %x, %w; {OR_ZERO}",
    ),
    "the same freeze in both arms": (
        branch("%u = freeze i32 %x", "%v = freeze i32 %x", ("%u", "%v")) + "; store i32 %r, ptr %p",
        "%u = freeze i32 %x; %v = freeze i32 %x; %r = select i1 %c, i32 %u, i32 %v;"
        " store i32 %r, ptr %p",
    ),
    "arithmetic": (
        branch("%v = add i32 %x, 1", "", ("%v", "%x")),
        "%w = zext i1 %c to i32; %r = add i32 %w, %x",
    ),
    "dropped promises": (
        branch("%v = load i32, ptr %safe, !noundef !{}, !range !{i32 0, i32 9}", "", ("%v", 0)),
        f"%v = load i32, ptr %safe, align 1; {OR_ZERO}",
    ),
    "the same call": (f"{STORES}; call void @call(i32 %x)", f"{MELDED}; call void @call(i32 %x)"),
    "forwarded store": (
        "store i32 %x, ptr %p; %r = load i32, ptr %p",
        "store i32 %x, ptr %p; %r = add i32 %x, 0",
    ),
    "overwritten store": ("store i32 %x, ptr %p; store i32 %y, ptr %p", "store i32 %y, ptr %p"),
}

WRONG = {
    "store of the value already there": (
        branch("store i32 %x, ptr %safe"),
        "%v = load i32, ptr %safe; %w = select i1 %c, i32 %x, i32 %v; store i32 %w, ptr %safe",
        "writes where the source does not",
    ),
    "lost store": (STORE, "%v = add i32 0, 0", "leaves out"),
    "new load": (LOAD, f"%v = load i32, ptr %p; {OR_ZERO}", "may read memory"),
    "new load with a type tag": (
        branch("%v = load i32, ptr %p, !tbaa !0", "", ("%v", 0)),
        f"%v = load i32, ptr %p, !tbaa !0; {OR_ZERO}",
        "may read memory",
    ),
    "load past what is readable": (
        "%v = add i32 0, 0",
        "%s = getelementptr i8, ptr %safe, i64 8; %v = load i32, ptr %s",
        "may read memory",
    ),
    "swapped stores": (
        "store i32 %x, ptr %p; store i32 %y, ptr %q",
        "store i32 %y, ptr %q; store i32 %x, ptr %p",
        "stands where",
    ),
    "load across a store": (
        "store i32 %x, ptr %p; %r = load i32, ptr %q",
        "%r = load i32, ptr %q; store i32 %x, ptr %p",
        "does not refine",
    ),
    "load of a store that was dropped": (
        "store i32 %x, ptr %p; store i32 0, ptr %safe; %r = load i32, ptr %q; store i32 %y, ptr %p",
        "store i32 0, ptr %safe; %r = load i32, ptr %q; store i32 %y, ptr %p",
        "does not refine",
    ),
    "equal pointers": (
        "%e = icmp eq ptr %p, %q; " + branch("store i32 %x, ptr %p", condition="%e"),
        "%e = icmp eq ptr %p, %q; " + branch("store i32 %x, ptr %q", condition="%e"),
        "stands where",
    ),
    "alignment of one arm": (
        branch("store i32 %x, ptr %p", "store i32 %y, ptr %q, align 1"),
        MELDED,
        "more alignment",
    ),
    "alignment of a load": ("%r = load i32, ptr %p, align 2", "%r = load i32, ptr %p", "alignment"),
    "alignment of the slot": (
        branch("store i32 %x, ptr %p, align 8"),
        f"{TO_SLOT}; store i32 %x, ptr %t, align 8",
        "more alignment",
    ),
    "small slot": (
        branch(COPY.format("%p", "%q", 12)),
        f"{TO_SLOT}; %s = select i1 %c, ptr %q, ptr %slot; " + COPY.format("%t", "%s", 12),
        "does not fit",
    ),
    "tail call on a slot": (
        branch("tail " + COPY.format("%p", "%safe", 8)),
        f"{TO_SLOT}; tail " + COPY.format("%t", "%safe", 8),
        "claims tail",
    ),
    "copy from an unreadable source": (
        branch(COPY.format("%p", "%q", 8)),
        f"{TO_SLOT}; " + COPY.format("%t", "%q", 8),
        "may read memory",
    ),
    "type tag of one arm": (
        branch("store i32 %x, ptr %p, !tbaa !0", "store i32 %y, ptr %q"),
        f"{MELDED}, !tbaa !0",
        "claims !tbaa",
    ),
    "noundef on a slot": (
        branch("%v = load i32, ptr %p, !noundef !{}", "", ("%v", 0)),
        f"{TO_SLOT}; %v = load i32, ptr %t, !noundef !{{}}; {OR_ZERO}",
        "claims noundef",
    ),
    "range of one arm": (
        branch(
            "%u = load i32, ptr %p, !range !{i32 0, i32 9}", "%v = load i32, ptr %q", ("%u", "%v")
        ),
        f"{EITHER}; %r = load i32, ptr %t, !range !{{i32 0, i32 9}}",
        "does not refine",
    ),
    "inbounds of one arm": (INDEXED, MELDED_INDEX.format("inbounds"), "may read memory"),
    "poison from a slot": (CHAIN, JOINED.format("and i1 %c, %e"), "alloca"),
    "wrong case": (SWITCH, CASES.format("ugt i32 %x, 4"), "writes where"),
    "branch on poison": (SELECT, branch("", "", ("%x", "%y")), "poison or undef"),
    "branch on undef": (BOTH, NESTED.format("", "%c", "%d"), "poison or undef"),
    "speculated divide": (DIVIDE, f"%v = udiv i32 %x, %y; {OR_ZERO}", "may trap"),
    "one freeze as two": (
        "%v = freeze i32 %x; store i32 %v, ptr %p; store i32 %v, ptr %q",
        "%v = freeze i32 %x; %w = freeze i32 %x; store i32 %v, ptr %p; store i32 %w, ptr %q",
        "does not refine",
    ),
    "volatile stores": (STORES.replace("store", "store volatile"), MELDED, "stands where"),
    "melded atomics": (
        branch("store atomic i32 %x, ptr %p monotonic, align 4"),
        f"{TO_SLOT}; store atomic i32 %x, ptr %t monotonic, align 4",
        "",
    ),
    "store across a call": (
        "store i32 %x, ptr %p; call void @call(i32 0)",
        "call void @call(i32 0); store i32 %x, ptr %p",
        "unsupported",
    ),
    "load ahead of a call that may not return": (
        "call void @call(i32 0); %v = load i32, ptr %p",
        "%v = load i32, ptr %p; call void @call(i32 0)",
        "may read memory",
    ),
    "load after a call that may free": (
        "%v = load i32, ptr %p; call void @call(i32 0)",
        "call void @call(i32 0); %v = load i32, ptr %p",
        "may read memory",
    ),
    "lost fence": (HOLD, "%v = add i32 0, 0", "leaves out"),
}


@pytest.mark.parametrize("name", PROVED)
def test_sound_conversions_are_proved(name):
    verdict = prove(*PROVED[name])
    assert verdict.proved, verdict.reason
    assert verify_whole(*PROVED[name]).proved


@pytest.mark.parametrize("name", WRONG)
def test_unsound_conversions_are_not(name):
    source, target, reason = WRONG[name]
    verdict = prove(source, target)
    assert not verdict.proved
    assert reason in verdict.reason
    assert not verify_whole(source, target).proved


@pytest.mark.parametrize(
    "name",
    [
        "store of the value already there",
        "lost store",
        "new load",
        "swapped stores",
        "alignment of one arm",
        "small slot",
        "copy from an unreadable source",
        "wrong case",
    ],
)
def test_whole_functions_are_refuted_by_an_input(name):
    verdict = verify_whole(*WRONG[name][:2])
    assert verdict.status == "refuted"
    assert any(line.startswith("i1 %c = ") for line in verdict.example)


@pytest.mark.parametrize(
    ("declaration", "site", "is_proved"),
    [("", "", True), ("returns_twice", "", False), ("", "returns_twice", False)],
)
def test_a_slot_is_not_forwarded_across_a_call_that_returns_twice(declaration, site, is_proved):
    """The second time round it holds 7."""
    module = read_module(f"""
declare i32 @mark(ptr) {declaration}
declare void @show(i32)
define void @src(ptr %p, i32 %x) {{
  %j = call i32 @mark(ptr %p) {site}
  call void @show(i32 %x)
  ret void
}}
define void @tgt(ptr %p, i32 %x) {{
  %slot = alloca i32
  store i32 %x, ptr %slot
  %j = call i32 @mark(ptr %p) {site}
  %v = load i32, ptr %slot
  store i32 7, ptr %slot
  call void @show(i32 %v)
  ret void
}}""")
    source, target = module.functions
    assert verify_functions(module, source, module, target).proved == is_proved


def test_a_second_file_may_declare_an_intrinsic_that_the_first_does_not():
    body = "define void @f(i32 %x, ptr %p) {{\n{}\nstore i32 %r, ptr %p\nret void\n}}"
    old = read_module(body.format("%c = icmp ugt i32 %x, 9\n%r = select i1 %c, i32 %x, i32 9"))
    new = read_module(body.format("%r = call i32 @llvm.umax.i32(i32 %x, i32 9)"))
    assert verify_functions(old, old.functions[0], new, new.functions[0]).proved
