"""Real builds. Nothing here depends on how long a run takes."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from commands import EQSEL, eqsel, needs, needs_plugin, run, wait_until, write_files

from eqsel.build.tuning.products import is_instrumented
from eqsel.build.tuning.project import Project, Recipe
from eqsel.profile.choices import Choices
from eqsel.profile.reader import parse_profile, read_profile

pytestmark = needs_plugin("make")

CC = f"{shlex.join(EQSEL)} cc clang-22"
BUILD = f"{CC} -O2 app.c -o app"
SOURCE = """\
#include <stdio.h>
unsigned kept[1 << 16];
int main(void) {
  unsigned x = 1, count = 0;
  for (int i = 0; i < 1 << 16; i++) {
    x ^= x << 13, x ^= x >> 17, x ^= x << 5;
    if (x & 64) kept[count++] = x;
  }
  printf("%u\\n", count);
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "my project", {"app.c": SOURCE}))
    run("clang-22", "-O2", "app.c", "-o", "../plain", check=0)


def tune(*more, build=BUILD, command="./app", check=2, **keywords):
    flags = ["--build", build, "--run", command, "-o", "app.eqprof", "--time-limit", 0]
    return eqsel("tune", *flags, *more, check=check, **keywords)


def content(path):
    return Path(path).read_bytes()


def test_stored_choices_give_the_same_binary_later(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    log = "cksum < app >> ../ran; ./app"
    project = Project(Recipe(BUILD, log, "./app"), scratch, print)
    plain = project.prepare()
    assert [content(copy.file) for copy in plain.files.values()] == [content("../plain")]
    trial, [forms] = project.build_trial(1000)
    site = forms.sites[0]
    assert (site.is_changed, site.trial, forms.flips[:2]) == (
        True,
        "app.c:7 as a branch",
        [[], [0]],
    )
    assert "EQSEL_FORM_" in forms.variable and trial.files != plain.files
    model = project.build("model", Choices())
    flipped = project.build("flipped", Choices({site.name: False}))
    assert flipped.files != model.files != plain.files

    Path("../ran").unlink()
    for is_new_first in (False, True):
        project.pair(plain, model)(is_new_first)
    old, new, new_again, old_again = Path("../ran").read_text().splitlines()
    assert old == old_again == run("cksum", stdin=content("../plain")).out.strip()
    assert new == new_again != old

    for build in (model, flipped, plain):
        Path("app.eqprof").write_bytes(project.profile(build.choices))
        run("sh", "-c", BUILD, env={"EQSEL_FLAGS": "--profile app.eqprof"}, check=0)
        assert [content("app")] == [content(copy.file) for copy in build.files.values()]

    # Of two choices for a site, the later one counts.
    data = Choices({site.name: True}).added_to(project.profile(flipped.choices))
    measured = parse_profile(data).functions["main"][site.name.fingerprint]
    assert measured.forced == {site.name.instruction: True}


AWKWARD = """\
#include <stdio.h>
#include <stdarg.h>
struct Big { long parts[5]; };
struct Pair { float low, high; long count; };
unsigned kept[1 << 16];
#define FILTER(count) for (unsigned i = 0, x = 1; i < 1 << 16; i++) { \\
  x ^= x << 13, x ^= x >> 17, x ^= x << 5; if (x & 64) kept[count++] = x; }
#define APART __attribute__((noinline))
APART Big by_value(Big big) { long n = 0; FILTER(n); big.parts[1] += n; return big; }
APART inline Pair in_registers(char step) { long n = 0; FILTER(n); return {1, 2, n * step}; }
APART static void throws(long limit) { long n = 0; FILTER(n); if (n > limit) throw n; }
APART long variadic(int first, ...) {
  va_list rest; va_start(rest, first); long n = va_arg(rest, int); FILTER(n); return n;
}
int main(int count, char **) {
  printf("%ld %ld", by_value({{1, count}}).parts[1], in_registers(-count).count);
  printf(" %u", kept[count]);
  try { throws(count); } catch (long n) { printf(" %ld %ld\\n", n, variadic(count, 2)); }
}
"""


@needs("ld.lld-22", "llvm-objdump-22")
def test_each_form_of_a_trial_build_is_the_same_program(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    write_files(Path(), {"app.cpp": AWKWARD})
    build = f"{CC} --driver-mode=g++ -O2 -g -fno-unroll-loops -flto -fuse-ld=lld app.cpp -o app"
    project = Project(Recipe(build, "./app", "./app", flags="--strict"), scratch, print)
    project.prepare()
    expected = run("./app", cwd=scratch.parent / "my project", check=0).out
    _, functions = project.build_trial(1000)
    assert [forms.flips for forms in functions] == [[[], [0]]] * 3
    for pick in ("", "a", "b", "+", "-"):
        assert run("./app", env={f.variable: pick for f in functions}, check=0).out == expected
    code = run("llvm-objdump-22", "-d", "app", check=0).out
    assert len(re.findall(r"^\w+ <__eqsel\.form\.", code, re.M)) >= 6


def test_a_whole_run_takes_four_builds_and_names_what_has_no_probes():
    write_files(
        Path(), {"helper.c": "int helper(int n) { return n + 1; }", "data.c": "int data = 1;"}
    )
    build = f"echo >> ../built; clang-22 -O2 -c helper.c data.c; {BUILD} helper.o data.o"
    command = "for i in 1 2 3 4 5 6 7 8; do ./app; done"
    done = tune("--time-limit", 1000, build=build, command=command, check=0)
    assert "timing 1 choice both ways" in done.err and "eqsel can win back about" in done.err
    assert len(content("../built")) in (4, 5), "one more only if the last timing finds no gain"
    for said in (done.err, eqsel("hotspots", "app.eqprof").err):
        assert re.search(r"not instrumented.*: helper\.o$", said, re.M)
    assert b"EQSEL_FORM_" not in content("app")


def test_it_stops_where_there_is_nothing_to_gain_unless_told_to_go_on():
    Path("app.c").write_text("int main(void) { for (volatile int i = 0; i < 1 << 20; i++); }")
    done = tune(check=0)
    assert "can win back under 1%" in done.err and "none was tried" in done.out
    assert "building with the profile" not in done.err and not is_instrumented("app")
    assert "building with the profile" in tune("--anyway", check=0).err


def test_runs_never_overlap_and_training_has_its_own_input():
    alone = "mkdir ../lock && ./app && echo >> ../timed && rmdir ../lock"
    done = tune("--train", "./app; echo >> ../trained", command=alone, check=0)
    assert "95% interval" in done.out
    assert content("../trained") == b"\n"
    assert len(content("../timed")) >= 17
    assert read_profile("app.eqprof").total_branches
    assert not is_instrumented("app")


def test_together_each_run_sees_its_own_shared_library(tmp_path):
    write_files(Path(), {"main.c": "int work(void);\nint main(void) { work(); }\n"})
    build = (
        f"mkdir -p lib && {CC} -O2 -Dmain=work -w -shared -fPIC app.c -o lib/libw.so.1"
        " && ln -sf libw.so.1 lib/libw.so && clang-22 main.c -Llib -lw -o app"
    )
    ran = tmp_path / "ran"
    command = f"LD_LIBRARY_PATH=lib ./app && cksum < lib/libw.so >> {ran}"
    tune(
        "--together", "--train", "LD_LIBRARY_PATH=lib ./app", build=build, command=command, check=0
    )
    first, *timed = ran.read_text().splitlines()
    assert len(set(timed)) == 2
    assert timed.count(first) * 2 == len(timed)


def test_together_refuses_a_path_that_would_time_one_build_twice():
    done = tune("--together", command=shlex.quote(str(Path("app").absolute())))
    assert "relative paths" in done.err
    assert content("app") == content("../plain")


def test_a_program_installed_out_of_sight_is_named_and_can_be_watched():
    Path("../bin").mkdir()
    flags = {"build": f"{BUILD} && cp app ../bin", "command": "cd ../bin; ./app"}
    assert re.search("(?s)may still have training code.*--watch", tune(**flags).err)
    assert "95% interval" in tune("--watch", "../bin", check=0, **flags).out


def test_a_build_that_fails_the_check_is_not_kept():
    done = tune("--check", "cmp app ../plain", check=0)
    assert "app ../plain differ" in done.err
    assert done.out.startswith("No speed-up")
    assert content("app") == content("../plain")
    assert any(body.is_plain for *_, body in read_profile("app.eqprof").bodies())


TRAINING = 'case "$EQSEL_FLAGS" in *--instrument*) {};; esac'
MAKEFILE = f"app: a.o b.o\n\tclang-22 $^ -o $@\n%.o: %.c\n\t{CC} -O2 -c $<\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"build": "echo no >&2; exit 3"}, "(exit code 3): echo no >&2; exit 3\nno"),
        ({"build": "clang-22 -O2 app.c -o app"}, "never called eqsel"),
        ({"build": f"{CC} app.c -o app"}, "-O1 or higher"),
        ({"build": f"EQSEL_FLAGS=-v {BUILD}"}, "sets EQSEL_FLAGS itself"),
        ({"build": "make"}, "the training build did not recompile anything"),
        ({"build": "rm -f b.o; make"}, "the training build did not recompile a.o"),
        ({"build": f"{BUILD}; {TRAINING.format('echo oops; false')}"}, "\noops"),
        ({"command": "./app; echo bad input; false"}, "\nbad input"),
        ({"command": "./app; kill -SEGV $$"}, "the training run failed (Segmentation fault)"),
        ({"command": "true"}, "wrote no profile"),
        ({"command": "./app; clang-22 -O2 app.c -o app"}, "--run rebuilds the program"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_training_code(flags, cause):
    before = b"eqsel-profile 2\n"
    files = {"Makefile": MAKEFILE, "a.c": SOURCE, "b.c": "int b(void) { return 0; }\n"}
    write_files(Path(), {**files, "app.eqprof": before})
    assert cause in tune(**flags).err
    assert content("app.eqprof") == before
    assert not any(is_instrumented(name) for name in ("app", "a.o", "b.o"))


def test_after_an_early_stop_the_build_restores_all_that_it_makes():
    Path("Makefile").write_text(f"app.txt: app\n\tod app > $@\napp: app.c\n\t{BUILD}\n")
    assert "the plain build is back in place" in tune("--train", "false", build="make -B").err
    assert content("app.txt") == run("od", "../plain").stdout


def test_a_build_that_cannot_restore_itself_gets_its_plain_files_back():
    build = f"test ! -e ../broken && {BUILD}"
    assert "rebuild it all" in tune("--train", "touch ../broken; false", build=build).err
    assert content("app") == content("../plain")


def test_a_build_may_use_printed_flags_and_no_program_gets_pythons_locale(monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    build = f"clang-22 -O2 $({shlex.join(EQSEL)} flags clang-22) app.c -o app"
    done = tune(build=build, command='./app && test -z "$LC_CTYPE"', check=0)
    assert "95% interval" in done.out


def test_a_program_that_is_not_linked_again_is_noticed():
    link = 'case "$EQSEL_FLAGS" in *--profile*) ;; *) clang-22 app.o -o app;; esac'
    assert "did not recompile app" in tune(build=f"{CC} -O2 -c app.c; {link}").err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("stage", ["build", "run"])
def test_an_interrupt_puts_the_plain_build_back(number, stage):
    wait = "echo $$ > ../pid; mv ../pid ../waiting; exec sleep 600"
    build = f"{BUILD}; {TRAINING.format(wait)}" if stage == "build" else BUILD
    flags = ["--build", build, "--run", f"./app; {wait}", "-o", "app.eqprof"]
    with subprocess.Popen(
        [*EQSEL, "tune", *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(Path("../waiting").exists)
        assert is_instrumented("app")
        process.send_signal(number)
        assert "the plain build is back in place" in process.communicate()[1]
    assert process.returncode == 128 + number
    assert content("app") == content("../plain")
    assert not Path("app.eqprof").exists()
    assert not Path("/proc", Path("../waiting").read_text().strip()).exists()


@pytest.mark.parametrize(
    ("more", "variable", "cause"),
    [
        (["-o", "app.c"], "", "not a profile"),
        (["-o", "."], "", "name of a file"),
        (["-o", "-"], "", "name of a file"),
        (["--check", " "], "", "empty"),
        (["--time-limit", "nan"], "", "not a number"),
        (["--together", "--wall-clock"], "", "cannot go with"),
        ([], "--profile old.eqprof", "sets itself"),
        ([], "--no-such-flag", "EQSEL_FLAGS"),
    ],
)
def test_bad_usage_is_refused_before_any_build(more, variable, cause):
    assert cause in tune(*more, build="touch built", env={"EQSEL_FLAGS": variable}).err
    assert [path.name for path in Path().iterdir()] == ["app.c"]
    assert content("app.c").decode() == SOURCE
