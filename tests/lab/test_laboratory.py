"""Measuring, explaining and discovering rules."""

import json
import re
import signal
import subprocess
from itertools import islice
from xml.etree import ElementTree

import pytest
from commands import EQSEL, TOO_DEEP, TRIPLE, eqsel, improvable, needs, wait_until, write_files

from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, compare, constant, variable
from eqsel.ir.types import I1, int_type
from eqsel.lab.discover.benchmark import min_max_terms, module_of, run_benchmark
from eqsel.lab.laws.generalize import generalize
from eqsel.lab.laws.reduce import Rewrite, minimal
from eqsel.rules.catalog import parse_text
from eqsel.rules.prove import prove_rule
from eqsel.verify.prover import Prover

# The second rule can only follow the first; the third fires to no effect; the last cannot fire.
RULES = """
(rewrite shift (udiv x C) (lshr x (cttz C)) :when (power-of-two C))
(rewrite split (udiv x (select c A B)) (select c (udiv x A) (udiv x B))
  :when (unequal A 0) (unequal B 0))
(rewrite turn (select c A B) (select (not c) B A))
(rewrite idle (fneg (fneg x)) x)
"""
ABSORB = """
define i32 @absorb(i32 %x, i32 %y) {
  %high = call i32 @llvm.smax.i32(i32 %x, i32 %y)
  %low = call i32 @llvm.smin.i32(i32 %x, i32 %high)
  ret i32 %low
}
"""
I32 = int_type(32)
X, Y, C = variable("%0", I32), variable("%1", I32), variable("%2", I1)


@pytest.fixture
def folder(tmp_path):
    files = {"a.ll": TRIPLE + improvable() + ABSORB, "mine.rules": RULES, "none.rules": ""}
    return write_files(tmp_path, files)


def test_stats_tells_needed_from_useless_and_idle_rules(folder):
    text = eqsel("rules", "stats", "a.ll", "--rules", "mine.rules", cwd=folder).out
    rows = {w[0]: w for w in map(str.split, text.splitlines()) if w and w[0].startswith("mine/")}
    assert int(rows["mine/split"][1]) > 0 and int(rows["mine/split"][3]) > 0
    assert int(rows["mine/turn"][1]) > 0 and rows["mine/turn"][3:] == ["0", "0"]
    assert "never fired in mine: idle" in text
    assert re.search(r"^mine/split .*\n  a.ll @f %r\n", text, re.M) and "@absorb" not in text


ARMS = """
define void @arms(i1 noundef %c, ptr %p, i32 %x, i32 %y) {
  br i1 %c, label %a, label %b
a:
  store i32 %x, ptr %p
  br label %j
b:
  store i32 %y, ptr %p
  br label %j
j:
  ret void
}
"""
SINK = "(rewrite sink (if c (store p x a) (store p y b)) (store p (select c x y) (if c a b)))"


def test_stats_and_diff_see_rules_on_memory_and_write_data(folder):
    def data(*arguments):
        flags = "b.ll", "--rules", "branches,sink.rules", "--mispredict-rate", 0.5, "--json", "-"
        return json.loads(eqsel("rules", *arguments, *flags, cwd=folder).out)

    write_files(folder, {"b.ll": TRIPLE + ARMS, "sink.rules": SINK})
    stats, diff = data("stats"), data("diff", "--against", "branches")
    assert [(d["format"], d["version"]) for d in (stats, diff)] == [
        ("eqsel-stats", 1),
        ("eqsel-diff", 1),
    ]
    rules = {each["name"]: each for each in stats["rules"]}
    assert rules["sink"]["cycles_lost"] == stats["totals"]["cycles_saved"] > 0
    assert rules["sink"]["places"][0]["function"] == "arms"
    assert rules["sink"]["matches"] > rules["split-or"]["matches"] == 0
    (function,) = diff["cpus"]["x86-64"]["functions"]
    assert (function["verdict"], function["cycles_saved"]) == (
        "better",
        [0, rules["sink"]["cycles_lost"]],
    )


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("stats --rules mine.rules", "a.ll @f %r"),
        ("diff --rules mine.rules --against none.rules", "better ./a.ll @f"),
        ("discover --rules none.rules -o -", "; from (smin %0 (smax %0 %1)) -> %0"),
    ],
)
def test_a_bad_module_costs_only_itself_and_the_cache_keeps_the_rest(folder, command, result):
    write_files(folder, {"deep.ll": TOO_DEEP})
    done = eqsel("rules", *command.split(), ".", "-j", 2, cwd=folder, check=1)
    assert "deep.ll" in done.err and result in done.out
    (folder / "deep.ll").unlink()
    hurried = ["rules", *command.split(), ".", "--timeout", 0.001]
    assert eqsel(*hurried, cwd=folder).out == done.out
    assert "left out" in eqsel(*hurried, "--no-cache", cwd=folder, check=1).err


@pytest.mark.parametrize("op", ["xor", "mul", "shl"])
def test_discover_reaches_windows_of_four_inputs(tmp_path, op):
    module = f"""define i32 @f(i1 %c, i32 %x, i32 %y, i32 %z) {{
      %a = {op} i32 %x, %y
      %b = {op} i32 %x, %z
      %r = select i1 %c, i32 %a, i32 %b
      ret i32 %r
    }}"""
    write_files(tmp_path, {"a.ll": module, "same.rules": "(rewrite same (select c x x) x)"})
    text = eqsel("rules", "discover", "a.ll", "--rules", "same.rules", "-o", "-", cwd=tmp_path).out
    assert f"(select c ({op} x y) ({op} x z))" in text and "(select c y z)" in text


def test_diff_is_the_other_way_round_when_the_sets_are_exchanged(folder):
    def diff(rules, against):
        arguments = ["--rules", rules, "--against", against, "--cpu", "x86-64,canonical"]
        return eqsel("rules", "diff", "a.ll", *arguments, cwd=folder).out

    better, worse = diff("mine.rules", "none.rules"), diff("none.rules", "mine.rules")
    assert "x86-64: 1 better, 0 worse" in better and "better a.ll @f" in better
    assert "x86-64: 0 better, 1 worse" in worse and "canonical: 0 better, 0 worse" in worse
    assert "absorb" not in better


def test_explain_gives_just_the_needed_rules_in_the_order_they_fire(folder):
    arguments = ["--function", "f", "--rules", "mine.rules", "--cpu", "neoverse-v2"]
    text = eqsel("explain", "a.ll", *arguments, cwd=folder).out
    assert "before" in text and "(udiv %n (select %c 4 16))" in text and "; chosen" in text
    assert re.findall(r"(\w+): \(", text) == ["split", "shift"]


def test_explain_credits_the_search_and_says_when_nothing_was_found(folder):
    text = eqsel("explain", "a.ll", "--function", "@absorb", "--rules", "search", cwd=folder).out
    assert "rules   the search found it" in text
    text = eqsel("explain", "a.ll", "--rules", "none.rules", cwd=folder).out
    assert text.count("no cheaper form was found") == 2


def test_shrinking_leaves_no_rule_to_spare():
    assert minimal(list(range(50)), lambda kept: {3, 17, 49} <= set(kept)) == [3, 17, 49]
    assert minimal(list(range(5)), lambda kept: True) == []


@needs("dot")
def test_the_drawing_marks_the_chosen_nodes_whatever_the_names(folder):
    write_files(folder, {"odd.ll": TRIPLE + improvable('"a<b>&\\22"').replace("%n", '%"<n>&"')})
    eqsel(
        "explain", "odd.ll", "--rules", "mine.rules", "--svg", "g.svg", "--dot", "g.dot", cwd=folder
    )
    texts = {each.text for each in ElementTree.parse(folder / "g.svg").iter()}
    assert {"udiv", "select", '%"<n>&"'} <= texts
    assert re.search(r'bgcolor="#b7e4c7">select<', (folder / "g.dot").read_text())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("explain a.ll --svg g.svg", "needs Graphviz"),
        ("explain a.ll --function absorv", "did you mean absorb"),
        ("rules stats missing.ll", "missing.ll: cannot read"),
        ("rules diff a.ll --cpu znver33", "znver3"),
        ("rules discover a.ll --rules mine.rules -o mine.rules", "cannot also write"),
        ("rules discover a.ll --rules mine.rules -o no/such.rules", "cannot write"),
    ],
)
def test_bad_usage_is_explained(folder, arguments, cause):
    assert cause in eqsel(*arguments.split(), cwd=folder, env={"PATH": folder}, check=2).err
    assert (folder / "mine.rules").read_text() == RULES


def number(value, type=I32):
    return constant(type, value)


def icmp(predicate, a, b):
    return compare("icmp", F.ICMP[predicate], a, b)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            apply("smax", apply("smax", X, number(-14)), number(5)),
            apply("smax", X, number(5)),
            "(smax (smax x A) B) (smax x (smax A B))",
        ),
        (
            apply("select", C, apply("smin", apply("smax", X, number(7)), X), Y),
            apply("select", C, X, Y),
            "(smin (smax x y) x) x",
        ),
        (
            icmp("ugt", apply("umax", X, number(64)), number(107)),
            icmp("ugt", X, number(107)),
            "(icmp ugt (umax x A) B) (icmp ugt x B) :when (icmp ule A B)",
        ),
        (
            apply("select", C, apply("add", X, Y, flags=F.NSW), X),
            apply("add", X, apply("and", Y, Term("sext", I32, (C,)))),
            "(select c (add x y) x) (add x (and y (sext c))) :when (defined y)",
        ),
        (
            apply("select", icmp("slt", X, number(0)), number(1), number(0)),
            apply("lshr", X, number(31)),
            "(select (icmp slt x 0) 1 0) (lshr x (sub (width x) 1))",
        ),
    ],
)
def test_a_rewrite_becomes_the_general_rule(before, after, expected):
    found = next(generalize(Rewrite(before, after), Prover()))
    assert found.rules[0].text == expected
    rules = parse_text(found.statement.text()).rules
    assert all(prove_rule(rule, Prover()).holds for rule in rules)


def test_discover_ranks_its_finds_and_drops_what_the_rules_derive(folder):
    def finds(rules):
        write_files(folder, {"b.ll": TRIPLE + ABSORB + ABSORB.replace("absorb", "again") + rare})
        return eqsel("rules", "discover", "b.ll", "--rules", rules, "-o", "-", cwd=folder).out

    rare = ABSORB.replace("absorb", "repeat").replace("smin", "smax")
    text = finds("none.rules")
    gains = [int(gain) for gain in re.findall(r"; gain (\d+)", text)]
    assert len(gains) == 2 and gains[0] > gains[1] > 0
    assert parse_text(text).rules[0].text == "(smin x (smax x y)) x"
    assert "(rewrite" not in finds("min-max")


def test_discover_obeys_its_time_limit_and_keeps_its_finds_when_interrupted(folder):
    module = module_of(list(islice(min_max_terms(1), 150)), "many", "x86_64-unknown-linux-gnu")
    (folder / "many.ll").write_text(module.text())
    found = folder / "found.rules"
    command = ["rules", "discover", "many.ll", "--rules", "none.rules", "-o", found]
    assert "time limit reached: 0 rules" in eqsel(*command, "--time-limit", 0, cwd=folder).err
    with subprocess.Popen([*EQSEL, *command], cwd=folder, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: "(rewrite" in found.read_text())
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1].decode()
        finally:
            process.kill()
    assert process.returncode == 130 and "interrupted" in errors and "Traceback" not in errors
    eqsel("rules", "check", found)


def test_the_benchmark_wins_nothing_back_without_time():
    score = run_benchmark("x86-64-v3", 0, 16, 0, lambda _: None)
    assert score.lost > 0 and (score.rules, score.won_back) == (0, 0)
    assert "MISSES" in score.lines()[-1]
