"""What the report says of a choice is true of the object that the build ships."""

import re

import pytest
from commands import eqsel, needs_plugin, run
from profiles import Counts, profile_text

from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile.probes import find_probes

pytestmark = needs_plugin("llvm-objdump-22")
# At -O3, and not at -O2, AArch64's back end makes a jump of the choice of a child.
HEAP = """\
long sink(long *items, long count, long item) {
  long hole = 0;
  for (long next = 1; next + 1 < count; next = 2 * next + 1) {
    next += items[next + 1] < items[next];
    if (item < items[next]) break;
    items[hole] = items[next];
    hole = next;
  }
  return items[hole] = item;
}
"""


def jumps_in(path):
    return len(re.findall(r"\t(b\.|[ct]bn?z)", run("llvm-objdump-22", "-d", path, check=0).out))


@pytest.mark.parametrize("level", [2, 3])
def test_a_coin_toss_is_held_at_the_level_of_the_build(tmp_path, level):
    (source := tmp_path / "heap.c").write_text(HEAP)
    clang = "clang-22", "--target=aarch64-linux-gnu", "-mcpu=neoverse-v2", f"-O{level}", source
    module = read_module(run(*clang, "-S", "-emit-llvm", "-o-", check=0).out)
    counts = {
        probe.place: Counts(9000, 4500, 4500 if probe.kind == "select" else 10)
        for probe in find_probes(module.functions[0])
    }
    (profile := tmp_path / "p").write_text(profile_text(module, counts))
    branches = module.text().count("br i1")
    run(*clang, "-c", "-o", tmp_path / "theirs.o", check=0)
    eqsel(
        "cc", *clang, "-c", "-o", tmp_path / "ours.o", env={"EQSEL_FLAGS": f"--profile {profile}"}
    )
    assert (jumps_in(tmp_path / "theirs.o") > branches) == (level == 3)
    assert jumps_in(tmp_path / "ours.o") == branches
    result = optimize_module(module, Options(profile=str(profile), codegen_level=level))
    (site,) = (each for each in result.functions[0].sites if each["kind"] == "select")
    assert (site["choice"], site["held"], site["changed"]) == ("select", True, level == 3)
