"""What eqsel measures is compiled as the build compiles it."""

import json
import re

import pytest
from commands import eqsel, needs, needs_plugin, run, write_files

from eqsel.backend.measure import measure_variants
from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Job
from eqsel.ir.text.dialects import Clang
from eqsel.ir.text.module import Module
from eqsel.options import Options
from eqsel.targets.select import model_for

pytestmark = needs("clang-22")
# At -O3 alone, AArch64's back end makes a branch of the first comparison.
DESCENT = """
extern long visits;
unsigned long descend(unsigned long *tree, unsigned long end, unsigned long key) {
  unsigned long node = 1;
  visits++;
  while (node + 1 < end) {
    node += tree[node] <= tree[node + 1];
    if (tree[node] <= key) break;
    node = 2 * node + 1;
  }
  return node;
}
"""
ARM = "--target=aarch64-linux-gnu -mcpu=neoverse-v2"


@needs_plugin()
@pytest.mark.parametrize(("flags", "level"), [("-Og", 1), ("-Oz", 2), ("-O1 -O3", 3)])
def test_the_level_is_clangs(tmp_path, flags, level):
    command = "cc", "clang-22", *flags.split(), "-c", "-xc", "-"
    eqsel(*command, stdin="void f(void) {}", cwd=tmp_path, env={"EQSEL_FLAGS": "--report r"})
    [report] = (tmp_path / "r").iterdir()
    assert json.loads(report.read_text())["options"]["codegen_level"] == level


@pytest.mark.parametrize(
    "flags",
    [
        f"{ARM} -O1",
        f"{ARM} -O2",
        f"{ARM} -O3",
        f"{ARM} -O2 -fno-pic -mcmodel=large",
        "--target=x86_64-linux-gnu -O3 -fPIC -mcmodel=large",
        "--target=riscv64-linux-gnu -O2 -fno-pic -mcmodel=medany",
    ],
)
@pytest.mark.parametrize("version", [22, pytest.param(19, marks=needs("clang-19"))])
def test_measured_code_is_the_shipped_code(flags, version):
    def mnemonics(lines):
        return re.findall(r"^\t([a-z][\w.]*)", lines, re.M)

    compile = [f"clang-{version}", *flags.split(), "-S", "-o-"]
    text = run(*compile, "-emit-llvm", "-xc", "-", stdin=DESCENT, check=0).out
    module = Module(text, clang=Clang(compile[0], version))
    module.codegen_level = int(re.search(r"-O(\d)", flags)[1])
    shipped = run(*compile, "-Xclang", "-disable-llvm-passes", "-xir", "-", stdin=module.text())
    model, _ = model_for(None, module.triple, module.attributes(module.functions[0]))
    [measured] = measure_variants(module, module.functions, model)
    assert mnemonics("\n".join(measured.assembly)) == mnemonics(shipped.out) != []


def test_emitted_code_follows_the_level(tmp_path):
    write_files(tmp_path, {"a.c": DESCENT})
    run("clang-22", *ARM.split(), "-O3", "-S", "-emit-llvm", "a.c", cwd=tmp_path, check=0)
    emit = ["opt", "a.ll", "--emit=asm", "--rewrite-limit=0"]
    assert "cinc" in eqsel(*emit, cwd=tmp_path).out
    assert "cinc" not in eqsel(*emit, "-O3", cwd=tmp_path).out


def test_each_level_has_its_own_cache_entry():
    assert len({Cache().key(Job("", b"", Options(codegen_level=n))) for n in (1, 2, 3)}) == 3
