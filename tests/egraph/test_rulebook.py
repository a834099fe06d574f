"""The prebuilt default rules stand in for compiling them, and only while they are current."""

import pytest

from eqsel.batch import cache
from eqsel.egraph import rulebook
from eqsel.egraph.rulebook import Rulebook, load_rulebook, prebuild
from eqsel.paths import PREBUILT
from eqsel.rules.catalog import load_rules


@pytest.fixture
def prebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(rulebook, "PREBUILT", tmp_path / "rulebook.jsonl")
    prebuild()
    rulebook._load.cache_clear()
    yield rulebook.PREBUILT
    rulebook._load.cache_clear()


def content(book):
    return list(book.rules), list(book.mechanisms), list(book.notes)


def compiled(*specs):
    return content(Rulebook.of(load_rules(specs)))


def test_the_prebuilt_rules_are_the_compiled_ones(prebuilt, monkeypatch):
    monkeypatch.setattr(rulebook, "load_rules", None)
    assert content(load_rulebook(["default"])) == compiled("default")


def test_another_selection_does_not_get_them(prebuilt):
    chosen = content(load_rulebook(["default", "-casts"]))
    assert chosen == compiled("default", "-casts") != compiled("default")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"op.smin", b"op.smax"),
        lambda data: b"\xff" + data,
    ],
)
def test_a_damaged_file_is_ignored(prebuilt, damage):
    prebuilt.write_bytes(damage(prebuilt.read_bytes()))
    assert content(load_rulebook(["default"])) == compiled("default")


def test_an_edit_to_the_compiler_outdates_them(prebuilt, monkeypatch):
    monkeypatch.setattr(rulebook, "_COMPILER_FOLDERS", ("ir", "rules"))
    monkeypatch.setattr(rulebook, "load_rules", lambda specs: load_rules(["casts"]))
    assert content(load_rulebook(["default"])) == compiled("casts")


def test_a_build_is_the_same_with_or_without_them(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", str(tmp_path))
    digest = cache.program_digest.__wrapped__
    (folder := tmp_path / "egraph").mkdir()
    bare = digest()
    (folder / PREBUILT.name).write_text("rules")
    assert digest() == bare
    (folder / "compiler.py").write_text("code")
    assert digest() != bare
