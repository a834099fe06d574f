"""The plugin touches only what eqsel changes, and whatever fails, the compiler goes on."""

import json
import os
import re
import resource
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest
from commands import TRIPLE, eqsel, needs, needs_plugin, run, wait_until, write_files
from hot_loops import RANDOM, loop
from profiles import Counts, places_of, profile_text
from projects import SOURCES

from eqsel.ir.text.reader import read_module

pytestmark = needs_plugin("ld.lld-22")
PAD = SOURCES["pad.c"]
# What IR does not record, or a round trip through text would disturb.
C = """
_Thread_local int mine;
_Atomic int shared;
int common, table[9] = {1};
extern int other_name __attribute__((alias("table")));
__attribute__((constructor)) static void start(void) { mine = common; }
double fused(double a, double b, double c) { return a * b + c; }
int ordered(int n) { __c11_atomic_thread_fence(5); return shared += table[n] + mine + other_name; }
static inline void fence(void) { __asm__ volatile("" ::: "memory"); }
int twice(int *p) { fence(); int n = *p; fence(); return n + *p; }
const char *name_of(int n) { switch (n) { case 0: return "a"; case 1: return "b";
  case 2: return "c"; case 3: return "d"; } return 0; }
int interpret(const char *code) {
  static void *const steps[] = {&&add, &&end};
  int value = 0;
  add: value++; goto *steps[*code++];
  end: return value;
}
void _start(void) { for (;;) ordered(common); }
"""
CXX = """
struct Big { long parts[9]; };
struct Shape { virtual ~Shape(); virtual Big area(Big) const; int sides; };
template <class T> struct Guard { T *p; ~Guard() { ++p->sides; } };
inline int counted() { static int n = Shape().sides; return n++; }
Big measure(Shape *s, Big b) {
  Guard<Shape> guard{s};
  try { return s->area(b); } catch (int n) { b.parts[n & 7] = counted(); }
  return b;
}
"""
X86, SHARED = "--target=x86_64-linux-gnu", "-fuse-ld=lld -nostdlib -fPIC -shared"
STATIC = "-fuse-ld=lld -nostdlib -static -fno-pic"
CORE = [
    *(f"a.{suffix} -c {X86} {debug}" for suffix in ("c", "cpp") for debug in ("", "-g")),
    f"a.c -S {X86} -fPIC",
]
TABLE = [
    *CORE,
    f"a.c -c {X86} -O3 -g -gsplit-dwarf -ffunction-sections -fdata-sections -fcommon",
    f"a.c -c {X86} -Os -fPIC -fno-plt -mtls-dialect=gnu2",
    f"a.c -c {X86} -O1 -fno-pic -mcmodel=large -fno-use-init-array",
    f"a.c -c {X86} -femulated-tls -fcf-protection -fstack-protector-all",
    f"a.c -c {X86} -mllvm -x86-cmov-converter=false -falign-loops=64 -fno-addrsig",
    f"a.c -c {X86} -mfma -ffp-contract=fast -fbasic-block-address-map",
    f"a.cpp -c {X86} -fsanitize=thread,undefined -fprofile-generate",
    "a.c -c --target=armv7-linux-gnueabihf -mthread-model single",
    "a.cpp -c --target=aarch64-linux-gnu -mbranch-protection=standard -g",
    "a.cpp -c --target=arm64-apple-macos14 -g",
    "a.cpp -c --target=x86_64-windows-msvc -mno-incremental-linker-compatible",
    *(
        f"{rest} {kind}"
        for kind in ("-flto", "-flto=thin")
        for rest in (
            f"a.c a.cpp {X86} {SHARED}",
            f"a.c a.cpp {X86} {SHARED} -g",
            f"a.c a.cpp --target=aarch64-linux-gnu {SHARED}",
            f"a.c --target=i686-linux-gnu {STATIC}",
            f"a.c --target=riscv32-unknown-elf -march=rv32ia -mabi=ilp32 {STATIC}",
            f"a.c --target=riscv32-unknown-elf -march=rv32imafdc -mabi=ilp32d {STATIC}",
        )
    ),
]
OLDER = needs("clang-19", "llvm-19-dev")


def flags_of(*words, clang="clang-22", **keywords):
    return shlex.split(eqsel("flags", clang, *words, **keywords).out)


@pytest.fixture(scope="module")
def idle_flags():
    """Every function goes to eqsel, which changes none."""
    made = {}

    def flags(clang, links):
        if (clang, links) not in made:
            words = "-v", "--strict", "--rewrite-limit=0", "--function=^$"
            made[clang, links] = flags_of(*words, *["--link"] * links, clang=clang)
        return made[clang, links]

    return flags


@pytest.mark.parametrize(
    ("clang", "line"),
    [
        *(("clang-22", line) for line in TABLE),
        *(pytest.param("clang-19", line, marks=OLDER) for line in CORE),
    ],
)
def test_output_with_no_change_is_clangs_byte_for_byte(tmp_path, idle_flags, clang, line):
    write_files(tmp_path, {"a.c": C, "a.cpp": CXX})
    command = clang, "-O2", *line.split(), "-o", "out"
    run(*command, cwd=tmp_path, check=0)
    theirs = (tmp_path / "out").read_bytes()
    flags = idle_flags(clang, False) + (idle_flags(clang, True) if "-flto" in line else [])
    assert "nothing changed" in run(*command, *flags, cwd=tmp_path, check=0).err
    assert (tmp_path / "out").read_bytes() == theirs


@pytest.mark.parametrize("clang", ["clang-22", pytest.param("clang-19", marks=OLDER)])
@pytest.mark.parametrize("name", ["a.c", "a.cpp"])
def test_the_other_functions_of_an_improved_file_keep_their_code(tmp_path, clang, name):
    write_files(tmp_path, {name: (C if name == "a.c" else CXX) + PAD})
    command = clang, X86, "-O2", "-S", "-o-", name
    theirs = run(*command, cwd=tmp_path, check=0).out
    ours = eqsel("cc", *command, cwd=tmp_path, env={"EQSEL_FLAGS": "--function pad"}).out
    pad = re.compile(r"^\w*pad\w*:.*?\.Lfunc_end", re.M | re.S)
    assert ours != theirs and pad.sub("", ours) == pad.sub("", theirs)


@needs("opt-22", "llvm-dwarfdump-22")
@pytest.mark.parametrize("name", ["a.c", "a.cpp"])
def test_new_bodies_use_the_modules_own_types_labels_and_debug_info(tmp_path, name):
    """Instrumenting replaces every body."""
    write_files(tmp_path, {"a.c": C, "a.cpp": CXX})
    command, flags = ("clang-22", X86, "-O2", "-g", name), flags_of("--instrument", "--strict")
    theirs, ours = (
        run(*command, *more, "-S", "-emit-llvm", "-o-", cwd=tmp_path, check=0).out
        for more in ([], flags)
    )
    run("opt-22", "-passes=verify", "-disable-output", stdin=ours, check=0)
    assert "@__eqsel.counters" in ours
    for pattern in (r"^%.* = type .*", r"blockaddress\(@\w+", r"= (?:distinct )?!DI\w+", "#dbg_"):
        assert sorted(re.findall(pattern, ours, re.M)) == sorted(re.findall(pattern, theirs, re.M))
    run(*command, *flags, "-c", cwd=tmp_path, check=0)
    run("llvm-dwarfdump-22", "--verify", "a.o", cwd=tmp_path, check=0)


def test_a_function_of_the_file_is_not_taken_for_the_c_librarys(tmp_path, spy):
    source = """
    __attribute__((weak)) double fabs(double x) { return x; }
    const char blob[300000] = {1};
    double use(double x, int i) { return fabs(x) + blob[i]; }"""
    write_files(tmp_path, {"a.c": source})
    compile = "clang-22", "-O2", "-fno-builtin", "-c", "a.c"
    module = read_module(run(*compile, "-S", "-emit-llvm", "-o-", cwd=tmp_path, check=0).out)
    cold = profile_text(module, {})
    module.functions.reverse()
    (tmp_path / "p").write_text(cold + profile_text(module, {}, entries=1000))
    sent = spy(compile, "--profile", "p")
    assert len(sent) < 5000, "neither a cold function nor a long constant is sent"
    [group] = re.findall(r"^declare .*@fabs\(.* (#\d+)", sent, re.M)
    assert re.search(rf"^attributes {group} = .* nobuiltin ", sent, re.M)


def test_a_hot_rewrite_that_opt_keeps_is_kept_in_a_build(tmp_path):
    """It makes the loop longer, and its chain shorter."""
    body = """%c = icmp ult i64 %word, %n
      %more = mul i64 %carried, %word
      %next = select i1 %c, i64 %more, i64 %carried, !unpredictable !{}"""
    write_files(tmp_path, {"a.ll": TRIPLE + loop(body)})
    compile = "clang-22", "-O2", "-w", "-march=skylake", "-fno-unroll-loops", "-fno-vectorize"
    passes = "instcombine,reassociate,simplifycfg,jump-threading,loop-simplifycfg,gvn,loop-rotate"
    compile += "-mllvm", f"-opt-disable={passes}", "a.ll"  # so that the loop stays as written
    run(*compile, "-S", "-emit-llvm", "-o", "b.ll", cwd=tmp_path, check=0)
    module = read_module((tmp_path / "b.ll").read_text())
    counts = dict(zip(places_of(module), (RANDOM, Counts(10000, 1, 1)), strict=True))
    (tmp_path / "p").write_text(profile_text(module, counts))
    flags = "--profile p --cpu skylake --keep-cfg --report"
    eqsel("opt", "b.ll", *flags.split(), "opt.json", "--dry-run", cwd=tmp_path)
    eqsel("cc", *compile, "-c", cwd=tmp_path, env={"EQSEL_FLAGS": f"{flags} reports"})
    alone, built = (
        json.loads(path.read_text())["files"][0]["functions"][0]
        for path in (tmp_path / "opt.json", *(tmp_path / "reports").iterdir())
    )
    assert built["changed"] and built["machine_after"] > built["machine_before"]
    assert [each["after"] for each in built["rewrites"]] == [r["after"] for r in alone["rewrites"]]


def plugin_folder(flags):
    return Path(next(flag for flag in flags if "-fpass-plugin=" in flag).partition("=")[2]).parent


@pytest.fixture
def with_worker(tmp_path):
    """Gives flags whose worker is this shell script. `$@` is the real one."""

    def flags(script, *words):
        env = {"EQSEL_CACHE_DIR": tmp_path / "cache"}
        printed = flags_of(*words, cwd=tmp_path, env=env)
        settings = plugin_folder(printed) / "plugin-settings"
        prefix = "".join(f"worker={word}\0" for word in ("/bin/sh", "-c", script, "sh"))
        settings.write_bytes(prefix.encode() + settings.read_bytes())
        return printed

    return flags


@pytest.fixture
def spy(tmp_path, with_worker):
    """Gives what the plugin sends to Python, or None if it starts none."""

    def sent(command, *words):
        script = r"printf '\0'; read size; head -c $size > sent"
        run(*command, *with_worker(script, *words), cwd=tmp_path, check=0)
        return (tmp_path / "sent").read_text() if (tmp_path / "sent").exists() else None

    return sent


def test_a_file_with_nothing_hot_starts_no_python(tmp_path, spy):
    write_files(tmp_path, SOURCES | {"idle.c": PAD.replace("pad", "idle")})
    build = "cc", "clang-22", "-O2", "main.c", "pad.c", "idle.c"
    eqsel(*build, cwd=tmp_path, env={"EQSEL_FLAGS": "--instrument"})
    run("./a.out", cwd=tmp_path, check=0)
    assert spy(("clang-22", "-O2", "-c", "idle.c"), "--profile", "default.eqprof") is None
    assert "@pad" in spy(("clang-22", "-O2", "-c", "pad.c"), "--profile", "default.eqprof")


def test_a_cold_barrier_goes_along_with_its_hot_caller(tmp_path, spy):
    source = """__attribute__((noinline)) int hide(int x) { __asm__("" : "+r"(x)); return x; }
    int use(int x) { return hide(x) + 1; }"""
    write_files(tmp_path, {"a.c": source})
    compile = "clang-22", "-O2", "-c", "a.c"
    module = read_module(run(*compile, "-S", "-emit-llvm", "-o-", cwd=tmp_path, check=0).out)
    cold = profile_text(module, {})
    module.functions.reverse()
    (tmp_path / "p").write_text(cold + profile_text(module, {}, entries=1000))
    assert " asm " in spy(compile, "--profile", "p")


@pytest.mark.parametrize("name", ["conftest.c", "CMakeFiles/CMakeScratch/TryCompile-1/src.c"])
def test_a_configure_probe_starts_no_python(tmp_path, spy, name):
    write_files(tmp_path, {name: PAD})
    assert spy(("clang-22", "-O2", "-c", name), "--instrument") is None


def test_a_cached_answer_starts_no_python_unless_it_is_damaged(tmp_path, with_worker):
    flags = with_worker('echo >> started; exec "$@"')

    def compiled():
        command = "clang-22", "-O2", "-S", "-o-", "-xc", "-", *flags
        done = run(*command, stdin=PAD, cwd=tmp_path, env={"EQSEL_NO_SERVER": 1}, check=0)
        return done.out, len((tmp_path / "started").read_text())

    improved, _ = compiled()
    assert "cmov" not in improved and compiled() == (improved, 1)
    [entry] = (tmp_path / "cache/answers").glob("*/*")
    entry.write_bytes(entry.read_bytes().replace(b", 7", b", 6"))
    assert compiled() == (improved, 2)


@pytest.mark.parametrize(("eqsel_flags", "starts"), [((), 1), (("--instrument",), 2)])
def test_checkouts_share_answers_but_no_paths(tmp_path, with_worker, eqsel_flags, starts):
    flags = with_worker(f'echo >> {tmp_path}/started; exec "$@"', *eqsel_flags)
    listings = []
    for checkout in (tmp_path / "one-checkout", tmp_path / "two-checkout"):
        write_files(checkout, {"pad.c": PAD})
        command = "clang-22", "-O2", "-g", "-S", "-emit-llvm", "-o-", checkout / "pad.c", *flags
        listings.append(run(*command, cwd=checkout, env={"EQSEL_NO_SERVER": 1}, check=0).out)
    assert len((tmp_path / "started").read_text()) == starts
    assert "one-checkout" in listings[0] and "one-checkout" not in listings[1]
    assert eqsel_flags or listings[0].replace("one-checkout", "two-checkout") == listings[1]
    assert eqsel_flags or "select" not in listings[1]


def answering(text):
    message = f"\\0\\0\\0%s\\0{text}"
    return f"""printf '\\0'; read size; head -c $size > /dev/null
    printf '{message}' 0 > answer; wc -c < answer; cat answer"""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo Traceback; echo No module named eqsel", "did not start: No module named eqsel"),
        (r"printf '\0'; kill -9 $$", "its worker died"),
        (answering("define"), "cannot read the answer"),
        (answering("define i32 @pad() { %%a = add i32 %%a, 1 ret i32 %%a }"), "answer is invalid"),
        (answering(""), "lacks a global"),
    ],
    ids=["no start", "killed", "garbled", "invalid", "empty"],
)
def test_whatever_fails_the_compiler_goes_on_with_one_warning(tmp_path, with_worker, script, cause):
    command = "clang-22", "-O2", "-Werror", "-g", "-c", "-o-", "-xc", "-"
    done = run(*command, *with_worker(script), stdin=PAD, cwd=tmp_path, check=0)
    assert re.fullmatch(f"eqsel: warning: not optimized by eqsel: -: .*{cause}.*\n", done.err)
    assert done.stdout == run(*command, stdin=PAD, cwd=tmp_path, check=0).stdout


def test_it_needs_no_temporary_folder(tmp_path):
    command = "clang-22", "-O2", "-S", "-o-", "-xc", "-", *flags_of("-v", "--no-cache")
    env = {"TMPDIR": tmp_path / "gone", "EQSEL_NO_SERVER": 1}
    assert "changed 1 of 1" in run(*command, stdin=PAD, env=env, check=0).err


def workers_of(flags):
    folder = str(plugin_folder(flags))
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if folder in (each.info["cmdline"] or ())]


def test_a_worker_serves_only_compilers_with_its_own_limits_and_umask(tmp_path, with_worker):
    flags = with_worker('echo >> started; exec "$@"', "-v", "--instrument")

    def is_waiting():
        addresses = [each.info["cmdline"][-2] for each in workers_of(flags)]
        return all(address in Path("/proc/net/unix").read_text() for address in addresses)

    def started(number, **keywords):
        command = "clang-22", "-O2", "-S", "-o-", "-xc", "-", *flags
        run(*command, stdin=f"int f{number}(void) {{ return 0; }}", cwd=tmp_path, **keywords)
        wait_until(is_waiting)
        return len((tmp_path / "started").read_text())

    assert [started(number, umask=0o022) for number in range(2)] == [1, 1]
    limit = resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)
    assert started(2, umask=0o022, preexec_fn=lambda: resource.setrlimit(*limit)) == 2
    before = {*(tmp_path / "cache/modules").glob("*/*")}
    assert started(3, umask=0o077) == 3
    [entry] = {*(tmp_path / "cache/modules").glob("*/*")} - before
    assert not entry.stat().st_mode & 0o077


def test_the_work_ends_with_the_compiler(tmp_path):
    source = "".join(PAD.replace("pad", f"pad{n}").replace("7", str(n)) for n in range(2000))
    write_files(tmp_path, {"a.c": source})
    flags = flags_of("--effort=high", env={"EQSEL_CACHE_DIR": tmp_path / "cache"})
    with subprocess.Popen(["clang-22", "-O2", "-c", "a.c", *flags], cwd=tmp_path) as compiler:
        wait_until(lambda: len(workers_of(flags)) > 1)
        compiler.kill()
    wait_until(lambda: not workers_of(flags), seconds=10)
    assert not os.path.exists(tmp_path / "a.o")
