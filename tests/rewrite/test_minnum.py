"""No rewrite changes what a signalling NaN gives, however the machine reads minnum."""

import pytest
from commands import eqsel, needs, run

from eqsel.ir.flags import FCMP, NNAN
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, apply, compare, constant, constant_lanes, variable
from eqsel.ir.types import parse_type
from eqsel.rewrite.repair import Repairer
from eqsel.rules.catalog import load_rules
from eqsel.verify.prover import Prover

HALF = parse_type("half")
X = variable("%x", HALF, True)
ONE, TWO, SIGNALLING, QUIET = (constant(HALF, bits) for bits in (0x3C00, 0x4000, 0x7D00, 0x7E00))


def capped(flags=0):
    return apply("select", compare("fcmp", FCMP["olt"], X, ONE).with_flags(flags), X, ONE)


def test_the_prover_knows_both_readings():
    least = apply("minnum", X, ONE)
    for source, target in ((capped(), least), (least, capped())):
        verdict = Prover().refines(source, target, effort=8)
        assert verdict.status == "refuted" and "signalling" in verdict.reason
    assert Prover().refines(apply("minimumnum", X, ONE), least, effort=8).status == "refuted"
    assert Prover().refines(capped(NNAN), least, effort=8).proved


def test_a_reduction_has_both_readings_too():
    pair = parse_type("<2 x half>")
    reduced = Term("reduce.fmax", HALF, (constant_lanes(pair, [0x7D00, 0x3C00]),))
    assert Prover().refines(ONE, reduced).status == "refuted"
    assert fold(reduced) is reduced


def test_constants_fold_only_where_the_readings_agree():
    assert fold(apply("minnum", QUIET, ONE)) is ONE
    assert fold(apply("minimumnum", SIGNALLING, ONE)) is ONE
    assert fold(apply("minnum", SIGNALLING, ONE)).op == "minnum"


def test_a_minnum_that_quiets_a_nan_for_the_next_is_kept():
    inner = apply("minnum", X, ONE)
    repairer = Repairer(Prover(), Slice((apply("minnum", inner, TWO),)), 20)
    assert repairer.check((inner,)).status == "refuted"


def test_a_rule_that_passes_over_a_signalling_nan_is_refuted_but_still_loads(tmp_path):
    path = tmp_path / "old.rules"
    path.write_text("(rewrite cap (select (fcmp olt x 1.0) x 1.0) (minnum x 1.0))")
    assert "signalling" in eqsel("rules", "check", path, check=1).out
    assert "not proved" in load_rules([str(path)]).notes[0]


CLAMPS = """
float negated(float x) { return x < 1.0f ? -x : -1.0f; }
float raised(float x) { return x < 1.0f ? x + 1.0f : 2.0f; }
double floored(double x) { return x > 3.0 ? -x : -3.0; }
double inverted(double x) { return !(x <= 2.0) ? 4.0 : x * 2.0; }
"""


@needs("clang-22")
@pytest.mark.parametrize("options", [(), ("--no-backend-check",), ("--cpu", "canonical")])
def test_aarch64_code_gains_no_fminnm(options):
    clang = ("clang-22", "--target=aarch64-linux-gnu", "-O2", "-S", "-o-")
    module = run(*clang, "-emit-llvm", "-xc", "-", stdin=CLAMPS, check=0).out
    optimized = eqsel("opt", "-", *options, stdin=module).out
    for text in (module, optimized):
        code = run(*clang, "-Xclang", "-disable-llvm-passes", "-xir", "-", stdin=text, check=0).out
        assert "fminnm" not in code and "fmaxnm" not in code


def test_a_conversion_that_quiets_a_nan_for_minnum_is_kept():
    wide = (Term("fpext", parse_type("float"), (each,)) for each in (X, ONE))
    source = Term("fptrunc", HALF, (apply("minnum", *wide),))
    narrow = (apply("minnum", X, ONE),)
    assert Repairer(Prover(), Slice((source,)), 20).check(narrow).status == "refuted"
    assert Repairer(Prover(), Slice((source,)), 20, minds_signalling=False).check(narrow).proved


TWICE = """
target triple = "{}"
define {type} @f({type} %x, {type} %y) {{
  %inner = call {type} @llvm.minnum({type} %x, {type} %y)
  %outer = call {type} @llvm.minnum({type} %inner, {type} %x)
  ret {type} %outer
}}
"""


@pytest.mark.parametrize(
    ("triple", "type", "left"),
    [("x86_64-linux-gnu", "float", 1), ("x86_64-linux-gnu", "fp128", 2), ("aarch64", "float", 2)],
)
def test_a_repeated_minnum_goes_only_where_a_signalling_nan_is_passed_over(triple, type, left):
    output = eqsel("opt", "-", stdin=TWICE.format(triple, type=type)).out
    assert output.count("= call") == left
