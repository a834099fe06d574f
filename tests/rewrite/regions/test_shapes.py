"""Each shape of branch, from C: its jumps go from the assembly, and it still runs the same."""

import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from commands import ROOT, needs, run
from profiles import profile_text
from running import CPUS, run_program

from eqsel.ir.text.reader import normalize, read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile.counts import Outcomes
from eqsel.profile.probes import find_probes

pytestmark = needs("clang-22", "llc-22")
TARGETS = {
    "x86-64": ["--target=x86_64-linux-gnu"],
    "neoverse-v2": ["--target=aarch64-linux-gnu", "-mcpu=neoverse-v2"],
    "sifive-p670": ["--target=riscv64-linux-gnu", "-march=rv64gc_zba_zbb_zicond"],
}
# As data/regions.c calls it: `g` can be read only if `flags & 1`, and `w` written if `flags & 2`.
FUNCTION = """\
typedef struct {{ int key, tie, rest[2]; }} Record;
void note(int);
int f(int *p, int *q, int *g, int *w, int a, int b, int d, int s, int flags) {{
  Record *left = (Record *)p, *right = (Record *)q, *out = (Record *)w;
  {}
  return a;
}}
"""
# The code, and how many conditional or indirect jumps may be left when its tests are coin tosses.
SHAPES = {
    "stores to one address": ("if (a < b) *p = q[1], q[2] = a; else *p = b;", 0),
    "stores to several": ("if (a < b) p[1] = a, p[2] = d, a++; else q[3] = b, q[0] = s, a--;", 0),
    "store in one arm": ("if (flags & 2) *w = a;", 0),
    "load in one arm": ("if (flags & 1) a += *g;", 0),
    "update in one arm": ("if (flags & 1) ++*g;", 0),
    "struct copy in one arm": ("if (flags & 2) *out = *left;", 0),
    "struct copy in each": (
        "if (a < b) left[4] = *right; else right[5] = left[1], *p = 0;",
        0,
    ),
    "swap": ("int x = *p, y = *q; if (x > y) *p = y, *q = x;", 0),
    "and chain that loads": ("if (flags & 1 && *g > b) *p = a;", 0),
    "or chain that loads": ("if (!(flags & 1) || *g > b) *p = a;", 0),
    "two fields": (
        "if (left->key < right->key || (left->key == right->key && left->tie < right->tie))"
        " p[8] = a;",
        1,  # on a tie
    ),
    "three ways": ("if (a < b) p[1] = a, a++; else if (a > b) q[2] = b, a--; else a = p[3];", 0),
    "whole switch": (
        "switch (b & 3) { case 0: a += *p; break; case 1: a ^= q[1]; break;"
        " case 2: a -= d; break; default: a = s; }",
        0,
    ),
    "switch in part": (
        "switch (b & 3) { case 0: *p = a++; break; case 1: q[1] = d; break;"
        " case 2: a -= d; break; default: note(a); }",
        1,
    ),
}
_JUMP = re.compile(
    r"^\t(j(?!mp|r?\t|al)|jmpq\t\*|br\t|jr\t|b\.|[ct]bn?z|b(eq|ne|lt|le|gt|ge))", re.M
)


def jumps_in(text):
    return len(_JUMP.findall(run("llc-22", "-O2", stdin=text, check=0).out))


def coin_toss(probe):
    return Outcomes((5000,) * probe.outcomes, (5000 - 5000 // probe.outcomes,) * probe.outcomes)


@cache
def converted(code, cpu="x86-64", flags=(), counts=coin_toss, **options):
    command = "clang-22", *TARGETS[cpu], *flags, "-O2", "-S", "-emit-llvm", "-xc", "-", "-o-"
    before = run(*command, stdin=FUNCTION.format(code), check=0).out
    module = read_module(before)
    places = {probe.place: counts(probe) for probe in find_probes(module.functions[0])}
    with TemporaryDirectory() as folder:
        Path(profile := f"{folder}/p").write_text(profile_text(module, places))
        result = optimize_module(module, Options(cpu=cpu, profile=profile, **options))
    return before, normalize(module.text()), result.functions[0]


@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize("shape", SHAPES)
def test_coin_tosses_lose_their_jumps(shape, cpu):
    code, most = SHAPES[shape]
    before, after, result = converted(code, cpu)
    assert jumps_in(after) <= most and jumps_in(before), (result.sites, after)
    assert {site["held"] for site in result.sites if site["changed"]} == {True}


@pytest.mark.parametrize("cpu", CPUS)
def test_the_shapes_run_the_same(tmp_path, cpu):
    modules = [
        text.replace("@f(", f"@{stage}{index}(")
        for index, (code, _) in enumerate(SHAPES.values())
        for stage, text in zip(("before", "after"), converted(code, cpu), strict=False)
    ]
    pairs = "-DPAIRS=" + " ".join(f"PAIR({index})" for index in range(len(SHAPES)))
    done = run_program(tmp_path, cpu, modules, ROOT / "tests/data/regions.c", pairs)
    assert done.out == f"{len(SHAPES)} pairs\n"


@pytest.mark.parametrize("shape", SHAPES)
def test_predictable_branches_stay(shape):
    def steady(probe):
        return Outcomes((5000,) * probe.outcomes, (5,) * probe.outcomes)

    before, after, _ = converted(SHAPES[shape][0], counts=steady)
    assert jumps_in(after) >= jumps_in(before) and "%slot" not in after


@pytest.mark.parametrize("sanitizer", ["address", "thread", "memory", "hwaddress"])
@pytest.mark.parametrize("shape", ["store in one arm", "load in one arm", "struct copy in one arm"])
def test_a_function_built_for_a_sanitizer_gets_no_slot(shape, sanitizer):
    """Its checks come later, when the code is linked."""
    before, after, _ = converted(SHAPES[shape][0])
    assert "%slot" in after
    marked = read_module(before.replace("#0 = {", f"#0 = {{ sanitize_{sanitizer}"))
    marked = read_module(re.sub(r"(br i1 .*)", r"\1, !unpredictable !{}", marked.text()))
    assert not optimize_module(marked, Options()).functions[0].changed


@pytest.mark.parametrize(
    "code",
    [
        "if (a < b) *(volatile int *)p = a;",
        "if (a < b) a = *(volatile int *)p;",
        "if (a < b) *(volatile int *)p = a; else *(volatile int *)q = 1, p[1] = 2;",
        "if (a < b) __atomic_store_n(p, a, __ATOMIC_RELAXED);",
        "if (a < b) a = __atomic_load_n(p, __ATOMIC_RELAXED);",
        "if (a < b) __atomic_fetch_add(p, 1, __ATOMIC_RELAXED);",
        "if (a < b) __atomic_signal_fence(__ATOMIC_SEQ_CST), *p = a;",
        "if (a < b) *(volatile Record *)left = *right;",
        "if (a < b) note(a);",
        'if (a < b) __asm__ volatile("");',
        "if (a < b) __builtin_memcpy(p, q + 16, s);",
    ],
)
def test_volatile_and_atomic_accesses_and_calls_stay_in_their_arms(code):
    before, after, result = converted(code)
    assert not result.changed and jumps_in(after) == jumps_in(before) == 1
    assert result.sites[0]["note"].startswith("the arm ")


@pytest.mark.parametrize(
    ("rules", "stays"),
    [
        ("-memory", ["store in one arm", "load in one arm"]),
        ("-store-to-slot", ["store in one arm"]),
        ("-load-from-slot", ["load in one arm"]),
        ("-branches", ["load in one arm", "store in one arm"]),
    ],
)
def test_a_conversion_that_is_left_out_is_not_made(rules, stays):
    for shape in ("store in one arm", "load in one arm"):
        after = converted(SHAPES[shape][0], rules=("default", rules))[1]
        assert jumps_in(after) == (shape in stays)


THREADS = """\
#include <pthread.h>
#include <stdio.h>
int f(int *, int *, int *, int *, int, int, int, int, int);
static int shared, own, is_done;

// `f` never has leave to write `shared`. Putting back the value that it saw would lose a count.
static void *bystander(void *unused) {
  for (int turn = 0; !__atomic_load_n(&is_done, __ATOMIC_RELAXED); turn++)
    f(0, 0, 0, turn & 1 ? &own : &shared, 1, 0, 0, 0, turn & 1 ? 2 : 0);
  return 0;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, bystander, 0);
  int counted = 0;
  for (; *(volatile int *)&own < 20000000 && counted < 2000000000; counted++)
    ++*(volatile int *)&shared;
  __atomic_store_n(&is_done, 1, __ATOMIC_RELAXED);
  pthread_join(thread, 0);
  puts(shared == counted ? "none lost" : "some lost");
}
"""


@pytest.mark.parametrize("cpu", CPUS[:1])
def test_another_thread_loses_no_update(tmp_path, cpu):
    _, after, _ = converted("if (flags & 2) *w += a;")
    assert jumps_in(after) == 0
    (main := tmp_path / "main.c").write_text(THREADS)
    assert run_program(tmp_path, cpu, [after], main, "-pthread").out == "none lost\n"
