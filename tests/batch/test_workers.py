"""Whatever happens to a worker or a write costs one file at most."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import (
    IDLE,
    TOO_DEEP,
    UNDOMINATED,
    eqsel,
    improvable,
    read_files,
    run,
    wait_until,
    write_files,
)

from eqsel.files import replace_file
from eqsel.ir.text.reader import parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and forked workers")
FAULTY = [
    sys.executable,
    str(Path(__file__).parents[1] / "support/faulty_eqsel.py"),
    "opt",
    "--no-cache",
]


def named(fault):
    return f"; as written\n{IDLE.replace('idle', fault)}"


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_batch(tmp_path, files, *flags, check=1):
    write_files(tmp_path / "in", files)
    done = run(*FAULTY, "in", "-o", "out", "--report", "r.json", *flags, cwd=tmp_path, check=check)
    assert "Traceback" not in done.err
    report = json.loads((tmp_path / "r.json").read_text())
    return {Path(file["input"]).stem: file for file in report["files"]}


@pytest.mark.parametrize(
    ("fault", "flags", "reason"),
    [
        ("abort", [], "crashed (LLVM ERROR: cannot select)"),
        ("exit", [], "crashed (exit code 0)"),
        ("raise", [], "a bug in eqsel (KeyError"),
        ("corrupt", [], "a bug in eqsel (BrokenOutputError"),
        ("spin", ["--timeout=1.5"], "over 1.5 s of CPU time"),
        ("child_spins", ["--timeout=1.5"], "over 1.5 s of CPU time"),
        ("back_end_spins", ["--timeout=1.5"], "over 1.5 s of CPU time"),
        ("hoard", ["--memory-limit=250"], "over 250 MB"),
        ("child_hoards", ["--memory-limit=250"], "over 250 MB"),
    ],
)
def test_a_valid_module_that_breaks_its_worker_is_passed_through(tmp_path, fault, flags, reason):
    files = {"a.ll": IDLE + "\n" * 99, "b.ll": named(fault), "c.ll": IDLE}
    report = run_batch(tmp_path, files, "-j1", *flags)
    assert [file["status"] for file in report.values()] == [
        "unchanged",
        "passed-through",
        "unchanged",
    ]
    assert reason in report["b"]["problem"]["cause"]
    assert read_files(tmp_path / "out") == {
        "a.ll": IDLE.encode(),
        "b.ll": named(fault).encode(),
        "c.ll": IDLE.encode(),
    }


def test_a_worker_that_waits_for_ever_is_stopped(tmp_path):
    program = (
        "import runpy, eqsel.batch.pool as pool; pool._STALL_FACTOR = 0.02\n"
        f"runpy.run_path({FAULTY[1]!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", program, *FAULTY[2:], "-", "--timeout=30"]
    done = run(*command, stdin=named("sleep"), check=1)
    assert "stopped making progress" in done.err
    assert done.out == named("sleep")


def test_invalid_modules_are_errors_and_the_rest_go_on(tmp_path):
    report = run_batch(tmp_path, {"deep.ll": TOO_DEEP, "bad.ll": UNDOMINATED, "good.ll": IDLE})
    assert "nested too deeply" in report["deep"]["problem"]["cause"]
    assert report["bad"]["problem"]["line"] == 2
    assert report["deep"]["status"] == report["bad"]["status"] == "error"
    assert list(read_files(tmp_path / "out")) == ["good.ll"]


def test_damaged_bitcode_never_ends_the_batch(tmp_path):
    rng, intact = random.Random(1), parse(improvable()).as_bitcode()
    files = {"intact.bc": intact}
    for index in range(30):
        at = rng.randrange(4, len(intact))
        files[f"{index}.bc"] = intact[:at] + rng.randbytes(2) + intact[at + 2 :]
    write_files(tmp_path / "in", files)
    done = eqsel("opt", "in", "-o", "out", "--function=none", "--report=-", cwd=tmp_path, check=1)
    report = json.loads(done.out)["files"]
    assert len(report) == len(files)
    readable = {Path(file["input"]).name for file in report if file["status"] != "error"}
    assert "intact.bc" in readable
    assert readable == set(read_files(tmp_path / "out"))


def test_a_failure_in_a_used_worker_is_tried_again_in_a_fresh_one(tmp_path):
    files = {"first.ll": IDLE + "\n" * 99, "second.ll": named("fresh_only")}
    report = run_batch(tmp_path, files, "-j1", check=0)
    assert report["first"]["notes"] != report["second"]["notes"]


def test_workers_are_reused_and_what_they_print_cannot_block_them(tmp_path):
    files = {f"{index}.ll": named("chatter") for index in range(12)}
    report = run_batch(tmp_path, files, "-j2", check=0)
    assert len({file["notes"][0] for file in report.values()}) == 2


@pytest.mark.parametrize("fault", ["announce", "back_end_announces"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, number, fault):
    write_files(tmp_path, {"a.ll": named(fault)})
    with subprocess.Popen(
        [*FAULTY, "a.ll", "-o", "a.ll"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((tmp_path / "pids").exists)
        pids = (tmp_path / "pids").read_text().split()
        assert all(map(is_running, pids))
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not any(map(is_running, pids)), seconds=10)
    assert sorted(os.listdir(tmp_path)) == ["a.ll", "pids"]
    assert (tmp_path / "a.ll").read_text() == named(fault)


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    files = {"a.ll": "".join(IDLE.replace("idle", f"f{index}") for index in range(99))}
    write_files(tmp_path, files)
    done = eqsel(
        "opt", "a.ll", "-o", "a.ll", cwd=tmp_path, check=2, env={"PYTHONDONTWRITEBYTECODE": 1},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )  # fmt: skip
    assert done.err == "eqsel: error: a.ll: cannot write: File too large\n"
    assert read_files(tmp_path) == {"a.ll": files["a.ll"].encode()}


def test_a_full_device_is_an_error():
    assert "No space left" in eqsel("opt", "-", "-o", "/dev/full", stdin=IDLE, check=2).err


def test_an_interrupted_write_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_files(tmp_path, {"a.ll": "old"})
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        replace_file(tmp_path / "a.ll", b"new")
    assert read_files(tmp_path) == {"a.ll": b"old"}


def test_replacing_keeps_links_and_modes(tmp_path):
    write_files(tmp_path, {"real": "old"})
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    replace_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640
