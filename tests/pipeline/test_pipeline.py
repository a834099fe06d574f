"""What holds for every rewrite, whichever rule proposed it."""

import re

import pytest

from eqsel.backend.judge import Reason, refusal
from eqsel.ir.flags import ICMP, NSZ
from eqsel.ir.slices import Slice
from eqsel.ir.terms import TRUE, Term, apply, compare, constant, postorder, variable
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import I1, int_type, parse_type
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.rewrite.lookalikes import without_mirror_images
from eqsel.rewrite.repair import Repairer
from eqsel.rules.verdicts import Entry
from eqsel.verify.prover import Prover
from tests.support.commands import improvable

TRIPLE = 'target triple = "x86_64-unknown-linux-gnu"\n'


def shared_multiply(name):
    return f"""
define i64 @{name}(i1 %c, i64 %k, i64 %a, i64 %b) {{
  %x = mul i64 %k, %a
  %y = mul i64 %k, %b
  %r = select i1 %c, i64 %x, i64 %y
  ret i64 %r
}}
"""


def optimize(text, **options):
    module = read_module(text)
    result = optimize_module(module, Options(keep_cfg=True, **options))
    return normalize(module.text()), result


def test_an_empty_rule_file_rewrites_nothing(tmp_path):
    (empty := tmp_path / "empty.rules").write_text("; nothing here\n")
    text = shared_multiply("f") + "define i8 @g() {\n  %r = add i8 1, 2\n  ret i8 %r\n}"
    assert optimize(text, rules=(str(empty),))[0] == normalize(text)
    assert optimize(text)[0] != normalize(text)


def test_a_wrong_rule_that_got_past_its_proof_still_writes_nothing(tmp_path, monkeypatch):
    (wrong := tmp_path / "wrong.rules").write_text("(rewrite drop (select c x y) x)")

    class Gullible(dict):
        def __contains__(self, digest):
            return True

        def __missing__(self, digest):
            return Entry("equality", [], [])

    monkeypatch.setattr("eqsel.rules.verdicts.read_ledger", lambda _: Gullible())
    output, result = optimize(shared_multiply("f"), rules=(str(wrong),))
    assert output == normalize(shared_multiply("f"))
    assert result.functions[0].unproved == 1


def test_the_back_end_can_veto_what_the_model_prefers(monkeypatch):
    text = TRIPLE + shared_multiply("f")
    assert optimize(text)[1].functions[0].changed
    monkeypatch.setattr("eqsel.rewrite.confirm.judge", lambda *_, **__: refusal(Reason.LATENCY))
    output, result = optimize(text)
    assert output == normalize(text)
    assert result.functions[0].no_gain == 1
    assert optimize(text, backend_check=False)[1].functions[0].changed


def test_a_large_function_is_compiled_whole_before_its_change_is_kept(monkeypatch):
    padding = "".join(f"  store volatile i64 {n}, ptr null\n" for n in range(200))
    text = TRIPLE + improvable().replace("  ret", padding + "  ret")
    (function,) = optimize(text)[1].functions
    assert 200 < function.machine_after < function.machine_before
    monkeypatch.setattr("eqsel.rewrite.confirm.judge", lambda *_, heat: refusal(Reason.LATENCY))
    assert optimize(text)[0] == normalize(text)


@pytest.mark.parametrize("limit", [0, 1, 2, 5])
def test_the_rewrite_limit_keeps_a_prefix(limit):
    _, result = optimize("".join(map(shared_multiply, "fgh")), rewrite_limit=limit)
    assert [each.changed for each in result.functions] == [index < limit for index in range(3)]


def test_a_value_named_like_a_type_is_not_renamed_by_text():
    text = """
%r = type { i64, i64 }
define ptr @f(i1 %c, i64 %a, ptr %p) {
  %r = select i1 %c, i64 %a, i64 %a
  %q = getelementptr %r, ptr %p, i64 %r
  ret ptr %q
}"""
    output, result = optimize(text)
    assert output == normalize(text)
    assert "type" in result.functions[0].skipped


def test_a_long_chain_is_cut_into_bounded_slices():
    steps = "".join(f"  %v{n + 1} = select i1 %c, i32 %v{n}, i32 %a\n" for n in range(2000))
    output, result = optimize(
        f"define i32 @f(i1 %c, i32 %v0, i32 %a) {{\n{steps}  ret i32 %v2000\n}}"
    )
    assert result.functions[0].slices > 50
    assert len(re.findall("= select", output)) < 1500


def repaired(source, candidate):
    found = Repairer(Prover(), Slice((source,))).prove((candidate,))
    return found and found[0]


def large_function_with_a_loop(op, loop_padding):
    def stores(count):
        return "store volatile i8 0, ptr %p\n" * count

    return f"""{TRIPLE}
define void @f(ptr %p, i64 %k, i64 %a, i64 %b) {{
entry:
  {stores(410 - loop_padding)}
  br label %loop
loop:
  %c = load volatile i1, ptr %p
  %n = load volatile i64, ptr %p
  %x = {op} i64 %n, %a
  %y = {op} i64 %n, %b
  %r = select i1 %c, i64 %x, i64 %y
  store volatile i64 %r, ptr %p
  {stores(loop_padding)}
  br label %loop
}}"""


@pytest.mark.parametrize(
    ("op", "loop_padding", "effort", "slices"),
    [
        ("mul", 0, "normal", 1),
        ("mul", 100, "normal", 0),
        ("mul", 100, "high", 1),
        ("udiv", 100, "normal", 1),
    ],
)
def test_a_large_function_is_explored_where_that_can_pay(op, loop_padding, effort, slices):
    _, result = optimize(large_function_with_a_loop(op, loop_padding), effort=effort)
    assert result.functions[0].slices == slices


def test_mirror_images_are_not_compiled():
    a, b = variable("%a", int_type(8)), variable("%b", int_type(8))

    def choice(predicate, left, right, *arms):
        return (apply("select", compare("icmp", ICMP[predicate], left, right), *arms),)

    least, most = choice("ult", a, b, a, b), choice("ult", a, b, b, a)
    mirrors = [choice("uge", a, b, b, a), choice("ugt", b, a, a, b), choice("ule", b, a, b, a)]
    assert without_mirror_images(least, [*mirrors, most, choice("uge", a, b, a, b)]) == [most]


def test_repair_prefers_the_logical_form_to_a_freeze():
    a, b, c = (variable(name, I1) for name in ("%a", "%b", "%c"))
    source = apply("select", a, TRUE, apply("select", a, c, b))
    assert repaired(source, apply("or", a, b)) is apply("select", a, TRUE, b)


def test_repair_freezes_only_what_it_must():
    c, x = variable("%c", I1), variable("%x", int_type(8))
    mask = Term("sext", x.type, (c,))
    found = repaired(apply("select", c, x, constant(x.type, 0)), apply("and", mask, x))
    assert [term.args[0] for term in postorder([found]) if term.op == "freeze"] == [x]


def test_an_input_that_may_be_undef_is_frozen_before_it_is_used_twice():
    x = variable("%x", int_type(8))
    found = repaired(apply("shl", x, constant(x.type, 1)), apply("add", x, x))
    assert found.args[0] is found.args[1] and found.args[0].op == "freeze"


def test_two_roots_that_see_one_free_choice_must_agree_on_it():
    type = parse_type("float")
    either_zero = apply("fneg", constant(type, 0), flags=NSZ)
    negated = apply("fneg", either_zero)
    alone, together = (Repairer(Prover(), Slice(r)) for r in ((negated,), (either_zero, negated)))
    assert alone.check((constant(type, 0),)).proved
    assert not together.check((either_zero, constant(type, 0))).proved


def test_no_change_relies_on_minnum_giving_either_zero():
    x = variable("%x", parse_type("float"), True)
    inner = apply("maxnum", x, constant(x.type, x.type.sign_bit))
    outer = apply("maxnum", inner, constant(x.type, 0))
    assert Prover().refines(outer, inner, effort=8).proved
    assert not Repairer(Prover(), Slice((outer,)), 8).check((inner,)).proved


@pytest.mark.parametrize(("metadata", "moves"), [("", True), (", !promise !{}", False)])
def test_an_instruction_with_unknown_metadata_is_not_moved_into_a_predecessor(metadata, moves):
    text = f"""
define i32 @f(i1 %c, i32 %x) {{
entry:
  br i1 %c, label %then, label %join
then:
  br label %join
join:
  %p = phi i32 [ 7, %entry ], [ %x, %then ]
  %r = mul i32 %p, 3{metadata}
  ret i32 %r
}}
"""
    output, _ = optimize(text)
    assert (" mul " in output.partition("join:")[0]) == moves
