"""An error in eqsel costs the functions that cause it, and no others."""

import pytest
from commands import TRIPLE, improvable

from eqsel.batch import work
from eqsel.batch.jobs import Job
from eqsel.options import Options
from eqsel.pipeline import driver

NAMES = "a", "b", "bad", "c", "worse"


def throw(run):
    if any(function.name in ("bad", "worse") for _, function in run.open_functions()):
        raise KeyError("key")


def corrupt(run):
    for index, function in run.open_functions():
        if function.name in ("bad", "worse"):
            run.module.functions[index] = function = function.copy()
            del function.blocks[0].instructions[0]


def job():
    text = TRIPLE + "".join(improvable(name, 8 << n) for n, name in enumerate(NAMES))
    return Job("a.ll", text.encode(), Options())


@pytest.mark.parametrize(("fault", "error"), [(throw, "KeyError"), (corrupt, "BrokenOutputError")])
def test_the_other_functions_keep_their_gains(monkeypatch, fault, error):
    monkeypatch.setitem(driver.PASSES, "fault", fault)
    outcome = work.run_job(job())
    assert [each.name for each in outcome.result.functions if each.changed] == ["a", "b", "c"]
    assert outcome.output.count(b"udiv") == 2
    assert [note.split()[0] for note in outcome.result.notes] == ["@bad", "@worse"]
    assert all(f"a bug in eqsel ({error}" in note for note in outcome.result.notes)


def test_an_error_that_no_function_causes_is_the_modules(monkeypatch):
    monkeypatch.setitem(driver.PASSES, "fault", lambda run: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        work.run_job(job())
