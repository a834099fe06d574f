"""`eqsel hotspots` on profiles made to order: its figures, its errors and its page."""

import json
import os
import re

import pytest
from commands import ROOT, eqsel, write_files
from headless import chromium_tab, needs_chromium
from profiles import format_line

from eqsel.profile.lines import HEADER, check_value, subject
from eqsel.report.names import brief, demangled

MARKUP = "</code></style><img src=x onerror=alert(1)>[bold]&amp;<!--"
SOURCES = {
    "crlf.c": b"\xef\xbb\xbfif (first)\r\n\x0c\r\nif (third)\r\n",
    "latin.c": b"old\rif (caf\xe9)\n",
    '<b>"x".c': f"if (a) // {MARKUP} \x1b[2J \u202e\n".encode(),
}


def line(function, place, runs, missed, *source, kind="branch"):
    """A condition that is true three times in four, and mispredicted only then."""
    true = runs * 3 // 4
    about = subject(function, 7, place=[place, 0], source=source)
    return format_line(kind, [true, true - missed, missed, runs - true, runs - true, 0], about)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("hotspots"), SOURCES)
    os.mkfifo(folder / "pipe.c")

    def at(name, number, function="f"):
        return [str(folder / name), number, 1, function]

    library = [["/usr/include/lib.h", number, 1, "inner"] for number in (5, 9)]
    lines = [
        line("a.cpp:_ZL4findPKii", 1, 4000, 1000, at("crlf.c", 3)),
        line("a.cpp:_ZL4findPKii", 9, 4000, 1000, at("crlf.c", 3)),
        line("g", 1, 4000, 900, *library, at("crlf.c", 1), at("latin.c", 1)),
        line("g", 2, 4000, 500, at("latin.c", 2)),
        line(f'"{MARKUP}\\1B"', 1, 4000, 400, at('<b>"x".c', 1)),
        line("h", 1, 4000, 100, at("gone\udce9.c", 8)),
        line("h", 2, 4000, 60, at("pipe.c", 1)),
        line("h", 3, 4000, 40, at("latin.c", 99)),
        line("h", 4, 4000, 2000, at("latin.c", 1), kind="select"),
        line("h", 5, 4000, 2000, at("latin.c", 1), kind="select"),
    ]
    return write_files(folder, {"app.eqprof": f"{HEADER}\n" + "".join(lines)})


def data(folder, *flags, profile="app.eqprof"):
    flags = "--cpu", "skylake", "--json", "-", *flags
    return json.loads(eqsel("hotspots", profile, *flags, cwd=folder).out)


def test_conditions_are_ranked_with_their_copies_added_up(folder):
    report = data(folder)
    worst, penalty = report["hotspots"][0], report["mispredict_penalty"]
    assert [each["mispredicts"] for each in report["hotspots"]] == [
        2000,
        900,
        500,
        400,
        100,
        60,
        40,
    ]
    assert (worst["function"], worst["places"]) == ("find(int const*, int)", [1, 9])
    assert (worst["count"], worst["bias"], worst["mispredict_rate"]) == (8000, 0.75, 0.25)
    assert (worst["share"], worst["cycles"]) == (0.5, 2000 * penalty)
    assert report["totals"]["cycles"] == 4000 * penalty > 0
    assert [each["count"] for each in report["selects"]] == [4000]  # two on one test
    assert report["totals"]["select_cycles"] == 2000 * penalty
    few = data(folder, "--top", "2")
    assert (few["hotspots"], few["totals"]) == (report["hotspots"][:2], report["totals"])


def test_sources_are_read_as_people_save_them(folder):
    report = data(folder)
    lines = [each["source"] for each in report["hotspots"]]
    assert lines[:3] + lines[4:] == ["if (third)", None, "if (café)", None, None, None]
    assert report["hotspots"][1]["caller"]["source"] == "if (first)"
    assert "gone" in report["notes"][0] and "pipe.c" in report["notes"][0]


def test_a_project_that_has_moved_is_found(folder, tmp_path):
    write_files(tmp_path, {"include/lib.h": "\n\n\n\nmoved\n"})
    report = data(folder, "--sources", tmp_path)
    assert report["hotspots"][1]["source"] == "moved"
    assert any("lines may have moved" in note for note in report["notes"])


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_table_shows_text_as_text(folder, encoding):
    done = eqsel("hotspots", "app.eqprof", cwd=folder, env={"PYTHONIOENCODING": encoding})
    assert re.search(
        r"50\.0%\W+8k\W+75%\W+25\.0%\W+crlf\.c:3 in find\(int const\*, int\)", done.out
    )
    assert "inner is inlined at crlf.c:1" in done.out
    assert f"// {MARKUP} \\x1b[2J \\u202e" in done.out
    assert "\x1b" not in done.out + done.err


@needs_chromium
def test_the_page_shows_text_as_text_and_loads_nothing(folder, tmp_path):
    eqsel("hotspots", "app.eqprof", "--html", "page.html", cwd=folder)
    with chromium_tab(tmp_path) as tab:
        tab.open(folder / "page.html")
        assert tab.texts("img, script") == []
        assert len(tab.seen("Network.requestWillBeSent")) == 1
        assert f"{MARKUP}\\x1b" in tab.texts(".name")
        assert f"if (a) // {MARKUP} \\x1b[2J \\u202e" in tab.texts(".marked code")
        assert '<b>"x".c' in tab.texts("h3")
        widths = tab.evaluate("[...document.querySelectorAll('.bar')].map((b) => b.offsetWidth)")
        assert widths[2] / widths[0] == pytest.approx(0.25, abs=0.02)
        assert tab.evaluate("[...document.links].every((a) => document.querySelector(a.hash))")


def test_a_version_1_profile_shows_what_it_can(tmp_path):
    check = check_value(f"{7:016x} 4.0 _Z1fv", [100, 50, 40])
    write_files(
        tmp_path, {"old": f"eqsel-profile 1\nsite {7:016x} 4.0 100 50 40 {check:08x} _Z1fv\n"}
    )
    done = eqsel("hotspots", "old", "--html", "page.html", cwd=tmp_path)
    assert re.search(r"40\.0% +instruction 4 in f\(\)", done.out)
    assert "version 1" in done.err and "instruction 4" in (tmp_path / "page.html").read_text()


def test_a_profile_in_which_nothing_ran(tmp_path):
    write_files(tmp_path, {"empty": f"{HEADER}\n"})
    assert "no branch ran" in eqsel("hotspots", "empty", "--html", "p.html", cwd=tmp_path).out


def test_a_stored_report_opens(folder):
    stored = ROOT / "tests/data/report-v1.json"
    report = data(folder, "--reports", stored)
    assert report["build"]["files"] == len(json.loads(stored.read_text())["files"])
    assert "no report has this function" in report["hotspots"][0]["decisions"][0]["text"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[1]", "found no reports"),
        ('{"format": "eqsel-rep', "r.json:1: not a report"),
        (b"\xff\xfe\xfd", "not a report"),
        ('{"format": "eqsel-report", "version": 2}', "report version 2"),
        ('{"format": "eqsel-report", "version": 1, "options": {}, "files": [{}]}', "`input`"),
    ],
)
def test_bad_reports_are_named(folder, tmp_path, content, cause):
    write_files(tmp_path, {"r.json": content})
    assert cause in eqsel("hotspots", folder / "app.eqprof", "--reports", tmp_path, check=2).err


@pytest.mark.parametrize("victim", ["app.eqprof", "latin.c", "r.json"])
def test_no_output_replaces_an_input(folder, victim):
    write_files(folder, {"r.json": (ROOT / "tests/data/report-v1.json").read_text()})
    before, flags = (folder / victim).read_bytes(), ("--top", "1", "--reports", "r.json")
    done = eqsel("hotspots", "app.eqprof", *flags, "--html", victim, cwd=folder, check=2)
    assert "would overwrite" in done.err and (folder / victim).read_bytes() == before


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("i", "i"),
        ("_Zbroken", "_Zbroken"),
        ('"caf\\C3\\A9"', "café"),
        ("_ZN3foo3barEv", "foo::bar()"),
        ("_ZN3foo3barIiEEvT_Q1CIS1_E", "void foo::bar<int>(int) requires C<int>"),
        ('"_ZN3app13Tree$LT$T$GT$4find17h0123456789abcdefE"', "app::Tree<T>::find"),
        ("_RNvCs1234_3app4main", "app::main"),
    ],
)
def test_names_are_demangled(symbol, name):
    assert demangled(symbol) == name


def test_a_long_name_loses_its_innermost_arguments_first():
    assert brief("sort<pair<first, second>>(int)", 25) == "sort<pair<...>>(int)"
