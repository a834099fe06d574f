"""What a compile does not need is not run."""

import json
import sys

import pytest
from commands import needs, run, write_files
from projects import SOURCES

pytestmark = needs("clang-22")
# Lists what the command starts: programs by their first flag, and its own workers.
WATCHED = """
import json, sys
from eqsel.cli import main

def watch(event, details):
    if event in ("subprocess.Popen", "os.exec"):
        words = list(details[1])
        kinds = {"-###": "plan", "-disable-llvm-passes": "back end", "-cc1": "front end"}
        started = next((kind for word, kind in kinds.items() if word in words), "command")
    elif event == "os.fork":
        started = "worker"
    else:
        return
    with open("started", "a") as log:
        print(json.dumps(started), file=log)

sys.addaudithook(watch)
main()
"""


@pytest.fixture
def started(tmp_path):
    write_files(tmp_path, SOURCES)

    def compile(*arguments, flags="", folder=tmp_path):
        (log := folder / "started").unlink(missing_ok=True)
        env = {"EQSEL_FLAGS": flags, "EQSEL_CACHE_DIR": tmp_path / "cache"}
        command = [sys.executable, "-c", WATCHED, "cc", "clang-22", "-O2", *arguments]
        assert not run(*command, cwd=folder, env=env, check=0).err
        return list(map(json.loads, log.read_text().splitlines()))

    return compile


def test_the_front_end_runs_once_and_a_cached_file_needs_no_back_end(started, tmp_path):
    first = [each for each in started("-c", "pad.c") if each != "worker"]
    assert first == ["plan", "command", "back end", "back end"]
    improved = (tmp_path / "pad.o").read_bytes()
    assert started("-c", "pad.c") == ["plan", "command"]
    assert (tmp_path / "pad.o").read_bytes() == improved
    # The IR is the same, but the object is not.
    assert "back end" in started("-c", "pad.c", "-ffunction-sections")
    assert b".text.pad" in (tmp_path / "pad.o").read_bytes()


@pytest.mark.parametrize("debug", [[], ["-g"]])
def test_another_folder_gets_the_cached_object_unless_that_names_the_folder(
    started, tmp_path, debug
):
    for folder in (first := tmp_path / "first", second := tmp_path / "second"):
        write_files(folder, SOURCES)
        steps = started("-c", "pad.c", *debug, folder=folder)
    assert ("back end" in steps) == bool(debug)
    assert (bytes(second) in (second / "pad.o").read_bytes()) == bool(debug)
    assert bytes(first) not in (second / "pad.o").read_bytes()


def test_a_trivial_file_starts_no_worker(started, tmp_path):
    write_files(tmp_path, {"next.c": "int next(int x) { return x + 1; }"})
    assert started("-c", "next.c") == ["plan", "command"]


@pytest.mark.parametrize(
    "name", ["conftest.c", "CMakeFiles/CMakeScratch/TryCompile-1/src.c", "meson-private/t/test.c"]
)
def test_a_configure_probe_goes_straight_to_clang(started, tmp_path, name):
    write_files(tmp_path, {name: SOURCES["pad.c"]})
    assert set(started("-c", name, flags="--instrument")) == {"command"}


def test_only_what_ran_in_training_is_optimized(started, tmp_path):
    pad, unused, idle = (
        SOURCES["pad.c"].replace("pad", name) for name in ("pad", "unused", "idle")
    )
    write_files(tmp_path, {"pad.c": pad + unused, "unused.c": idle})
    started("main.c", "pad.c", "unused.c", flags="--instrument")
    run("./a.out", cwd=tmp_path, check=0)
    assert started("-c", "unused.c", flags="--profile default.eqprof") == ["plan", "command"]
    started("-c", "pad.c", flags="--profile default.eqprof --report reports")
    [report] = (tmp_path / "reports").iterdir()
    [file] = json.loads(report.read_text())["files"]
    assert {each["name"]: each["changed"] for each in file["functions"]} == {
        "pad": True,
        "unused": False,
    }
