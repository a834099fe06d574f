"""Deriving models from LLVM, and the benchmark that checks them."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from commands import eqsel, needs
from random_ir import agrees, expected_lanes, random_constant, run_term

from eqsel.ir.terms import inputs_of
from eqsel.lab.calibrate import agreement
from eqsel.lab.calibrate.agreement import FamilyMember, families
from eqsel.lab.calibrate.cpus import TRIPLES, llvm_cpus
from eqsel.lab.calibrate.host import Reading, Timed, cycles_from
from eqsel.lab.calibrate.mca import instruction_table, load_latency
from eqsel.report.host import noise_warning
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import parse_row, parse_signature
from eqsel.targets.select import known_cpus, load_model
from eqsel.targets.timings import parse_timing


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
    pairs, model = agreement.from_families(Random(0), 200), load_model("neoverse-v2")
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


@needs("llvm-mca-22")
def test_odd_tables_of_llvm_are_read():
    table = instruction_table(load_model("sapphirerapids"), [["\tvpcmpeqd\t(%rdi), %xmm0, %k1"]])
    timing = parse_timing(*table.timings.values(), table.units)
    assert timing.register_latency <= timing.latency
    assert load_latency(CpuModel("falkor", TRIPLES["aarch64"], "falkor")) == 3  # it has no `nop`


@pytest.mark.parametrize(
    ("cpu", "model"),
    [
        ("cortex-a76", "neoverse-n1"),
        ("emeraldrapids", "sapphirerapids"),
        *((name, name) for name in ("znver5", "graniterapids", "apple-m4", "neoverse-v3")),
    ],
)
def test_a_cpu_gets_its_own_model_or_its_siblings(cpu, model):
    assert load_model(cpu).name == model


def test_measure_writes_a_model_with_the_figures_that_it_prints(tmp_path):
    table = eqsel("targets", "measure", "--seconds", 1, "-o", tmp_path / "host.toml").out
    rows = {line[:26].strip(): line[26:].replace("?", " ").split() for line in table.splitlines()}
    model, llvm = load_model(str(tmp_path / "host.toml")), load_model("native")
    assert abs(model.mispredict_penalty - float(rows["mispredict"][0])) <= 0.51
    assert int(rows["mispredict"][1]) == llvm.mispredict_penalty
    (multiply,) = (cells for name, cells in rows.items() if name.startswith("mul i64"))
    cost = parse_row(model.operations["mul x x"])[parse_signature("i64")]
    assert abs(cost.latency - float(multiply[0])) <= 0.51


def test_brief_disturbances_do_not_count_and_a_lasting_one_is_reported():
    def timed(slowdown):
        """Nanoseconds for a step of a 4 GHz CPU, with two bursts in three interrupted."""
        noise = np.tile([1, 1.7, 40], 200)
        nanoseconds = {"add i64 latency": 0.25, "mispredict": 2.75, "mispredict, predicted": 0.25}
        samples = {name: each * noise for name, each in nanoseconds.items()}
        samples["load"] = noise * np.repeat([1, slowdown], 300)
        figures = {
            name: Reading(c, None, spread) for name, (c, spread) in cycles_from(samples).items()
        }
        return Timed(load_model("znver4"), figures, {}, 4, 0.67)

    quiet = timed(1)
    assert (quiet.figures["load"].cycles, quiet.figures["mispredict"].cycles) == (4, 20)
    assert not noise_warning(quiet) and "too noisy" in noise_warning(timed(1.3))
