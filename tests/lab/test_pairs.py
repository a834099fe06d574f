"""Pairs to rules, and rules to pairs and lit tests."""

import re

import pytest
from commands import eqsel, needs, read_files, run, write_files

from eqsel.ir.text.reader import read_module
from eqsel.lab.laws.ir_text import Names
from eqsel.lab.pairs.exporting import pair_text
from eqsel.lab.pairs.importing import import_pair
from eqsel.lab.pairs.lit import lit_test
from eqsel.lab.pairs.reading import find_pairs
from eqsel.rules.catalog import parse_text, read_rules
from eqsel.verify.functions import verify_functions

FILECHECK, OPT = "/usr/lib/llvm-22/bin/FileCheck", "opt-22"
USE = "declare void @use(i8)\n"
ASSUME = "call void @llvm.assume(i1 %t)"


def pair(signature, source, target, suffix=""):
    """`signature` is like `i8 (i8 %x)`. A body with no `ret` returns `%r`."""
    type, _, parameters = signature.partition(" (")
    bodies = (body if "ret " in body else f"{body}; ret {type} %r" for body in (source, target))
    return "".join(
        f"define {type} @{name}{suffix}({parameters} {{\n" + body.replace("; ", "\n") + "\n}\n"
        for name, body in zip(("src", "tgt"), bodies, strict=True)
    )


def imported(text):
    (found,) = find_pairs(read_module(text))
    status, lines = import_pair(found, "r", Names("-", "pair"))
    return status, " ".join(" ".join(lines).split())


SUM = pair("i8 (i8 %x)", "%a = add i8 %x, 3; %r = add i8 %a, 7", "%r = add i8 %x, 10")
HALVE = ("%r = sdiv i8 %x, 2", "%r = ashr i8 %x, 1")


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (SUM, "(add (add x A) B) (add x (add A B))"),
        (
            pair("i8 (i8 %x)", f"%t = icmp ult i8 %x, 8; {ASSUME}; %r = and i8 %x, 7", "ret i8 %x"),
            "(and x A) x :when (icmp ult x (add A 1)) (power-of-two (add A 1))",
        ),
        (
            pair("i8 (i8 range(i8 3, 20) %x)", "%r = sdiv i8 %x, 4", "%r = lshr i8 %x, 2"),
            ":when (icmp sgt x -1)",
        ),
        (
            pair(
                "<2 x i8> (<2 x i8> %x)",
                "%a = add <2 x i8> %x, <i8 3, i8 5>; %r = add <2 x i8> %a, <i8 7, i8 poison>",
                "%r = add <2 x i8> %x, <i8 10, i8 12>",
            ),
            "(add (add x A) B)",
        ),
        (
            pair(
                "i8 (i8 %x, i8 %y)",
                "%t = icmp ult i8 %x, %y; br i1 %t, label %j, label %b; b:; %d = sub i8 %x, %y; "
                "br label %j; j:; %r = phi i8 [0, %0], [%d, %b]",
                "%r = call i8 @llvm.usub.sat(i8 %x, i8 %y)",
            ),
            "(select (icmp ult x y) 0 (sub x y)) (usub.sat x y)",
        ),
        (
            pair(
                "i8 (i8 %x)",
                "%t = icmp slt i8 %x, 0; br i1 %t, label %a, label %b; a:; ret i8 0; b:; ret i8 %x",
                "%r = call i8 @llvm.smax(i8 %x, i8 0)",
            ),
            "(select (",
        ),
        (
            pair(
                "i1 (i1 %a, i1 %b)",
                "%r = select i1 %a, i1 true, i1 %b",
                "%f = freeze i1 %b; %r = or i1 %a, %f",
            ),
            ":when (defined d)",
        ),
        (
            pair(
                "i8 (i8 %x)",
                "%f = freeze i8 %x; %a = add i8 %f, %f; %r = sub i8 %a, %f",
                "%r = freeze i8 %x",
            ),
            " x x) x) x",
        ),
        (
            pair(
                "void (ptr %p)",
                "%v = load i8, ptr %p; %r = sub i8 %v, %v; store i8 %r, ptr %p; ret void",
                "%v = load i8, ptr %p; store i8 0, ptr %p; ret void",
            ),
            " x x) 0",
        ),
        (
            pair(
                "ptr (ptr %p)",
                "%t = icmp eq ptr %p, null; %r = select i1 %t, ptr null, ptr %p",
                "ret ptr %p",
            ),
            "null",
        ),
        (
            pair("half (half %x)", "%r = fdiv half %x, 4.0", "%r = fmul half %x, 0.25"),
            "(fdiv x 4.0) (fmul x 0.25)",
        ),
    ],
)
def test_a_pair_becomes_a_general_rule(text, rule):
    status, written = imported(text)
    assert status == "imported" and rule in written


@pytest.mark.parametrize("use", ["", "call void @use(i8 %x); "])
def test_a_wrong_pair_gets_its_counterexample(use):
    status, lines = imported(USE + pair("i8 (i8 %x)", *(use + body for body in HALVE)))
    x, before, after = map(int, re.findall(r"(?:%x =|returns) (-?\d+)", lines))
    assert status == "refuted" and (before, after) == (int(x / 2), x >> 1) and before != after


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("br label %l; l:; br label %l; e:; ret i8 0", "ret i8 0", "has a loop"),
        ("%r = shl i8 %x, 9", "ret i8 poison", "no word for"),
        ("%r = add i8 %x, 1", "%r = add i8 %x, 1", "the same values"),
        ("; ".join(["add i8 %x, 1"] * 100) + "; ret i8 0", "ret i8 0", "more than 100"),
    ],
)
def test_a_pair_that_no_rule_can_state_gets_the_reason(source, target, cause):
    status, lines = imported(pair("i8 (i8 %x)", source, target))
    assert status == "not imported" and cause in lines


def test_opt_applies_the_rules_of_the_right_pairs_in_a_file(tmp_path):
    shared = "%d = sub i8 %x, %y; call void @use(i8 %d)"
    guarded = f"{shared}; %t = icmp sgt i8 %d, -1; {ASSUME}; %r = call i8 @llvm.abs(i8 %d, i1 0)"
    text = USE + pair("i8 (i8 %x, i8 %y)", guarded, f"{shared}; ret i8 %d", "_abs")
    text += pair("i8 (i8 %x)", *HALVE, "1")
    write_files(tmp_path, {"9 (a).ll": "\ufeff" + text.replace("\n", "\r\n")})
    done = eqsel("rules", "import", "9 (a).ll", "-o", "a.rules", cwd=tmp_path, check=1)
    assert "@src1: refuted" in done.err and "1 imported, 1 refuted" in done.err
    assert [rule.name for rule in read_rules([str(tmp_path / "a.rules")]).rules] == ["pair9-a-abs"]
    better = eqsel("opt", "9 (a).ll", "--rules", "a.rules", cwd=tmp_path).out
    assert "call i8 @llvm.abs" not in better


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("import sum.ll -o sum.ll", 2, "would overwrite"),
        ("import lone.ll -o kept.rules", 2, "@src has no @tgt"),
        ("import wrong.ll -o kept.rules", 1, "refuted"),
        ("export r.ll -o .", 2, "would overwrite"),
        ("export r.ll -o kept.rules", 2, "name of a folder"),
        ("export kept.rules -o out", 1, "is wrong"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, arguments, code, message):
    files = {
        "sum.ll": SUM,
        "lone.ll": SUM.replace("@tgt", "@other"),
        "wrong.ll": pair("i8 (i8 %x)", *HALVE),
        "r.ll": "(rewrite r (add x 0) x)",
        "kept.rules": "(rewrite r (add x 1) x)",
    }
    before = read_files(write_files(tmp_path, files))
    assert message in eqsel("rules", *arguments.split(), cwd=tmp_path, check=code).err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("form", ["pair", "lit"])
def test_names_stay_text(tmp_path, form):
    rules = """(rewrite a.b (sub (add x' add) add) x' :for note (../../up RUN: A a))
               (rewrite A.B-a (sub (add x X) X) x)"""
    write_files(tmp_path, {"odd.rules": rules})
    eqsel("rules", "export", "odd.rules", "-o", "out", "--format", form, cwd=tmp_path)
    files = read_files(tmp_path / "out")
    assert len({name.lower() for name in files}) == len(read_files(tmp_path)) - 1
    assert len(files) == (10 if form == "lit" else 5)
    for text in files.values():
        assert read_module(text).functions and text.count(b"RUN:") == (form == "lit")


def test_the_pairs_of_shipped_rules_are_proved():
    rules = read_rules(["default", "-pointers"])
    for rule in (*rules.rules[::12], *rules.conversions):
        module = read_module(pair_text(rule, "r"))
        ((_, source, target),) = find_pairs(module)
        verdict = verify_functions(module, source, module, target, effort=20, partly_undef=False)
        assert verdict.proved, (rule.label, verdict)


@pytest.mark.parametrize(
    ("rule", "again"),
    [
        ("(urem x y) x :when (icmp ult x y)", "(urem x y) x :when (icmp ult x y)"),
        ("(mul x C) (shl x (cttz C)) :when (power-of-two C)", "(mul x y) (shl x (cttz y)) :when"),
        ("(abs x) x :when (negative (known-zeros x))", "(abs x) x :when (icmp slt (not x) 0)"),
    ],
)
def test_an_exported_pair_needs_its_assumptions_and_imports_again(rule, again):
    text = pair_text(parse_text(f"(rewrite r {rule})").rules[0], "r")
    assert again in imported(text)[1]
    assert imported(re.sub(r".*llvm\.assume.*\n", "", text))[0] == "refuted"


def exported(rule):
    return lit_test(parse_text(f"(rewrite r {rule})").rules[0], "r")


def functions_in(text):
    return dict(re.findall(r"^define [^@]*@r_?(\w*)(.*?)^}", text, re.M | re.S))


def passes_today(text, folder):
    folded = run(OPT, "-passes=instcombine", "-S", stdin=text, check=0).out
    return not run(FILECHECK, write_files(folder, {"r.ll": text}) / "r.ll", stdin=folded).returncode


ROUND_UP = "(select (icmp eq (and x 7) 0) x (add (or x 7) 1)) (and (sub x -7) -8)"


@needs(OPT, FILECHECK)
@pytest.mark.parametrize(
    ("rule", "note", "is_there"),
    [
        ("(sub (add x y) y) x", "already has this fold", True),
        ("(shl x 1) (add x x)", "turns the result back", True),
        (ROUND_UP, "not canonical", False),
    ],
)
def test_the_baseline_passes_today_and_a_new_fold_does_not(tmp_path, rule, note, is_there):
    test = exported(rule)
    assert note in test.note and note in test.expected
    assert passes_today(test.baseline, tmp_path)
    assert passes_today(test.expected, tmp_path) == is_there


def test_a_fold_changes_the_checks_of_its_positive_tests_alone():
    old, new = map(functions_in, exported(ROUND_UP)[:2])
    changed = {name for name in old if old[name] != new[name]}
    assert {"", "flags", "vector", "vector_poison"} <= changed
    assert {"negative_constant", "negative_operand", "vector_non_splat"} <= old.keys() - changed
    assert "add i8 [[X]], 7" in new[""] and not any("commuted" in name for name in old)


def test_a_fold_is_not_expected_where_another_use_would_add_instructions():
    old, new = map(functions_in, exported("(or (and x y) (and x z)) (and x (or y z))")[:2])
    assert "commuted1" in old and "[[OR" in new["multi_use"]
    rule = "(add (udiv x y) (zext (icmp ne (urem x y) 0))) (select (icmp eq x 0) 0 {})"
    old, new = map(functions_in, exported(rule.format("(add (udiv (sub x 1) y) 1)"))[:2])
    assert old[""] != new[""] and old["multi_use"] == new["multi_use"]


ALIVE = """\
$ alive-tv before.ll after.ll

----------------------------------------
define i8 @f(i8 noundef %#0, <2 x i8> %v) noundef {
#1:
  %t = icmp sgt i8 noundef %#0, 255
  assume i1 %t
  %w = umin <2 x i8> %v, { 3, poison }
  %#2 = abs i8 noundef %#0, 1
  ret i8 %#2
}
=>
define i8 @f(i8 noundef %#0, <2 x i8> %v) noundef {
#1:
  ret i8 noundef %#0
}
Transformation seems to be correct!
"""
CUT = """\
; Function Attrs: nounwind
define dso_local i8 @f(i8 noundef %x) local_unnamed_addr #3 comdat !dbg !10 {
    #dbg_value(i8 %x, !15, !DIExpression(), !16)
  %a = add i8 %x, 3, !dbg !17
  %seen = load i8, ptr @flag, align 1, !dbg !17, !tbaa !5
  tail call void @note(i8 %seen) #4, !dbg !18
  %r = add i8 %a, 7, !dbg !19
  ret i8 %r, !dbg !20
}
"""


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (ALIVE, "(abs x)\n  x\n  :when (icmp sgt x -1)"),
        (f"# Missed fold\n\nSee `@src`:\n\n```llvm\n{SUM}```\n\n| a | b |\n", "(add x (add A B))"),
        (CUT + CUT.replace("%a, 7", "%x, 10"), "(add x (add A B))"),
        (
            CUT.replace("@f(", "@src(") + CUT.replace("%a, 7", "%x, 10").replace("@f(", "@tgt("),
            "A B",
        ),
    ],
    ids=["alive", "page", "cut", "cut and named"],
)
def test_what_people_paste_is_imported(text, rule):
    assert rule in eqsel("rules", "import", "-", stdin=text.replace("\n", "\r\n")).out


def test_an_error_in_a_pasted_text_names_its_own_line():
    assert ":9:" in eqsel("rules", "import", "-", stdin=ALIVE.replace("abs", "abz"), check=2).err
