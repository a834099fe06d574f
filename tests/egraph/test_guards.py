"""Guards on values and on uses let a rule fire where they hold, and nowhere else."""

import pytest
from commands import eqsel, write_files

from eqsel.egraph.rulebook import load_rulebook
from eqsel.egraph.saturate import Engine, Statistics
from eqsel.ir.slicing import find_sites
from eqsel.ir.text.reader import read_module
from eqsel.rewrite.budget import QUICK
from eqsel.rewrite.explore import problem_of
from eqsel.rules.catalog import parse_text
from eqsel.rules.prove import prove_rule
from eqsel.verify.prover import Prover

MASK = "(rewrite r (urem x y) (and x (sub y 1)) :when (power-of-two y))"
UNSIGNED = "(rewrite r (sdiv x y) (udiv x y) :when (non-negative x) (non-negative y))"
ONE = "(rewrite r (umin y 1) 1 :when (non-zero y))"
BELOW = "(rewrite r (urem x y) x :when (icmp ult x y))"
FACTOR = "(rewrite r (add (mul x y) x) (mul x (add y 1)) :when (one-use (mul x y)))"
REMAINDER, LEAST = "%r = urem i32 %x, %y", "%r = call i32 @llvm.umin(i32 %y, i32 1)"
COUNT = "%k = call i32 @llvm.ctpop(i32 %y)"


def assume(test):
    return f"%t = icmp {test}; call void @llvm.assume(i1 %t)"


def function(body, y=""):
    lines = "\n".join(body.split("; "))
    head = f"define i32 @f(i1 %c, i32 %x, i32 %n{y and f', i32 {y}'})"
    return f"declare void @use(i32)\n{head} {{\n{lines}\nret i32 %r\n}}\n"


@pytest.mark.parametrize(
    ("rule", "y", "body", "fires"),
    [
        (MASK, "", f"%y = shl i32 1, %n; {REMAINDER}", True),
        (MASK, "", f"%y = shl i32 2, %n; {REMAINDER}", False),
        (MASK, "", f"%y = shl nuw i32 2, %n; {REMAINDER}", True),
        (MASK, "", f"%y = shl nuw i32 3, %n; {REMAINDER}", False),
        (MASK, "", f"%y = select i1 %c, i32 4, i32 16; {REMAINDER}", True),
        (MASK, "", f"%y = select i1 %c, i32 4, i32 12; {REMAINDER}", False),
        (MASK, "", f"%s = shl i32 1, %n; %y = select i1 %c, i32 %s, i32 8; {REMAINDER}", True),
        (MASK, "%y", f"{COUNT}; {assume('eq i32 %k, 1')}; {REMAINDER}", True),
        (MASK, "%y", f"{COUNT}; {assume('eq i32 %k, 2')}; {REMAINDER}", False),
        (MASK, "%y", REMAINDER, False),
        (MASK, "", "%r = urem i32 %x, 8", True),
        (UNSIGNED, "range(i32 1, 9) %y", "%h = lshr i32 %x, 1; %r = sdiv i32 %h, %y", True),
        (UNSIGNED, "range(i32 -1, 9) %y", "%h = lshr i32 %x, 1; %r = sdiv i32 %h, %y", False),
        (ONE, "", f"%y = or i32 %x, 4; {LEAST}", True),
        (ONE, "", f"%y = and i32 %x, 4; {LEAST}", False),
        (ONE, "%y", f"{assume('ugt i32 %y, 5')}; {LEAST}", True),
        (BELOW, "%y", f"{assume('ugt i32 %y, %x')}; {REMAINDER}", True),
        (BELOW, "%y", f"{assume('ult i32 %y, %x')}; {REMAINDER}", False),
        (FACTOR, "", "%m = mul i32 %x, %n; %r = add i32 %m, %x", True),
        (FACTOR, "", "%m = mul nsw i32 %x, %n; %r = add nsw i32 %x, %m", True),
        (FACTOR, "", "%m = mul i32 %x, %n; call void @use(i32 %m); %r = add i32 %m, %x", False),
        (FACTOR, "", "%m = mul nsw i32 %x, %n; %s = add i32 %m, %x; %r = xor i32 %s, %m", False),
    ],
)
def test_a_guarded_rule_fires_only_where_its_guard_is_known(tmp_path, rule, y, body, fires):
    write_files(tmp_path, {"mine.rules": rule})
    module, statistics = read_module(function(body, y)), Statistics()
    slices = [site.slice for site in find_sites(module, module.functions[0])]
    engine = Engine(load_rulebook([str(tmp_path / "mine.rules")]).rules, statistics)
    engine.saturate([problem_of(piece, [piece.roots], QUICK) for piece in slices])
    assert bool(statistics.matches[0]) == fires


def test_a_guard_on_values_is_part_of_the_proof():
    weaker = MASK.replace("power-of-two", "non-zero")
    proofs = [prove_rule(parse_text(text).rules[0], Prover()) for text in (MASK, weaker)]
    assert [proof.holds for proof in proofs] == [True, False]


def test_opt_uses_a_rule_with_a_guard_on_values(tmp_path):
    body = f"{COUNT}; {assume('eq i32 %k, 1')}; {REMAINDER}"
    files = {"mine.rules": MASK, "a.ll": function(body, "%y")}
    done = eqsel(
        "opt", "a.ll", "--rules", "mine.rules", "--cpu", "znver3", cwd=write_files(tmp_path, files)
    )
    assert "urem" not in done.out and "and i32" in done.out
