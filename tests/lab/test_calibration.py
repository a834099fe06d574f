"""Deriving models from LLVM, and the benchmark that checks them."""

from dataclasses import replace
from random import Random

from commands import eqsel, needs
from random_ir import agrees, expected_lanes, random_constant, run_term

from eqsel.ir.terms import inputs_of
from eqsel.lab.calibrate import agreement, equivalents
from eqsel.lab.calibrate.cpus import TRIPLES, llvm_cpus
from eqsel.lab.calibrate.equivalents import FamilyMember, families
from eqsel.targets.select import known_cpus, load_model


def test_the_forms_of_a_family_are_equivalent():
    random = Random(0)
    for forms in families():
        for _ in range(6):
            first, *others = terms = list(map(FamilyMember(random, forms).term, forms))
            for _ in range(5):
                values = {term: random_constant(random, term.type) for term in inputs_of(terms)}
                expected = expected_lanes(first, values)
                assert all(agrees(expected, run_term(term, values)) for term in others), forms


@needs("llvm-mca-22", "llc-22", "opt-22", "clang-22")
def test_calibration_reproduces_a_shipped_model(tmp_path):
    eqsel("targets", "calibrate", "kryo", "-o", tmp_path / "kryo.toml")
    derived, shipped = load_model(str(tmp_path / "kryo.toml")), load_model("kryo")
    assert derived.operations == shipped.operations
    assert derived.fingerprint == shipped.fingerprint
    assert "did you mean" in eqsel("targets", "calibrate", "kryo2", check=2).err


@needs("llc-22")
def test_every_cpu_of_llvm_is_in_the_index():
    for architecture in TRIPLES:
        assert {*llvm_cpus(architecture)} <= {*known_cpus()[architecture], *known_cpus()[""]}


@needs("llvm-mca-22")
def test_the_benchmark_tells_a_good_model_from_a_poor_one():
    pairs, model = equivalents.from_families(Random(0), 200), load_model("neoverse-v2")
    good = agreement.tally(pairs, model)
    assert good["agreed"] >= 0.9 * good["ranked"] > 50
    assert good["close"] >= 0.95 * 2 * good["total"] and not good["misjudged"]
    poor = agreement.tally(pairs, replace(model, operations={}))
    assert poor["agreed"] < 0.85 * poor["ranked"]


@needs("llvm-mca-22")
def test_the_benchmark_takes_modules(tmp_path):
    body = "  %a = mul i32 %x, %y\n  %b = mul i32 %x, %z\n  %r = add i32 %a, %b\n  ret i32 %r\n"
    (tmp_path / "f.ll").write_text(f"define i32 @f(i32 %x, i32 %y, i32 %z) {{\n{body}}}\n")
    report = eqsel("targets", "benchmark", tmp_path / "f.ll", "--cpu", "znver3").out
    assert report.splitlines()[1].split()[:7] == ["znver3", "inputs", "1", "0", "0", "1", "100.0%"]
