"""The proof of a whole function against the one that was read. It trusts no step in between."""

import pytest
from hot_loops import choose

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.views import SliceValues
from eqsel.ir.instructions import Load
from eqsel.ir.regions import picks
from eqsel.ir.text.module import Hints
from eqsel.ir.text.reader import read_module
from eqsel.lower.cfg import splice
from eqsel.lower.cfg.editor import finish
from eqsel.rewrite.regions import converter
from eqsel.verify.edits.proof import Proof
from eqsel.verify.prover import Prover

PARAMETERS = "i1 %c, i32 %x, i32 %y, ptr %p, ptr %q, float %f"
PROVER = Prover()


def is_proved(source, target, **hints):
    module = read_module(
        "declare void @call()\ndeclare void @use(i32)\n"
        + "".join(
            f"define i32 @{name}({PARAMETERS}) {{\nentry:\n{body.replace('; ', chr(10))}\n}}\n"
            for name, body in (("old", source), ("new", target))
        )
    )
    old, new = module.functions
    new.header = old.header
    return Proof(PROVER, module, old).reach(new, Hints(**hints)).proved


CALL = "call void @call()"
DIVIDE = "%d = udiv i32 %x, %y"
COUNT = "%d = call noundef i32 @llvm.ctpop.i32(i32 %x)"
LOAD = "%d = load i32, ptr %p"


@pytest.mark.parametrize(
    ("moved", "is_sound"),
    [(DIVIDE, False), (COUNT, False), (LOAD, False), (COUNT.replace("noundef", ""), True)],
)
def test_only_what_cannot_be_undefined_rises_above_a_call(moved, is_sound):
    assert is_proved(f"{CALL}; {moved}; ret i32 %d", f"{moved}; {CALL}; ret i32 %d") == is_sound


def test_a_divide_may_sink_below_a_call_and_a_load_may_not():
    assert is_proved(f"{DIVIDE}; {CALL}; ret i32 %d", f"{CALL}; {DIVIDE}; ret i32 %d")
    assert not is_proved(f"{LOAD}; {CALL}; ret i32 %d", f"{CALL}; {LOAD}; ret i32 %d")


def test_a_new_divide_stays_behind_the_call_that_the_old_one_was_behind():
    test = "%r = urem i32 %x, %y; %d = icmp ult i32 %r, %y; %e = zext i1 %d to i32"
    old = f"{CALL}; {test}; ret i32 %e"
    assert is_proved(old, f"{CALL}; ret i32 1", heirs={"%e": "1"})
    assert not is_proved(old, f"%n = udiv i32 1, %y; {CALL}; ret i32 1", heirs={"%e": "1"})


@pytest.mark.parametrize(
    "target",
    [
        "store i32 %y, ptr %q; store i32 %x, ptr %p; ret i32 %x",
        "store i32 %y, ptr %q; ret i32 %x",
        "store i32 %x, ptr %p, align 8; store i32 %y, ptr %q; ret i32 %x",
        "store i32 %x, ptr %p, !nontemporal !{i32 1}; store i32 %y, ptr %q; ret i32 %x",
        "store i32 %x, ptr %p; %v = load i32, ptr %q; store i32 %y, ptr %q; ret i32 %x",
        "store i32 %x, ptr %p; store i32 %y, ptr %q; ret i32 %y",
    ],
)
def test_every_effect_stays_as_it_is(target):
    source = "store i32 %x, ptr %p; store i32 %y, ptr %q; ret i32 %x"
    assert is_proved(source, source) and not is_proved(source, target)


def test_a_hint_is_not_believed():
    source = "%r = and i32 %x, %x; ret i32 %r"
    assert is_proved(source, "ret i32 %x", heirs={"%r": "%x"})
    assert not is_proved(source, "ret i32 %y", heirs={"%r": "%y"})
    two = "%a = add i32 %x, 1; %b = add i32 %x, 2; call void @use(i32 %{}); ret i32 %{}"
    assert not is_proved(
        two.format("a", "b"), two.format("b", "a"), renamed={"%a": "%b", "%b": "%a"}
    )
    assert not is_proved(two.format("a", "b"), two.format("b", "b"), renamed={"%b": "%a"})


NULL = "%s = select i1 %c, ptr %p, ptr null; {}; %r = ptrtoint ptr {} to i32; ret i32 %r"


@pytest.mark.parametrize(
    ("between", "is_sound"),
    [
        ("store i8 0, ptr {}", True),
        ("store {{}} zeroinitializer, ptr {}", False),
        ("store [0 x i64] zeroinitializer, ptr {}", False),
        (CALL + "; store i8 0, ptr {}", False),
    ],
)
def test_an_access_that_surely_touches_a_byte_is_not_at_null(between, is_sound):
    old, new = (NULL.format(between.format(name), name) for name in ("%s", "%p"))
    assert is_proved(old, new, heirs={"%s": "%p"}) == is_sound


def reload(first, second, between=""):
    start = f"%a = load {first}, ptr %p; %b = load {first}, ptr %q; {between}"
    end = f"%s = select i1 %c, ptr %p, ptr %q; %v = load {second}, ptr %s"
    new = f"%t = select i1 %c, {first} %a, {first} %b; %v = bitcast {first} %t to {second}"
    use = f"store {second} %v, ptr %q; ret i32 0"
    inputs = {"%v": {"%a", "%b", "%c"}}
    return is_proved(f"{start}; {end}; {use}", f"{start}; {new}; {use}", inputs=inputs)


def test_a_load_stands_in_for_another_only_if_it_spreads_no_poison():
    assert reload("i64", "i64") and reload("<2 x i32>", "i64") and reload("double", "i64")
    assert not reload("i64", "<2 x i32>")
    assert not reload("i64", "i64", CALL) and not reload("i64", "i64", "store i8 0, ptr %q")


def test_a_condition_holds_only_under_its_branch():
    start = "%k = icmp eq i32 %x, 5; %r = add i32 %x, 1; br i1 %k, label %yes, label %no"
    body = start + "; yes:; ret i32 {}; no:; ret i32 {}"
    old, heirs = body.format("%r", "%r"), {"%r": "6"}
    assert is_proved(old, body.format(6, "%r"), heirs=heirs, since="%yes")
    assert not is_proved(old, body.format("%r", 6), heirs=heirs, since="%no")
    assert not is_proved(old, body.format(6, 6), heirs=heirs)


def test_a_reused_value_keeps_its_promises():
    start = "%a = call range(i32 0, 4) i32 @llvm.ctpop.i32(i32 %x); call void @use(i32 %a)"
    old = f"{start}; %r = call i32 @llvm.ctpop.i32(i32 %x); ret i32 %r"
    assert not is_proved(old, f"{start}; ret i32 %a", heirs={"%r": "%a"}, inputs={"%r": {"%x"}})


def test_two_uses_of_one_zero_go_on_agreeing():
    start = (
        "%z = fadd nsz float %f, 0.0; %a = bitcast float {} to i32; %b = bitcast float %z to i32"
    )
    body, inputs = f"{start}; call void @use(i32 %a); ret i32 %b", {"%a": {"%f"}}
    assert not is_proved(body.format("%z"), body.format("%f"), inputs=inputs)
    alone = body.replace("bitcast float %z to i32", "add i32 %x, 1")
    assert is_proved(alone.format("%z"), alone.format("%f"), inputs=inputs)


def test_an_operation_becomes_a_phi_of_its_results():
    start = f"br i1 %c, label %join, label %arm; arm:; {CALL}; br label %join; join:"
    old = f"{start}; %k = phi i32 [ 6, %entry ], [ 9, %arm ]; %r = shl i32 %k, 1; ret i32 %r"
    new = start + "; %r = phi i32 [ {}, %entry ], [ {}, %arm ]; ret i32 %r"
    assert is_proved(old, new.format(12, 18)) and not is_proved(old, new.format(18, 12))


# Below, a step that comes before or after the search is broken on purpose. Nothing wrong gets out.

NO_BYTES = """\
define ptr @f(i1 %c, ptr %p) {
  %s = select i1 %c, ptr %p, ptr null
  store [0 x i8] zeroinitializer, ptr %s
  ret ptr %s
}
"""
LANES = """\
define i16 @f(i1 %c, ptr %p, ptr %q, ptr %out) {
  %a = load i32, ptr %p
  %b = load i32, ptr %q
  %s = select i1 %c, ptr %p, ptr %q
  %v = load <2 x i16>, ptr %s
  %e = extractelement <2 x i16> %v, i32 0
  %t = add i32 %a, %b
  store i32 %t, ptr %out
  %u = select i1 %c, i16 %e, i16 0
  ret i16 %u
}
"""
LIFTED = """\
declare void @may_exit()
define i32 @f(i1 %c, i32 %x, i32 %y, i32 %z, ptr %p) {
  %q = sdiv i32 %x, %y
  %slow = sdiv i32 %q, %y
  %s = select i1 %c, i32 %slow, i32 %x, !prof !0
  call void @may_exit()
  %m = call noundef i32 @llvm.bswap.i32(i32 %z)
  %t = select i1 %c, i32 %m, i32 %y, !prof !0
  store i32 %m, ptr %p
  %r = xor i32 %s, %t
  ret i32 %r
}
!0 = !{!"branch_weights", i32 1, i32 2000}
"""


@pytest.mark.parametrize("is_broken", [False, True])
def test_an_access_of_no_bytes_says_nothing_of_its_pointer(monkeypatch, is_broken):
    if is_broken:
        monkeypatch.setattr(
            Addresses, "dereferenced", lambda _, each: getattr(each, "address", "  ")[1]
        )
    module, result = choose(NO_BYTES)
    assert "ptr null" in module.text() and result.functions[0].unproved == is_broken


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_wide_load_does_not_stand_in_for_its_lanes(monkeypatch, is_broken):
    def content(_, pointer, load, earlier):
        loads = (each for each in earlier if isinstance(each.parsed, Load))
        return next((e.parsed.type, e.name) for e in loads if e.parsed.address[1] == pointer)

    if is_broken:
        monkeypatch.setattr(SliceValues, "_content", content)
    module, result = choose(LANES, cpu="x86-64")
    assert "load <2 x i16>" in module.text() and result.functions[0].unproved == is_broken


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_noundef_call_stays_below_one_that_may_not_return(monkeypatch, is_broken):
    if is_broken:
        monkeypatch.setattr(picks, "is_speculatable", lambda _: True)
    text = choose(LIFTED)[0].functions[0].text()
    assert text.index("@may_exit") < text.index("noundef") and ("br i1" in text) != is_broken


LIVE = """\
define i32 @f(i1 %c, i1 %d, i32 %x, i32 %y, ptr %p) {
entry:
  br i1 %c, label %arm, label %other, !unpredictable !{}
arm:
  %a = mul i32 %x, %y
  br label %join
other:
  store i32 %y, ptr %p
  br label %join
join:
  %r = phi i32 [ %a, %arm ], [ %x, %other ]
  fence seq_cst
  %s = sub i32 %r, %y
  ret i32 %s
}
"""


def test_a_phi_that_is_mended_wrongly_is_not_written(monkeypatch):
    true_mend = splice._mend_phis

    def mend(editor, target, gone, exits):
        true_mend(
            editor, target, gone, {edge: [(t, "%y") for t, _ in v] for edge, v in exits.items()}
        )

    assert "br i1" not in choose(LIVE)[0].text()
    monkeypatch.setattr(splice, "_mend_phis", mend)
    assert "br i1" in choose(LIVE)[0].text()


@pytest.mark.parametrize(("right", "wrong"), [("sub i32", "add i32"), ("alloca i32", "alloca i16")])
def test_a_slip_in_finishing_the_function_is_an_error(monkeypatch, right, wrong):
    def spoiled(*arguments):
        function = finish(*arguments)
        for block in function.blocks:
            block.instructions = [
                e.with_text(e.text.replace(right, wrong)) for e in block.instructions
            ]
        return function

    monkeypatch.setattr(converter, "finish", spoiled)
    with pytest.raises(AssertionError, match="the finished function is not proved"):
        choose(LIVE)
