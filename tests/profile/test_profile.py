"""Instrumented programs, the profiles that they write, and what the reader makes of damage."""

import re
import subprocess
from random import Random

import pytest
from commands import TRIPLE, eqsel, needs, run
from profiles import profile_text

from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize, read_module
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.instrument import instrument_module
from eqsel.profile.reader import Counts, Place, parse_profile, read_profile

CHOOSE = """\
define i32 @choose(i32 %x, i32 %y) #0 {
  %c = icmp ult i32 %x, 7
  %r = select i1 %c, i32 %y, i32 5
  ret i32 %r
}
attributes #0 = { nounwind memory(none) }
"""
PATTERNS = """\
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#define SITE(name) __attribute__((noinline)) int name(int c, int a, int b) { return c ? a : b; }
SITE(steady) SITE(periodic) SITE(coin) SITE(tenth) SITE(echo) SITE(unused) SITE(at_end)
int other(int, int, int);
__attribute__((destructor))
static void last(void) { printf("%d\\n", at_end(rand(), rand(), 3) > 0); }
static void *work(void *sum) {
  unsigned long state = 12345;
  for (int i = 0; i < 50000; i++) {
    state = state * 6364136223846793005 + 1442695040888963407;
    int noise = state >> 40;
    *(unsigned *)sum += steady(i + 1, i, 1) + periodic(0x6b3a1c95u >> i % 32 & 1, i, 2)
        + coin(noise & 1, i, 3) + echo(noise & 1, i, 4)
        + tenth(noise / 2 % 10, i, 5) + other(i, 1, i);
  }
  return 0;
}
int main(int threads, char **arguments) {
  unsigned sums[8] = {0};
  pthread_t started[8];
  for (int i = 0; i < threads; i++) pthread_create(&started[i], 0, work, &sums[i]);
  for (int i = 0; i < threads; i++) pthread_join(started[i], 0);
  printf("%u\\n", sums[0]);
}
"""
OTHER = "int other(int c, int a, int b) { return c & 1 ? a : b; }\n"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One program of two modules, plain and instrumented."""
    folder = tmp_path_factory.mktemp("patterns")
    for name, source in (("main", PATTERNS), ("other", OTHER)):
        ir = folder / f"{name}.ll"
        run("clang-22", "-O2", "-S", "-emit-llvm", "-xc", "-", "-o", ir, stdin=source, check=0)
        assert "watching" in eqsel("instrument", ir, "-o", folder / f"{name}.watched.ll").err
    for program, suffix in (("plain", "ll"), ("watched", "watched.ll")):
        modules = (folder / f"{name}.{suffix}" for name in ("main", "other"))
        flags = "-O2", "-pthread", "-Xclang", "-disable-llvm-passes"
        run("clang-22", *flags, *modules, "-o", folder / program, check=0)
    return folder


def counts_in(path):
    functions = read_profile(path).functions
    return {
        name: counts
        for name, versions in functions.items()
        for places in versions.values()
        for counts in places.values()
    }


@needs("clang-22")
def test_the_predictor_tells_predictability_from_bias(programs, tmp_path):
    done = run(programs / "watched", cwd=tmp_path, env={"EQSEL_PROFILE_FILE": ""}, check=0)
    assert done.out == run(programs / "plain", check=0).out
    counts = counts_in(tmp_path / "default.eqprof")
    rates = {name: each.mispredicted / each.runs for name, each in counts.items()}
    assert counts["periodic"].runs == 50000 and abs(counts["periodic"].true - 25000) < 20
    assert rates["steady"] < 0.001 and rates["periodic"] < 0.01 and rates["other"] < 0.01
    assert 0.09 < rates["tenth"] < 0.15 and 0.48 < rates["coin"] < 0.52
    assert rates["echo"] > 0.48, "the hardware cannot learn from another select"
    assert "unused" not in counts and counts["at_end"].runs == 1


@needs("clang-22")
def test_runs_at_the_same_time_add_up(programs, tmp_path, monkeypatch):
    monkeypatch.setenv("EQSEL_PROFILE_FILE", str(tmp_path / "p"))
    processes = [subprocess.Popen([programs / "watched"], stdout=subprocess.DEVNULL) for _ in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    counts = counts_in(tmp_path / "p")
    assert counts["coin"].runs == counts["other"].runs == 150000


@needs("clang-22")
def test_threads_leave_a_readable_profile(programs, tmp_path):
    run(programs / "watched", *"234", env={"EQSEL_PROFILE_FILE": tmp_path / "p"}, check=0)
    assert 0 < counts_in(tmp_path / "p")["coin"].runs <= 200000


@needs("clang-22")
def test_a_profile_that_cannot_be_written_does_not_fail_the_program(programs, tmp_path):
    done = run(programs / "watched", env={"EQSEL_PROFILE_FILE": tmp_path / "no/p"}, check=0)
    assert "eqsel: cannot write the profile: No such file" in done.err


def test_instrumenting_takes_back_memory_promises_and_happens_once():
    module = read_module(TRIPLE + CHOOSE + "declare double @sqrt(double) #0\n")
    assert instrument_module(module) == 1
    watched = read_module(normalize(module.text()))
    assert "memory" not in watched.attributes(watched.function("choose"))
    assert "memory(none)" in watched.text(), "the declaration keeps its own"
    with pytest.raises(InputError, match="instrumented already"):
        instrument_module(watched)


def test_a_module_that_hides_the_c_library_is_refused():
    with pytest.raises(InputError, match="own `fopen`"):
        instrument_module(read_module("@fopen = global i32 0\n" + CHOOSE))


def test_a_fingerprint_follows_the_code_alone():
    def of(text):
        return fingerprint(read_module(text).functions[0])

    marked = CHOOSE.replace("i32 5", "i32 5, !unpredictable !{}")
    assert of(CHOOSE) == of(CHOOSE.replace("%c", "%test")) == of(marked)
    assert of(CHOOSE) != of(CHOOSE.replace("%x, 7", "%x, 8"))
    assert of(CHOOSE) != of(CHOOSE.replace("%x, 7", "%y, 7"))


def test_static_functions_of_different_files_are_kept_apart():
    def name(source, linkage):
        module = read_module(f'source_filename = "{source}"\n' + CHOOSE.replace("define", linkage))
        return profile_name(module, module.functions[0])

    assert name("/tmp/src/a.c", "define internal") == "a.c:choose"
    assert name("b.c", "define internal") == "b.c:choose"
    assert name("a.c", "define linkonce_odr") == "choose"


GOOD = profile_text(read_module(CHOOSE), {Place(1): Counts(1000, 400, 30)}).encode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "p:1: empty profile"),
        (b"\xff\x00\n", "p:1: not a profile"),
        (GOOD.replace(b"profile 1", b"profile 2"), "p:1: profile version 2"),
        (GOOD[:-3], "p:2: damaged profile: the last line is cut short"),
        (GOOD.replace(b" 1000 ", b" 1001 "), "p:2: damaged profile: the line does not match"),
        (GOOD.replace(b" 1.0 ", b" 0.0 "), "p:2: damaged profile: the line does not match"),
        (GOOD + b"site\n", "p:3: damaged profile: this line is neither"),
        (profile_text(read_module(CHOOSE), {Place(1): Counts(5, 6, 0)}).encode(), "impossible"),
    ],
)
def test_damage_is_named(data, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_profile(data, "p")


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_profile_is_rejected_or_holds_only_whole_runs(seed):
    random, accepted = Random(seed), 0
    (whole,) = parse_profile(GOOD).functions["choose"].items()
    for _ in range(3000):
        data = bytearray(GOOD * 2)
        for _ in range(random.randint(1, 3)):
            start = random.randrange(len(data) + 1)
            new = random.choice((b"", random.randbytes(2), b"\n", b" ", b"7", b"9" * 5000, GOOD))
            data[start : start + random.choice((0, 1, 1, 5, len(GOOD)))] = new
        try:
            functions = parse_profile(bytes(data)).functions
        except InputError:
            continue
        accepted += 1
        for name, versions in functions.items():
            assert name == "choose" and list(versions) == [whole[0]]
            ((place, counts),) = versions[whole[0]].items()
            assert place == Place(1) and counts == tuple(
                counts[0] // 1000 * n for n in whole[1][place]
            )
    assert 0 < accepted < 1000


def test_opt_stops_at_a_damaged_profile(tmp_path):
    (tmp_path / "p").write_bytes(GOOD[:-3])
    arguments = "opt", "-", "--profile", tmp_path / "p", "-o", tmp_path / "out.ll"
    done = eqsel(*arguments, stdin=TRIPLE + CHOOSE, check=2)
    assert "p:2: damaged profile" in done.err and not (tmp_path / "out.ll").exists()
