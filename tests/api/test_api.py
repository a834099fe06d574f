import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from commands import IDLE, TOO_DEEP, TRIPLE, UNDOMINATED, improvable, run
from commands import eqsel as command

import eqsel
from eqsel.ir.text.reader import parse
from eqsel.options import Options

GAIN = TRIPLE + improvable()


def test_it_gives_what_the_command_gives(tmp_path):
    (tmp_path / "a.ll").write_text(GAIN)
    expected = command("opt", tmp_path / "a.ll", "--cpu", "znver3", "--no-cache").out
    for source in (GAIN, GAIN.encode(), parse(GAIN).as_bitcode(), tmp_path / "a.ll"):
        module, report = eqsel.optimize(source, cpu="znver3", cache=False)
        assert module == expected
        assert report["status"] == "changed"
        assert report["functions"][0]["cpu"] == "znver3"


def test_every_option_is_a_keyword():
    parameters = inspect.signature(eqsel.optimize).parameters
    assert all(parameters[field.name].default == field.default for field in fields(Options))


@pytest.mark.parametrize(
    ("source", "keywords", "words"),
    [
        (
            UNDOMINATED + '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}',
            {},
            ":2: invalid IR",
        ),
        ('target datalayout = "zzz"', {}, ":1:21: unknown specifier"),
        pytest.param(TOO_DEEP, {}, "nested too deeply", id="deep"),
        ("a.ll", {}, "pathlib.Path"),
        (IDLE, {"cpu": "kyro"}, "kryo"),
        (IDLE, {"rules": "default,cast"}, "casts"),
        (IDLE, {"objective": "sped"}, "speed"),
        (IDLE, {"mispredict_rate": 2}, "from 0 to 1"),
        (IDLE, {"function": "("}, "regular expression"),
    ],
)
def test_bad_input_raises_and_the_process_lives(source, keywords, words):
    with pytest.raises(eqsel.InputError, match=words):
        eqsel.optimize(source, **keywords)


def test_a_valid_module_that_breaks_the_worker_comes_back_with_a_warning():
    source = "".join(improvable(f"f{index}", index + 5) for index in range(200))
    with pytest.warns(RuntimeWarning, match="passed through unchanged"):
        module, report = eqsel.optimize(source, timeout=0.001, cache=False)
    assert (module, report["status"]) == (source, "passed-through")


def test_an_edited_rule_file_is_read_again(tmp_path):
    rules = tmp_path / "my.rules"
    source = "define i8 @f(i1 %c, i8 %x) {\n  %r = select i1 %c, i8 %x, i8 %x\n  ret i8 %r\n}\n"
    rules.write_text("")
    assert eqsel.optimize(source, rules=rules).module == source
    rules.write_text("(rewrite same (select c x x) x)")
    assert "select" not in eqsel.optimize(source, rules=rules).module


def test_threads_get_their_own_answers():
    sources = [IDLE.replace("idle", f"f{index}") for index in range(8)]
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda source: eqsel.optimize(source, cache=False).module, sources)
    assert list(results) == sources


def test_a_script_needs_no_main_guard_and_may_fork(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import os, sys, eqsel
assert "llvmlite" not in sys.modules and "eqsel.api" not in sys.modules
def call(): print(eqsel.optimize({IDLE!r}, cache=False).report["status"], flush=True)
call()
if not os.fork():
    call()
    sys.exit()
os.wait()
call()
assert "llvmlite" not in sys.modules
""")
    assert run(sys.executable, tmp_path / "script.py", check=0).out == "unchanged\n" * 3
