"""Rule files: what they may say, what is refused and where, and what may be called proved."""

import json
import os
import signal
import threading
from random import Random

import pytest
import z3
from commands import ROOT, eqsel, improvable, write_files
from random_rules import damaged, random_rule

from eqsel.egraph.compiler import compile_rule
from eqsel.egraph.native import Egglog
from eqsel.egraph.schema import PREAMBLE, table_named
from eqsel.errors import InputError, WrongRuleError
from eqsel.rules import verdicts
from eqsel.rules.catalog import load_rules, parse_text, read_rules
from eqsel.rules.instances import detail_assignments, instantiate, type_assignments
from eqsel.rules.prove import prove_rule, suggestions
from eqsel.rules.types import infer_types
from eqsel.verify.prover import Prover

FORMAT_1 = ROOT / "tests" / "data" / "format-1.rules"
WRONG = "(rewrite wrong (select c true b) (or c b))\n"
NEVER_APPLIES = "(rewrite idle (add x C) x :when (icmp ult C 0))\n"


def rule_of(body):
    return parse_text(f"(rewrite r {body})").rules[0]


def load(tmp_path, text):
    return load_rules([str(write_files(tmp_path, {"mine.rules": text}) / "mine.rules")])


# `@` marks the place that the error must name.
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@(rewrite r (add x 0) x", "never closed"),
        ("(rewrite r (add x 0) x)@)", "closes nothing"),
        ("@(rewite r (add x 0) x)", "did you mean rewrite"),
        ("(version @2)", "format 1 only"),
        ("(enable @serch)", "did you mean search"),
        ("(rewrite @a,b (add x 0) x)", "a name is a letter"),
        ("(rewrite r (add x 0) x)\n(rewrite @r (or x 0) x)", "already a rule"),
        ("(rewrite r\n\t(@selct c x y) x)", "did you mean select"),
        ("(rewrite r @(add x) x)", "takes 2 operands, not 1"),
        ("(rewrite r (icmp @lt x y) true)", "unknown predicate"),
        ("(rewrite r (and @nsw x y) x)", "cannot carry the flag"),
        ("(rewrite r (add x @0x1g) x)", "neither a name nor a literal"),
        ("(rewrite r (add x 0) x @:unless y)", "expected :when or :for"),
        ("(rewrite r (op x 0) x :for @identitys)", "did you mean identities"),
        ("(rewrite r (op x u) x :for (op u) (@(add)))", "row of 2 cells"),
        ("(rewrite r (add (the @i0 x) 0) x)", "expected a type"),
        ("(define @(add x) x)", "built in"),
        ("(define @(twice x x) x)", "same name"),
        ("(define @(within x) x)", "already defined"),
        ('(view (@a"b x) (abs x))', "a name is a letter"),
        ("(rewrite r @x (add x 0))", "must be an operation"),
        ("(rewrite r (add x 0) @y)", "not matched on the left"),
        ("(rewrite r (icmp p x y) @(icmp q x y))", "not matched by any icmp"),
        ("(rewrite r @(freeze x) x)", "cannot be matched"),
        ("(rewrite r (add x C) x :when @(icmp eq (ctpop C) 0))", "a guard must be"),
        ("(rewrite r (add x y) x :when (negative @(add nsw x y)))", "can have no flag"),
        ("(rewrite r (add (neg x) y) y :when (one-use @(neg y)))", "inner operation of the left"),
        ("(rewrite r (add x y) @(fadd x y))", "mixes int and float"),
        ("(rewrite r @(add (the i8 x) (the i16 y)) x)", "mixes sizes"),
        ("(rewrite r @(icmp eq (fneg x) y) true)", "cannot compare float"),
        ("(rewrite r (add x y) (trunc @(zext x)))", "cannot tell the type"),
        ("@(rewrite r (zext x) x)", "no types fit"),
        ("(infer r (unsigned-max (and x y)) @y)", "computed from constants"),
    ],
)
def test_an_error_at_load_time_names_its_place_and_cause(tmp_path, text, cause):
    before = text[: text.index("@")].split("\n")
    with pytest.raises(InputError) as raised:
        load(tmp_path, text.replace("@", ""))
    error = raised.value
    assert (error.line, error.column) == (len(before), len(before[-1]) + 1)
    assert error.file.endswith("mine.rules") and cause in error.cause
    assert not isinstance(error, WrongRuleError)


def test_a_rule_cannot_borrow_the_verdict_of_one_that_reads_alike(tmp_path):
    rule = "(rewrite r (minus x y) (sub x y))"
    assert load(tmp_path, f"(view (minus a b) (sub a b)) {rule}").rules[0].kind == "equality"
    with pytest.raises(WrongRuleError):
        load(tmp_path, f"(view (minus b a) (sub a b)) {rule}")
    load(tmp_path, "(infer r (unsigned-max (and x C)) C)")
    with pytest.raises(InputError, match="variables only"):
        load(tmp_path, "(rewrite r (unsigned-max (and x C)) C)")


def test_two_files_cannot_give_one_view_two_meanings(tmp_path):
    write_files(tmp_path, {"a.rules": "(view (v x) (abs x))", "b.rules": "(view (v x y) (or x y))"})
    with pytest.raises(InputError, match=r"b\.rules:1:15: another file"):
        load_rules([str(tmp_path / "a.rules"), str(tmp_path / "b.rules")])


def test_format_1_still_means_the_same():
    loaded = load_rules([str(FORMAT_1)])
    assert "synthesis" in loaded.mechanisms and not loaded.notes and len(loaded.rules) == 23
    refinements = [rule.label for rule in loaded.rules if rule.kind == "refinement"]
    assert refinements == ["flagged[nsw]", "frozen", "small-remainder"]
    assert loaded.rules[4].label == "least[umin reversed]"
    assert loaded.rules[4].text == "(umin x y) (select (icmp ult x y) x y)"
    for rule in loaded.rules:
        run_in_egglog(rule)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
    ],
)
def test_line_endings_a_bom_and_tabs_change_nothing(tmp_path, respell):
    def summary(path):
        return [(r.label, r.digest, r.place[1:]) for r in read_rules([str(path)]).rules]

    write_files(tmp_path, {"other.rules": respell(FORMAT_1.read_text())})
    assert summary(tmp_path / "other.rules") == summary(FORMAT_1)


def run_in_egglog(rule):
    compiled = compile_rule(rule)
    declarations = [table_named(name).declaration for name in {*compiled.reads, *compiled.writes}]
    texts = filter(None, (compiled.text, compiled.question))
    Egglog().run([*PREAMBLE, *declarations, *(f"(rule {text})" for text in texts)])


def test_whatever_loads_can_be_compiled_and_put_to_the_prover():
    accepted, prover = 0, Prover()
    for seed in range(2000):
        random = Random(seed)
        text = random_rule(random)
        text = damaged(random, text) if seed % 4 == 0 else text
        try:
            rules = parse_text(text).rules
        except InputError as error:
            assert error.line and error.column, text
            continue
        for rule in rules:
            accepted += 1
            run_in_egglog(rule)
            typing = infer_types(rule)
            types, details = next(type_assignments(rule, typing)), detail_assignments(rule)[0]
            if case := instantiate(rule, typing, types, details):
                assert case.source.type is case.target.type, text
                prover.refines(case.source, case.target, case.facts, undef=False, effort=0.01)
    assert accepted > 100


@pytest.mark.parametrize(
    "body",
    [
        # Values, poison and traps.
        "(sub x y) (sub y x)",
        "(select c x false) (and c x)",
        "(add x y) (add nuw x y)",
        "(fadd x 0.0) x",
        "(select c (udiv x y) x) (udiv x (select c y 1))",
        "(mul x 0) (sub (udiv x x) 1)",
        # True at some widths only.
        "(add x x) (shl x 1)",
        "(and x 255) x",
        "(icmp eq (shl x 40) 0) (icmp eq (and x 16777215) 0)",
        "(lshr x 100) 0",
        "(add x 1) x :when (equal (the i32 (width x)) 24)",
        "(add x 1) x :when (icmp ugt (the i32 (width x)) 200)",
        "(add x 1) x :when (equal (urem (the i32 (width x)) 13) 11)",
        "(urem x (width x)) (and x (top-bit x))",
        "(add (zext x) (zext x)) (add nsw (zext x) (zext x))",
        "(add (bitcast (the double x)) (the i64 y)) y",
        "(fpext (fptrunc x)) x",
        # True for some kinds, lane counts, fields, masks or predicates only.
        "(select (icmp eq x y) x y) y",
        "(extractelement v (the i32 4)) (extractelement v (the i32 0))",
        "(reduce.xor (not v)) (reduce.xor v)",
        "(sub (extractvalue i s) (extractvalue j s)) 0",
        "(is.fpclass m (fabs x)) (is.fpclass m x)",
        "(icmp p (add x z) (add y z)) (icmp p x y)",
        "(fcmp p x x) (fcmp p (like x 0.0) 0.0)",
        "(icmp p x y) (icmp p y x) :when (equal (the i32 (width x)) 24)",
    ],
)
def test_a_wrong_rule_is_refuted(body):
    proof = prove_rule(rule_of(body), Prover())
    assert proof.status == "refuted"
    assert proof.counterexample.left[1] != proof.counterexample.right[1]


def test_only_the_types_where_a_rule_applies_count_as_proved():
    proof = prove_rule(rule_of("(and x 255) x :when (icmp ule (the i32 (width x)) 8)"), Prover())
    assert proof.status == "equality" and {"i1", "i8"} <= set(proof.proved_at)
    assert not {"i9", "i32"} & set(proof.proved_at)
    for body in ["(lshr x 5000) 1 :when (icmp ugt (the i32 (width x)) 5000)", "(shl x -1) 7"]:
        assert prove_rule(rule_of(body), Prover()).status == "unproved"


def test_a_rule_that_holds_backwards_only_when_narrow_is_a_refinement():
    rule = rule_of("(shl nuw x (and y 256)) (shl x (and y 256))")
    assert prove_rule(rule, Prover()).status == "refinement"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("(select c true b) (or c b)", "add :when (implies-poison b c)"),
        ("(select c x 0) (and (sext c) x)", "add :when (defined x)"),
        ("(add x y) (add nsw y x)", "drop nsw from the add at 1:22"),
        ("(lshr (shl x y) y) x", "require nuw on the shl at 1:18"),
        ("(fadd x 0.0) x", "require nsz on the fadd at 1:12"),
    ],
)
def test_a_rule_that_is_wrong_for_poison_or_a_flag_gets_advice(body, advice):
    assert advice in suggestions(rule_of(body), Prover())


def test_a_rule_that_is_simply_wrong_gets_none():
    assert suggestions(rule_of("(and x y) (or x y)"), Prover()) == []


def test_verdicts_are_remembered_by_content(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSEL_CACHE_DIR", str(tmp_path / "cache"))
    load(tmp_path, "(rewrite first (xor (xor q 5) 5) q)")
    monkeypatch.setattr(verdicts, "_prove", lambda rule: pytest.fail(f"proved {rule.text} again"))
    assert (
        load(tmp_path, "; moved\n(rewrite second (xor (xor q 5) 5)\n q)").rules[0].kind
        == "equality"
    )


def test_ctrl_c_during_a_proof_is_no_verdict(monkeypatch):
    def interrupted_check(*arguments, check=z3.Z3_solver_check):
        timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
        timer.start()
        try:
            return check(*arguments)
        finally:
            timer.cancel()

    monkeypatch.setattr(z3, "Z3_solver_check", interrupted_check)
    hard = rule_of("(add (mul (udiv (the i9 x) y) y) (urem x y)) x")
    with pytest.raises(KeyboardInterrupt):
        prove_rule(hard, Prover())


def test_check_refutes_with_poison_in_the_counterexample(tmp_path):
    write_files(tmp_path, {"mine.rules": NEVER_APPLIES + WRONG})
    text = eqsel("rules", "check", "mine.rules", cwd=tmp_path, check=1).out
    assert "mine.rules:2:1: wrong is refuted" in text and "i1 b = poison" in text
    done = eqsel("rules", "check", "mine.rules", "--json", cwd=tmp_path, check=1)
    idle, wrong = json.loads(done.out)["rules"]
    assert (idle["status"], wrong["status"], wrong["line"]) == ("unproved", "refuted", 2)
    assert wrong["counterexample"]["inputs"]["b"] == {"type": "i1", "value": "poison"}
    assert wrong["suggestions"][0] == "add :when (implies-poison b c)"


@pytest.mark.parametrize(
    ("text", "code", "last_line"),
    [
        ("", 0, "0 rules"),
        ("(rewrite r (sub x x) 0) (rewrite s (or x x) x)", 0, "2 rules: 1 equality, 1 refinement"),
        (NEVER_APPLIES, 3, "1 rule: 1 unproved"),
        ("(rewrite r)", 2, "eqsel: error: mine.rules:1:1: expected (rewrite NAME LEFT RIGHT)"),
        ("(rewrite r (sub x x) 0)".encode("utf-16"), 0, "1 rule: 1 refinement"),
        ("; café\n(rewrite r (sub x x) 0)".encode("latin-1"), 0, "1 rule: 1 refinement"),
    ],
)
def test_the_exit_code_of_check(tmp_path, text, code, last_line):
    write_files(tmp_path, {"mine.rules": text})
    done = eqsel("rules", "check", "mine.rules", cwd=tmp_path, check=code)
    assert (done.out + done.err).splitlines()[-1] == last_line


def test_list_shows_every_shipped_rule_with_its_types():
    rules = json.loads(eqsel("rules", "list", "--json").out)["rules"]
    assert len(rules) == len(read_rules(["default"]).every_rule)
    assert all(r["status"] in ("equality", "refinement") and r["proved_at"] for r in rules)


def test_opt_refuses_a_wrong_rule_and_names_an_unproved_one(tmp_path):
    write_files(tmp_path, {"a.ll": improvable(), "wrong.rules": WRONG, "idle.rules": NEVER_APPLIES})
    done = eqsel("opt", "a.ll", "--rules", "default,wrong.rules", cwd=tmp_path, check=1)
    assert "b = poison" in done.err and not done.out
    done = eqsel("opt", "a.ll", "--rules", "idle.rules", cwd=tmp_path)
    assert "rule 'idle' is not proved" in done.err and "udiv" in done.out
