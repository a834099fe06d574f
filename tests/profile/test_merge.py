"""`eqsel profile merge`."""

import json

import pytest
from commands import eqsel, write_files
from profiles import (
    CHOOSE,
    ORDER,
    RELEASED,
    Counts,
    counts_of,
    format_line,
    outline_line,
    profile_text,
)

from eqsel.errors import InputError
from eqsel.ir.text.reader import read_module
from eqsel.profile.counts import Outcomes, Place
from eqsel.profile.identity import fingerprint
from eqsel.profile.lines import HEADER, subject
from eqsel.profile.merge import merge
from eqsel.profile.reader import parse_profile

MODULE = read_module(CHOOSE)
HASHED = fingerprint(MODULE.functions[0])
RUN = profile_text(MODULE, {Place(1): Counts(1000, 400, 30)}) + outline_line(MODULE)


def line(kind, numbers, **more):
    return format_line(kind, numbers, subject("choose", HASHED, **more))


def merged(*texts, weight=1.0):
    return merge((f"p{n}", text.encode(), weight) for n, text in enumerate(texts))


def test_it_means_what_the_files_mean_joined_with_one_line_for_each_thing():
    sampled = line("select", [5000, 9, 1, 70, 0, 0], place=[1, 0], source=[["a.c", 3, 1, "f"]])
    rest = line("load", [10, 4], place=[0]) + line("moved", [7, 2], place=[1])
    texts = [RUN, f"{HEADER}\n{sampled}{rest}", RELEASED.decode(), RUN + rest]
    text = merged(*texts)
    assert (
        parse_profile(text.encode()).functions == parse_profile("".join(texts).encode()).functions
    )
    kinds = [each.split()[0] for each in text.splitlines()]
    assert kinds == [
        "eqsel-profile",
        "function",
        "outline",
        "load",
        "moved",
        "select",
        "eqsel-profile",
        "site",
    ]
    assert merged(*texts[::-1]) == merged(text) == merged(merged(*texts[:2]), *texts[2:]) == text


def test_functions_and_places_are_in_order():
    def select(name, index):
        return format_line("select", [1, 1, 0] * 2, subject(name, 1, place=[index, 0], source=[]))

    text = merged(f"{HEADER}\n{select('b', 2)}{select('a', 10)}{select('a', 9)}")
    abouts = [json.loads(each[each.index("{") :]) for each in text.splitlines()[1:]]
    assert [(each["function"], each["place"][0]) for each in abouts] == [
        ("a", 9),
        ("a", 10),
        ("b", 2),
    ]


def test_weights_scale_counts_and_keep_rates_and_choices():
    text = RUN + line("choice", [1], place=[1, 0])
    counts = counts_of(merged(text, weight=3).encode())
    assert (counts.entries, counts.at[1, 0]) == (3, Outcomes((1200, 1800), (45, 45)))
    counts = counts_of(merged(text, weight=0.2).encode())
    assert (counts.entries, counts.at[1, 0]) == (1, Outcomes((80, 120), (3, 3)))
    assert counts.forced == {1: True}
    old = counts_of(merged(RELEASED.decode(), weight=2).encode(), ORDER)
    assert old.at[3, 0].counts == (200, 1800) and not old.complete


def test_the_later_choice_counts_and_a_verdict_keeps_to_its_own_program():
    yes, no = (RUN + line("choice", [n], place=[1, 0]) for n in (1, 0))
    assert counts_of(merged(yes, no).encode()).forced == {1: False}
    other = profile_text(read_module(ORDER), {})
    data = merged(other, RUN + format_line("plain", [], "{}")).encode()
    assert counts_of(data).is_plain and not counts_of(data, ORDER).is_plain


def test_lines_of_later_kinds_are_kept():
    later = format_line("trips", [2, 3], '{"place":"x"}') + format_line("note", [], "{}")
    text = merged(RUN + later, RUN + later)
    assert format_line("trips", [4, 6], '{"place":"x"}') in text and "\nnote " in text


def test_counts_that_cannot_be_added_are_refused():
    two, three = (f"{HEADER}\n" + line("switch", [1] * n, place=[1, 0], source=[]) for n in (6, 9))
    with pytest.raises(InputError, match="p1: an earlier profile gives"):
        merged(two, three)
    with pytest.raises(InputError, match="too large"):
        merged(RUN, weight=1e300)


def test_the_command_compacts_in_place_and_loses_nothing_to_bad_input(tmp_path):
    write_files(tmp_path, {"a": RUN * 3, "b,c": RUN, "cut": RUN[:-4]})
    for words, message in (
        (["a", "cut"], "cut:4: damaged profile"),
        (["a", "none"], "none"),
        (["--weighted-input", "nan,a"], "not a number above 0"),
        ([], "at least one"),
    ):
        assert message in eqsel("profile", "merge", *words, "-o", "a", cwd=tmp_path, check=2).err
    assert (tmp_path / "a").read_text() == RUN * 3
    eqsel("profile", "merge", "a", "--weighted-input=2,b,c", "-o", "a", cwd=tmp_path)
    assert (tmp_path / "a").read_text() == merged(RUN, weight=5)
