"""Rules in the words of InstCombine and of C, and the notes on rules that mislead."""

import json

import pytest
from commands import eqsel, write_files

from eqsel.errors import InputError
from eqsel.rules.catalog import load_rules, parse_text
from eqsel.rules.spelling import doubts


def rule(sides):
    parsed = parse_text(f"(rewrite r {sides})")
    return (parsed.rules + parsed.conversions)[0]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("(sub (add X Y) Y) X", "(sub (add x y) y) x"),
        ("(add (add A C1) C2) (add A (add C1 C2))", "(add (add a C1) C2) (add a (add C1 C2))"),
        ("(select Cond True False) Cond", "(select cond true false) cond"),
        ("(umin x UINT_MAX) x", "(umin x -1) x"),
        ("(and (and x 0xFF) 0b11) (and x 3)", "(and (and x 255) 3) (and x 3)"),
        ("(or x 0xFFFFFFFFFFFFFFFF) -0x1", "(or x -1) -1"),
        ("(fmul x 2.) (fdiv x 5e-1f)", "(fmul x 2.0) (fdiv x 0.5)"),
        ("(icmp ult p null) false", "(icmp ult p (the ptr 0)) false"),
    ],
)
def test_a_rule_means_what_its_writer_meant(written, meant):
    assert rule(written).text == meant and not list(doubts(rule(written)))


@pytest.mark.parametrize(
    ("sides", "note"),
    [
        ("(sub (add x Y) Y) x", "'Y' matches only a constant; write 'y'"),
        ("(select true x poison) x", "no word 'poison'"),
        ("(umin x LONG_MAX) (umin LONG_MAX x)", "matches any constant"),
        ("(add C1 C2) (add C2 C1)", "only constants"),
        ("(mul (the i128 x) C) (shl x (cttz C))", "more than 64 bits"),
        ("(store p x (store p y a)) (store p y a)", "cannot fire in straight-line code"),
    ],
)
def test_a_rule_that_misleads_gets_a_note(sides, note):
    assert note in " ".join(doubts(rule(sides)))


def test_poison_on_the_right_is_refused_by_name():
    with pytest.raises(InputError, match="no word 'poison'"):
        rule("(shl x (width x)) poison")


def test_a_file_that_held_for_constants_still_loads(tmp_path):
    write_files(tmp_path, {"a.rules": "(rewrite r (select A B false) (and A B))"})
    assert load_rules([str(tmp_path / "a.rules")]).rules[0].kind == "unproved"
    assert (
        "any value may stand for A, B" in eqsel("rules", "check", tmp_path / "a.rules", check=1).out
    )


def test_they_fire(tmp_path):
    rules = """(rewrite a (sub (add X Y) Y) X)
               (rewrite b (fneg (fmul x 0.1)) (fmul x -0.1))"""
    module = (
        """define i8 @a(i8 %x, i8 %y) {\n%s = add i8 %x, %y\n%r = sub i8 %s, %y\nret i8 %r\n}"""
    )
    for type, tenth in (("float", "0x3FB99999A0000000"), ("double", "0.1"), ("half", "0xH2E66")):
        module += f"""\ndefine {type} @{type}({type} %x) {{
            %m = fmul nnan {type} %x, {tenth}\n%r = fneg {type} %m\nret {type} %r\n}}"""
    write_files(tmp_path, {"a.rules": rules.replace("(fmul x 0.1)", "(fmul nnan x 0.1)")})
    text = eqsel("opt", "-", "--rules", "a.rules", stdin=module, cwd=tmp_path).out
    assert "ret i8 %x" in text and "fneg" not in text and "0xBFB99999A0000000" in text


def test_the_total_says_where_a_proof_is_undecided(tmp_path):
    sides = "(urem (the int x) y) (sub x (mul (udiv x y) y))"
    write_files(tmp_path, {"a.rules": f"(rewrite r {sides})"})
    assert "; 1 of them undecided at " in eqsel("rules", "list", tmp_path / "a.rules").out
    report = json.loads(eqsel("rules", "list", tmp_path / "a.rules", "--json").out)
    assert report["partly_undecided"] == 1
