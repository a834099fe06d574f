"""A trained project: what its build, `hotspots`, `explain` and `compare` say of its branches."""

import json
import re
import shlex
import shutil

import pytest
from commands import EQSEL, ROOT, eqsel, needs_plugin, read_files, run, write_files
from headless import chromium_tab, needs_chromium

pytestmark = needs_plugin("make")
FILES = {
    "a/part.c": """\
__attribute__((noinline)) static int work(const int *in, int *out, int n) {
  int k = 0;
#pragma nounroll
  for (int i = 0; i < n; i++)
    if (in[i] & 64) out[k++] = in[i];
  return k;
}
int keep(const int *in, int *out, int n) { return work(in, out, n) + 1; }
""",
    "b/part.c": """\
void free(void *);
__attribute__((noinline)) static int work(const int *in, void **out, int n) {
  for (int i = 0; i < n; i++)
    if (in[i] & 32) free(out[i]);
  return n;
}
int drop(const int *in, void **out, int n) { return work(in, out, n) + 1; }
""",
    "idle.c": "int idle(int x) { return x + 1; }\n",
    "main.c": """\
#include <stdlib.h>
int keep(const int *, int *, int), drop(const int *, void **, int), in[20000], out[20000];
void *none[20000];
int main(void) {
  for (int i = 0; i < 20000; i++) in[i] = rand();
  return !keep(in, out, 20000) + !drop(in, none, 20000);
}
""",
    "Makefile": "app: a/part.o b/part.o idle.o main.o\n\tclang-22 $^ -o $@\n",
}


def make(folder, flags):
    compiler = f"CC={shlex.join(EQSEL)} cc clang-22"
    words = "make", "-sBj2", compiler, "CFLAGS=-O2"
    return run(*words, cwd=folder, env={"EQSEL_FLAGS": flags}, check=0)


def compile_with(folder, flags, *words, check=0):
    words = "cc", "clang-22", "-O2", *words
    return eqsel(*words, cwd=folder, env={"EQSEL_FLAGS": flags}, check=check)


def decisions(folder, reports):
    report = json.loads(eqsel("hotspots", "p", "--reports", reports, "--json", "-", cwd=folder).out)
    worst = report["hotspots"][:2]
    return report, {each["line"]: each["decisions"][0] for each in worst}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("project"), FILES)
    make(folder, "--instrument --report reports")
    assert not (folder / "reports").exists()
    run("./app", cwd=folder, env={"EQSEL_PROFILE_FILE": "p"}, check=0)
    done = make(folder, "--profile p --report reports -v")
    run("clang-22", "-O2", "-g", "-S", "-emit-llvm", "a/part.c", "-o", "a.ll", cwd=folder, check=0)
    done.folder = folder
    return done


def test_verbose_names_the_branch_and_notes_nothing_false(built):
    assert re.search(r"^eqsel: a/part\.c:5: in work: branch removed .* save", built.err, re.M)
    assert "1 branch removed" in built.err and "note:" not in built.err


def test_each_file_has_a_report_with_lines(built):
    files = [json.loads(data)["files"][0] for data in read_files(built.folder / "reports").values()]
    names = sorted(file["input"].removeprefix(f"{built.folder}/") for file in files)
    assert names == ["a/part.c", "b/part.c", "idle.c", "main.c"]
    rewrites = [r for file in files for f in file["functions"] for r in f["rewrites"]]
    assert (f"{built.folder}/a/part.c", 5) in [(r["file"], r["line"]) for r in rewrites]


def test_a_cache_hit_writes_the_same_report_and_reporting_changes_no_code(built):
    reported = (built.folder / "a/part.o").read_bytes()
    compile_with(built.folder, "--profile p --report again", "-c", "-o", "a/part.o", "a/part.c")
    again = read_files(built.folder / "again")
    assert again and again.items() <= read_files(built.folder / "reports").items()
    compile_with(built.folder, "--profile p", "-c", "-o", "quiet.o", "a/part.c")
    assert (built.folder / "quiet.o").read_bytes() == reported


def test_an_expression_rewrite_has_its_line_in_a_command_that_links(tmp_path):
    write_files(tmp_path, {"pad.c": (ROOT / "tests/data/pad.c").read_text()})
    for _ in range(2):
        compile_with(tmp_path, "--report r", "-shared", "-fPIC", "pad.c", "-o", "pad.so")
    (report,) = map(json.loads, read_files(tmp_path / "r").values())
    rewrites = [each for f in report["files"][0]["functions"] for each in f["rewrites"]]
    assert rewrites and all(r["file"].endswith("pad.c") and r["line"] for r in rewrites)


def test_a_report_says_when_the_compilers_output_was_kept(tmp_path):
    write_files(tmp_path, {"pad.c": (ROOT / "tests/data/pad.c").read_text()})
    compile_with(tmp_path, "--report r --no-cache --timeout .001", "-c", "pad.c")
    (report,) = map(json.loads, read_files(tmp_path / "r").values())
    assert report["files"][0]["status"] == "passed-through"
    assert report["files"][0]["output"] == str(tmp_path / "pad.o")
    assert "CPU time" in report["files"][0]["problem"]["cause"]


def test_hotspots_say_what_was_done_or_why_not(built):
    """The two functions have the same name in the profile."""
    report, said = decisions(built.folder, "reports")
    assert said[5]["text"] == "branch removed"
    assert said[4]["text"] == "stays a branch: the arm calls `free`" and said[4]["advice"]
    assert report["build"]["cycles_saved"] == said[5]["cycles_saved"] > 0
    assert (report["build"]["files"], report["build"]["conditions_changed"]) == (4, 1)
    manual = (ROOT / "docs/builds/profiles.md").read_text()
    fields = [*report, *report["totals"], *report["build"], *report["hotspots"][0], *said[5]]
    assert [field for field in fields if f"`{field}`" not in manual] == []


def test_a_function_that_is_reported_twice_counts_once(built, tmp_path):
    for name in ("one", "two"):
        shutil.copytree(built.folder / "reports", tmp_path / name)
    assert decisions(built.folder, tmp_path)[0]["build"]["conditions_changed"] == 1


@pytest.mark.parametrize(
    ("flags", "level", "reason"),
    [
        ("", "-O2", "the build had no profile"),
        ("--profile p", "-Dif(c)=if((c)*i%7==3)", "changed since training"),
        ("--profile p --function nothing", "-O2", "left alone"),
        ("--profile p --keep-cfg", "-O2", "the CFG is kept"),
    ],
)
def test_other_reasons(built, tmp_path, flags, level, reason):
    words = level, "-c", "a/part.c", "-o", tmp_path / "a.o"
    compile_with(built.folder, f"{flags} --report {tmp_path}", *words)
    assert reason in decisions(built.folder, tmp_path)[1][5]["text"]


def test_only_a_module_outside_the_training_program_gets_a_note(built, tmp_path):
    write_files(
        tmp_path, {"other.c": "int other(int x) { return x; }\n", "old": "eqsel-profile 1\n"}
    )
    done = compile_with(tmp_path, f"--profile {built.folder}/p", "-c", "other.c")
    assert "was not in the program" in done.err
    assert compile_with(tmp_path, "--profile old", "-c", "other.c").err == ""


@pytest.mark.parametrize("folder", ["idle.c", "idle.c/below", "-", "''"])
def test_a_bad_folder_fails_before_anything_is_written(tmp_path, folder):
    write_files(tmp_path, {"idle.c": FILES["idle.c"]})
    assert "error" in compile_with(tmp_path, f"--report {folder}", "-c", "idle.c", check=2).err
    assert read_files(tmp_path) == {"idle.c": FILES["idle.c"].encode()}


def test_a_branch_that_goes_with_another_is_not_said_to_stay(tmp_path):
    source = """#include <stdlib.h>
__attribute__((noinline)) int both(const int *in, int *out, int *side, int n) {
  int k = 0;
#pragma nounroll
  for (int i = 0; i < n; i++)
    if (in[i] & 64) {
      out[k++] = in[i];
      if (in[i] >= 0)
        *side = i;
    }
  return k;
}
int in[20000], out[20000], side;
int main(void) {
  for (int i = 0; i < 20000; i++) in[i] = rand();
  return !both(in, out, &side, 20000);
}
"""
    write_files(tmp_path, {"a.c": source})
    compile_with(tmp_path, "--instrument", "a.c")
    run("./a.out", cwd=tmp_path, env={"EQSEL_PROFILE_FILE": "p"}, check=0)
    told = compile_with(tmp_path, "--profile p -v", "a.c").err
    assert re.search(r"a\.c:8: in both: .* with the branch at a\.c:6$", told, re.M), told


def test_a_hint_fits_its_site(tmp_path):
    source = """#include <stdlib.h>
int keys[4096], lengths[4096];
__attribute__((noinline)) int find(int at, int key) {
  while (keys[at] != key) at = (at * 5 + 1) & 4095;
  return at;
}
__attribute__((noinline)) void count(int n) {
  for (int i = 0; i < n; i++) __asm__ volatile("");
}
int main(void) {
  for (int i = 0; i < 4096; i++) keys[i] = rand() & 3;
  for (int i = 0; i < 40000; i++) find(rand() & 4095, rand() & 3), count(rand() % 7 + 1);
}
"""
    write_files(tmp_path, {"a.c": source})
    compile_with(tmp_path, "--instrument", "-fno-unroll-loops", "a.c")
    run("./a.out", cwd=tmp_path, env={"EQSEL_PROFILE_FILE": "p"}, check=0)
    compile_with(tmp_path, "--profile p --report r", "-fno-unroll-loops", "a.c")
    report = json.loads(eqsel("hotspots", "p", "--reports", "r", "--json", "-", cwd=tmp_path).out)
    hints = {
        (e["function"], "fixed size" in e["decisions"][0]["advice"]) for e in report["hotspots"]
    }
    assert ("count", True) in hints and ("find", False) in hints and ("find", True) not in hints
    assert report["outlook"]["lost"] > 0.3 and report["outlook"]["reachable"] < 0.01


def test_the_outlook_counts_only_what_can_be_reached(built):
    """Two loops mispredict alike, and one of them calls a function in its arm."""
    outlook = decisions(built.folder, "reports")[0]["outlook"]
    assert 0.1 < outlook["reachable"] < outlook["lost"] / 2 and outlook["lost"] > 0.5
    assert "mispredicts cost about" in eqsel("hotspots", "p", cwd=built.folder).out


def test_explain_names_the_conversions_that_cannot_be_spared(built):
    for evidence in (("--profile", "p"), ("--mispredict-rate", "0.5")):
        told = eqsel("explain", "a.ll", "--function", "work", *evidence, cwd=built.folder).out
        story = next(each for each in told.split("\n\n") if "branch removed" in each)
        assert "at a/part.c:5" in story and re.search(r"before  \(if .*\(goto %", story)
        assert "Input(" not in story
        assert re.findall(r"^ +(?:rules +)?([a-z-]+): \(", story, re.M) == [
            "branch-to-select",
            "store-to-slot",
        ]


@pytest.fixture(scope="module")
def compared(built):
    """`canonical` has no timings, so it keeps every branch."""
    flags = "--cpu", "znver3,canonical", "--json", "c.json", "--html", "c.html"
    return eqsel("compare", "a.ll", "--profile", "p", *flags, cwd=built.folder)


def test_compare_shows_where_cpus_choose_differently(built, compared):
    assert re.search(r"\* +@work +a/part\.c:5 +\S+% +select \(\S+\) +branch\n", compared.out)
    report = json.loads((built.folder / "c.json").read_text())
    work = next(each for each in report["files"][0]["functions"] if each["name"] == "work")
    assert report["totals"]["conditions_differ"] == 1 and work["differs"]
    assert "alloca" in work["cpus"]["znver3"]["ir"]
    assert work["cpus"]["canonical"]["ir"] == work["input_ir"]


@needs_chromium
def test_and_so_does_its_page(built, compared, tmp_path):
    with chromium_tab(tmp_path) as tab:
        tab.open(built.folder / "c.html")
        assert tab.texts("#choices .differs .form") == ["select", "branch"]
        assert not tab.seen("Runtime.exceptionThrown")
