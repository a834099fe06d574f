"""Choices are held against the back end, and confirmed in its assembly."""

import pytest
from hot_loops import (
    BYTE,
    FLOAT,
    PEAKS,
    RANDOM,
    STEADY,
    VECTOR,
    WALK,
    choices,
    choose,
    extra_jumps,
    loop,
)


def test_a_barrier_is_added_only_where_the_back_end_needs_one():
    assert "fence" in choose(loop(WALK), STEADY, cpu="neoverse-v2")[0].text()
    assert "fence" not in choose(loop(WALK), STEADY)[0].text()


@pytest.mark.parametrize("body", [WALK, PEAKS, FLOAT, BYTE])
def test_a_select_that_x86_would_branch_on_is_held(body):
    assert extra_jumps(choose(loop(body), keep_cfg=True)[0]) > 0
    module, result = choose(loop(body), RANDOM, keep_cfg=True)
    assert ("select", True, True) in choices(result) and extra_jumps(module) == 0
    assert {each[::2] for each in choices(result)} == {("select", True)}


def test_a_choice_that_does_not_hold_is_undone_and_reported():
    module, result = choose(loop(VECTOR), RANDOM)
    assert choices(result) == [("select", False, False)] and "unpredictable" not in module.text()
    assert "@f: %chosen: the back end would not keep the other form" in result.notes


BESIDE = """%odd = trunc i64 %word to i1
  br i1 %odd, label %arm, label %join, !unpredictable !{{}}
arm:
  %moved = add i64 %carried, 8
  br label %join
join:
  %place = phi i64 [ %moved, %arm ], [ %i, %loop ]
  %slot = getelementptr i64, ptr %table, i64 %place
  %secret = load i64, ptr %slot
  %c = icmp ult i64 %secret, %word
  {}"""


@pytest.mark.parametrize(
    "body",
    [
        BESIDE.format("%next = select i1 %c, i64 %n, i64 %word"),
        BESIDE.format("%next = call i64 @llvm.umin.i64(i64 %secret, i64 %n)"),
        BESIDE.format("%k = select i1 %c, i64 %secret, i64 %n\n  %next = add i64 %k, %word"),
    ],
    ids=["select", "min", "sum"],
)
def test_removing_one_jump_makes_none_of_a_select_beside_it(body):
    assert extra_jumps(choose(loop(body), rewrite_limit=0)[0]) == 1
    module, result = choose(loop(body))
    assert choices(result) == [("select", True, True)] and extra_jumps(module) == 0
