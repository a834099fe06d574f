"""What the reader makes of profiles: whole, old and damaged."""

import re
from random import Random

import pytest
from commands import TRIPLE, eqsel
from profiles import CHOOSE, ORDER, RELEASED, Counts, counts_of, format_line, profile_text

from eqsel.errors import InputError
from eqsel.ir.text.reader import read_module
from eqsel.profile.counts import FunctionCounts, Outcomes, Place
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.lines import HEADER, subject
from eqsel.profile.reader import parse_profile


def test_a_fingerprint_follows_the_code_alone():
    def of(text):
        return fingerprint(read_module(text).functions[0])

    marked = CHOOSE.replace("i32 5", "i32 5, !unpredictable !{}")
    assert of(CHOOSE) == of(CHOOSE.replace("%c", "%test")) == of(marked)
    assert of(CHOOSE) != of(CHOOSE.replace("%x, 7", "%x, 8"))
    assert of(CHOOSE) != of(CHOOSE.replace("%x, 7", "%y, 7"))


def test_static_functions_of_different_files_are_kept_apart():
    def name(source, linkage):
        module = read_module(f'source_filename = "{source}"\n' + CHOOSE.replace("define", linkage))
        return profile_name(module, module.functions[0])

    assert name("/tmp/src/a.c", "define internal") == "a.c:choose"
    assert name("b.c", "define internal") == "b.c:choose"
    assert name("a.c", "define linkonce_odr") == "choose"


GOOD = profile_text(read_module(CHOOSE), {Place(1): Counts(1000, 400, 30)}).encode()
ABOUT = subject("choose", fingerprint(read_module(CHOOSE).functions[0]), place=(1, 0), source=[])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "p:1: empty profile"),
        (b"\xff\x00\n", "p:1: not a profile"),
        (GOOD.replace(b"profile 2", b"profile 3"), "p:1: profile version 3"),
        (GOOD[:-3], "p:3: damaged profile: the last line is cut short"),
        (GOOD.replace(b" 400 ", b" 401 "), "p:3: damaged profile: the line does not match"),
        (GOOD.replace(b"[1,0]", b"[0,0]"), "p:3: damaged profile: the line does not match"),
        (GOOD.replace(b"select", b"selekt"), "p:3: damaged profile: the line does not match"),
        (GOOD + b"site\n", "p:4: damaged profile: this line is neither"),
        (GOOD + format_line("branch", [1] * 6, "{}").encode(), "not what a `branch` line holds"),
        (GOOD + format_line("switch", [1] * 4, ABOUT).encode(), "not what a `switch` line holds"),
        (GOOD + format_line("switch", [1] * 9, ABOUT).encode(), "other outcomes"),
        (RELEASED.replace(b" 1000 ", b" 1001 "), "p:2: damaged profile: the line does not match"),
    ],
)
def test_damage_is_named(data, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_profile(data, "p")


def test_a_cold_function_is_not_an_unknown_one():
    cold = profile_text(read_module(CHOOSE), {}, entries=0).encode()
    assert counts_of(cold) == FunctionCounts(0, {}, complete=True)
    assert counts_of(cold, CHOOSE.replace("@choose", "@other")) is None
    changed = read_module(CHOOSE.replace("%x, 7", "%x, 8"))
    assert counts_of(cold, changed.text()) is None
    assert parse_profile(cold).is_stale(changed, changed.functions[0])


def test_a_profile_saved_by_an_editor_or_with_later_kinds_of_line_is_read():
    later = format_line("decision", [], subject("choose", 1, form="select")).encode()
    saved = b"\xef\xbb\xbf" + (GOOD + later).replace(b"\n", b"\r\n")
    assert counts_of(saved).at == {(1, 0): Outcomes((400, 600), (15, 15))}


def test_mispredicts_are_extrapolated_for_each_outcome():
    line = format_line("switch", [1000, 30, 10, 5000, 0, 0, 7, 0, 0], ABOUT)
    profile = parse_profile(f"{HEADER}\n{line}".encode())
    (condition,) = profile.conditions()
    assert condition.outcomes == Outcomes((1000, 5000, 7), (250, 0, 7))
    assert profile.total_branches == 6007
    assert parse_profile(GOOD).total_branches == 0, "a select is no branch"


def test_a_profile_of_the_first_release_is_matched_and_spread_over_its_choices():
    counts = counts_of(RELEASED, ORDER)
    assert counts.entries is None and not counts.complete
    above, below = (100, 900), (900, 100)
    found = {place: each.counts for place, each in counts.at.items()}
    assert found == {(0, 0): below, (1, 0): above, (3, 0): above}
    assert sum(counts.at[3, 0].mispredicts) == int(RELEASED.split()[7])
    assert counts_of(RELEASED, ORDER.replace("i32 7", "i32 8")) is None


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_profile_is_rejected_or_holds_only_whole_runs(seed):
    random, accepted = Random(seed), 0
    (whole,) = parse_profile(GOOD).functions["choose"].items()
    for _ in range(3000):
        data = bytearray(GOOD * 2)
        for _ in range(random.randint(1, 3)):
            start = random.randrange(len(data) + 1)
            new = random.choice((b"", random.randbytes(2), b"\n", b" ", b"7", b"9" * 5000, GOOD))
            data[start : start + random.choice((0, 1, 1, 5, len(GOOD)))] = new
        try:
            functions = parse_profile(bytes(data)).functions
        except InputError:
            continue
        accepted += 1
        for name, versions in functions.items():
            assert name == "choose" and list(versions) == [whole[0]]
            for place, condition in versions[whole[0]].conditions.items():
                runs = sum(condition.outcomes.counts) // 1000
                assert place == Place(1)
                assert condition.outcomes == Outcomes((400 * runs, 600 * runs), (15 * runs,) * 2)
    assert 0 < accepted < 1000


def test_opt_stops_at_a_damaged_profile(tmp_path):
    (tmp_path / "p").write_bytes(GOOD[:-3])
    arguments = "opt", "-", "--profile", tmp_path / "p", "-o", tmp_path / "out.ll"
    done = eqsel(*arguments, stdin=TRIPLE + CHOOSE, check=2)
    assert "p:3: damaged profile" in done.err and not (tmp_path / "out.ll").exists()
