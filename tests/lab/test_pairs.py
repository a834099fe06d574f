"""Pairs to rules, and rules to pairs and lit tests."""

import re

import pytest
from commands import eqsel, needs, read_files, run, write_files

from eqsel.ir.text.reader import read_module
from eqsel.lab.laws.ir_text import Names
from eqsel.lab.pairs.exporting import pair_text
from eqsel.lab.pairs.importing import import_pair
from eqsel.lab.pairs.lit import lit_text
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
            "(the ptr 0)",
        ),
        (
            pair("half (half %x)", "%r = fdiv half %x, 4.0", "%r = fmul half %x, 0.25"),
            "(fdiv x (sitofp (the i32 4)))",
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
    assert len({name.lower() for name in files}) == 5 == len(read_files(tmp_path)) - 1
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


def lit_functions(rule):
    text = lit_text(parse_text(f"(rewrite r {rule})").rules[0], "r")
    return text, dict(re.findall(r"^define [^@]*@r_?(\w*)(.*?)^}", text, re.M | re.S))


@needs(OPT, FILECHECK)
def test_instcombine_passes_the_lit_test_of_a_fold_that_it_has(tmp_path):
    text, functions = lit_functions("(sub (add x y) y) x")
    assert {"", "commuted1", "multi_use", "vector", "negative_operand"} <= set(functions)
    folded = run(OPT, "-passes=instcombine", "-S", stdin=text, check=0).out
    write_files(tmp_path, {"r.ll": text})
    run(FILECHECK, tmp_path / "r.ll", stdin=folded, check=0)
    run(FILECHECK, tmp_path / "r.ll", stdin=read_module(text).text(), check=1)


def test_under_one_use_the_multi_use_test_expects_no_change():
    rule = "(add (mul x y) x) (mul x (add y 1))"
    plain, guarded = (lit_functions(rule + g)[1] for g in ("", " :when (one-use (mul x y))"))
    assert "add i8 [[Y]], 1" in plain["multi_use"] and "add i8 [[Y]], 1" in guarded[""]
    assert "add i8 [[MUL]], [[X]]" in guarded["multi_use"]
