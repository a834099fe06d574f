"""Code that was written to have no branch gets none, whatever a profile says."""

import pytest
from hot_loops import RANDOM, RARE, WALK, choose, extra_jumps, loop, sites

CORRECTION = """%product = mul i64 %carried, %word
  %square = mul i64 %product, %product
  %less = sub i64 %square, %n
  %c = icmp slt i64 %less, %i
  {}
  %part = and i64 %mask, %n
  %next = add i64 %part, %word"""
MASKS = {
    "sign": "%mask = ashr i64 %less, 63",
    "sign bit": "%bit = lshr i64 %less, 63\n  %mask = mul i64 %bit, %n",
    "sext": "%mask = sext i1 %c to i64",
    "zext": "%bit = zext i1 %c to i64\n  %mask = mul i64 %bit, %n",
    "select of constants": "%mask = select i1 %c, i64 -1, i64 0",
    "beside a select": "%m = sext i1 %c to i64\n  %mask = select i1 %c, i64 %i, i64 %m",
}
BARRIERS = {
    "register": '%hidden = call i64 asm "", "=r,0"(i64 %i)',
    "black box": 'call void asm sideeffect "", "r,~{memory}"(ptr %words)',
    "all of memory": 'call void asm sideeffect "", "~{memory},~{dirflag}"()',
    "volatile load": "%hidden = load volatile i64, ptr %words\n  store i64 %hidden, ptr %table",
    "volatile copy": "call void @llvm.memcpy.p0.p0.i64(ptr %table, ptr %words, i64 8, i1 true)",
    "wrapper": "%hidden = call i64 @opaque(i64 %i)",
}
WRAPPER = """define i64 @opaque(i64 %x) noinline {
  %y = call i64 asm "", "=r,0"(i64 %x)
  ret i64 %y
}
"""


def branches(module):
    return module.functions[0].text().count("br i1") - 1


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_never_becomes_a_jump(mask):
    text = loop(CORRECTION.format(MASKS[mask]))
    module, _ = choose(text, RARE)
    assert branches(module) == 0 and extra_jumps(module) <= extra_jumps(choose(text, rules=())[0])


@pytest.mark.parametrize("mask", ["sign", "sign bit"])
def test_unless_the_user_has_no_secrets(mask):
    text = loop(CORRECTION.format(MASKS[mask]))
    assert sites(choose(text, RARE)[1])[0]["note"] == "a mask may guard a secret"
    assert extra_jumps(choose(text, RARE, branch_on_masks=True)[0]) == 1


def behind(barrier, body):
    return loop(body).replace("entry:", f"entry:\n  {barrier}".replace("%i", "%n")) + WRAPPER


@pytest.mark.parametrize("barrier", BARRIERS)
def test_a_function_with_a_barrier_gains_no_jump(barrier):
    text = behind(BARRIERS[barrier], WALK)
    assert branches(choose(text, RARE, cpu="neoverse-v2")[0]) == 0


def test_not_even_for_those_who_branch_on_masks():
    text = behind(BARRIERS["register"], CORRECTION.format(MASKS["sign"]))
    assert branches(choose(text, RARE, branch_on_masks=True)[0]) == 0


def test_assembly_that_hides_nothing_is_no_barrier():
    text = behind('call void asm sideeffect ".p2align 4", "~{dirflag},~{flags}"()', WALK)
    assert branches(choose(text, RARE, cpu="neoverse-v2")[0]) == 1


def test_nor_is_a_flag_that_is_polled():
    poll = """%flag = load volatile i8, ptr %words
  %stop = icmp ne i8 %flag, 0
  br i1 %stop, label %quit, label %go"""
    text = loop(WALK).replace(
        "entry:", f"start:\n  {poll}\nquit:\n  ret i64 0\ngo:\n  br label %entry\nentry:"
    )
    assert branches(choose(text, RARE, cpu="neoverse-v2")[0]) == 2


CHAIN = """%c = icmp ult i64 %word, %n
  br i1 %c, label %second, label %join
second:
  %d = icmp ult i64 %carried, %word
  br i1 %d, label %arm, label %join
arm:
  {}
  br label %join
join:
  %next = add i64 %carried, %word"""


def test_behind_a_barrier_branches_may_go_but_are_not_joined():
    store, call = (CHAIN.format(each) for each in ("store i64 %i, ptr %table", "fence acquire"))
    assert branches(choose(behind(BARRIERS["register"], store), RANDOM)[0]) == 0
    assert branches(choose(loop(call), RANDOM, RARE)[0]) == 1
    assert branches(choose(behind(BARRIERS["register"], call), RANDOM, RARE)[0]) == 2
