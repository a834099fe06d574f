"""Typed instructions: read by their grammar, printed back the same, and opaque when in doubt."""

from pathlib import Path
from random import Random

import pytest

import eqsel
from eqsel.ir.instructions import Attribute, Call, Copy, Effects, Opaque, Operation, effects_of
from eqsel.ir.text.lexing import split_attachments
from eqsel.ir.text.module import Instruction, Module
from eqsel.ir.text.printing import print_instruction
from eqsel.ir.text.reader import normalize

TESTS = Path(__file__).parents[1]
FILES = [*sorted(TESTS.glob("data/*.ll")), *sorted(TESTS.glob("pipeline/cases/*.ll"))]
CALLEES = [
    "@callee",
    "%pointer",
    "null",
    "inttoptr (i64 4096 to ptr)",
    "getelementptr (i8, ptr @table, i64 16)",
    "dso_local_equivalent @callee",
    'asm "", "=r,r"',
]


def instructions_in(path):
    module = Module(normalize(path.read_text()))
    return [each for function in module.functions for each in function.instructions()]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_what_is_parsed_prints_back_the_same(path):
    known = [each for each in instructions_in(path) if not isinstance(each.parsed, Opaque)]
    assert known
    for each in known:
        printed = print_instruction(each.parsed)
        if not isinstance(each.parsed, Operation):
            assert printed == split_attachments(each.text)[0]
        elif not each.parsed.attributes:
            assert Instruction(each.name, printed).parsed == each.parsed


def test_damaged_text_is_read_or_opaque():
    rng, texts = Random(0), [each.text for path in FILES for each in instructions_in(path)]
    outcomes = set()
    for _ in range(5000):
        words = rng.choice(texts).split(" ")
        words[rng.randrange(len(words))] = rng.choice([*rng.choice(texts).split(" "), "", "("])
        outcomes.add(type(Instruction("%x", " ".join(words)).parsed))
    assert {Opaque, Operation} < outcomes


@pytest.mark.parametrize("callee", CALLEES)
def test_attributes_stay_with_their_value(callee):
    call = Instruction("%r", f"tail call noundef align 8 ptr {callee}(ptr nonnull %p) #1").parsed
    assert isinstance(call, Call) and call.callee == callee and call.group == "#1"
    assert call.attributes == (Attribute("noundef"), Attribute("align", "8"))
    assert [each.attributes for each in call.arguments] == [(Attribute("nonnull"),)]


@pytest.mark.parametrize("callee", CALLEES)
@pytest.mark.parametrize(
    ("type", "promise", "test"),
    [
        ("ptr", "noundef nonnull", "icmp eq ptr %r, null"),
        ("i32", "range(i32 0, 10)", "icmp ugt i32 %r, 50"),
        ("float", "nofpclass(nan)", "fcmp uno float %r, 0.0"),
    ],
)
def test_an_arguments_promise_says_nothing_of_the_result(callee, type, promise, test):
    text = f"""
@table = external global i8
declare {type} @callee({type})
define i32 @f({type} %x, ptr %pointer) {{
  %r = call {type} {callee}({type} {promise} %x)
  %c = {test}
  %s = select i1 %c, i32 22, i32 11
  ret i32 %s
}}"""
    module, _ = eqsel.optimize(text, cpu="canonical")
    assert "ret i32 11" not in str(module) and "22" in str(module)


@pytest.mark.parametrize(
    "text",
    [
        "load volatile i32, ptr %p, align 4",
        "load atomic i32, ptr %p unordered, align 4",
        "store volatile i32 0, ptr %p, align 4",
        "store atomic i32 0, ptr %p release, align 4",
        "call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %q, i64 8, i1 true)",
        "call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %q, i64 %n, i1 false)",
        "call i8 @llvm.ctpop.i8(i8 newfangled %x)",
        "call newfangled i8 @llvm.ctpop.i8(i8 %x)",
        "fence acquire",
    ],
)
def test_what_is_not_plain_is_pinned(text):
    assert effects_of(Instruction("", text).parsed) == Effects.ALL


def test_a_copy_has_its_size_and_alignments():
    text = "call void @llvm.memcpy.p0.p0.i64(ptr noundef align 8 %p, ptr %q, i64 24, i1 false)"
    copy = Instruction("", text).parsed
    assert isinstance(copy, Copy) and (copy.size, copy.aligns) == (24, (8, 1))
