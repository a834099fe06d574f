"""Optimizing at link time."""

import json
import shlex

import pytest
from commands import EQSEL, eqsel, needs, needs_plugin, run, write_files
from projects import SOURCES

pytestmark = needs_plugin("ld.lld-22", "llvm-ar-22")
KINDS = ["-flto=thin", "-flto"]
FILES = SOURCES | {
    # ThinLTO imports `pad` into main.c, and so renames `inner`. LTO removes the call to `anchor`.
    "pad.c": "static __attribute__((noinline)) "
    + SOURCES["pad.c"].replace("pad", "inner")
    + "void anchor(void);\nint never;\n"
    + "unsigned pad(unsigned n) { if (never) anchor(); return inner(n); }\n",
    "native.c": "int puts(const char *);\nvoid anchor(void) {}\n"
    '__attribute__((constructor)) static void greet(void) { puts("native"); }\n',
    "never.c": "int puts(const char *);\n"
    '__attribute__((constructor)) static void greet(void) { puts("never linked"); }\n',
}


@pytest.fixture
def cc(tmp_path):
    write_files(tmp_path, FILES)

    def call(*arguments, flags="", check=0):
        command = ["cc", "clang-22", "-O2", *arguments]
        return eqsel(*command, cwd=tmp_path, env={"EQSEL_FLAGS": flags}, check=check).err

    return call


@pytest.mark.parametrize(("kind", "archive"), [("-flto=thin", "rc"), ("-flto", "rcT")])
def test_the_profile_cycle_with_an_archive(cc, tmp_path, kind, archive):
    run("clang-22", "-c", "native.c", "never.c", cwd=tmp_path, check=0)
    link = [kind, "-fuse-ld=lld", "main.o", "-L.", "-lp[1]", "-Wl,--thinlto-cache-dir=cache"]
    printed = []
    for flags in ("--instrument", "--profile default.eqprof --report reports"):
        assert not cc(kind, "-c", "main.c", "pad.c", flags=flags.partition(" --report")[0])
        members = ["pad.o", "native.o", "never.o"]
        run("llvm-ar-22", archive, "libp[1].a", *members, cwd=tmp_path, check=0)
        assert not cc(*link, flags=flags)
        is_instrumented = b"EQSEL_PROFILE_FILE" in (tmp_path / "a.out").read_bytes()
        assert is_instrumented == (flags == "--instrument")
        printed.append(run("./a.out", cwd=tmp_path, check=0).out)
    run("clang-22", "-O2", *link, "-o", "plain", cwd=tmp_path, check=0)
    assert printed == [run("./plain", cwd=tmp_path, check=0).out] * 2
    assert printed[0].startswith("native\n")
    assert 'pad.c",2,' in (tmp_path / "default.eqprof").read_text()
    reports = [json.loads(path.read_text()) for path in (tmp_path / "reports").iterdir()]
    functions = [each for report in reports for each in report["files"][0]["functions"]]
    [inner] = [each for each in functions if each["name"].startswith("inner")]
    assert inner["changed"]
    assert inner["fingerprint"] in (tmp_path / "default.eqprof").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_library_in_one_command(cc, tmp_path, kind):
    link = [kind, "-g", "-fuse-ld=lld", "-fPIC", "-shared", "pad.c", "native.c"]
    assert ": changed 1 of" in cc(*link, "-o", "libp.so", flags="-v")
    run("clang-22", *link, "-O2", "-o", "libq.so", cwd=tmp_path, check=0)
    printed = set()
    for library in ("./libp.so", "./libq.so"):
        run("clang-22", "main.c", library, cwd=tmp_path, check=0)
        printed.add(run("./a.out", cwd=tmp_path, check=0).out)
    assert len(printed) == 1


def test_archive_members_keep_their_order(cc, tmp_path):
    member = """int printf(const char *, ...), {0}(void);
    __attribute__((constructor)) static void start(void) {{ printf("{1} "); }}
    __attribute__((weak)) int limit(void) {{ return '{1}'; }}
    int {1}(void) {{ return {0}(); }}"""
    user = 'int printf(const char *, ...), b(void); int main(void) { printf("%c", b()); }'
    sources = {"a.c": member.format("limit", "a"), "b.c": member.format("a", "b"), "user.c": user}
    write_files(tmp_path, sources | {"pad.c": SOURCES["pad.c"]})
    run("clang-22", "-O2", "-c", "a.c", "b.c", cwd=tmp_path, check=0)
    run("llvm-ar-22", "rc", "lib.a", "a.o", "b.o", cwd=tmp_path, check=0)
    link = "-flto", "-fuse-ld=lld", "-Wl,-u,pad", "user.c", "pad.c", "lib.a"
    assert "a.out: changed 1 of" in cc(*link, flags="-v")
    run("clang-22", "-O2", *link, "-o", "plain", cwd=tmp_path, check=0)
    assert run(tmp_path / "a.out", check=0).out == run(tmp_path / "plain", check=0).out


@pytest.mark.parametrize(
    "flags",
    [
        "-flto=thin -g -gsplit-dwarf",
        "-flto -ffat-lto-objects",
        "-flto -static -Wl,--gc-sections",
        "-flto=thin -femulated-tls",
        "-flto=thin -r",
        "-flto=thin --target=aarch64-linux-gnu -fPIC -shared -nostdlib",
    ],
)
def test_any_link_by_lld_is_entered(cc, tmp_path, flags):
    write_files(tmp_path, {"a.c": "int main(int n, char **v) { return n > 1 ? *v[1] : 0; }"})
    assert not cc(*flags.split(), "-fuse-ld=lld", "a.c", flags="--instrument --strict")
    assert b'"main"' in (tmp_path / "a.out").read_bytes()


def test_bitcode_that_comes_only_from_an_archive(cc, tmp_path):
    cc("-flto=thin", "-c", "pad.c", "native.c")
    run("llvm-ar-22", "rc", "libp.a", "pad.o", "native.o", cwd=tmp_path, check=0)
    assert "libp.a(pad.o" in cc("-fuse-ld=lld", "main.c", "-L.", "-lp", flags="-v")
    said = cc("-fuse-ld=bfd", "main.c", "-L.", "-lp", flags="--strict", check=1)
    assert "pass -fuse-ld=lld" in said


def test_another_linker_gets_a_note_only_for_lto(cc):
    link = "-fuse-ld=bfd", "main.c", "pad.c", "native.c"
    assert not cc(*link)
    assert "note: not optimized by eqsel" in cc("-flto=thin", *link, check=None)


def test_printed_flags_outwit_llds_cache(tmp_path):
    write_files(tmp_path, FILES)
    run("clang-22", "-O2", "-flto=thin", "-c", "main.c", "pad.c", "native.c", cwd=tmp_path, check=0)
    for mode in (["--instrument"], []):
        flags = shlex.split(eqsel("flags", "clang-22", "--link", *mode).out)
        link = "clang-22", *flags, "-Wl,--thinlto-cache-dir=cache", "main.o", "pad.o", "native.o"
        run(*link, cwd=tmp_path, check=0)
        assert (b"EQSEL_PROFILE_FILE" in (tmp_path / "a.out").read_bytes()) == bool(mode)
    assert list((tmp_path / "cache").glob("llvmcache-*"))


@pytest.mark.parametrize("kind", KINDS)
def test_options_for_llvm_reach_the_code(cc, tmp_path, kind):
    link = [kind, "-fuse-ld=lld", "-fPIC", "-shared", "-Wl,-mllvm,-align-all-functions=12"]
    assert ": changed 1 of" in cc(*link, "pad.c", "native.c", flags="-v")
    symbols = run("llvm-nm-22", "a.out", cwd=tmp_path, check=0).out
    assert "000 T pad\n" in symbols
    assert "000 T anchor\n" in symbols


@needs("llvm-profdata-22")
def test_together_with_clangs_own_profile(cc, tmp_path):
    write_files(tmp_path, {"pgo.txt": ":ir\nmain\n1\n1\n1\n"})
    run("llvm-profdata-22", "merge", "pgo.txt", "-o", "pgo.profdata", cwd=tmp_path, check=0)
    link = ["-flto=thin", "-fuse-ld=lld", "-fprofile-use=pgo.profdata", "-fPIC", "-shared"]
    assert ": changed 1 of" in cc(*link, "pad.c", "native.c", flags="-v")


def test_a_failing_link_fails(cc, tmp_path):
    assert "undefined symbol: pad" in cc("-flto=thin", "-fuse-ld=lld", "main.c", check=1)
    assert not (tmp_path / "a.out").exists()


@needs("cmake", "make")
def test_cmakes_interprocedural_optimization(tmp_path):
    project = """cmake_minimum_required(VERSION 3.21)
project(p C)
add_library(pad STATIC pad.c native.c)
add_executable(p main.c)
target_link_libraries(p pad)
"""
    write_files(tmp_path, FILES | {"CMakeLists.txt": project})
    settings = {
        "C_COMPILER": "clang-22",
        "BUILD_TYPE": "Release",
        "INTERPROCEDURAL_OPTIMIZATION": "ON",
        "EXE_LINKER_FLAGS": "-fuse-ld=lld",
        "C_COMPILER_LAUNCHER": ";".join([*EQSEL, "cc"]),
        "C_LINKER_LAUNCHER": ";".join([*EQSEL, "cc"]),
    }
    defines = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    run("cmake", *defines, "-B", "build", cwd=tmp_path, check=0)
    built = run("cmake", "--build", "build", cwd=tmp_path, env={"EQSEL_FLAGS": "-v"}, check=0)
    assert "libpad.a(pad.c.o at " in built.err
    assert ": changed 1 of" in built.err
    assert run(tmp_path / "build/p", check=0).out
