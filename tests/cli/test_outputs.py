"""No command replaces one of its inputs, and each output is what its name says."""

import shlex

import pytest
from commands import (
    EQSEL,
    IDLE,
    TRIPLE,
    eqsel,
    improvable,
    needs,
    needs_plugin,
    read_files,
    run,
    write_files,
)

FILES = {
    "a.ll": TRIPLE + improvable(),
    "a.c": "int f(int x) { return x > 3 ? x / 3 : 7; }\n",
    "my.rules": "(rewrite r (sub x x) 0)\n",
    "my.eqprof": "eqsel-profile 1\n",
    "base.toml": 'version = 1\nextends = "znver3"\n',
    "my.toml": 'version = 1\nextends = "base.toml"\n',
}


@pytest.mark.parametrize(
    "line",
    [
        "explain a.ll --dot a.ll",
        "explain a.ll --svg link",
        "explain - --dot a.ll < a.ll",
        "explain a.ll --rules my.rules --dot ./my.rules",
        "opt a.ll --profile my.eqprof --report my.eqprof -o b.ll",
        "opt a.ll --profile my.eqprof -o my.eqprof",
        "opt a.ll --rules default,my.rules -o my.rules",
        "opt a.ll --cpu my.toml --dry-run --report base.toml",
        "opt a.ll --emit obj -o a.ll",
        "opt a.ll -o a.ll --report link",
        "compare a.ll --cpu kryo,my.toml --json my.toml",
        "compare a.ll --rules my.rules --html my.rules",
        "instrument a.ll -o link",
        "instrument a.ll -o .",
        "rules discover a.ll --cpu my.toml -o base.toml",
        pytest.param("cc clang-22 -O2 -c a.c -o my.eqprof", marks=needs("clang-22")),
        pytest.param("cc clang-22 -O2 -c a.c -o a.c", marks=needs("clang-22")),
    ],
)
def test_no_output_replaces_an_input(tmp_path, line):
    (write_files(tmp_path, FILES) / "link").symlink_to("a.ll")
    before, flags = read_files(tmp_path), {"EQSEL_FLAGS": "--profile my.eqprof"}
    done = run("sh", "-c", f"{shlex.join(EQSEL)} {line}", cwd=tmp_path, env=flags, check=2)
    assert "would overwrite" in done.err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("line", ["explain a.ll --dot x --svg ./x", "opt a.ll --report -"])
def test_two_outputs_cannot_be_one(tmp_path, line):
    assert "one place" in eqsel(*line.split(), cwd=write_files(tmp_path, FILES), check=2).err


@pytest.mark.parametrize("command", ["instrument", "opt"])
@pytest.mark.parametrize(
    ("name", "start"), [("x.o", b"\x7fELF"), ("x.BC", b"BC\xc0\xde"), ("x.s", b"\t.")]
)
def test_the_suffix_decides_the_format(tmp_path, command, name, start):
    eqsel(command, "a.ll", "-o", name, cwd=write_files(tmp_path, FILES))
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("command", ["opt --dry-run", "compare --cpu kryo", "rules stats"])
def test_a_pattern_that_matches_no_function_gets_a_warning(tmp_path, command):
    write_files(tmp_path, {"a.ll": IDLE, "b.ll": IDLE.replace("idle", "other")})
    for pattern, warns in (("idel", True), ("idle", False)):
        said = eqsel(*command.split(), ".", "--function", pattern, cwd=tmp_path).err
        assert (f"warning: --function '{pattern}' matches no function" in said) == warns


@needs_plugin()
@pytest.mark.parametrize(
    ("flags", "arguments", "words"),
    [
        ("--instrument", "-c a.c", "only at -O1 or higher"),
        ("--profile my.eqprof", "-O2 -O0 -c a.c", "only at -O1 or higher"),
        ("--function g", "-O2 -c a.c", "matches no function in a.c"),
        ("--instrument", "-E a.c", ""),
    ],
)
def test_a_flag_that_does_nothing_in_a_build_says_so(tmp_path, flags, arguments, words):
    write_files(tmp_path, FILES)
    said = eqsel("cc", "clang-22", *arguments.split(), cwd=tmp_path, env={"EQSEL_FLAGS": flags}).err
    assert words in said and bool(said) == bool(words)


HELPER = "define {} i32 @helper(i32 %x) {{\n  ret i32 %x\n}}\n"


@pytest.mark.parametrize(
    ("linkage", "remains", "words"),
    [
        ("", "", "does not define it"),
        ("weak", "", "does not define it"),
        ("internal", "declare i32 @helper(i32)\n", "does not define it"),
        ("", HELPER.format("internal"), "no longer exports it"),
        ("internal", "", ""),
        ("available_externally", "declare i32 @helper(i32)\n", ""),
    ],
)
def test_verify_notices_a_lost_function(tmp_path, linkage, remains, words):
    write_files(tmp_path, {"a.ll": IDLE + HELPER.format(linkage), "b.ll": IDLE + remains})
    out = eqsel("verify", "a.ll", "b.ll", cwd=tmp_path, check=1 if words else 0).out
    assert (f"@helper: refuted: b.ll {words}" in out) == bool(words)
