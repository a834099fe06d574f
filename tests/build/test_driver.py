"""The driver's answers are inferred only where that gives what it would say."""

import subprocess

import pytest
from commands import needs, write_files

from eqsel.build import driver

pytestmark = needs("clang-22")


@pytest.mark.parametrize(
    ("command", "questions"),
    [
        ("clang-22 -O2 -c {0}.c", 2),
        ("clang-22 -O2 -g -MMD -c -o out/{0}.o {0}.c", 2),
        ("clang-22 -O2 -MD -MT {0}.c.o -MF {0}.c.o.d -o {0}.c.o -c {0}.c", 2),
        ("clang-22 -O2 -g -gsplit-dwarf -c {0}.c", 4),
        ("clang-22 -O2 -frecord-command-line -c {0}.c", 4),
        ("clang-22 -O2 -fstack-usage -c {0}.c -o same.o", 4),
        ("clang-22 -O2 -DNAME={0} -c {0}.c", 4),
        ("clang-22 -O2 -c {0}.c other.c", 4),
        ("./script -O2 -c {0}.c", 4),
    ],
)
def test_inferred_answers_are_the_drivers(tmp_path, monkeypatch, command, questions):
    names = ["a", "main", "src/b", "O2"]
    files = {f"{name}.c": "" for name in [*names, "other"]}
    write_files(tmp_path, files | {"script": '#!/bin/sh\nexec clang-22 "$@"\n'})
    (tmp_path / "script").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    commands = [command.format(name).split() for name in names]
    expected = []
    for each in commands:
        monkeypatch.setattr(driver, "_samples", {})
        expected.append(driver.ask_driver(each))
    asked, run = [], subprocess.run
    monkeypatch.setattr(driver, "_samples", {})
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: asked.append(a) or run(*a, **k))
    assert list(map(driver.ask_driver, commands)) == expected
    assert len(asked) == questions
