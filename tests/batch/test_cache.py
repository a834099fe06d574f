import subprocess
import sys
from dataclasses import replace

import pytest
from commands import EQSEL, IDLE, improvable, read_files, write_files

from eqsel.batch import cache as cache_module
from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Job, Limits, Outcome
from eqsel.ir.text.dialects import Clang
from eqsel.options import Options
from eqsel.profile.choices import Choices, SiteName
from eqsel.rewrite.results import FunctionResult, ModuleResult, Rewrite

JOB = Job("a.ll", IDLE.encode())
FUNCTION = FunctionResult("f", "kryo", True, rewrites=[Rewrite("%r", "a", "b")], sites=[{"x": 0.5}])
OUTCOME = Outcome("changed", b"line\n\0\xff", ModuleResult([FUNCTION], ["é"], "loops\n"))
KEY = "ab" * 32


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


def test_an_outcome_comes_back_whole():
    assert Cache().get(KEY) is None
    Cache().put(KEY, OUTCOME)
    assert Cache().get(KEY) == replace(OUTCOME, cached=True)


def test_the_key_covers_all_that_can_change_the_output(monkeypatch):
    jobs = [
        JOB,
        replace(JOB, source=b""),
        replace(JOB, emit="bc"),
        replace(JOB, action="instrument"),
        replace(JOB, print_loops=True),
        replace(JOB, options=Options(cpu="kryo")),
        replace(JOB, options=Options(keep_cfg=True)),
    ]
    keys = [Cache().key(job) for job in jobs]
    assert Cache().key(replace(JOB, name="b.ll", limits=Limits(1, 1))) == keys[0]
    monkeypatch.setattr(cache_module, "program_digest", lambda: "another version")
    assert len({*keys, Cache().key(JOB)}) == len(jobs) + 1


@pytest.mark.parametrize(
    ("function", "matters"),
    [("idle", True), ("a.c:idle", True), ('"odd\\22"', True), ("other", False)],
)
def test_a_tuned_choice_changes_only_the_keys_of_its_own_modules(tmp_path, function, matters):
    job = replace(JOB, clang=Clang(sys.executable, 22), options=Options(profile="p"))
    keys, general = set(), set()
    for forced in ({}, *({SiteName(function, 1, 2): to} for to in (False, True))):
        write_files(tmp_path, {"p": Choices(forced).added_to(b"eqsel-profile 2\n")})
        keys.add(Cache().key(job))
        general.add(Cache().key(replace(job, source=b"")))
    assert (len(keys), len(general)) == (3 if matters else 1, 3)


@pytest.mark.parametrize(
    ("options", "name", "text"),
    [
        (Options(rules=("my.rules",)), "my.rules", "; {}"),
        (Options(profile="my.eqprof"), "my.eqprof", "{}"),
        (Options(cpu="my.toml"), "my.toml", 'version = 1\nextends = "kryo"\nload-latency = {}'),
        (Options(cpu="top.toml"), "my.toml", 'version = 1\nextends = "kryo"\nload-latency = {}'),
    ],
)
def test_the_key_follows_the_content_of_named_files(tmp_path, options, name, text):
    keys = set()
    for number in (1, 2, 1):
        write_files(
            tmp_path, {name: text.format(number), "top.toml": 'version = 1\nextends = "my.toml"'}
        )
        keys.add(Cache().key(replace(JOB, options=options)))
    assert len(keys) == 2


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda e: e[:-1], lambda e: e[:40] + b"?" + e[41:]]
)
def test_a_damaged_entry_is_a_miss_and_is_rebuilt(folder, damage):
    Cache().put(KEY, OUTCOME)
    [(name, entry)] = read_files(folder).items()
    write_files(folder, {name: damage(entry)})
    assert Cache().get(KEY) is None
    Cache().put(KEY, OUTCOME)
    assert Cache().get(KEY).output == OUTCOME.output


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("in the way")
    Cache().put(KEY, OUTCOME)
    assert Cache().get(KEY) is None


def test_old_entries_make_room_for_new(monkeypatch):
    Cache().put(KEY, OUTCOME)
    monkeypatch.setattr(cache_module, "_MAX_BYTES", 1)
    Cache().put("ab" + "0" * 62, OUTCOME)
    assert Cache().get(KEY) is None
    assert Cache().get("ab" + "0" * 62)


def test_concurrent_builds_share_it(tmp_path, folder):
    write_files(tmp_path / "in", {f"{index}.ll": improvable(f"f{index}") for index in range(6)})
    builds = [subprocess.Popen([*EQSEL, "opt", "in", "-j1", "-o", name]) for name in "ab"]
    assert [build.wait() for build in builds] == [0, 0]
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    assert len(read_files(folder / "modules")) == 6
