"""That `tune` found no gain covers only the functions that it timed."""

import pytest
from commands import TRIPLE
from hot_loops import RANDOM, TRIANGLE, loop
from profiles import Counts, places_of, profile_text

from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile.choices import Choices
from eqsel.profile.lines import format_line

BODY = TRIANGLE.replace("udiv", "xor")
NO_SUBJECT = format_line("plain", [], "{}")


def module(name, constant=0):
    return read_module(
        TRIPLE + loop(BODY).replace("@f", f"@{name}").replace("[ 1,", f"[ {constant},")
    )


def counts(*function):
    trained = module(*function)
    choice, end = places_of(trained)
    return profile_text(trained, {choice: RANDOM, end: Counts(10000, 1, 1)})


def optimized(tmp_path, profile, *function):
    (tmp_path / "p").write_text(profile)
    options = Options(cpu="znver3", profile=str(tmp_path / "p"))
    return optimize_module(module(*function), options).functions[0]


OTHER = counts("other") + counts("main", 1)
TIMED = counts("timed") + counts("main", 2)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("is_stored", [False, True], ids=["new", "with no subject"])
def test_the_other_program_in_a_joined_profile_keeps_its_gain(tmp_path, order, is_stored):
    tuned = (
        TIMED + NO_SUBJECT
        if is_stored
        else Choices(is_plain=True).added_to(TIMED.encode()).decode()
    )
    joined = "".join([OTHER, tuned][::order])
    functions = ("other",), ("main", 1), ("timed",), ("main", 2)
    changed = [optimized(tmp_path, joined, *each).changed for each in functions]
    assert changed == [True, True, False, False]


def test_repeated_runs_show_where_a_program_begins(tmp_path):
    joined = counts("other") + 2 * TIMED + NO_SUBJECT
    assert optimized(tmp_path, joined, "other").changed
    assert not optimized(tmp_path, joined, "timed").changed


def test_the_report_still_gives_its_reasons(tmp_path):
    result = optimized(tmp_path, TIMED + NO_SUBJECT, "timed")
    notes = [site["note"] for site in result.sites]
    assert not result.skipped and notes == ["`eqsel tune` measured no gain", "predicted well"]
