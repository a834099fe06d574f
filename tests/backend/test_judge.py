"""The judge gives its reason with figures, and is not fooled by what hides a cost."""

import pytest

from eqsel.backend.judge import Choice, Estimate, Reason, judge
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.targets.select import load_model
from tests.support.commands import TRIPLE


def code(*lines, cpu="znver4"):
    return Measurement("".join(f"\t{line}\n" for line in lines), load_model(cpu))


def optimized(text, cpu):
    module = read_module(TRIPLE + text)
    optimize_module(module, Options(cpu=cpu))
    return module


@pytest.mark.parametrize("end", ["retq", "callq\tg", "jmp\tg"])
def test_the_end_of_a_function_hides_no_chain(end):
    apart = code("addl\t%esi, %eax", "addl\t%edi, %ecx", "xorl\t%ecx, %eax", end)
    chained = code("addl\t%esi, %eax", "addl\t%edi, %eax", "xorl\t%ecx, %eax", end)
    found = judge(apart, chained)
    assert (found.outcome, found.reason, found.after - found.before) == ("worse", Reason.LATENCY, 1)


@pytest.mark.parametrize("cpu", ["znver4", "znver3", "skylake"])
def test_a_step_of_a_checksum_keeps_its_short_chain(cpu):
    text = """define i32 @f(i32 noundef %sum) {
      %low = and i32 %sum, 1
      %even = icmp eq i32 %low, 0
      %half = lshr i32 %sum, 1
      %mixed = xor i32 %half, -2097792136
      %next = select i1 %even, i32 %half, i32 %mixed
      ret i32 %next
    }"""
    modules = read_module(TRIPLE + text), optimized(text, cpu)
    before, after = (measure_variants(m, m.functions, load_model(cpu))[0] for m in modules)
    assert after.latency <= before.latency or after.instructions < before.instructions


def test_losing_the_quick_divide_saves_none():
    wide, narrow = "divq\t%rcx", "divl\t%ecx"
    bypassed = code("shrq\t$32, %rdx", "je\t.LBB0_1", wide, "retq", narrow, "retq")
    assert judge(bypassed, code(wide, "retq"))[:2] == ("worse", Reason.DIVIDE_BYPASS)
    assert judge(bypassed, code(narrow, "retq")).wins
    assert judge(code(wide, narrow, "retq"), code(wide, "retq")).wins


def test_code_may_not_grow_for_a_divide_that_a_call_outlasts():
    divide, longer = ["cltd", "idivl\t%ecx"], ["addl\t%ecx, %eax"] * 3
    assert judge(code(*divide), code(*longer)).wins
    assert not judge(code("callq\tg", *divide), code("callq\tg", *longer)).wins


def test_a_divide_by_chosen_constants_really_goes():
    text = """define i64 @f(i64 noundef %x, i32 noundef %unit) {
      %minutes = icmp eq i32 %unit, 0
      %by = select i1 %minutes, i64 60, i64 3600
      %r = udiv i64 %x, %by
      ret i64 %r
    }"""
    module = optimized(text, "skylake")
    (after,) = measure_variants(module, module.functions, load_model("skylake"))
    assert not after.divides and not after.branches


def test_a_judgement_says_by_how_much():
    add = "addl\t%esi, %eax"
    assert str(judge(code(add), code(add, add))) == "1 -> 2 machine instructions"
    assert str(judge(code(add), code(add))) == "the machine code is the same"
    close = judge(Estimate(10), Estimate(9), choice=Choice(False, True, 1, False))
    assert (close.outcome, str(close)) == ("same", "10 -> 9 cycles for a turn, and 1.5 must go")


def test_estimates_go_by_cost_and_then_by_plainer_ir():
    assert judge(Estimate(3, (2,)), Estimate(2, (5,))).wins
    assert not judge(Estimate(3), Estimate(2.5), margin=0.7).wins
    assert judge(Estimate(0, (3, 1)), Estimate(0, (3, 0))).wins
    assert judge(Estimate(0, (3,), 2), Estimate(0, (2,), 3))[:2] == ("worse", Reason.MODEL_LATENCY)


def test_timing_the_program_overrules_the_model():
    choice = Choice(to_branch=False, in_loop=True, visits=1, is_assumed=False)
    assert judge(Estimate(5), Estimate(9), choice=choice._replace(timed=True)).wins
    assert not judge(Estimate(9), Estimate(5), choice=choice._replace(timed=False)).wins


def test_a_select_through_a_cast_becomes_a_minimum_though_that_takes_a_cycle():
    text = """define i64 @f(i32 %x) {
      %small = icmp ult i32 %x, 900
      %long = zext i32 %x to i64
      %least = select i1 %small, i64 %long, i64 900
      ret i64 %least
    }"""
    signed = text.replace("ult", "slt").replace("zext", "sext")
    assert "@llvm.umin" in optimized(text, "znver3").text()
    assert "@llvm.smin" in optimized(signed, "znver3").text()
