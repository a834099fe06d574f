"""ccache never serves one kind of build to another."""

import os
import re
import sys
import tomllib

import pytest
from commands import EQSEL, ROOT, needs_plugin, run, write_files
from projects import SOURCES

pytestmark = needs_plugin("ccache")


@pytest.fixture
def shell(tmp_path):
    """Runs a script in the project, with an empty ccache and `eqsel-cc` as pip would make it."""
    entry = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["eqsel-cc"]
    module, function = entry.split(":")
    script = f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n"
    programs = {"bin/eqsel-cc": script, "bin/between": '#!/bin/sh\n"$@"\nexit\n'}
    write_files(tmp_path, SOURCES | programs)
    for name in programs:
        (tmp_path / name).chmod(0o755)
    env = {"CCACHE_DIR": tmp_path / "ccache", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    return lambda text, check=0: run("sh", "-ec", text, cwd=tmp_path, env=env, check=check)


@pytest.mark.parametrize(
    "launcher",
    [
        f"ccache {' '.join(EQSEL)} cc",
        "ccache eqsel-cc",
        "CCACHE_PREFIX=eqsel-cc ccache",
        "CCACHE_PREFIX='between eqsel-cc' ccache",
    ],
)
def test_a_ccache_that_cannot_see_the_flags_is_refused(shell, tmp_path, launcher):
    done = shell(f"EQSEL_FLAGS=--instrument {launcher} clang-22 -O2 -c pad.c", check=2)
    assert "CCACHE_COMPILERCHECK" in done.err
    assert not (tmp_path / "pad.o").exists()


def test_the_manuals_set_up_through_a_profile_cycle(shell, tmp_path):
    [set_up] = re.findall(r"^export CCACHE.*", (ROOT / "docs/builds/setup.md").read_text(), re.M)

    def build(flags):
        shell(f"{set_up}; EQSEL_FLAGS='{flags}' ccache clang-22 -O2 -c pad.c")
        statistics = shell("ccache --print-stats").out
        hits = sum(map(int, re.findall(r"_cache_hit\t(\d+)", statistics)))
        return b"EQSEL_PROFILE_FILE" in (tmp_path / "pad.o").read_bytes(), hits

    assert build("--instrument") == (True, 0)
    shell("clang-22 main.c pad.o; ./a.out")
    assert build("--profile default.eqprof") == (False, 0)
    assert build("--profile default.eqprof") == (False, 1)
    shell("./a.out")
    assert build("--profile default.eqprof") == (False, 1)
    assert build("--instrument") == (True, 2)


@pytest.mark.parametrize(
    "compile",
    [
        "CCACHE_PREFIX=eqsel-cc CCACHE_COMPILERCHECK='eqsel-cc --identify %compiler%'"
        " ccache clang-22",
        "eqsel-cc ccache clang-22",
        "ccache clang-22 $flags",
    ],
)
def test_a_training_object_names_its_own_checkout(shell, tmp_path, compile):
    script = f"""export EQSEL_FLAGS=--instrument; flags=$({" ".join(EQSEL)} flags clang-22)
    for each in one two; do mkdir $each; cp pad.c $each; (cd $each; {compile} -O2 -c pad.c); done"""
    shell(script)
    assert bytes(tmp_path / "two/pad.c") in (tmp_path / "two/pad.o").read_bytes()


def test_ccache_may_stand_behind_eqsel(shell, tmp_path):
    for flags in ("--instrument", ""):
        shell(f"EQSEL_FLAGS={flags} eqsel-cc ccache clang-22 -O2 -c pad.c")
        assert (b"EQSEL_PROFILE_FILE" in (tmp_path / "pad.o").read_bytes()) == bool(flags)
