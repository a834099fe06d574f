"""A profile's counts follow their conditions into a function that has changed."""

import json

import pytest
from commands import eqsel, needs_plugin, run, write_files
from profiles import Counts, format_line, outline_line, profile_text

from eqsel.ir.text.locations import source_line
from eqsel.ir.text.reader import read_module
from eqsel.profile.carrying import carry
from eqsel.profile.choices import Choices, SiteName
from eqsel.profile.identity import fingerprint
from eqsel.profile.lines import subject
from eqsel.profile.probes import find_probes
from eqsel.profile.reader import parse_profile

COIN, CALM = Counts(10000, 4000, 4000), Counts(10000, 9000, 10)
STORE = "if (a[i] < 500) out[n++] = i;"
CALL = "if (b[i] < 500) use(i);"


def source(*body, before="", parameters="int *a, int *b", pragma="nounroll"):
    """The statements of its loop start on line 5."""
    lines = "\n".join(body)
    return f"""void use(long); struct pair {{ int x, y; }};
long f({parameters}, struct pair *p, long *out, long size) {{ long n = 0; {before}
#pragma {pragma}
  for (long i = 0; i < size; i++) {{
{lines}
  }}
  return n;
}}
"""


def compiled(text, *flags):
    command = "clang-22", "-O2", "-g", *flags, "-S", "-emit-llvm", "-xc", "-", "-o", "-"
    return read_module(run(*command, stdin=text, check=0).out)


def probes_by_line(module):
    """Those of the loop's statements, which compare an `int`."""
    found, function = {}, module.functions[0]
    tests = {each.name for each in function.instructions() if " i32 " in each.text}
    for probe in find_probes(function):
        line = source_line(module, probe.origin)[1]
        if line and line >= 5 and probe.origin.uses[0] in tests:
            found.setdefault(line, []).append(probe.place)
    return found


def trained(module, *counts):
    """Each statement's copies have its counts, or the counts in its list."""
    seen = {}
    for (_, places), each in zip(sorted(probes_by_line(module).items()), counts, strict=True):
        seen |= zip(places, each if isinstance(each, list) else [each] * len(places), strict=False)
    return (profile_text(module, seen) + outline_line(module)).encode()


def carried(data, module):
    profile = parse_profile(data)
    assert profile.is_stale(module, module.functions[0])
    return carry(profile, module, module.functions[0])


def rates(data, module):
    """For each statement, the mispredict rate of all its copies, or None if they are unknown."""
    counts, found = carried(data, module).counts, []
    for _, places in sorted(probes_by_line(module).items()):
        seen = [counts.at.get(place) if counts else None for place in places]
        assert all(seen) or not counts or {each.instruction for each in places} <= counts.unknown
        (rate,) = {each and round(sum(each.mispredicts) / sum(each.counts), 2) for each in seen}
        found.append(rate)
    return found


@pytest.fixture(scope="module")
def both():
    return trained(compiled(source(STORE, CALL)), COIN, CALM)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(source(STORE, CALL, before="use(3);"), [0.4, 0], id="a new statement"),
        pytest.param(source("use(1);", "", STORE, CALL), [0.4, 0], id="lines move"),
        pytest.param(source(CALL, STORE), [0, 0.4], id="swapped"),
        pytest.param(source(STORE.replace("= i", "= i + 1"), CALL), [0.4, 0], id="a new arm"),
        pytest.param(source(STORE.replace("500", "900"), CALL), [None, 0], id="a new constant"),
        pytest.param(source(STORE.replace("<", "=="), CALL), [None, 0], id="a new predicate"),
        pytest.param(source(STORE.replace("a[i]", "p[i].y"), CALL), [None, 0], id="other data"),
        pytest.param(
            source("if (p[i].x < 500) out[n++] = i;", STORE, CALL), [None, 0.4, 0], id="a new test"
        ),
        pytest.param(
            source(STORE, CALL, parameters="int *c, int *a, int *b"), [None, None], id="renumbered"
        ),
    ],
)
def test_edits(both, text, expected):
    assert rates(both, compiled(text)) == expected


def test_tests_of_one_shape_are_told_apart_by_their_arms_or_not_at_all():
    call = CALL.replace("b[i]", "a[i + size]")
    data = trained(compiled(source(STORE, call)), COIN, CALM)
    assert rates(data, compiled(source(call, STORE))) == [0, 0.4]
    twin = call.replace("i + size", "i * size")
    assert rates(data, compiled(source(STORE, twin, call))) == [0.4, None, None]


def test_a_negated_test_has_its_outcomes_turned(both):
    module = compiled(source(STORE.replace("< 500", ">= 500"), CALL))
    assert "499" in module.text()
    (place,) = probes_by_line(module)[5]
    assert carried(both, module).counts.at[place].counts == (6000, 4000)


@pytest.mark.parametrize("flags", [["-march=znver4"], ["--target=aarch64-linux-gnu"]])
def test_copies_share_their_counts_on_another_target(flags):
    text = source(STORE, pragma="clang loop vectorize(disable)")
    old, new = (
        compiled(text, "--target=x86_64-linux-gnu"),
        compiled(text, "--target=x86_64-linux-gnu", *flags),
    )
    before, after = probes_by_line(old)[5], probes_by_line(new)[5]
    assert 1 < len(before) != len(after)
    data = trained(old, COIN)
    assert rates(data, new) == [0.4]
    total = sum(sum(carried(data, new).counts.at[place].counts) for place in after)
    assert total == pytest.approx(10000 * len(before), abs=len(after))
    assert rates(trained(old, [COIN, CALM, CALM]), new) == [None], "the copies disagree"


def test_a_module_without_lines_is_matched_by_shape(both):
    counts = carried(both, compiled(source(CALL, STORE), "-g0")).counts
    assert [sum(each.mispredicts) for _, each in sorted(counts.at.items())] == [10, 4000]


def test_what_never_ran_is_still_known_to_be_cold():
    old = compiled(source(STORE, CALL))
    (place,) = probes_by_line(old)[5]
    data = (profile_text(old, {place: COIN}) + outline_line(old)).encode()
    new = compiled(source(STORE, CALL, "if (p[i].x) use(0);"))
    counts, places = carried(data, new).counts, probes_by_line(new)
    assert counts.never_ran(places[6][0].instruction)
    assert not counts.never_ran(places[7][0].instruction)


def test_a_tuned_choice_holds_while_its_loop_is_unchanged(both):
    old = compiled(source(STORE, CALL))
    name = SiteName("f", fingerprint(old.functions[0]), probes_by_line(old)[5][0].instruction)
    tuned, plain = Choices({name: True}).added_to(both), Choices(is_plain=True).added_to(both)
    outside = compiled(source(STORE, CALL, before="use(3);"))
    assert carried(tuned, outside).counts.forced == {
        probes_by_line(outside)[5][0].instruction: True
    }
    assert carried(plain, outside).counts.is_plain
    inside = compiled(source(STORE, CALL, "use(3);"))
    assert carried(tuned, inside).counts.at and not carried(tuned, inside).counts.forced
    assert not carried(plain, inside).counts.is_plain and not carried(plain, inside).counts.forced


def test_cache_misses_and_moved_mispredicts_follow_too():
    walk = "if (a[n] < 500) n = n * 2 + 1, use(n); else n *= 2;"
    old = compiled(source(walk))
    function, (place,) = old.functions[0], probes_by_line(old)[5]
    (load,) = (i for i, each in enumerate(function.instructions()) if each.opcode == "load")
    data = (
        trained(old, COIN)
        + "".join(
            format_line(kind, numbers, subject("f", fingerprint(function), place=[index]))
            for kind, numbers, index in (("load", [100, 75], load), ("moved", [900, 0], place[0]))
        ).encode()
    )
    new = compiled(source(walk, before="use(3);"))
    counts = carried(data, new).counts
    assert counts.misses == {load + 1: 0.75} and counts.moved == {place.instruction + 1: 900}
    renamed = compiled(source(walk.replace("a[n]", "b[n]"), CALL))
    old = compiled(source(walk, CALL))
    missing = format_line(
        "load", [100, 75], subject("f", fingerprint(old.functions[0]), place=[load])
    )
    counts = carried(trained(old, COIN, CALM) + missing.encode(), renamed).counts
    assert counts.misses[load] == 0.75, "in doubt, a load still misses"


def test_a_profile_with_no_outline_fits_only_the_same_body():
    old = compiled(source(STORE))
    data = profile_text(old, {probes_by_line(old)[5][0]: COIN}).encode()
    assert carried(data, compiled(source(STORE, before="use(3);"))).counts is None


PROGRAM = """\
int printf(const char *, ...);
int data[1 << 16], kept[1 << 16], calls;
__attribute__((noinline)) long keep(const int *in, int *out, long size) {
  long n = 0;
  EDIT
  for (long i = 0; i < size; i++) {
    CHECK
    if (in[i] < 500) out[n++] = in[i];
  }
  return n;
}
int main(int count, char **words) {
  unsigned long state = 1;
  for (int i = 0; i < 1 << 16; i++)
    data[i] = ((state = state * 6364136223846793005 + 1) >> 40) % 1000;
  printf("%ld\\n", keep(data, kept, count << 16));
}
"""


@needs_plugin()
def test_a_build_keeps_its_gain_after_an_edit_and_says_how_much_fits(tmp_path):
    def build(flags, edit="", check=""):
        write_files(tmp_path, {"a.c": PROGRAM.replace("EDIT", edit).replace("CHECK", check)})
        said = eqsel("cc", "clang-22", "-O2", "a.c", cwd=tmp_path, env={"EQSEL_FLAGS": flags}).err
        return said, run("./a.out", cwd=tmp_path, env={"EQSEL_PROFILE_FILE": "p"}, check=0).out

    _, expected = build("--instrument")
    check = 'if (in[i] == -7) printf("odd %ld", i);'
    said, printed = build("--profile p --report reports", "calls++;\n", check)
    assert "p is stale for @keep" in said and "% of its hot counts fit" in said
    assert printed == expected
    (report,) = (json.loads(each.read_text()) for each in (tmp_path / "reports").glob("*.json"))
    (keep,) = (each for each in report["files"][0]["functions"] if each["name"] == "keep")
    assert {site["line"] for site in keep["sites"] if site["changed"]} == {9}
    assert 0.6 < keep["trained"]["fit"] <= 1
    table = eqsel("hotspots", "p", "--reports", "reports", "--top", "1", cwd=tmp_path).out
    assert "branch removed" in table
