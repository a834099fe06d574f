"""With a profile, effort follows heat, and hot code is judged by its cycles."""

import re
import sys
from dataclasses import replace

import pytest
from hot_loops import RANDOM, STEADY, choose, extra_jumps, loop
from profiles import Counts, places_of, profile_text

from eqsel.backend.judge import Reason, judge
from eqsel.backend.machine_loops import time_run
from eqsel.backend.measure import Measurement
from eqsel.ir.text.reader import read_module
from eqsel.profile.counts import FunctionCounts, Outcomes
from eqsel.profile.heat import Heat, heat_of
from eqsel.rewrite.bench import measure_hot
from eqsel.targets.select import load_model
from tests.support.commands import TRIPLE, improvable, run

CPUS = ["skylake", "neoverse-v2", "sifive-p670"]
HEAT = Heat({"%entry": 1, "%loop": 10_000, "%latch": 10_000, "%exit": 1}, {}, 100)
LONG_ADD = """%both = and i64 %word, %carried
  %either = xor i64 %word, %carried
  %twice = shl i64 %both, 1
  %next = add i64 %either, %twice"""
PRODUCT = """%c = icmp ult i64 %word, %n
  %more = mul i64 %carried, %word
  %next = select i1 %c, i64 %more, i64 %carried, !unpredictable !{}"""


def padded(text, count=500):
    padding = "".join(f"  store volatile i64 {n}, ptr %table\n" for n in range(count))
    return text.replace("  ret i64", f"{padding}  ret i64")


def timed(body, cpu="skylake"):
    model = load_model(cpu)
    module = read_module(f'target triple = "{model.triple}"\n{loop(body)}')
    return measure_hot(module, module.functions[0], model, HEAT)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_hot_loop_is_rewritten_however_large_its_function(cpu):
    text = padded(loop(LONG_ADD))
    assert not choose(text, cpu=cpu)[1].functions[0].changed
    module, _ = choose(text, STEADY, cpu=cpu)
    assert re.search(r"%next = add i64 (%word, %carried|%carried, %word)", module.text())


@pytest.mark.parametrize(("elsewhere", "changes"), [(200_000, True), (5_000_000, False)])
def test_a_function_that_takes_next_to_none_of_the_time_is_not_searched(elsewhere, changes):
    _, result = choose(loop(LONG_ADD), STEADY, elsewhere=elsewhere)
    assert (bool(result.functions[0].slices), result.functions[0].changed) == (changes, changes)


def test_a_hot_loop_may_get_longer_to_shorten_its_chain():
    module, result = choose(padded(loop(PRODUCT)), RANDOM)
    (function,) = result.functions
    assert function.changed
    assert function.machine_after > function.machine_before
    after = measure_hot(module, module.functions[0], load_model("skylake"), HEAT)
    assert after.running.loops["%loop"].chain < timed(PRODUCT).running.loops["%loop"].chain
    assert extra_jumps(module) == 0


@pytest.mark.parametrize("cpu", CPUS)
def test_a_shorter_loop_with_a_longer_chain_is_refused(cpu):
    spread = "%a = mul i64 %word, %i\n%b = mul i64 %a, %n\n%next = xor i64 %carried, %b"
    chained = "%a = mul i64 %carried, %word\n%next = xor i64 %a, %i"
    before, after = timed(spread, cpu), timed(chained, cpu)
    assert after.instructions < before.instructions
    assert judge(before, after, heat=HEAT)[:2] == ("worse", Reason.CARRIED_CHAIN)


def test_a_test_is_not_respelled_into_a_layout_that_jumps_more():
    def running(listing):
        blocks = {"e": "%entry", "l": "%loop", "r": "%rare", "t": "%latch", "x": "%exit"}
        rows = [line.strip().split("|") for line in listing.strip().splitlines()]
        text = "".join(f"{code}\n" if ":" in code else f"\t{code}\n" for _, code in rows)
        origins = [blocks[block] for block, code in rows if ":" not in code]
        code = Measurement(text.replace(" ", "\t"), load_model("skylake"))
        code.running = time_run(code.listing, origins, function, heat.runs, {}, code.model)
        return code

    body = """%c = icmp eq i64 %word, -1
      br i1 %c, label %rare, label %latch
    rare:
      %next = add i64 %carried, 1"""
    text = loop(body).replace("[ %next,", "[ %word,").replace("ret i64 %next", "ret i64 %i")
    function = read_module(text).functions[0]
    heat = replace(HEAT, runs=HEAT.runs | {"%rare": 10})
    start, latch = "e|nop\nl|.LBB0_1:\n", "t|.LBB0_2:\nt|decq %rdx\nt|jne .LBB0_1\nx|retq\n"
    apart = f"{start}l|nop\nl|nop\nl|je .LBB0_3\n{latch}r|.LBB0_3:\nr|nop\nr|jmp .LBB0_2"
    in_line = f"{start}l|jne .LBB0_2\nr|nop\n{latch}"
    assert judge(running(apart), running(in_line), heat=heat)[:2] == ("worse", Reason.RUN_TAKEN)
    assert running(apart).running.taken == pytest.approx(10_000, rel=0.01)


def test_a_chain_is_followed_through_memory_and_past_a_comment():
    body = """%old = load volatile i64, ptr %table
      fence syncscope("singlethread") acquire
      %next = mul i64 %old, %word
      store volatile i64 %next, ptr %table"""
    assert timed(body).running.loops["%loop"].chain >= 7
    assert (
        timed(body.replace("%next, ptr %table", "%next, ptr %at")).running.loops["%loop"].chain < 2
    )


@pytest.mark.parametrize("checks", [True, False])
def test_an_unpredictable_select_stays_out_of_the_back_ends_reach(checks):
    body = """%slot = getelementptr i64, ptr %table, i64 %carried
      %key = load i64, ptr %slot
      %far = mul i64 %key, %key
      %c = icmp ult i64 %far, %word
      %next = select i1 %c, i64 %far, i64 %word, !unpredictable !{}"""
    module, _ = choose(loop(body), RANDOM, backend_check=checks)
    assert "!unpredictable" in module.text()
    assert extra_jumps(module) == 0


def test_code_outside_the_hot_loop_is_left_alone():
    tail = """store i64 %next, ptr %table
      %k = icmp ugt i64 %i, 9
      %s = select i1 %k, i64 4, i64 16
      %r = udiv i64 %n, %s
      ret i64 %r"""
    text = loop(LONG_ADD).replace("ret i64 %next", tail)
    assert "udiv" not in choose(text)[0].text()
    output = choose(text.replace("%done", "%last"), Counts(10000, 1, 1), Counts(1, 1, 0))[0].text()
    assert "udiv" in output
    assert "%twice" not in output


@pytest.mark.parametrize(
    ("entries", "flags", "changes"), [(5, [], False), (5000, [], True), (5, ["high"], True)]
)
def test_a_file_with_nothing_hot_loads_no_engine(tmp_path, entries, flags, changes):
    module = read_module(TRIPLE + improvable())
    counts = dict.fromkeys(places_of(module), Counts(entries, 2, 1))
    (tmp_path / "p").write_text(profile_text(module, counts, entries))
    script = f"""
import sys
from eqsel.egraph import native
from eqsel.ir.text import reader
from eqsel.pipeline import driver
from eqsel.options import Options
options = Options(profile=sys.argv[1], effort=(sys.argv[2:] or ["normal"])[0])
result = driver.optimize_module(reader.read_module({module.text()!r}), options)
loaded = native._bindings.cache_info().currsize or {{"z3", "numpy"}} & sys.modules.keys()
print(result.functions[0].changed, bool(loaded))"""
    done = run(sys.executable, "-c", script, tmp_path / "p", *flags, check=0)
    assert done.out.split() == [str(changes)] * 2


def test_a_function_that_the_profile_does_not_know_goes_by_its_size():
    text = improvable("other") + loop(LONG_ADD)
    _, result = choose(text, STEADY, profiled=loop(LONG_ADD))
    assert [each.changed for each in result.functions] == [True, True]


def test_every_block_gets_a_count_though_only_conditions_have_one():
    module = read_module(loop(LONG_ADD))
    (function,), (place,) = module.functions, places_of(module)
    counts = FunctionCounts(3, {place: Outcomes((3, 997), (3, 0))}, complete=True)
    heat = heat_of(module, function, function, counts, 100)
    assert heat.runs == {"%entry": 3, "%loop": 1000, "%latch": 1000, "%exit": 3}
    assert heat.hot_blocks == ["%loop", "%latch"]
    assert not replace(heat, least=1001).hot_blocks


@pytest.mark.parametrize("padding", [0, 50, 150])
@pytest.mark.parametrize("cpu", CPUS)
def test_a_respelling_at_equal_cost_is_not_kept(cpu, padding):
    text = """define i64 @f(ptr %table, i64 noundef %x, i64 noundef %y) {
      %c = icmp eq i64 %x, 0
      %r = select i1 %c, i64 -1, i64 %y
      %s = zext i1 %c to i64
      %t = sub i64 %y, %s
      store i64 %t, ptr %table
      ret i64 %r
    }"""
    (function,) = choose(padded(text, padding), cpu=cpu)[1].functions
    assert not function.changed or function.machine_after < function.machine_before


def test_a_selected_address_that_waits_for_a_load_lengthens_the_chain():
    """Reusing the first store's address saves a move, and halves the speed."""
    body = """%c = icmp ult i64 %word, %n
      %from = select i1 %c, ptr %table, ptr %words, !unpredictable !{{}}
      %count = load i64, ptr %from
      %end = getelementptr i64, ptr %table, i64 %count
      %first = select i1 %c, ptr %end, ptr %at, !unpredictable !{{}}
      store volatile i64 %i, ptr %first
      %second = select i1 %c, ptr %table, ptr {}, !unpredictable !{{}}
      store volatile i64 %count, ptr %second
      %next = add i64 %carried, 1"""
    before, after = (timed(body.format(each)) for each in ("%at", "%first"))
    assert judge(before, after, heat=HEAT)[:2] == ("worse", Reason.CARRIED_CHAIN)
