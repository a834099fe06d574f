"""Objects from the embedded back end behave as llc's do."""

import platform

import pytest
from commands import eqsel, needs, run, write_files

from eqsel.backend.emit import emit
from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize

pytestmark = needs("clang-22", "llc-22")
STARTUP = """
extern "C" int puts(const char *);
struct Loud { Loud(const char *name) { puts(name); } ~Loud() { puts("gone"); } };
inline Loud shared("once");
__attribute__((constructor(300))) static void later() { puts(NAME " 300"); }
__attribute__((constructor(200))) static void early() { puts(NAME " 200"); }
__attribute__((destructor(200))) static void last() { puts(NAME " ~200"); }
__attribute__((destructor)) static void one() { puts(NAME " ~1"); }
__attribute__((destructor)) static void two() { puts(NAME " ~2"); }
__attribute__((constructor)) static void plain() { puts(NAME " plain"); }
static Loud own(NAME);
"""
DATA = """
extern int outside, callee(int);
_Thread_local int mine;
static char big[1 << 20];
double f(int n) {
  switch (n) { case 0: return 1.5; case 1: return outside; case 2: return callee(n);
               case 3: return big[outside]++; case 4: return mine; }
  return 0;
}
"""


def ir_of(source, *flags):
    return run("clang-22", "-O2", "-S", "-emit-llvm", *flags, "-", "-o-", stdin=source, check=0).out


@needs("ld.lld-22", "g++")
@pytest.mark.parametrize("suffix", [".o", ".s"])
def test_constructors_and_destructors_run_in_llcs_order(tmp_path, suffix):
    for name, rest in (("a", "int main() {}"), ("b", "")):
        write_files(tmp_path, {f"{name}.ll": ir_of(STARTUP + rest, "-xc++", f'-DNAME="{name}"')})
        eqsel("opt", f"{name}.ll", "-o", name + suffix, cwd=tmp_path)
        llc = ["llc-22", "-relocation-model=pic", f"{name}.ll", "-o", f"llc-{name}.s"]
        run(*llc, cwd=tmp_path, check=0)
    printed = []
    for parts in (["a" + suffix, "b" + suffix], ["llc-a.s", "llc-b.s"]):
        run("clang++-22", "-fuse-ld=lld", *parts, cwd=tmp_path, check=0)
        printed.append(run(tmp_path / "a.out", check=0).out)
    assert printed[0] == printed[1]
    assert printed[0].startswith("a 200\nb 200\n") and printed[0].count("once") == 1


@pytest.mark.parametrize(
    "flags",
    [
        "x86_64-linux-gnu -fPIC",
        "x86_64-linux-gnu -fno-pic -mcmodel=large",
        "x86_64-linux-gnu -fPIE -mcmodel=medium",
        "x86_64-linux-gnu -fno-pic -mcmodel=kernel",
        "aarch64-linux-gnu -fPIC -mbranch-protection=standard",
        "aarch64-linux-gnu -fno-pic -mcmodel=large",
        "aarch64-linux-android30 -fPIC",
        "riscv64-linux-gnu -fno-pic -mcmodel=medany",
        "riscv64-linux-gnu -fPIC -march=rv64imac -mabi=lp64",
    ],
)
def test_objects_are_llcs(flags):
    text = normalize(ir_of(DATA, "-xc", *f"--target={flags}".split()))
    relocation = [] if "-fno-pic" in flags else ["-relocation-model=pic"]
    theirs = run("llc-22", "-O2", "-filetype=obj", *relocation, stdin=text, check=0).stdout
    assert emit(text, "obj") == theirs


FOREIGN = "riscv64" if platform.machine() != "riscv64" else "aarch64"


@pytest.mark.parametrize(
    ("source", "flags", "feature"),
    [
        ('void f(void) { __asm__("nop"); }', f"{FOREIGN}-linux-gnu", "inline assembly"),
        ('__asm__("nop");', f"{FOREIGN}-linux-gnu", "inline assembly"),
        (DATA, "aarch64-linux-gnu -mcmodel=tiny", "the tiny code model"),
        (DATA, "aarch64-linux-android21", "thread-local variables"),
        (DATA, "x86_64-unknown-openbsd", "thread-local variables"),
    ],
)
def test_what_it_cannot_compile_as_llc_does_is_refused(source, flags, feature):
    with pytest.raises(InputError, match=f"cannot compile {feature} .* llc"):
        emit(normalize(ir_of(source, "-xc", *f"--target={flags}".split())), "obj")


def test_an_error_in_inline_assembly_gives_no_object():
    with pytest.raises(InputError, match="mnemonic"):
        emit(normalize(ir_of('void f(void) { __asm__("nonsense"); }', "-xc")), "obj")
