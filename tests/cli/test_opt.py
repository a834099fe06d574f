"""`eqsel opt` from the outside."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest
from commands import (
    EQSEL,
    IDLE,
    ROOT,
    TRIPLE,
    UNDOMINATED,
    eqsel,
    improvable,
    read_files,
    run,
    write_files,
)

from eqsel.batch.plan import plan
from eqsel.cli.common import FLAGS
from eqsel.errors import InputError
from eqsel.files import is_bitcode
from eqsel.ir.text.reader import normalize, parse
from eqsel.options import Options

GAIN = TRIPLE + improvable()


def test_standard_input_goes_to_standard_output_with_one_line_of_summary():
    done = eqsel("opt", "-", stdin=GAIN)
    assert "udiv" not in done.out
    assert done.out == normalize(done.out)
    assert done.err.startswith("eqsel: <stdin>: changed 1 of 1 function; ")
    assert done.err.count("\n") == 1


@pytest.mark.parametrize(
    ("source", "flags", "why"),
    [
        ("", [], "no function is defined"),
        (IDLE, [], "found no expression"),
        (GAIN.replace(") {", ") noinline optnone {"), [], "left alone (optnone)"),
        (GAIN, ["--function", "^other$"], "--function"),
    ],
)
def test_the_summary_says_why_nothing_changed(source, flags, why):
    done = eqsel("opt", "-", *flags, stdin=source)
    assert done.out == normalize(source)
    assert "nothing changed: " in done.err
    assert why in done.err


def test_every_option_has_a_flag():
    assert list(FLAGS) == [field.name for field in fields(Options)]


def test_help_lists_every_command():
    listed = eqsel("--help").out
    files = (ROOT / "eqsel/cli").glob("[a-z]*.py")
    commands = [
        file.stem for file in files if re.search(r"^(def )?command\b", file.read_text(), re.M)
    ]
    assert sorted(re.findall(r"^  (\w+)  ", listed, re.M)) == sorted(commands)


@pytest.mark.parametrize(
    ("arguments", "banned"),
    [(["--help"], ["llvmlite", "egglog", "z3"]), (["opt", "-", "--no-cache"], ["egglog", "z3"])],
)
def test_heavy_libraries_load_only_when_there_is_work(arguments, banned):
    program = (
        "import atexit; from eqsel.cli import main\n"
        "atexit.register(lambda: print(open('/proc/self/maps').read())); main()"
    )
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    command = [sys.executable, "-c", program, *arguments]
    mapped = run(*command, stdin=TRIPLE + IDLE, env={"EQSEL_DEBUG": 1}, check=0).out
    assert ("/llvmlite/" in mapped) == ("llvmlite" not in banned)
    assert [name for name in banned if f"/{name}/" in mapped] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.ll"], "missing.ll: cannot read: No such file"),
        (["bad.ll"], "bad.ll:2: invalid IR in @f"),
        (["a.ll", "--cpu", "znver33"], "znver3"),
        (["a.ll", "--rules", "min-mix"], "min-max"),
        (["a.ll", "--rules", "bad.rules"], "bad.rules:1:"),
        (["a.ll", "--profile", "a.ll"], "a.ll:1: not a profile"),
        ([".", "--cpu", "nothing"], "unknown CPU"),
        (["a.ll", "--report", "a.ll"], "would overwrite a module"),
        (["a.ll", "--emit", "asm"], "no target triple"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(tmp_path, arguments, words):
    write_files(tmp_path, {"a.ll": IDLE, "bad.ll": UNDOMINATED, "bad.rules": "(rewrite"})
    done = eqsel("opt", *arguments, "-o", "out", cwd=tmp_path, check=2)
    assert done.err.startswith("eqsel: error: ")
    assert words in done.err
    assert done.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flag", ["-j0", "--function=(", "--mispredict-rate=nan", "--rules="])
def test_a_bad_flag_value_is_a_usage_error(flag):
    assert "Invalid value" in eqsel("opt", "-", flag, check=2).err


def test_a_wrong_rule_is_a_negative_verdict(tmp_path):
    write_files(tmp_path, {"wrong.rules": "(rewrite wrong (select c x y) x)"})
    done = eqsel("opt", "-", "--rules", tmp_path / "wrong.rules", stdin=GAIN, check=1)
    assert "wrong.rules:1" in done.err
    assert not done.out


def test_a_cpu_that_llvm_does_not_know_is_no_crash():
    source = GAIN.replace(") {", ') "target-cpu"="zen99" "target-features"="+warp" {')
    done = eqsel("opt", "-", stdin=source)
    assert '"target-cpu"="zen99"' in done.out
    assert "zen99" in done.err


def test_a_folder_keeps_its_names_and_formats(tmp_path):
    bitcode = parse(GAIN).as_bitcode()
    modules = {"a.ll": GAIN, "sub/b.bc": bitcode, "sub/lto.o": bitcode, "é [b]/ü.ll": IDLE}
    write_files(tmp_path, {**modules, "notes.txt": "hello", ".git/c.ll": "hidden"})
    for _ in range(2):  # the second run must not take the first one's output for input
        done = eqsel("opt", ".", "-o", "out", cwd=tmp_path)
    written = read_files(tmp_path / "out")
    assert set(written) == set(modules)
    assert [name for name in written if is_bitcode(written[name])] == ["sub/b.bc", "sub/lto.o"]
    assert normalize(written["sub/b.bc"]) == written["a.ll"].decode() != normalize(GAIN)
    assert "sub/b.bc" in done.err
    assert "4 files, 3 changed, 4 from the cache" in done.err


def test_output_does_not_depend_on_workers_neighbours_or_the_cache(tmp_path):
    sources = {
        f"{index}.ll": TRIPLE * (index % 2) + improvable("f", 2**index) + improvable("g", 8)
        for index in range(8)
    }
    write_files(tmp_path / "in", sources)
    results = []
    for seed, flags in enumerate([["-j1", "--no-cache"], ["-j3"], ["-j1"]]):
        arguments = ["in", "-o", "out", "--report", "out/report.json", *flags]
        eqsel("opt", *arguments, cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        results.append(read_files(tmp_path / "out"))
    assert results[0] == results[1] == results[2]
    assert eqsel("opt", tmp_path / "in/7.ll", "--no-cache").stdout == results[0]["7.ll"]


def test_a_dry_run_reports_and_writes_nothing_else(tmp_path):
    write_files(tmp_path, {"a.ll": GAIN})
    done = eqsel("opt", ".", "-o", "out", "--dry-run", "--report", "-", cwd=tmp_path)
    [file] = json.loads(done.out)["files"]
    assert (file["status"], file["output"]) == ("changed", None)
    assert os.listdir(tmp_path) == ["a.ll"]


def test_in_place(tmp_path):
    write_files(tmp_path, {"a.ll": GAIN})
    eqsel("opt", "a.ll", "-o", "a.ll", cwd=tmp_path)
    assert "udiv" not in (tmp_path / "a.ll").read_text()


def test_emit(tmp_path):
    assembly = eqsel("opt", "-", "--emit", "asm", stdin=GAIN).out
    assert "shrl" in assembly
    assert "div" not in assembly
    assert eqsel("opt", "-", "--emit", "obj", stdin=GAIN).stdout.startswith(b"\x7fELF")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    write_files(tmp_path, {"a.ll": IDLE, "b.ll": IDLE})
    ours, theirs = pty.openpty()
    command = [*EQSEL, "opt", tmp_path, "--dry-run"]
    subprocess.run(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Optimizing" in shown
    assert b"2/2" in shown


@pytest.mark.parametrize(
    ("tail", "code", "written"),
    [
        ("a.ll -o log <&- >&- 2>&-", 0, IDLE),
        ("a.ll -o /dev/stdout >> log", 0, "earlier\n" + IDLE),
        ("- <&-", 2, "earlier\n"),
        ("a.ll >&-", 2, "earlier\n"),
    ],
)
def test_unusual_redirections(tmp_path, tail, code, written):
    write_files(tmp_path, {"a.ll": IDLE, "log": "earlier\n"})
    run("sh", "-c", f"{shlex.join(EQSEL)} opt --no-cache {tail}", cwd=tmp_path, check=code)
    assert (tmp_path / "log").read_text() == written


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    pipes = {"input": IDLE.encode(), "stdout": writer, "stderr": subprocess.PIPE}
    done = subprocess.run([*EQSEL, "opt", "-"], **pipes)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("inputs", "output", "emit", "expected"),
    [
        (["a.ll"], None, None, [("-", "ll")]),
        (["a.ll"], "b.bc", None, [("b.bc", "bc")]),
        (["a.ll"], "b.s", None, [("b.s", "asm")]),
        (["a.ll"], "b.s", "ll", [("b.s", "ll")]),
        (["a.ll"], "d", None, [("d/a.ll", "ll")]),
        (["lto.o"], "lto.o", None, [("lto.o", None)]),
        (["a.ll", "d"], "out", "obj", [("out/a.o", "obj"), ("out/d/b.o", "obj")]),
    ],
)
def test_names_decide_where_and_what_to_write(
    tmp_path, monkeypatch, inputs, output, emit, expected
):
    monkeypatch.chdir(write_files(tmp_path, {"a.ll": "", "d/b.ll": "", "lto.o": ""}))
    tasks = plan(inputs, output, emit, dry_run=False).tasks
    assert [(task.destination, task.emit) for task in tasks] == expected


@pytest.mark.parametrize(
    ("inputs", "output", "emit", "words"),
    [
        (["d"], None, None, "need -o FOLDER"),
        (["d"], "a.ll", None, "not a folder"),
        (["d", "-"], "out", None, "standard input"),
        (["d"], "out", "asm", "would be written here"),
        (["a.ll", "d/a.ll"], "out", None, "would be written here"),
    ],
)
def test_a_plan_that_would_lose_something_is_refused(
    tmp_path, monkeypatch, inputs, output, emit, words
):
    monkeypatch.chdir(write_files(tmp_path, {"a.ll": "", "d/a.ll": "", "d/a.bc": ""}))
    with pytest.raises(InputError, match=words):
        plan(inputs, output, emit, dry_run=False)


def test_a_huge_chain_and_a_huge_type_leave_the_rest_to_be_optimized():
    steps = "".join(f"  %v{n + 1} = select i1 %c, i8 %v{n}, i8 %y\n" for n in range(100_000))
    chain = f"define i8 @chain(i1 %c, i8 %v0, i8 %y) {{\n{steps}  ret i8 %v100000\n}}\n"
    wide = improvable("wide").replace("i32", "i8388607")
    done = eqsel("opt", "-", "--dry-run", "--report=-", "--no-cache", stdin=GAIN + chain + wide)
    functions = json.loads(done.out)["files"][0]["functions"]
    assert [(each["changed"], bool(each["skipped"])) for each in functions] == [
        (True, False),
        (False, True),
        (False, True),
    ]
