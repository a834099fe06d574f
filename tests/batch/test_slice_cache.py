"""A slice is explored once, and the result is as if it had been explored again."""

import pytest
from commands import ROOT, TRIPLE, improvable

from eqsel.batch.jobs import Job
from eqsel.batch.work import run_job
from eqsel.options import Options
from eqsel.rewrite import cache


@pytest.fixture
def explored(tmp_path, monkeypatch):
    """Gives a module's output, and how many slices had to be explored for it."""
    monkeypatch.setenv("EQSEL_CACHE_DIR", str(tmp_path))
    seen, explore = [], cache.explore
    monkeypatch.setattr(
        cache, "explore", lambda new, tools: explore(seen.extend(new) or new, tools)
    )

    def optimize(text, **options):
        seen.clear()
        outcome = run_job(Job("a.ll", text.encode(), Options(**options), caches_slices=True))
        return outcome.output.decode(), len(seen)

    return optimize


def test_another_file_reuses_a_slice_but_other_settings_do_not(explored):
    first, count = explored(TRIPLE + improvable("f"))
    assert count
    assert "udiv" not in first
    assert explored(TRIPLE + improvable("g"), codegen_level=3) == (first.replace("@f", "@g"), 0)
    assert explored(TRIPLE + improvable("f", 32))[1]
    for other in ({"cpu": "apple-m1"}, {"objective": "size"}, {"effort": "high"}):
        assert explored(TRIPLE + improvable("f"), **other)[1]


@pytest.mark.parametrize("name", ["casts", "facts", "left-alone", "min-max"])
def test_stored_candidates_give_the_same_output(explored, name):
    text = (ROOT / f"tests/pipeline/cases/{name}.ll").read_text()
    fresh, _ = explored(text)
    assert explored(text) == (fresh, 0)


def test_a_wrong_entry_is_not_shipped(explored, monkeypatch):
    explored(TRIPLE + improvable())
    programs = cache._programs

    def with_a_lie(*flat):
        roots, *others = programs(*flat)
        return [roots, *(tuple(root.args[0] for root in roots) for _ in others)]

    monkeypatch.setattr(cache, "_programs", with_a_lie)
    assert "udiv" in explored(TRIPLE + improvable())[0]
