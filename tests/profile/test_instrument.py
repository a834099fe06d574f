"""Instrumented programs, and the profiles that they write."""

import signal
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from commands import TRIPLE, eqsel, needs_plugin, needs_to_run, run, write_files
from profiles import CHOOSE

from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize, read_module
from eqsel.profile.instrument import instrument_module
from eqsel.profile.reader import read_profile

# These need no headers, which a cross compiler may lack.
PRELUDE = """\
int printf(const char *, ...), atoi(const char *), fork(void), wait(int *);
#define APART __attribute__((noinline))
#define KEEP __asm__ volatile("")
#define BRANCH(name) APART void name(int c) { if (c) KEEP; }
#define SELECT(name) APART int name(int c, int a, int b) { return c ? a : b; }
static _Thread_local unsigned long state = 12345;
static unsigned noise(void) {
  return (state = state * 6364136223846793005 + 1442695040888963407) >> 40;
}
#define REPEAT for (int i = 0; i < rounds; i++)
"""
PATTERNS = """\
BRANCH(periodic) BRANCH(coin) BRANCH(echo) BRANCH(tenth) BRANCH(calm) BRANCH(phased) BRANCH(cold)
BRANCH(first) BRANCH(after_select) BRANCH(at_end)
SELECT(tossed) SELECT(tossed_again) SELECT(cycling) SELECT(after_branch)
void elsewhere(int);
APART void trips(int n) {
#pragma nounroll
  for (int i = 0; i < n; i++) KEEP;
}
#define SWITCH(name) APART void name(int x) { switch (x) { \\
  case 7: __asm__ volatile("# a"); break; case 2: __asm__ volatile("# b"); break; \\
  case 4: case 5: __asm__ volatile("# c"); } }
SWITCH(dealt) SWITCH(rotating)
APART void both(int a, int b) { if ((a > 0) & (b > 3)) KEEP; }
__attribute__((destructor)) static void last(void) { at_end(state & 1); }
int main(int count, char **words) {
  int rounds = atoi(words[1]), sum = 0;
  REPEAT periodic(0x6b3a1c95u >> i % 32 & 1);
  REPEAT { int c = noise() & 1; coin(c), calm(rounds), echo(c), elsewhere(c); }
  REPEAT tenth(noise() % 10);
  for (int i = 0; i < rounds / 8; i++) trips(count + 58);
  REPEAT {
    int c = noise() & 1;
    sum += tossed(c, i, 1) + tossed_again(c, i, 2) + cycling(0x6b3a1c95u >> i % 32 & 1, i, 3);
  }
  REPEAT { int c = noise() & 1; sum += tossed(c, i, 1), after_select(c); }
  REPEAT { int c = noise() & 1; first(c), sum += after_branch(c, i, 4); }
  REPEAT dealt(noise() & 7);
  REPEAT rotating(i & 7);
  REPEAT both(i & 1, i & 7);
  REPEAT phased(i < rounds / 4 ? noise() & 1 : 0);
  printf("%d\\n", sum);
}
"""
SMALL = """\
static inline void inner(int c) {
  if (c) KEEP;
}
APART void outer(int c) { inner(c); }
SELECT(chosen)
int main(int count, char **words) {
  int rounds = 4000 * count, sum = 0;
  REPEAT outer(noise() & 1), sum += chosen(i & 3, i, 1);
  printf("%d\\n", sum);
}
"""


def build(folder, sources, *flags):
    write_files(folder, {name: PRELUDE + text for name, text in sources.items()})
    command = "cc", "clang-22", "-O2", *flags, *sources, "-o", "program"
    assert "warning" not in eqsel(*command, cwd=folder, env={"EQSEL_FLAGS": "--instrument"}).err
    return folder / "program"


def train(folder, *command):
    run(*command, cwd=folder, env={"EQSEL_PROFILE_FILE": ""}, check=0)
    return read_profile(folder / "default.eqprof")


def busiest(profile):
    """The outcomes of each function's most frequent condition."""
    conditions = sorted(profile.conditions(), key=lambda each: sum(each.outcomes.counts))
    return {each.function: each.outcomes for each in conditions}


def rates_of(profile):
    return {name: sum(o.mispredicts) / sum(o.counts) for name, o in busiest(profile).items()}


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    sources = {"main.c": PATTERNS, "other.c": "BRANCH(elsewhere)\n"}
    return build(tmp_path_factory.mktemp("patterns"), sources)


@needs_plugin()
@pytest.mark.parametrize("rounds", [8000, 4_000_000], ids=["in full", "in bursts"])
def test_the_predictor_tells_predictability_from_bias(patterns, tmp_path, rounds):
    profile = train(tmp_path, patterns, rounds)
    rates = rates_of(profile)
    for name in ("periodic", "calm", "echo", "elsewhere", "cycling", "after_branch", "rotating"):
        assert rates[name] < 0.02, name
    # No predictor sees a select, so nothing can be learned from one.
    for name in ("coin", "tossed", "tossed_again", "after_select"):
        assert 0.47 < rates[name] < 0.53, name
    assert 0.09 < rates["tenth"] < 0.14 and 0.5 < rates["dealt"] < 0.75
    assert rates["trips"] < 0.002, "the exit after 60 trips is foreseen"
    assert sum(busiest(profile)["coin"].counts) == rounds


@needs_plugin()
def test_counts_are_exact_and_by_outcome(patterns, tmp_path):
    rounds = 800_000
    profile = train(tmp_path, patterns, rounds)
    seen = defaultdict(dict)
    for each in profile.conditions():
        seen[each.function][each.kind, each.place.part] = each.outcomes.counts
    eighth = rounds // 8
    assert seen["rotating"] == {("switch", 0): (4 * eighth, *[eighth] * 4)}
    assert seen["both"]["branch", 0] == (2 * eighth, 6 * eighth)
    assert seen["both"]["part", 1] == (4 * eighth, 4 * eighth)
    assert seen["both"]["part", 2] == (2 * eighth, 2 * eighth)
    entries = {n: m.entries for n, bodies in profile.functions.items() for m in bodies.values()}
    assert (entries["trips"], entries["cold"], entries["at_end"]) == (eighth, 0, 1)
    assert "cold" not in seen


@needs_plugin()
def test_a_profile_that_cannot_be_written_does_not_fail_the_program(patterns, tmp_path):
    done = run(patterns, 8, env={"EQSEL_PROFILE_FILE": tmp_path / "no/p"}, check=0)
    assert "eqsel: cannot write the profile: No such file" in done.err
    done = run(patterns, 8, env={"EQSEL_PROFILE_FILE": "/dev/full"}, check=0)
    assert "eqsel: cannot write the profile: No space" in done.err


@needs_plugin()
@pytest.mark.parametrize("flag", ["-g0", "-g"])
def test_source_lines_are_known_with_and_without_debug_info(tmp_path, flag):
    name = 'sm "é" \\%s.c'
    program = build(tmp_path, {name: SMALL}, flag)
    assert (b".debug_line" in program.read_bytes()) == (flag == "-g")
    profile = train(tmp_path, program)
    (branch,) = (each for each in profile.conditions() if each.function == "outer")
    file, above = str(tmp_path / name), PRELUDE.count("\n")
    assert branch.source == ((file, above + 2, 7, "inner"), (file, above + 4, 27, "outer"))
    for other in ("-g0", "-g"):
        command = "clang-22", "-O2", other, "-S", "-emit-llvm", name, "-o", "-"
        module = read_module(run(*command, cwd=tmp_path, check=0).out)
        assert all(profile.counts_of(module, function) for function in module.functions)


@needs_plugin()
def test_children_that_exit_together_add_only_their_own_counts(tmp_path):
    name = "long" * 3000  # its lines are longer than a stream's usual buffer
    source = f"""BRANCH(before) BRANCH({name})
    int pipe(int *), close(int);
    long read(int, void *, unsigned long);
    int main(int count, char **words) {{
      int rounds = 100 * count, ends[2];
      REPEAT before(i & 1);
      pipe(ends);
      for (int child = 0; child < 64; child++)
        if (!fork()) {{
          REPEAT {name}(i & 1);
          return close(ends[1]), read(ends[0], ends, 1);
        }}
      close(ends[1]);
      while (wait(0) > 0);
    }}"""
    seen = busiest(train(tmp_path, build(tmp_path, {"forks.c": source})))
    assert seen["before"].counts == (50, 50) and seen[name].counts == (3200, 3200)


SERVER = """BRANCH(served)
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
int eqsel_write_profile(void) __attribute__((weak));
void elsewhere(int);
static void (*replaced)(int);
static void own(int number) { replaced(number), _exit(7); }
static void writing(int number) { _exit(8 + eqsel_write_profile()); }
static void *allocate(void *unused) {
  for (;;) { void *volatile p = malloc(noise() % 99999); free(p); }
}
int main(int count, char **words) {
  int rounds = 100 * count;
  pthread_t thread;
  REPEAT served(i & 1), elsewhere(i & 3);
  switch (*words[1]) {
  case 'o': replaced = signal(SIGTERM, own); break;
  case 'w': signal(SIGTERM, writing); break;
  case 'd':
    if (eqsel_write_profile() || eqsel_write_profile()) return 1;
    REPEAT served(1);
    if (words[1][1] == 'k') raise(SIGKILL);
    return 0;
  case 'f': return eqsel_write_profile() == -1 ? 0 : 1;
  }
  pthread_create(&thread, 0, allocate, 0);
  write(1, "ready\\n", 6);
  allocate(0);
}"""


@pytest.fixture(scope="module", params=["", "-flto=thin"])
def server(request, tmp_path_factory):
    """One of its modules is in a shared library, and has a `close` and a `signal` of its own."""
    other = "BRANCH(elsewhere) static double close, signal; double *own[] = {&close, &signal};"
    other += "void opened(void) { close++; }"
    library = build(tmp_path_factory.mktemp("library"), {"other.c": other}, "-shared", "-fPIC")
    flags = [request.param, "-fuse-ld=lld"] if request.param else []
    return build(tmp_path_factory.mktemp("server"), {"server.c": SERVER}, library, *flags)


def counts_in(path):
    seen = {name.split(":")[-1]: each for name, each in busiest(read_profile(path)).items()}
    return sorted(seen["served"].counts), sorted(seen["elsewhere"].counts)


@needs_plugin()
@pytest.mark.parametrize(("mode", "code"), [("-", -signal.SIGTERM), ("own", 7), ("write", 8)])
def test_sigterm_leaves_a_profile_unless_the_program_handles_it(server, tmp_path, mode, code):
    env = {"EQSEL_PROFILE_FILE": tmp_path / "p"}
    with subprocess.Popen([server, mode], env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait() == code
    if mode == "own":
        assert not (tmp_path / "p").exists()
    else:
        assert counts_in(tmp_path / "p") == ([100, 100], [50, 150])


@needs_plugin()
def test_writing_on_demand_counts_nothing_twice(server, tmp_path):
    run(server, "dk", env={"EQSEL_PROFILE_FILE": tmp_path / "killed"}, check=-signal.SIGKILL)
    assert counts_in(tmp_path / "killed") == ([100, 100], [50, 150])
    run(server, "d", env={"EQSEL_PROFILE_FILE": tmp_path / "whole"}, check=0)
    assert counts_in(tmp_path / "whole") == ([100, 300], [50, 150])
    done = run(server, "f", env={"EQSEL_PROFILE_FILE": "/dev/full"}, check=0)
    assert "cannot write the profile" in done.err


@needs_plugin()
def test_an_unloaded_library_gives_sigterm_back_and_an_ignored_one_stays_ignored(tmp_path):
    library = build(tmp_path, {"library.c": "BRANCH(loaded)"}, "-shared", "-fPIC")
    host = """#include <dlfcn.h>
    #include <signal.h>
    int main(int count, char **words) {
      if (count > 2) signal(SIGTERM, SIG_IGN);
      void *library = dlopen(words[1], RTLD_NOW);
      ((void (*)(int))dlsym(library, "loaded"))(1);
      if (count == 2) dlclose(library);
      return raise(SIGTERM);
    }"""
    run("clang-22", "-xc", "-", "-o", tmp_path / "host", stdin=host, check=0)
    run("./host", library, cwd=tmp_path, env={"EQSEL_PROFILE_FILE": ""}, check=-signal.SIGTERM)
    assert sum(busiest(train(tmp_path, "./host", library, "ignore"))["loaded"].counts) == 2


@needs_plugin()
def test_threads_have_histories_of_their_own(tmp_path):
    source = """#include <pthread.h>
    BRANCH(coin) BRANCH(echo)
    static void *work(void *seed) {
      int rounds = 500000;
      state += (unsigned long)seed;
      REPEAT { int c = noise() & 1; coin(c), echo(c); }
      return 0;
    }
    int main(void) {
      pthread_t threads[4];
      for (long i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, (void *)i);
      for (long i = 0; i < 4; i++) pthread_join(threads[i], 0);
    }"""
    profile = train(tmp_path, build(tmp_path, {"threads.c": source}, "-pthread"))
    assert 0 < sum(busiest(profile)["coin"].counts) <= 2_000_000
    assert rates_of(profile)["echo"] < 0.05 and rates_of(profile)["coin"] > 0.4


@needs_plugin()
def test_computed_gotos_and_ifuncs_in_a_shared_library(tmp_path):
    source = """BRANCH(plain)
    static void (*resolve(void))(int) { return plain; }
    void indirect(int) __attribute__((ifunc("resolve")));
    int interpret(const char *code) {
      static void *const steps[] = {&&add, &&halve, &&end};
      int value = 0;
      goto *steps[*code++];
      add: if (value++ > 1) indirect(value); goto *steps[*code++];
      halve: value = value > 2 ? value / 2 : 9; goto *steps[*code++];
      end: return value;
    }"""
    library = build(tmp_path, {"library.c": source}, "-shared", "-fPIC")
    user = r"""int interpret(const char *);
    int main(void) { return interpret("\0\0\0\0\1\2") - 2; }"""
    run("clang-22", library, "-xc", "-", "-o", tmp_path / "user", stdin=user, check=0)
    seen = busiest(train(tmp_path, tmp_path / "user"))
    assert seen["interpret"].counts == (2, 2) and sum(seen["plain"].counts) == 2


@needs_plugin()
@pytest.mark.parametrize("link", ["-static", "-static-pie", "-Wl,-z,now"])
def test_code_that_runs_before_there_are_thread_locals(tmp_path, link):
    sources = {
        "cpu.c": "int level; int has_it(void) { if (level > 3) KEEP; return level; }",
        "main.c": """int has_it(void);
        static int slow(void) { return 0; }
        static int fast(void) { return 1; }
        static void *resolve(void) { return has_it() ? fast : slow; }
        int chosen(void) __attribute__((ifunc("resolve")));
        int main(void) { return chosen(); }""",
    }
    seen = busiest(train(tmp_path, build(tmp_path, sources, "-fPIE", link)))
    assert sum(seen["has_it"].counts) == 1


def test_a_branch_costs_one_call_and_no_block():
    module = read_module(f"""{TRIPLE}define void @f(i1 %c) {{
      br i1 %c, label %a, label %b
    a: br label %b
    b: ret void
    }}""")
    instrument_module(module)
    assert [len(block.instructions) for block in module.functions[0].blocks] == [5, 1, 1]


@pytest.mark.parametrize(
    ("machine", "flag"),
    [
        pytest.param(machine, flag, marks=[needs_plugin(), needs_to_run(machine)])
        for machine, flag in (("aarch64", "-mbranch-protection=standard"), ("riscv64", "-O3"))
    ],
)
def test_other_architectures(tmp_path, machine, flag):
    root = Path(f"/usr/{machine}-linux-gnu")
    # The start files are not marked for BTI, so only a library without them has it enforced.
    target = f"--target={machine}-linux-gnu", "-fuse-ld=lld"
    flags = *target, flag, "-fPIC", "-shared", "-nostartfiles"
    library = build(tmp_path, {"small.c": SMALL}, *flags)
    run("clang-22", *target, library, "-o", tmp_path / "user", check=0)
    profile = train(tmp_path, f"qemu-{machine}", "-L", root, tmp_path / "user")
    assert sorted(busiest(profile)["chosen"].counts) == [1000, 3000]
    assert 0.45 < rates_of(profile)["outer"] < 0.55


def test_the_runtime_is_protected_as_the_module_is():
    guards = '"branch-target-enforcement" "sign-return-address"="all" shadowcallstack'
    module = read_module(CHOOSE.replace("nounwind", guards + ' "target-cpu"="generic"'))
    instrument_module(module)
    watched = read_module(normalize(module.text()))
    assert len(watched.functions) > 1
    for attributes in map(watched.attributes, watched.functions):
        assert attributes["sign-return-address"] == "all"
        assert {"branch-target-enforcement", "shadowcallstack"} <= attributes.keys()


def test_instrumenting_takes_back_memory_promises_and_happens_once():
    module = read_module(TRIPLE + CHOOSE + "declare double @sqrt(double) #0\n")
    assert instrument_module(module) == 1
    watched = read_module(normalize(module.text()))
    assert "memory" not in watched.attributes(watched.function("choose"))
    assert "memory(none)" in watched.text(), "the declaration keeps its own"
    with pytest.raises(InputError, match="instrumented already"):
        instrument_module(watched)


def test_a_select_of_any_type_is_watched_unless_its_condition_is_a_vector():
    module = read_module("""define void @f(i1 %c, x86_fp80 %x, <2 x i1> %v) {
      select fast i1 %c, x86_fp80 %x, x86_fp80 %x
      select i1 %c, <2 x i1> %v, <2 x i1> zeroinitializer
      select <2 x i1> %v, <2 x i1> %v, <2 x i1> zeroinitializer
      ret void
    }""")
    assert instrument_module(module) == 2


def test_awkward_code_stays_valid():
    module = read_module((Path(__file__).parents[1] / "data" / "awkward.ll").read_text())
    assert instrument_module(module) > 0
    normalize(module.text())


def test_a_module_that_hides_the_c_library_is_refused():
    with pytest.raises(InputError, match="own `fopen`"):
        instrument_module(read_module("@fopen = global i32 0\n" + CHOOSE))
