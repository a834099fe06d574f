"""Random functions with random profiles, through the whole pipeline."""

from collections import Counter
from random import Random

from jit import Jit
from profiles import random_profile
from random_cfg import random_module

from eqsel.ir.terms import constant
from eqsel.ir.text.reader import normalize
from eqsel.ir.types import int_type
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module


def check_random_function(seed, folder):
    random, module = Random(seed), random_module(seed)
    before = module.text()
    (folder / "p").write_text(random_profile(module, random))
    cpu = random.choice(("znver3", "x86-64", "neoverse-v2", "sifive-p670"))
    result = optimize_module(module, Options(cpu=cpu, profile=str(folder / "p")))
    versions = Jit(before, optimize=0), Jit(normalize(module.text()))
    for _ in range(30):
        arguments = [
            constant(int_type(32), random.getrandbits(random.choice((2, 32)))) for _ in "abc"
        ]
        assert versions[0].run("f", arguments) is versions[1].run("f", arguments), seed
    return result.functions[0].sites


def test_random_functions_with_random_profiles_compute_the_same(tmp_path):
    sites = [site for seed in range(6) for site in check_random_function(seed, tmp_path)]
    assert not [site for site in sites if "not proved" in site["note"]]
    made = Counter((site["kind"], site["choice"]) for site in sites if site["changed"])
    assert made["select", "branch"] and made["branch", "select"], made
