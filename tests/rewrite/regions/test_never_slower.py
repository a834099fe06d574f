"""What the model has to know, beyond one turn of one loop, to leave a branch or select alone."""

import json

import pytest
from commands import ROOT, eqsel, needs, run
from hot_loops import RANDOM, choose, loop, sites
from profiles import Counts, places_of, profile_text

from eqsel.ir.flow.values import Values
from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile.counts import Outcomes
from eqsel.rewrite.regions.prices import Prices
from eqsel.targets.select import load_model

WALK = """\
target triple = "x86_64-unknown-linux-gnu"
define i64 @walk(ptr %table, i64 %start, float %limit) noinline {{
entry:
  br label %loop
loop:
  %at = phi i64 [ %start, %entry ], [ %next, %loop ]
  %place = getelementptr ptr, ptr %table, i64 %at
  %node = load ptr, ptr %place
  %data = load ptr, ptr %node
  %x = load float, ptr %data
  %c = fcmp olt float %x, %limit
  %side = select i1 %c, i64 16, i64 24
  %link = getelementptr i8, ptr %node, i64 %side
  %next = load i64, ptr %link
  %more = icmp sgt i64 %next, 0
  br i1 %more, label %loop, label %exit
exit:
  ret i64 %next
}}
define i64 @caller(ptr %table, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %j, %loop ]
  %sum = phi i64 [ 0, %entry ], [ %total, %loop ]
  %leaf = call i64 @walk(ptr %table, i64 {}, float 1.0)
  %total = add i64 %sum, %leaf
  %j = add i64 %i, 1
  %more = icmp ult i64 %j, %n
  br i1 %more, label %loop, label %exit
exit:
  ret i64 %total
}}
"""


@pytest.mark.parametrize(
    ("start", "turns", "wants_branch"), [("%i", 5, False), ("%sum", 5, True), ("%i", 500, True)]
)
def test_short_walks_overlap_unless_each_waits_for_the_last(tmp_path, start, turns, wants_branch):
    module = read_module(WALK.format(start))
    choice, end = places_of(module)
    counts = {choice: Counts(50000, 25000, 12000), end: Counts(50000, 50000 - 50000 // turns, 0)}
    (tmp_path / "p").write_text(profile_text(module, counts))
    options = Options(cpu="znver3", profile=str(tmp_path / "p"), backend_check=False)
    site = optimize_module(module, options).functions[0].sites[0]
    assert (site["choice"] == "branch") == wants_branch


MARK = """%cell = getelementptr ptr, ptr {}, i64 {}
  %first = load ptr, ptr %cell
  %second = load ptr, ptr %first
  %third = load ptr, ptr %second
  %fourth = load ptr, ptr %third
  %old = load i64, ptr %fourth
  %c = icmp ult i64 %old, %n
  br i1 %c, label %arm, label %join
arm:
  %to = getelementptr i64, ptr %table, i64 %word
  store i64 %i, ptr %to
  br label %join
join:
  %next = add i64 %carried, %word"""


@pytest.mark.parametrize(
    ("base", "index", "is_removed"),
    [("%table", "%word", False), ("%words", "%word", True), ("%table", "%i", True)],
    ids=["same object", "another object", "a scan"],
)
def test_a_load_waits_for_the_address_of_a_store_to_its_object(base, index, is_removed):
    _, result = choose(loop(MARK.format(base, index)), Counts(10000, 2000, 2000))
    assert sites(result)[0]["changed"] == is_removed


def test_no_more_is_claimed_than_the_mispredicts_cost():
    body = MARK.format("%words", "%i").replace("%old, %n", "%word, %n")
    (site,) = sites(choose(loop(body), RANDOM)[1])
    model = load_model("skylake")
    each = 1.25 * model.mispredict_penalty + model.load_latency + 1  # with the wait for the test
    assert site["changed"] and 0 < site["cycles_saved"] <= RANDOM.mispredicted * each


@needs("clang-22")
@pytest.mark.parametrize(
    ("program", "function", "reason"),
    [
        ("twice_tested", "book", "moves"),
        ("register_machine", "interpret", "moves"),
        ("memo", "replay", None),
    ],
)
def test_training_shows_a_mispredict_that_would_only_move(tmp_path, program, function, reason):
    source = ROOT / f"examples/model/{program}.c"
    run("clang-22", "-O2", "-S", "-emit-llvm", source, "-o", "a.ll", cwd=tmp_path, check=0)
    eqsel("instrument", "a.ll", "-o", "b.ll", cwd=tmp_path)
    run("clang-22", "-O1", "b.ll", "-o", "train", cwd=tmp_path, check=0)
    run("./train", env={"EQSEL_PROFILE_FILE": "p"}, cwd=tmp_path, check=0)
    flags = "--profile", "p", "--function", function, "--report", "r.json", "--dry-run"
    eqsel("opt", "a.ll", *flags, cwd=tmp_path)
    functions = json.loads((tmp_path / "r.json").read_text())["files"][0]["functions"]
    (hard,) = (s for each in functions for s in each["sites"] if s["mispredict_rate"] > 0.4)
    assert (hard["reason"], hard["changed"]) == (reason, not reason)


SEARCH = """%cell = getelementptr i64, ptr %table, i64 %carried
  {}
  %c = icmp ult i64 %key, %word
  br i1 %c, label %arm, label %join
arm:
  %moved = add i64 %carried, %word
  br label %join
join:
  %next = phi i64 [ %moved, %arm ], [ %carried, %loop ]"""


@pytest.mark.parametrize(
    ("fetch", "is_removed"),
    [
        ("%key = load i64, ptr %cell", True),
        ("%key = call i64 @decode(ptr %cell)", False),
        ("call void @decode_to(ptr %cell, ptr %words)\n  %key = load i64, ptr %words", False),
    ],
    ids=["load", "result", "through a pointer"],
)
def test_a_search_keeps_the_branch_that_hides_a_call(fetch, is_removed):
    declarations = "declare i64 @decode(ptr)\ndeclare void @decode_to(ptr, ptr)\n"
    _, result = choose(loop(SEARCH.format(fetch)) + declarations, Counts(10000, 5000, 3700))
    assert sites(result)[0]["changed"] == is_removed


TWO_TESTS = """%other = load i64, ptr %table
  %bit = and i64 %word, 1
  %c = icmp eq i64 %bit, 0
  br i1 %c, label %arm, label %join
arm:
  store i64 %i, ptr %at
  br label %join
join:
  {work}
  %bits = and i64 {tested}, 3
  %d = icmp eq i64 %bits, 0
  br i1 %d, label %call, label %after
call:
  call void @note()
  br label %after
after:
  %next = add i64 %carried, %word"""


def first_of_two_tests(tested, stores, counts):
    work = "\n  ".join(f"store volatile i64 {n}, ptr %table" for n in range(stores))
    text = loop(TWO_TESTS.format(tested=tested, work=work)) + "declare void @note()\n"
    return sites(choose(text, counts, Counts(10000, 2500, 2500))[1])[0]


@pytest.mark.parametrize(
    ("tested", "missed", "is_removed"),
    [("%other", 1300, True), ("%word", 1300, False), ("%word", 5000, True)],
)
def test_a_hard_branch_that_tells_another_goes_only_for_a_clear_gain(tested, missed, is_removed):
    assert first_of_two_tests(tested, 60, Counts(10000, 5000, missed))["changed"] == is_removed


@pytest.mark.parametrize(("stores", "is_removed"), [(20, True), (450, False)])
def test_a_loop_is_not_disturbed_for_a_hundredth_of_its_time(stores, is_removed):
    site = first_of_two_tests("%other", stores, Counts(10000, 5000, 1000))
    assert site["branch_cost"] - site["select_cost"] > 1.5
    assert site["changed"] == is_removed


def test_a_mispredicted_jump_table_waits_for_its_load():
    def cost(ways):
        cases = " ".join(f"i64 {n}, label %way{n}" for n in range(1, ways))
        arms = "".join(
            f"way{n}:\n  store i64 {n}, ptr %table\n  br label %join\n" for n in range(ways)
        )
        body = f"switch i64 %word, label %way0 [ {cases} ]\n{arms}join:\n  %next = add i64 %i, 1"
        rest = (0,) * (ways - 2)
        counts = Outcomes((5000, 5000, *rest), (2500, 2500, *rest))
        return sites(choose(loop(body), counts)[1])[0]["branch_cost"]

    assert cost(4) - cost(3) >= 0.5 * load_model("skylake").load_latency


def price(instruction, cpu="skylake"):
    head = "define void @f(i1 %c, i64 %a, i64 %b, float %x, float %y)"
    module = read_module(f"{head} {{\n%r = {instruction}\nret void\n}}")
    values = Values(module, module.functions[0])
    return Prices(values, load_model(cpu)).of(values.instructions["%r"])


def test_x86_selects_a_float_by_way_of_the_integer_registers():
    choice = "select i1 %c, float %x, float %y"
    assert price(choice, "znver3").latency >= 7 > 3 >= price(choice, "neoverse-v2").latency


def test_only_the_condition_of_a_select_waits_for_its_test():
    latency, _, test = price("select i1 %c, i64 %a, i64 %b")
    assert (latency - test, test) == (1, 1)


@pytest.mark.parametrize(("factor", "cycles"), [(10, 2), (31, 2), (33, 2), (1003, 3)])
def test_a_shift_and_an_add_are_quicker_than_a_multiply(factor, cycles):
    assert price(f"mul i64 %a, {factor}").latency == cycles
