"""What counts as evidence of how a condition behaves."""

from hot_loops import DEEP_WALK, NESTED, STEADY, WALK, choices, choose, loop


def test_without_a_profile_only_a_clear_gain_counts():
    assert not choose(loop(WALK))[1].functions[0].changed
    assert not choose(loop(NESTED))[1].functions[0].changed
    assert not choose(loop(DEEP_WALK))[1].functions[0].changed
    assert choices(choose(loop(DEEP_WALK), mispredict_rate=0.25)[1]) == [("branch", True, True)]
    assert "select" in choose(loop(WALK), mispredict_rate=1)[0].text()
    assert choices(choose(loop(WALK), mispredict_rate=0)[1]) == [("branch", True, True)]
    assert "outer:" not in choose(loop(NESTED), mispredict_rate=0.5)[0].text()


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
    assert any("no counts for this module" in note for note in result.notes)
