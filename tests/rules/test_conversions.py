"""Rules whose sides are code, as a user writes them."""

import pytest
from commands import TRIPLE, eqsel, write_files
from hot_loops import NESTED, RANDOM, choose, extra_jumps, loop

from eqsel.errors import InputError
from eqsel.rules.parser import parse_rules
from eqsel.rules.prove import prove_rule
from eqsel.verify.prover import Prover

WRONG = {
    "invented-store": "(if c (store p x a) b) (store p x (if c a b))",
    "readable-is-not-writable": "(if c (store p x a) b) (store p x (if c a b)) :when (readable p)",
    "early-load": "(if c (load p u a) b) (load p u (if c a b))",
    "another-is-readable": "(if c (load p u a) (store q x b)) (load p u (if c a (store q x b)))"
    " :when (readable q)",
    "counted-on-every-path": "(if c (load p u (store p (add u 1) a)) a)"
    " (load p u (store p (add u (zext c)) a))",
    "step-down": "(if c (store p (add x 1) a) (store p x b)) (store p (add x (sext c)) (if c a b))",
    "stores-exchanged": "(store p x (store q y a)) (store q y (store p x a))",
    "load-before-store": "(store p x (load q u a)) (load q u (store p x a))",
    "copy-backwards": "(copy p q a) (copy q p a)",
    "copy-from-anywhere": "(if c (copy p q a) b) (copy (select c p slot) q (if c a b))",
    "dropped-store": "(store p x a) a",
    "dropped-name": "(if c (load p u a) (load q v b)) (load (select c p q) u (if c a b))",
    "dropped-load": "(load p u a) a",
    "arms-exchanged": "(if c (goto t x) (goto t y)) (goto t (select c y x))",
    "branch-on-poison": "(goto t (select c x y)) (if c (goto t x) (goto t y))",
    "second-test-first": "(if a (if b x y) y) (if b (if a x y) y)",
    "early-divide": "(if c (divide x y u a) b) (divide x y u (if c a b))",
    "slot-in-the-wrong-arm": "(if c (load p u a) b) (load (select c slot p) u (if c a b))",
}


def verdict(sides):
    (rule,) = parse_rules(f"(rewrite mine {sides})", "my.rules", "my").conversions
    return prove_rule(rule, Prover()).status


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_conversion_is_refuted(name):
    assert verdict(WRONG[name]) == "refuted"


@pytest.mark.parametrize(
    "sides",
    [
        "(if c (store p x a) (store p x b)) (store p x (if c a b))",
        "(if c a b) (if (not c) b a)",
        "(if a (if b x y) y) (if b (if a x y) y) :when (defined b)",
    ],
)
def test_a_sound_conversion_is_proved(sides):
    assert verdict(sides) == "refinement"


def test_rules_check_names_the_wrong_one_and_opt_refuses_it(tmp_path):
    (rules := tmp_path / "my.rules").write_text(f"(rewrite mine {WRONG['invented-store']})")
    done = eqsel("rules", "check", rules, check=1)
    assert "mine" in done.out + done.err and "store" in done.out + done.err
    flags = "--rules", f"default,{rules}", "--mispredict-rate", "0.5"
    done = eqsel("opt", "-", *flags, stdin=loop(NESTED), check=None)
    assert done.returncode and "mine" in done.err and not done.out


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ("(if c a) a", "'if' takes condition, code, code"),
        ("(if c a b) z", "'z' is not on the left side"),
        ("(if c a b) (if a c b)", "'a' is code, not a condition"),
        ("(if c a b) (add a b)", "expected code here"),
        ("(if c a b) (if slot a b)", "expected a condition here"),
        ("(load p u a) (store p slot a)", "expected a value here"),
        ("(store p u a) (load p u a)", "'u' is a value, not a name"),
        ("(store p x a) (store p (fadd x x) a)", "compute only with integers"),
        ("(store p x a) (store p (add nsw x 0) a)", "no flag"),
        ("(load p u a) (copy p p a)", "this 'copy' has none on the left to take its type from"),
        ("(if c a b) a :when (defnied c)", "defined"),
        ("(if c a b) a :when (defined true)", "'defined' takes variables"),
        ("(if c a b) a :when (readable c)", "'c' is a condition, not a pointer"),
        ("(if a (if b (if c (if d (if e (if f x y) y) y) y) y) y) y", "at most 5 branches"),
    ],
)
def test_a_malformed_conversion_is_explained(sides, message):
    with pytest.raises(InputError, match=r"my\.rules:1:") as raised:
        parse_rules(f"(rewrite mine {sides})", "my.rules", "my")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "sides",
    [
        "(if c (goto t x) (goto t y)) (goto t (select (not c) y x))",
        "(if c a a) a",
        "(if c a b) (if (not c) b a)",
        "(if c a b) (if c (if c a b) b)",
        "(if true a b) a",
        "(if c a b) (if (select c true false) a b)",
        "(store p x a) (store p (select true x 1) a)",
        "(store p x a) (store slot 1 (store p x a))",
        "(store p x (store p y a)) (store p x (store p y a))",
        "(load p u a) (load p (both u u) a)",
        "(if c a b) (if (select c c false) a b)",
    ],
)
def test_an_odd_but_sound_conversion_does_no_harm(tmp_path, sides):
    (rules := tmp_path / "my.rules").write_text(f"(rewrite mine {sides})")
    body = NESTED.replace(
        "%bumped = add i64 %word, 9",
        "%bumped = load i64, ptr %table\n  store i64 %i, ptr %words\n  store ptr %at, ptr %table",
    )
    module, _ = choose(loop(body), RANDOM, rules=("default", str(rules)))
    assert extra_jumps(module) == 0


def two_arms(type, test, first, second):
    return f"""{TRIPLE}define void @f({type} noundef %k, ptr %p) {{
      %c = {test}
      br i1 %c, label %a, label %b, !unpredictable !{{}}
    a:
      %u = load {type}, ptr %p
      %x = {first}
      store {type} %x, ptr %p
      br label %j
    b:
      %v = load {type}, ptr %p
      %y = {second}
      store {type} %y, ptr %p
      br label %j
    j:
      ret void
    }}"""


STEP = """(rewrite step
  (if (icmp slt k 5) (load p u (store p (add u 1) a)) (load p v (store p (add v k) b)))
  (load p (both u v) (store p (add u (select (icmp slt k 5) 1 k)) (if (icmp slt k 5) a b))))
(rewrite same (if c a a) a)"""


@pytest.mark.parametrize(
    ("module", "fires"),
    [
        (two_arms("i32", "icmp slt i32 %k, 5", "add nsw i32 %u, 1", "add i32 %k, %v"), True),
        (two_arms("i64", "icmp sle i64 5, %k", "add i64 %u, %k", "add i64 %v, 1"), True),
        (two_arms("i32", "icmp slt i32 %k, 5", "add i32 %u, 2", "add i32 %v, %k"), False),
    ],
)
def test_a_rule_on_memory_computes(tmp_path, module, fires):
    write_files(tmp_path, {"my.rules": STEP})
    text = eqsel("opt", "-", "--rules", "my.rules", stdin=module, cwd=tmp_path).out
    assert (text.count("store"), "br i1" in text) == ((1, False) if fires else (2, True))
