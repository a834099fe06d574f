"""The choice between select and branch, through the whole pipeline."""

import re
from collections import Counter
from itertools import pairwise
from random import Random

import pytest
from commands import eqsel, needs, run
from jit import Jit
from profiles import places_of, profile_text
from random_cfg import random_module

from eqsel.backend.measure import measure_variants
from eqsel.ir.terms import constant
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import int_type
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile.reader import Counts
from eqsel.rewrite.branches import BranchChooser
from eqsel.rewrite.results import FunctionResult, ModuleResult
from eqsel.targets.select import load_model

STEADY, RANDOM = Counts(10000, 5000, 20), Counts(10000, 5000, 5000)
RARE = Counts(10000, 30, 30)


def loop(body, attributes=""):
    """`body` computes %next from %carried, %word and %table."""
    return f"""\
define i64 @f(ptr %table, ptr %words, i64 %n) {attributes} {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %latch ]
  %carried = phi i64 [ 1, %entry ], [ %next, %latch ]
  %at = getelementptr i64, ptr %words, i64 %i
  %word = load i64, ptr %at
  {body}
  br label %latch
latch:
  %i.next = add i64 %i, 1
  %done = icmp eq i64 %i.next, %n
  br i1 %done, label %exit, label %loop, !llvm.loop !0
exit:
  ret i64 %next
}}
!0 = distinct !{{!0}}
"""


WALK = """%slot = getelementptr i64, ptr %table, i64 %carried
  %key = load i64, ptr %slot
  %c = icmp ult i64 %key, %word
  %far = add i64 %carried, %n
  %next = select i1 %c, i64 %far, i64 %carried"""
DEEP_WALK = WALK.replace(
    "%key = load i64, ptr %slot",
    "%p = load ptr, ptr %slot\n  %q = load ptr, ptr %p\n  %key = load i64, ptr %q",
)
PEAK = """%product = mul i64 %carried, %n
  %faded = lshr i64 %product, 8
  %next = call i64 @llvm.umax.i64(i64 %faded, i64 %word)"""
PEAKS = "".join(
    f"""%at{step} = getelementptr i32, ptr %at, i64 {step}
  %half{step} = load i32, ptr %at{step}
  %sample{step} = zext i32 %half{step} to i64
  %product{step} = mul i64 %n, {old}
  %faded{step} = lshr i64 %product{step}, 8
  {new} = call i64 @llvm.umax.i64(i64 %faded{step}, i64 %sample{step})
  """
    for step, (old, new) in enumerate(pairwise(["%carried", "%first", "%second", "%next"]))
)
VECTOR = """%c = icmp ult i64 %word, %n
  %x = insertelement <2 x i64> zeroinitializer, i64 %word, i32 0
  %y = insertelement <2 x i64> splat (i64 3), i64 %i, i32 1
  %chosen = select i1 %c, <2 x i64> %x, <2 x i64> %y
  store <2 x i64> %chosen, ptr %table
  %next = add i64 %carried, %word"""
COUNT = """%c = icmp ult i64 %word, %n
  %one = zext i1 %c to i64
  %next = add i64 %carried, %one"""
TRIANGLE = """%c = icmp ult i64 %word, %n
  br i1 %c, label %arm, label %join
arm:
  %scaled = udiv i64 %n, %word
  br label %join
join:
  %term = phi i64 [ %scaled, %arm ], [ %word, %loop ]
  %next = add i64 %carried, %term"""
NESTED = """%c = icmp ult i64 %word, %n
  br i1 %c, label %outer, label %join
outer:
  %odd = trunc i64 %word to i1
  br i1 %odd, label %inner, label %merge
inner:
  %bumped = add i64 %word, 9
  br label %merge
merge:
  %some = phi i64 [ %bumped, %inner ], [ %n, %outer ]
  br label %join
join:
  %term = phi i64 [ %some, %merge ], [ %word, %loop ]
  %next = add i64 %carried, %term"""
PAIR = """%a = icmp ult i64 %word, %n
  %quotient = udiv i64 %i, %n
  %b = icmp ult i64 %quotient, %word
  %both = select i1 %a, i1 %b, i1 false
  br i1 %both, label %arm, label %join
arm:
  store i64 %i, ptr %table
  br label %join
join:
  %next = add i64 %carried, %word"""
FLOAT = """%real = bitcast i64 %carried to double
  %other = bitcast i64 %word to double
  %sum = fadd double %real, %other
  %half = fmul double %other, 0.5
  %c = icmp ult i64 %word, %n
  %chosen = select i1 %c, double %sum, double %half
  %scaled = fmul double %chosen, 0.75
  %next = bitcast double %scaled to i64"""
BYTE = """%slot = getelementptr i64, ptr %table, i64 %carried
  %key = load i64, ptr %slot
  %c = icmp ult i64 %key, %word
  %low = trunc i64 %carried to i8
  %byte = trunc i64 %i to i8
  %chosen = select i1 %c, i8 %byte, i8 %low
  %odd = or i8 %chosen, 1
  %next = zext i8 %odd to i64"""


@pytest.fixture
def choose(tmp_path):
    """Optimize with these counts for the conditions, in turn. Gives the text and the result."""

    def choose(text, *counts, cpu="skylake", profiled=None, **options):
        module = read_module(f'target triple = "{load_model(cpu).triple}"\n{text}')
        if counts:
            trained = read_module(profiled) if profiled else module
            places = dict(zip(places_of(trained), counts * 9, strict=False))
            (tmp_path / "p").write_text(profile_text(trained, places))
            options["profile"] = str(tmp_path / "p")
        result = optimize_module(module, Options(cpu=cpu, **options))
        return read_module(normalize(module.text())), result

    return choose


def choices(result):
    return [(site["choice"], site["changed"], site["held"]) for site in result.functions[0].sites]


def extra_jumps(module, cpu="skylake"):
    """Conditional jumps beyond the loop's own, counted without the help of line numbers."""
    (code,) = measure_variants(module, module.functions, load_model(cpu))
    jump = re.compile(r"\t(j(?!mp)|b\.|[ct]bn?z)")
    return sum(bool(jump.match(line)) for line in code.assembly) - 1


@pytest.mark.parametrize("cpu", ["skylake", "znver3", "neoverse-v2", "kryo"])
def test_equal_bias_but_unequal_predictability_gives_opposite_choices(choose, cpu):
    module, result = choose(loop(WALK), STEADY, cpu=cpu)
    assert choices(result) == [("branch", True, True)] and extra_jumps(module, cpu) > 0
    assert "freeze i1 %c" in module.text() and '"branch_weights", i32 5000' in module.text()
    module, result = choose(loop(WALK), RANDOM, cpu=cpu)
    assert [choice[::2] for choice in choices(result)] == [("select", True)]
    assert extra_jumps(module, cpu) == 0


def test_a_barrier_is_added_only_where_the_back_end_needs_one(choose):
    assert "fence" in choose(loop(WALK), STEADY, cpu="neoverse-v2")[0].text()
    assert "fence" not in choose(loop(WALK), STEADY)[0].text()


@pytest.mark.parametrize("body", [WALK, PEAKS, FLOAT, BYTE])
def test_a_select_that_x86_would_branch_on_is_held(choose, body):
    assert extra_jumps(choose(loop(body), keep_cfg=True)[0]) > 0
    module, result = choose(loop(body), RANDOM, keep_cfg=True)
    assert set(choices(result)) == {("select", True, True)} and extra_jumps(module) == 0


def test_a_choice_that_does_not_hold_is_undone_and_reported(choose):
    module, result = choose(loop(VECTOR), RANDOM)
    assert choices(result) == [("select", False, False)] and "unpredictable" not in module.text()
    assert "@f: %chosen: the back end would not keep the select form" in result.notes


def test_a_cheap_count_stays_arithmetic_even_when_predictable(choose):
    assert [each[:2] for each in choices(choose(loop(COUNT), STEADY)[1])] == [("select", False)]


def test_a_divide_is_speculated_only_on_a_profile_and_cannot_trap(choose):
    for counts, options in (((RARE,), {}), ((), {"mispredict_rate": 0.5})):
        module, _ = choose(loop(TRIANGLE), *counts, cpu="icelake-server", **options)
        assert "arm:" in module.text()
    module, result = choose(loop(TRIANGLE), RANDOM, cpu="icelake-server")
    assert choices(result) == [("select", True, True)]
    assert re.search(r"select i1 %c, i64 %word, i64 1\b", module.text())


def test_nested_triangles_flatten_from_the_inside(choose):
    module, result = choose(loop(NESTED), RANDOM)
    assert choices(result) == [("select", True, True)] * 2 and extra_jumps(module) == 0


def test_a_logical_and_splits_when_its_first_test_saves_a_divide(choose):
    module, result = choose(loop(PAIR), RARE, RARE, Counts(30, 30, 1))
    assert choices(result) == [("split", True, True)]
    assert re.search(r"br i1 %a.frozen.*\n\nboth.second:.*\n  %quotient = udiv", module.text())


def test_a_logical_and_stays_whole_when_only_its_result_is_predictable(choose):
    cheap = PAIR.replace("udiv", "add")
    module, result = choose(loop(cheap), RARE, RANDOM, Counts(5000, 30, 30))
    assert [choice[::2] for choice in choices(result)] == [("joined", True)]
    assert extra_jumps(module) == 1


def test_without_a_profile_only_a_clear_gain_counts(choose):
    assert not choose(loop(WALK))[1].functions[0].changed
    assert not choose(loop(NESTED))[1].functions[0].changed
    assert choices(choose(loop(DEEP_WALK))[1]) == [("branch", True, True)]
    assert "select" in choose(loop(DEEP_WALK), mispredict_rate=1)[0].text()
    assert choices(choose(loop(WALK), mispredict_rate=0)[1]) == [("branch", True, True)]
    assert "outer:" not in choose(loop(NESTED), mispredict_rate=0.5)[0].text()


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
def test_no_branch_is_made(choose, text, options):
    assert len(choose(text, STEADY, **options)[0].functions[0].blocks) == 4


def test_keep_cfg_flattens_nothing(choose):
    assert "inner:" in choose(loop(NESTED), RANDOM, keep_cfg=True)[0].text()


def test_a_vector_condition_is_no_site():
    body = "%r = select <2 x i1> %c, <2 x i8> %x, <2 x i8> zeroinitializer\n  ret <2 x i8> %r"
    text = f"define <2 x i8> @f(<2 x i1> %c, <2 x i8> %x) {{\n  {body}\n}}\n"
    assert not places_of(read_module(text))


def test_weights_carry_over_and_a_defined_condition_is_not_frozen(choose):
    text = """\
define float @f(i1 noundef %c, float %x) {
  %root = call float @llvm.sqrt.f32(float %x)
  %inverse = fdiv float 1.0, %root
  %r = select i1 %c, float %x, float %inverse, !prof !{!"branch_weights", i32 999, i32 1}
  ret float %r
}
"""
    module, _ = choose(text)
    entry, arm, _ = module.functions[0].blocks
    assert entry.instructions[0].text.startswith("br i1 %c, label %r.end, label %r.false, !prof")
    assert "i32 999, i32 1}" in module.text() and len(arm.instructions) == 3


def test_a_stale_profile_is_named_and_not_used(choose):
    module, result = choose(loop(WALK), STEADY, profiled=loop(WALK.replace("ult", "ugt")))
    assert any("is stale, and not used, for @f" in note for note in result.notes)
    assert "select" in module.text() and all(s["count"] is None for s in result.functions[0].sites)
    _, result = choose(loop(WALK), STEADY, profiled=loop(WALK).replace("@f", "@g"))
    assert any("no counts for this module" in note for note in result.notes)


@pytest.mark.parametrize(
    ("rewritten", "bias"),
    [
        ("%k = icmp uge i64 %faded, %word\n  %next = select i1 %k, i64 %faded, i64 %word", 0.9),
        ("%next = call i64 @llvm.umax.i64(i64 %word, i64 %faded)", 0.1),
        ("%max = call i64 @llvm.umax.i64(i64 %word, i64 %faded)\n  %next = freeze i64 %max", 0.1),
        ("%next = call i64 @llvm.umax.i64(i64 %product, i64 %word)", 0.5),
    ],
)
def test_counts_follow_a_site_through_a_rewrite_and_no_further(tmp_path, rewritten, bias):
    module = read_module(loop(PEAK))
    (tmp_path / "p").write_text(profile_text(module, {places_of(module)[0]: Counts(1000, 900, 9)}))
    result = ModuleResult([FunctionResult("f", "skylake")])
    options = Options(profile=str(tmp_path / "p"))
    chooser = BranchChooser(module, options, lambda _: load_model("skylake"), result)
    module.functions[0] = read_module(loop(PEAK.rpartition("%next")[0] + rewritten)).functions[0]
    chooser.to_branches()
    (site,) = result.functions[0].sites
    assert (site["bias"], site["count"]) == (bias, None if bias == 0.5 else 1000)


@needs("opt-22")
def test_debug_information_gives_lines_and_changes_no_choice(choose):
    located = run("opt-22", "-S", "-passes=debugify", stdin=loop(WALK), check=0).out
    module, result = choose(located, STEADY, profiled=loop(WALK))
    (site,), (plain,) = result.functions[0].sites, choose(loop(WALK), STEADY)[1].functions[0].sites
    assert site["line"] == 10 and site | {"file": None, "line": None} == plain
    assert re.search(r"br i1 %c.frozen, .*!dbg", module.text())


@needs("opt-22")
def test_print_loops_describes_the_output():
    done = eqsel("opt", "-", "--cpu", "znver3", "--print-loops", stdin=loop(DEEP_WALK))
    theirs = run("opt-22", "-disable-output", "-passes=print<loops>", stdin=done.out, check=0).err
    assert "%next.end" in theirs and theirs in done.err


def check_random_function(seed, folder):
    random, module = Random(seed), random_module(seed)
    before = module.text()
    places = {place: random.choice((STEADY, RANDOM, RARE)) for place in places_of(module)}
    (folder / "p").write_text(profile_text(module, places))
    cpu = random.choice(("znver3", "x86-64", "neoverse-v2", "sifive-p670"))
    result = optimize_module(module, Options(cpu=cpu, profile=str(folder / "p")))
    versions = Jit(before, optimize=0), Jit(normalize(module.text()))
    for _ in range(30):
        arguments = [
            constant(int_type(32), random.getrandbits(random.choice((2, 32)))) for _ in "abc"
        ]
        assert versions[0].run("f", arguments) is versions[1].run("f", arguments), seed
    return result.functions[0].sites


def test_random_functions_with_random_profiles_compute_the_same(tmp_path):
    sites = [site for seed in range(6) for site in check_random_function(seed, tmp_path)]
    assert not [site for site in sites if "not proved" in site["note"]]
    made = Counter((site["kind"], site["choice"]) for site in sites if site["changed"])
    assert made["select", "branch"] and made["branch", "select"], made
