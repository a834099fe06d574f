"""Nothing is written unproved: the proof does not trust the code that spelled the form."""

import re

import pytest
from hot_loops import RANDOM, choose
from random_choices import convert_at_random

from eqsel.ir.text.reader import read_module
from eqsel.rewrite.regions.candidates import Candidates

SELECT = """\
define i32 @f(i1 %c, i32 %x, i32 %y, ptr %p) {
entry:
  %old = load i32, ptr %p
  store i32 %y, ptr %p
  %r = select i1 %c, i32 %old, i32 %x
  %m = call i32 @llvm.umax.i32(i32 %r, i32 %y)
  ret i32 %m
}
"""
MAX = SELECT.replace("select i1 %c, i32 %old, i32 %x", "add i32 %old, %x")
DIVIDE = """\
define i32 @f(i1 %c, i32 %x, i32 %y) {
entry:
  br i1 %c, label %arm, label %join
arm:
  %q = udiv i32 %x, %y
  br label %join
join:
  %r = phi i32 [ %q, %arm ], [ %x, %entry ]
  ret i32 %r
}
"""
PAIR = """\
define i32 @f(i1 %a, i1 %b) {
entry:
  %both = select i1 %a, i1 %b, i1 false
  br i1 %both, label %yes, label %no
yes:
  fence seq_cst
  br label %no
no:
  %r = phi i32 [ 1, %yes ], [ 2, %entry ]
  ret i32 %r
}
"""


def written(text, right=None, wrong=None):
    """Convert a few times, with `wrong` put for `right` in the new instructions.

    Gives whether each sound and each spoiled form was written, and the modules.
    """
    true_spell, true_write = Candidates._spell, Candidates.write
    found = {"sound": [], "spoiled": []}

    def write(trials, *arguments):
        is_spoiled = False

        def spell(*arguments):
            nonlocal is_spoiled
            spelling = true_spell(*arguments)
            for block in spelling.blocks if wrong else ():
                texts = [re.sub(right, wrong, each.text) for each in block.instructions]
                is_spoiled |= texts != [each.text for each in block.instructions]
                pairs = zip(block.instructions, texts, strict=True)
                block.instructions = [each.with_text(text) for each, text in pairs]
            return spelling

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Candidates, "_spell", spell)
            made = true_write(trials, *arguments)
        found["spoiled" if is_spoiled else "sound"].append(bool(made))
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Candidates, "write", write)
        modules = [convert_at_random(read_module(text), seed)[0].module for seed in range(12)]
    return found, modules


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (SELECT, r"br i1 %freeze\d*", "br i1 %c"),
        (SELECT, r"label (%\S+), label ([^\s,]+)", r"label \2, label \1"),
        (MAX, r"freeze i32 (%\w+)", r"add i32 \1, 0"),
        (MAX, "icmp ugt", "icmp sgt"),
        (DIVIDE, r"udiv i32 %x, %select\d*", "udiv i32 %x, %y"),
        (DIVIDE, "i32 %y, i32 1", "i32 %y, i32 0"),
        (DIVIDE, r"(i32 %q\d*), i32 %x", r"i32 %x, \1"),
        (PAIR, r"br i1 %freeze\d*", "br i1 %a"),
        (PAIR, r"br i1 %b, label (%\S+), label ([^\s,]+)", r"br i1 %b, label \2, label \1"),
    ],
    ids=lambda each: each[:28],
)
def test_a_miswritten_form_is_not_proved(text, right, wrong):
    found, _ = written(text, right, wrong)
    assert found["spoiled"] and not any(found["spoiled"]) and all(found["sound"])


@pytest.mark.parametrize("text", [SELECT, DIVIDE, PAIR], ids=["select", "divide", "pair"])
def test_a_wrong_value_for_a_phi_is_not_proved(text, monkeypatch):
    true_spell = Candidates._spell

    def spell(*arguments):
        spelling = true_spell(*arguments)
        edge = next(edge for edge, operands in spelling.exits.items() if operands)
        spelling.exits[edge][0] = spelling.exits[edge][0][0], "3"
        return spelling

    monkeypatch.setattr(Candidates, "_spell", spell)
    found, _ = written(text)
    assert found["sound"] and not any(found["sound"])


def test_a_load_never_sinks_past_a_store():
    found, modules = written(SELECT)
    assert any(found["sound"])
    for module in modules:
        assert [each.opcode for each in module.functions[0].instructions()][:2] == ["load", "store"]


def test_stack_slots_stay_in_the_entry_block():
    for module in written(SELECT.replace("  ret", "  %slot = alloca i32\n  ret"))[1]:
        assert any(each.name == "%slot" for each in module.functions[0].blocks[0].instructions)


@pytest.mark.parametrize(
    ("table", "is_safe"),
    [
        ("global [4 x i32] zeroinitializer, align 4", True),
        ("external global [0 x i32], align 4", False),
        ("extern_weak global [4 x i32], align 4", False),
        ("global i8 0, align 4", False),
        ("global [4 x i32] zeroinitializer, align 1", False),
    ],
)
def test_a_load_is_early_only_where_it_can_read_and_otherwise_has_a_slot(table, is_safe):
    text = DIVIDE.replace("udiv i32 %x, %y", "load i32, ptr @t, align 4")
    module, _ = choose(f"@t = {table}\n{text}", RANDOM)
    assert len(module.functions[0].blocks) == 1
    assert ("load i32, ptr @t" in module.text()) == is_safe != ("alloca" in module.text())


@pytest.mark.parametrize(
    ("type", "arm", "promise"),
    [
        ("i32", "call i32 @llvm.cttz.i32(i32 %x, i1 true), !noundef !{}", "noundef"),
        ("i32", "call noundef i32 @llvm.abs.i32(i32 noundef %x, i1 true)", "noundef"),
        ("ptr", "inttoptr i32 %x to ptr, !dereferenceable !{i64 4}", "dereferenceable"),
        ("i32", "load i32, ptr %p, !range !{i32 0, i32 2}, !noundef !{}", "range|noundef"),
        ("ptr", "load ptr, ptr %p, !nonnull !{}, !align !{i64 8}, !noundef !{}", "!(no|align)"),
        ("i32", "load i32, ptr %p, !invariant.load !{}", "invariant"),
    ],
)
def test_a_promise_does_not_leave_its_arm(type, arm, promise):
    text = DIVIDE.replace("i32 %y) {", f"{type} %y, ptr %p) {{").replace("udiv i32 %x, %y", arm)
    text = text.replace("[ %x,", "[ %y,").replace("phi i32", f"phi {type}")
    text = text.replace("i32 @f", f"{type} @f").replace("ret i32", f"ret {type}")
    (function,) = choose(text, RANDOM)[0].functions
    assert len(function.blocks) == 1 and not re.search(promise, function.text())
