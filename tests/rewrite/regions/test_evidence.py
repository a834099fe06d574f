"""What counts as evidence of how a condition behaves."""

import pytest
from hot_loops import (
    BYTE,
    COUNT,
    DEEP_WALK,
    FLOAT,
    NESTED,
    PAIR,
    PEAKS,
    STEADY,
    TRIANGLE,
    WALK,
    choices,
    choose,
    extra_jumps,
    loop,
    sites,
)


def test_without_a_profile_only_a_clear_gain_counts():
    assert not choose(loop(WALK))[1].functions[0].changed
    assert not choose(loop(NESTED))[1].functions[0].changed
    assert not choose(loop(DEEP_WALK))[1].functions[0].changed
    assert choices(choose(loop(DEEP_WALK), mispredict_rate=0.25)[1]) == [("branch", True, True)]
    assert "select" in choose(loop(DEEP_WALK), mispredict_rate=1)[0].text()
    assert choices(choose(loop(WALK), mispredict_rate=0)[1]) == [("branch", True, True)]
    assert "outer:" not in choose(loop(NESTED), mispredict_rate=0.5)[0].text()


@pytest.mark.parametrize("cpu", ["skylake", "znver3", "neoverse-v2", "sifive-p670"])
@pytest.mark.parametrize(
    "body", [WALK, DEEP_WALK, PEAKS, FLOAT, BYTE, COUNT, TRIANGLE, NESTED, PAIR], ids=range(9)
)
def test_with_no_evidence_no_jump_is_gained(body, cpu):
    module, result = choose(loop(body), cpu=cpu)
    assert not sites(result)
    untouched, _ = choose(loop(body), cpu=cpu, rewrite_limit=0)
    assert extra_jumps(module, cpu) <= extra_jumps(untouched, cpu)


HEAP = """%left = shl i64 %carried, 1
  %right = or disjoint i64 %left, 1
  %left.at = getelementptr ptr, ptr %table, i64 %left
  %right.at = getelementptr ptr, ptr %table, i64 %right
  %left.item = load ptr, ptr %left.at
  %right.item = load ptr, ptr %right.at
  %left.key = load double, ptr %left.item
  %right.key = load double, ptr %right.item
  %c = fcmp ogt double %left.key, %right.key
  %next = select i1 %c, i64 %right, i64 %left"""


@pytest.mark.parametrize("cpu", ["kryo", "neoverse-v2", "znver3"])
def test_a_heap_walk_gets_its_branch_from_each_kind_of_evidence(cpu):
    weighted = HEAP + ', !prof !{!"branch_weights", i32 1, i32 50}'
    assert len(choose(loop(HEAP), cpu=cpu)[0].functions[0].blocks) == 4
    for module, result in (
        choose(loop(HEAP), STEADY, cpu=cpu),
        choose(loop(weighted), cpu=cpu),
        choose(loop(HEAP), cpu=cpu, mispredict_rate=0.25),
    ):
        assert choices(result) == [("branch", True, True)] and extra_jumps(module, cpu) == 1


def test_the_mark_of_an_unpredictable_branch_is_evidence_enough():
    marked = TRIANGLE.replace("label %join", "label %join, !unpredictable !{}", 1)
    assert choices(choose(loop(marked.replace("udiv", "xor")))[1]) == [("select", True, True)]


def test_weights_carry_over_and_a_defined_condition_is_not_frozen():
    text = """\
define float @f(i1 noundef %c, float %x) {
  %root = call float @llvm.sqrt.f32(float %x)
  %inverse = fdiv float 1.0, %root
  %r = select i1 %c, float %x, float %inverse, !prof !{!"branch_weights", i32 999, i32 1}
  ret float %r
}
"""
    module, _ = choose(text)
    entry, arm, end = module.functions[0].blocks
    jump = f"br i1 %c, label {end.name}, label {arm.name}, !prof"
    assert entry.instructions[0].text.startswith(jump)
    assert "i32 9990, i32 10}" in module.text() and len(arm.instructions) == 3


def test_a_stale_profile_is_named_and_not_used():
    module, result = choose(loop(WALK), STEADY, profiled=loop(WALK.replace("ult", "ugt")))
    assert any("is stale, and not used, for @f" in note for note in result.notes)
    assert "select" in module.text() and all(s["count"] is None for s in result.functions[0].sites)
    _, result = choose(loop(WALK), STEADY, profiled=loop(WALK).replace("@f", "@g"))
    assert any("was not in the program" in note for note in result.notes)
