"""`eqsel cc` against the compiler alone, and the recipe for rustc."""

import re
import shlex

import pytest
from commands import EQSEL, ROOT, eqsel, needs, read_files, run, write_files
from projects import SOURCES

from eqsel.batch.jobs import Job
from eqsel.batch.work import run_job
from eqsel.build.likeness import same_apart_from_debug_info, same_assembly
from eqsel.options import Options

pytestmark = needs("clang-22")
CLANG = "clang-22"


@pytest.fixture
def both(tmp_path):
    """Run one command with and without eqsel, in the same folder. Gives the names that differ."""

    def compare(*arguments, flags="", notes="", stdin=""):
        results = []
        for launcher in ([], [*EQSEL, "cc"]):
            folder = write_files(tmp_path / "work", SOURCES)
            write_files(folder, {"my flags.rsp": '-O2 -c "pad.c" -o "from response.o"'})
            done = run(*launcher, *arguments, cwd=folder, env={"EQSEL_FLAGS": flags}, stdin=stdin)
            results.append((done, read_files(folder)))
            folder.rename(tmp_path / ("ours" if launcher else "theirs"))
        (theirs, their_files), (ours, our_files) = results
        assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout), ours.err
        assert re.fullmatch(notes, ours.err.replace(theirs.err, "", 1), re.S), ours.err
        assert set(our_files) == set(their_files)
        return [name for name in our_files if our_files[name] != their_files[name]]

    return compare


def test_an_improved_file_differs_in_its_object_alone(both, tmp_path):
    assert both(CLANG, "-O2", "-g", "-MD", "-MP", "-Wall", "-c", "pad.c") == ["pad.o"]
    printed = set()
    for folder in (tmp_path / "theirs", tmp_path / "ours"):
        run(CLANG, "main.c", "pad.o", cwd=folder, check=0)
        printed.add(run(folder / "a.out", check=0).out)
    assert len(printed) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        "-O2 -Wall -MD -c plain.c",
        "-O2 -Wall -Werror -c plain.c",
        "-O2 -c broken.c",
        "-O2 -c missing.c",
        "-O2 --no-such-flag -c pad.c",
        "-O2 -O0 -c pad.c",
        "-c pad.c",
        "-O2 -flto=thin -c pad.c",
        "-O2 -E pad.c",
        "-O2 -M pad.c",
        "-O2 -MJ entry.json -c plain.c",
        "-O2 -fsyntax-only pad.c",
        "-O2 -S -emit-llvm pad.c",
        "-O2 -c pad.c -o /dev/null",
        "--version",
    ],
)
def test_what_it_does_not_improve_is_exactly_the_compilers(both, arguments):
    assert both(CLANG, *arguments.split()) == []


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("-O2 -fembed-bitcode=marker -c pad.c", "embedded"),
        ("-O2 -c -x c - -o a.o", "only once"),
        ("-O2 -S pad.c -o -", "not a file"),
        ("-O2 -save-temps -c pad.c", "other than compiling"),
    ],
)
def test_what_it_cannot_improve_gets_a_note(both, arguments, why):
    note = f"eqsel: note: not optimized by eqsel: [^\n]*{why}[^\n]*\n"
    assert both(CLANG, *arguments.split(), notes=note, stdin=SOURCES["pad.c"]) == []


@pytest.mark.parametrize(
    ("arguments", "differing"),
    [
        ([CLANG, "@my flags.rsp"], ["from response.o"]),
        ([CLANG, "-O2", "-c", "plain.c", "pad.c", '-DTEXT="a $b\\\\"'], ["pad.o"]),
        ([CLANG, "-O2", "-c", "--", "pad.c"], ["pad.o"]),
        ([CLANG, "-O2", "-S", "pad.c"], ["pad.s"]),
        ([CLANG, "-O2", "-c", "-x", "c++", "pad.c"], ["pad.o"]),
    ],
)
def test_other_ways_to_compile(both, arguments, differing):
    assert both(*arguments) == differing


# `fused` is one instruction only if the back end is told -ffp-contract=fast, which IR cannot say.
VFMADD213SD = bytes.fromhex("c4e2f1a9")
BYSTANDERS = """
_Thread_local int mine;
_Atomic int shared;
int common, table[9] = {1};
static void start(void) __attribute__((constructor));
static void start(void) { mine = common; }
double fused(double a, double b, double c) {
#pragma STDC FP_CONTRACT OFF
  return a * b + c;
}
int ordered(int n) { __c11_atomic_thread_fence(5); return shared += table[n] + mine; }
"""


@pytest.mark.parametrize(
    ("flags", "survives"),
    [
        ("", True),
        ("-g -ffunction-sections -fdata-sections -fcommon", True),
        ("-fPIC -fno-plt -mtls-dialect=gnu2", True),
        ("-fno-pic -mcmodel=large -fno-use-init-array", True),
        ("-femulated-tls -fcf-protection -fstack-protector-all", True),
        ("-mllvm -x86-cmov-converter=false -falign-loops=64 -fno-addrsig", True),
        ("-fbasic-block-address-map -fstack-size-section", True),
        ("-frecord-command-line -g -grecord-command-line", True),
        ("-ffp-contract=fast", True),
        ("-mfma -ffp-contract=fast", True),
        ("-mfma -ffp-contract=fast -g", True),
        ("-mfma -ffast-math", True),
        ("-mfma -ffp-contract=fast-honor-pragmas", True),
        ("-mthread-model single --target=armv7-linux-gnueabihf", False),
        ("-fstack-usage", True),
    ],
)
def test_a_flag_survives_or_the_file_is_left_to_clang(tmp_path, flags, survives):
    write_files(tmp_path, {"a.c": BYSTANDERS + SOURCES["pad.c"]})
    command = [CLANG, "--target=x86_64-linux-gnu", "-O2", *flags.split(), "-c", "a.c"]
    run(*command, cwd=tmp_path, check=0)
    theirs = read_files(tmp_path)
    # Instrumenting changes `pad` on every target, whatever the cost model says.
    mode = "" if survives else "--instrument"
    said = eqsel("cc", *command, cwd=tmp_path, env={"EQSEL_FLAGS": mode}).err
    assert (read_files(tmp_path) != theirs) == survives
    assert ("not optimized by eqsel: a.c: " in said) != survives
    assert b"-###" not in (ours := (tmp_path / "a.o").read_bytes())
    assert (VFMADD213SD in ours) == (VFMADD213SD in theirs["a.o"])


@pytest.mark.parametrize("how", ["-c", "-c -v", "-shared"])
@pytest.mark.parametrize("source", ["/dev/stdin", "indirect.c"])
def test_a_source_on_standard_input_loses_no_function(tmp_path, source, how):
    files = {"lib.c": "int from_stdin(void) { return 1; }", "indirect.c": '#include "/dev/stdin"'}
    write_files(tmp_path, SOURCES | files)
    command = [*EQSEL, "cc", CLANG, "-O2", "-include", "pad.c", "-xc", *how.split(), source]
    done = run("sh", "-c", f"{shlex.join(command)} -o out < lib.c", cwd=tmp_path, check=0)
    is_read_once = (source, how) == ("indirect.c", "-c")
    assert ("not optimized by eqsel" in done.err) != is_read_once
    assert b"from_stdin" in (tmp_path / "out").read_bytes()


def test_debug_info_is_no_part_of_the_comparison(tmp_path):
    write_files(tmp_path, SOURCES)

    def built(*flags):
        return run(CLANG, "-O2", "-g", *flags, "pad.c", "-o-", cwd=tmp_path, check=0).stdout

    for form, same in (("-c", same_apart_from_debug_info), ("-S", same_assembly)):
        assert same(built(form), built(form, "-fdebug-compilation-dir=/elsewhere/"))
        assert not same(built(form), built(form, "-fcf-protection"))


def test_split_debug_info_matches_its_object(both):
    assert both(CLANG, "-O2", "-g", "-gsplit-dwarf", "-c", "pad.c") == ["pad.dwo", "pad.o"]


def test_compiling_and_linking_in_one_command(both, tmp_path):
    assert both(CLANG, "-O2", "main.c", "pad.c", "-o", "program") == ["program"]
    ours, theirs = (run(tmp_path / side / "program", check=0).out for side in ("ours", "theirs"))
    assert ours == theirs


def test_flags_come_from_the_environment(both):
    said = "eqsel: pad.c: nothing changed: [^\n]*\n"
    assert both(CLANG, "-O2", "-c", "pad.c", flags="-v --function '^no one$'", notes=said) == []


def test_a_failing_optimizer_leaves_the_compilers_output(both):
    said = "eqsel: warning: pad.c: passed through [^\n]*CPU time[^\n]*\n"
    assert both(CLANG, "-O2", "-c", "pad.c", flags="--no-cache --timeout .001", notes=said) == []


@pytest.mark.parametrize("flags", ["--what", "'open", "--cpu kyro", "--instrument --profile p"])
def test_bad_flags_fail_the_build_and_leave_no_object(tmp_path, flags):
    write_files(tmp_path, SOURCES)
    done = eqsel(
        "cc", CLANG, "-O2", "-c", "pad.c", cwd=tmp_path, env={"EQSEL_FLAGS": flags}, check=2
    )
    assert done.err.startswith("eqsel: error: ")
    assert not (tmp_path / "pad.o").exists()


def test_another_version_of_clang_is_named(both, tmp_path):
    old = tmp_path / "clang-14"
    old.write_text(
        f'#!/bin/sh\ncase "$*" in *-###) echo clang version 14.0.6 >&2;; esac\nexec {CLANG} "$@"\n'
    )
    old.chmod(0o755)
    assert both(old, "-O2", "-c", "pad.c", notes=".*and this is clang 14\n") == []


def test_a_missing_compiler():
    assert "no-such-cc: cannot run" in eqsel("cc", "no-such-cc", "-c", "a.c", check=2).err


def test_the_profile_cycle(tmp_path):
    write_files(tmp_path, SOURCES)
    printed = set()
    for flags in ("--instrument", "--profile default.eqprof"):
        build = ["cc", CLANG, "-O2", "main.c", "pad.c"]
        assert "pad.c" not in eqsel(*build, cwd=tmp_path, env={"EQSEL_FLAGS": flags}).err
        printed.add(run("./a.out", cwd=tmp_path, check=0).out)
        assert '"function":"pad"' in (tmp_path / "default.eqprof").read_text()
    assert len(printed) == 1


@needs("cmake", "make")
def test_as_a_cmake_launcher(tmp_path):
    project = "cmake_minimum_required(VERSION 3.13)\nproject(p C)\nadd_executable(p main.c pad.c)"
    write_files(tmp_path, {**SOURCES, "CMakeLists.txt": project})
    launcher = f"-DCMAKE_C_COMPILER_LAUNCHER={';'.join(EQSEL)};cc"
    settings = [f"-DCMAKE_C_COMPILER={CLANG}", "-DCMAKE_BUILD_TYPE=Release", launcher]
    run("cmake", *settings, "-B", "build", cwd=tmp_path, check=0)
    built = run("cmake", "--build", "build", cwd=tmp_path, env={"EQSEL_FLAGS": "-v"}, check=0)
    assert "pad.c: changed 1 of" in built.err
    assert run(tmp_path / "build/p", check=0).out


@needs("rustc")
def test_the_manuals_recipe_for_rustc(tmp_path):
    if not re.search(r"LLVM version: 2[0-2]\.", run("rustc", "-vV").out):
        pytest.skip("needs a recent rustc, based on LLVM 22 at most")
    [recipe] = re.findall(r"```sh\n(rustc .*?)```", (ROOT / "docs/builds.md").read_text(), re.S)
    write_files(tmp_path, {"main.rs": (ROOT / "tests/data/pad.rs").read_text()})
    # The standard library would take most of the time.
    script = f'eqsel() {{ {shlex.join(EQSEL)} "$@" --function 4main3pad; }}\n{recipe}'
    assert ": changed " in run("sh", "-ec", script, cwd=tmp_path, check=0).err
    run("rustc", "-O", "main.rs", "-o", "plain", cwd=tmp_path, check=0)
    assert run(tmp_path / "main", check=0).out == run(tmp_path / "plain", check=0).out


@pytest.mark.parametrize(("cpu", "rewritten"), [(None, True), ("canonical", False)])
def test_functions_keep_their_use_list_order_unless_they_really_gain(cpu, rewritten):
    order = "  uselistorder i32 %n, { 1, 0 }\n"
    square = f"define i32 @square(i32 %n) {{\n  %r = mul i32 %n, %n\n  ret i32 %r\n{order}}}\n"
    demo = (ROOT / "examples/demo.ll").read_text()
    source = demo.replace("  ret i32 %even\n", f"  ret i32 %even\n{order}") + square
    # No back end can measure `canonical`, so no gain is known to be real.
    outcome = run_job(Job("a.c", source.encode(), Options(cpu=cpu), "recompile"))
    assert (outcome.status == "changed") == rewritten
    assert any(function.changed for function in outcome.result.functions) == rewritten
    if rewritten:
        assert outcome.output.decode().count("uselistorder") == 1
        assert square in outcome.output.decode()
