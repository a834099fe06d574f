"""The choice between select and branch, through the whole pipeline."""

import re

import pytest
from commands import eqsel, needs, run
from hot_loops import (
    COUNT,
    DEEP_WALK,
    NESTED,
    PAIR,
    RANDOM,
    RARE,
    STEADY,
    TRIANGLE,
    WALK,
    choices,
    choose,
    extra_jumps,
    loop,
    peaks,
    sites,
)
from profiles import Counts, places_of

from eqsel.backend.measure import measure_variants
from eqsel.ir.text.reader import read_module
from eqsel.targets.select import load_model


@pytest.mark.parametrize("cpu", ["skylake", "znver3", "neoverse-v2", "kryo"])
def test_equal_bias_but_unequal_predictability_gives_opposite_choices(cpu):
    module, result = choose(loop(WALK), STEADY, cpu=cpu)
    assert choices(result) == [("branch", True, True)] and extra_jumps(module, cpu) > 0
    assert re.search(r"(%\S+) = freeze i1 .*\n  br i1 \1,", module.text())
    assert '"branch_weights", i32 5000' in module.text()
    module, result = choose(loop(WALK), RANDOM, cpu=cpu)
    # Only x86 would make a jump of it, so only there is anything to change.
    is_x86 = cpu in ("skylake", "znver3")
    assert choices(result) == [("select", is_x86, True)]
    assert extra_jumps(module, cpu) == 0


def test_a_cheap_count_stays_arithmetic_even_when_predictable():
    assert [each[:2] for each in choices(choose(loop(COUNT), STEADY)[1])] == [("select", False)]


def test_a_divide_is_speculated_only_on_evidence_and_cannot_trap():
    for counts, options in (((RARE,), {}), ((), {}), ((), {"mispredict_rate": 0.05})):
        module, _ = choose(loop(TRIANGLE), *counts, cpu="icelake-server", **options)
        assert "arm:" in module.text()
    module, result = choose(loop(TRIANGLE), RANDOM, cpu="icelake-server")
    assert choices(result) == [("select", True, True)]
    assert re.search(
        r"(%\w+) = select i1 %\w+, i64 %word, i64 1\b.*\n.* udiv i64 %n, \1\n", module.text()
    )


def test_nested_triangles_flatten_from_the_inside():
    module, result = choose(loop(NESTED), RANDOM)
    assert choices(result) == [("select", True, True)] * 2 and extra_jumps(module) == 0


def test_a_logical_and_splits_when_its_first_test_saves_a_divide():
    module, result = choose(loop(PAIR), RARE, RARE, RARE, Counts(30, 30, 1))
    assert choices(result) == [("split", True, True)]
    assert re.search(r"br i1 %freeze.*\n\nthen\d*:.*\n  %\w+ = udiv", module.text())


def test_a_logical_and_stays_whole_when_only_its_result_is_predictable():
    cheap = PAIR.replace(
        "%quotient = udiv i64 %i, %n",
        "%p = mul i64 %i, %n\n  %square = mul i64 %p, %p\n  %quotient = mul i64 %square, %p",
    )
    cheap = cheap.replace("store i64", "store volatile i64")  # or the branch could go altogether
    module, result = choose(loop(cheap), RARE, RARE, RANDOM, Counts(5000, 30, 30))
    assert choices(result) == [("joined", True, True)]
    assert extra_jumps(module) == 1


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (loop(DEEP_WALK, "optsize"), {}),
        (loop(DEEP_WALK, "minsize"), {}),
        (loop(DEEP_WALK, "noinline optnone"), {}),
        (loop(DEEP_WALK + ", !unpredictable !{}"), {}),
        (loop(DEEP_WALK), {"keep_cfg": True}),
        (loop(DEEP_WALK), {"objective": "size"}),
        (loop(DEEP_WALK), {"function": "^g$"}),
        (loop(DEEP_WALK), {"rewrite_limit": 0}),
        (loop(DEEP_WALK), {"cpu": "canonical"}),
        ("%key = type { i8 }\n@g = external global %key\n" + loop(DEEP_WALK), {}),
    ],
)
def test_no_branch_is_made(text, options):
    assert len(choose(text, STEADY, **options)[0].functions[0].blocks) == 4


def test_keep_cfg_flattens_nothing():
    assert "inner:" in choose(loop(NESTED), RANDOM, keep_cfg=True)[0].text()


def test_a_vector_condition_is_no_site():
    body = "%r = select <2 x i1> %c, <2 x i8> %x, <2 x i8> zeroinitializer\n  ret <2 x i8> %r"
    text = f"define <2 x i8> @f(<2 x i1> %c, <2 x i8> %x) {{\n  {body}\n}}\n"
    assert not places_of(read_module(text))


@needs("opt-22")
def test_debug_information_gives_lines_and_changes_no_choice():
    located = run("opt-22", "-S", "-passes=debugify", stdin=loop(WALK), check=0).out
    module, result = choose(located, STEADY, profiled=loop(WALK))
    (site,), (plain,) = sites(result), sites(choose(loop(WALK), STEADY)[1])
    assert site["line"] == 10 and site | {"file": None, "line": None} == plain
    assert re.search(r"br i1 %freeze\d*, .*!dbg", module.text())


@needs("opt-22")
def test_print_loops_describes_the_output():
    flags = "--cpu", "znver3", "--mispredict-rate", "0.25", "--print-loops"
    done = eqsel("opt", "-", *flags, stdin=loop(DEEP_WALK))
    theirs = run("opt-22", "-disable-output", "-passes=print<loops>", stdin=done.out, check=0).err
    assert "%loop.rest" in theirs and theirs in done.err


@pytest.mark.parametrize("cpu", ["znver3", "neoverse-v2"])
def test_a_long_predictable_chain_becomes_branches_as_a_whole(cpu):
    names = ["%carried", *(f"%peak{step}" for step in range(11)), "%next"]
    module, result = choose(loop(peaks(names)), Counts(10000, 9900, 0), cpu=cpu)
    assert [each[0] for each in choices(result)] == ["branch"] * 12 and extra_jumps(
        module, cpu
    ) == 12


TWO_FIELDS = """%less = icmp ult i64 %word, %n
  br i1 %less, label %before, label %not.less
not.less:
  %tie = icmp eq i64 %word, %n
  br i1 %tie, label %second, label %after
second:
  %field = load i64, ptr %table
  %smaller = icmp ult i64 %field, %i
  br i1 %smaller, label %before, label %after
before:
  %up = add i64 %carried, %word
  br label %join
after:
  %down = xor i64 %carried, %i
  br label %join
join:
  %next = phi i64 [ %up, %before ], [ %down, %after ]"""


def test_rare_ties_keep_a_branch_and_the_coin_toss_becomes_a_value():
    module, result = choose(loop(TWO_FIELDS), RANDOM, Counts(5000, 4, 4), Counts(4, 2, 2))
    assert choices(result)[0] == ("select", True, True)
    (loading,) = (each for each in module.functions[0].blocks if "ptr %table" in str(each))
    assert loading.name != "%loop" and "%slot" not in module.text()


CHAIN = """%a = icmp ult i64 %word, %n
  br i1 %a, label %second, label %join
second:
  %key = load i64, ptr %table
  %b = icmp ult i64 %key, %word
  br i1 %b, label %arm, label %join
arm:
  store volatile i64 %i, ptr %table
  br label %join
join:
  %next = add i64 %carried, %word"""


def test_a_chain_that_loads_is_joined_only_if_that_makes_it_predictable():
    module, result = choose(loop(CHAIN), RANDOM, Counts(5000, 10, 10))
    assert choices(result)[0] == ("select", True, True) and extra_jumps(module) == 1
    module, result = choose(loop(CHAIN), RARE, Counts(30, 15, 15))
    assert not result.functions[0].changed and extra_jumps(module) == 2


def test_the_select_form_is_timed_as_the_other_rules_would_leave_it():
    """Four multiplies on the carried path cost more than the mispredicts, and one does not."""
    body = """%c = icmp ult i64 %word, %n
  br i1 %c, label %arm, label %join
arm:
  %by3 = mul i64 %carried, 1003
  %by5 = mul i64 %by3, 1005
  %by7 = mul i64 %by5, 1007
  %by9 = mul i64 %by7, 1009
  br label %join
join:
  %next = phi i64 [ %by9, %arm ], [ %carried, %loop ]"""
    counts = Counts(10000, 2000, 2000)
    assert choices(choose(loop(body), counts, rules=("branches",))[1])[0][0] == "branch"
    module, result = choose(loop(body), counts)
    assert choices(result) == [("select", True, True)] and module.text().count(" mul ") == 1


BOUNDED = """%v = load float, ptr %at
  %c = fcmp olt float %v, {}
  br i1 %c, label %arm, label %join
arm:
  store i64 %i, ptr %table
  br label %join
join:
  %r = phi float [ %v, %arm ], [ {}, %loop ]
  store float %r, ptr %at
  %next = add i64 %carried, %word"""


@pytest.mark.parametrize("constants", [(3.0, 3.0), (3.0, 7.0), (0.0, 0.0), (0.0, -0.0)], ids=str)
def test_an_arm_that_merges_a_float_constant_loses_its_branch_and_makes_no_minnum(constants):
    module, _ = choose(loop(BOUNDED.format(*constants)), RANDOM, cpu="neoverse-v2")
    (code,) = measure_variants(module, module.functions, load_model("neoverse-v2"))
    assert extra_jumps(module, "neoverse-v2") == 0 and "fminnm" not in code.listing
