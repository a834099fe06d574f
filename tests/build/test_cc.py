"""`eqsel cc` and `eqsel flags`, against the compiler alone."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from commands import EQSEL, eqsel, needs, needs_plugin, read_files, run, wait_until, write_files
from projects import SOURCES

from eqsel.build.settings import Stored
from eqsel.options import Options

pytestmark = needs_plugin()
CLANG = "clang-22"


@pytest.fixture
def both(tmp_path):
    """Run one command with and without eqsel, in the same folder. Gives the names that differ."""

    def compare(*arguments, flags="", notes="", stdin=""):
        results = []
        for launcher in ([], [*EQSEL, "cc"]):
            folder = write_files(tmp_path / "work", SOURCES)
            write_files(
                folder, {"my flags.rsp": '-O2 -c "pad.c" -o "from response.o"', "empty.s": ""}
            )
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
        "-O2 -Werror -c empty.s",
        "-O2 -Rpass=.* -Rpass-analysis=.* -c plain.c",
        "-v",
        "-O2 -fsyntax-only pad.c",
        "-O2 -S -emit-llvm pad.c",
        "-O2 -c pad.c -o /dev/null",
        "--version",
    ],
)
def test_what_it_does_not_improve_is_exactly_the_compilers(both, arguments):
    assert both(CLANG, *arguments.split()) == []


@pytest.mark.parametrize(
    ("arguments", "differing"),
    [
        ([CLANG, "@my flags.rsp"], ["from response.o"]),
        ([CLANG, "-O2", "-c", "plain.c", "pad.c", '-DTEXT="a $b\\\\"'], ["pad.o"]),
        ([CLANG, "-O2", "-c", "--", "pad.c"], ["pad.o"]),
        ([CLANG, "-O2", "-S", "pad.c"], ["pad.s"]),
        ([CLANG, "-O2", "-c", "-xc", "-", "-o", "a.o"], ["a.o"]),
        ([CLANG, "-O2", "-c", "-xc", "/dev/stdin", "-o", "a.o"], ["a.o"]),
        ([CLANG, "-O2", "-c", "-save-temps", "pad.c"], ["pad.o", "pad.s"]),
        (["env", "A=1", CLANG, "-O2", "-c", "pad.c"], ["pad.o"]),
        ([CLANG, "-O2", "-c", "-x", "c++", "pad.c"], ["pad.o"]),
    ],
)
def test_other_ways_to_compile(both, arguments, differing):
    assert both(*arguments, stdin=SOURCES["pad.c"]) == differing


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
    said = "eqsel: warning: not optimized by eqsel: pad.c: [^\n]*CPU time[^\n]*\n"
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
        f'#!/bin/sh\ncase "$*" in *-###*) echo clang version 14.0.6 >&2;; esac\nexec {CLANG} "$@"\n'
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


def flags_of(*arguments, **keywords):
    return shlex.split(eqsel("flags", CLANG, *arguments, **keywords).out)


def test_printed_flags_need_no_launcher_and_follow_the_profile(tmp_path):
    write_files(tmp_path, SOURCES)

    def build(flags):
        command = CLANG, "-O2", "-Werror", *flags
        said = run(*command, "-c", "main.c", "pad.c", cwd=tmp_path, check=0).err
        assert not run(*command, "main.o", "pad.o", cwd=tmp_path, check=0).err
        run("./a.out", cwd=tmp_path, check=0)
        return said

    assert not build(flags_of("--instrument"))
    asked = "--profile", "default.eqprof", "-v"
    flags, profile = flags_of(*asked, cwd=tmp_path), tmp_path / "default.eqprof"
    assert flags_of(*asked, cwd=tmp_path) == flags != flags_of(*asked, "--keep-cfg", cwd=tmp_path)
    profile.write_text(profile.read_text() * 2)
    assert flags_of(*asked, cwd=tmp_path) != flags
    profile.unlink()
    assert "pad.c: changed 1 of 1" in build(flags)
    assert flags_of("--off") == []


@pytest.mark.parametrize(
    "words",
    ["--instrument", "clang-22 --what", "clang-22 --profile gone", "clang-22 --profile /dev/stdin"],
)
def test_a_mistake_prints_no_flags(words):
    assert not eqsel("flags", *words.split(), check=2).out


def test_each_option_reaches_the_worker():
    """Two sets of flags are equal only if their options are."""
    assert flags_of("--branch-on-masks") != flags_of()
    [plugin] = [flag.partition("=")[2] for flag in flags_of("--rules=-logic") if "=" in flag]
    assert Stored.read(os.path.dirname(plugin)).settings.options == Options(rules=("-logic",))


def test_a_changed_rule_file_or_config_file_takes_effect(tmp_path):
    source = "int limit = LIMIT;\n" + SOURCES["pad.c"]
    command = "cc", CLANG, "--config", "./my.cfg", "-O2", "-g", "-S", "a.c", "-o-"
    for limit in (111, 222):
        write_files(tmp_path, {"a.c": source, "my.cfg": f"-DLIMIT={limit}", "my.rules": ""})
        env = {"EQSEL_FLAGS": "--rules default,my.rules"}
        assert f".long\t{limit}" in eqsel(*command, cwd=tmp_path, env=env).out
    write_files(tmp_path, {"my.rules": "("})
    assert "my.rules:1" in eqsel(*command, cwd=tmp_path, env=env, check=2).err


def test_the_launcher_becomes_the_compiler(tmp_path):
    os.mkfifo(tmp_path / "a.c")
    command = [*EQSEL, "cc", CLANG, "-O2", "-c", "a.c"]
    with subprocess.Popen(command, cwd=tmp_path) as process, open(tmp_path / "a.c", "w"):
        wait_until(lambda: "clang" in os.readlink(f"/proc/{process.pid}/exe"))
        process.send_signal(signal.SIGTERM)
        assert process.wait() == -signal.SIGTERM


def test_ctrl_c_kills_the_launcher_before_that_too(tmp_path):
    (slow := tmp_path / "clang").write_text("#!/bin/sh\ntouch asked; read line < pipe\n")
    slow.chmod(0o755)
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen([*EQSEL, "cc", slow], cwd=tmp_path, start_new_session=True) as process:
        wait_until((tmp_path / "asked").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == -signal.SIGINT


def test_the_compiler_does_not_get_pythons_locale(monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    assert "LC_CTYPE" not in eqsel("cc", "env").out
    assert "LC_CTYPE=POSIX\n" in eqsel("cc", "env", env={"LC_CTYPE": "POSIX"}).out


@pytest.fixture
def stale(tmp_path):
    write_files(tmp_path, SOURCES)
    eqsel("cc", CLANG, "-O2", "main.c", "pad.c", cwd=tmp_path, env={"EQSEL_FLAGS": "--instrument"})
    run("./a.out", cwd=tmp_path, env={"EQSEL_PROFILE_FILE": "p"}, check=0)
    return write_files(tmp_path, {"pad.c": SOURCES["pad.c"].replace("7", "3")})


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        (f"{CLANG} -O2", "--profile p", "p is stale"),
        (f"{CLANG} -O0", "--profile p", "only at -O1 or higher"),
        (f"{CLANG} -O2", "--no-cache --timeout .001", "CPU time"),
        pytest.param("gcc -O2", "", "gcc is not clang", marks=needs("gcc")),
    ],
)
def test_strict_fails_where_a_build_would_go_on(stale, command, flags, cause):
    for more, code in ((" --strict", 1), ("", 0)):
        words = "cc", *command.split(), "-Werror", "-c", "pad.c"
        assert cause in eqsel(*words, cwd=stale, env={"EQSEL_FLAGS": flags + more}, check=code).err
        assert (stale / "pad.o").exists() == (code == 0)
    env = {"EQSEL_FLAGS": "--profile p --strict"}
    assert not eqsel("cc", CLANG, "-O2", "-c", "main.c", cwd=stale, env=env).err


def test_missing_headers_are_named_and_the_build_goes_on(tmp_path):
    write_files(tmp_path, SOURCES)
    (clang := tmp_path / "llvm-22/bin/clang").parent.mkdir(parents=True)
    shutil.copy(shutil.which(CLANG), clang)
    command = "cc", clang, "-O2", "-c", "pad.c"
    [said] = eqsel(*command, cwd=tmp_path).err.splitlines()
    assert said.endswith("install llvm-22-dev") and (tmp_path / "pad.o").exists()
    eqsel(*command, cwd=tmp_path, env={"EQSEL_FLAGS": "--strict"}, check=1)
    assert eqsel("flags", clang).out == "\n"
    assert "llvm-22-dev" in eqsel("flags", clang, "--strict", check=1).err


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path):
    env = {"EQSEL_CACHE_DIR": write_files(tmp_path, SOURCES) / "pad.c/cache", "EQSEL_FLAGS": "-v"}
    assert "changed 1 of 1" in eqsel("cc", CLANG, "-O2", "-c", "pad.c", cwd=tmp_path, env=env).err
