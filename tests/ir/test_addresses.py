"""Sizes and offsets against LLVM's, and the rules that make an address readable."""

import llvmlite.binding as llvm
import pytest

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.layout import Layout
from eqsel.ir.text.reader import parse, read_module
from eqsel.ir.types import parse_type

TYPES = [
    *("i1", "i17", "i64", "i128", "i200", "half", "double", "x86_fp80", "fp128", "ptr", "{}"),
    *("<3 x i32>", "<8 x i1>", "<2 x ptr>", "[3 x i24]", "%pair", "[2 x %pair]"),
    *("<{ i8, i32 }>", "{ i8, i128, [0 x i16] }", "{ i8, <4 x float>, %pair }"),
]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128",
        "e-m:e-p:32:32-i128:128-f64:32:64-f80:32-n8:16:32-S128",
        "e-m:e-p:32:32-Fi8-i64:64-v128:64:128-a:0:32-n32-S64",
    ],
)
def test_sizes_and_alignments_are_llvms(text):
    lines = [f'target datalayout = "{text}"', "%pair = type { i8, i64 }"]
    lines += [f"@g{index} = external global {type}" for index, type in enumerate(TYPES)]
    layout, theirs = Layout(read_module("\n".join(lines))), llvm.create_target_data(text)
    parsed = parse("\n".join(lines))
    for type, variable in zip(map(parse_type, TYPES), parsed.global_variables, strict=True):
        held = variable.global_value_type
        wanted = theirs.get_abi_size(held), theirs.get_abi_alignment(held)
        assert (layout.allocation_size(type), layout.alignment(type)) == wanted, type


def addresses_in(body, parameter="", attributes=""):
    module = read_module(
        "%pair = type { i8, [4 x i32] }\n@table = global [4 x i32] zeroinitializer\n"
        "@weak = extern_weak global i32\n@open = external global [0 x i32]\ndeclare void @free()\n"
        f"define void @f(ptr {parameter} %p, i64 %i) {attributes} {{\n"
        + body.replace("; ", "\n")
        + "\nret void\n}"
    )
    function = module.functions[0]
    earlier = function.blocks[0].instructions[:-1]
    return Addresses(module, function, {each.name: each for each in earlier}.get), earlier


def test_constant_steps_are_added_up():
    addresses, _ = addresses_in(
        "%a = getelementptr i8, ptr %p, i64 %i;"
        " %b = getelementptr %pair, ptr %a, i64 1, i32 1, i64 2;"
        " %c = getelementptr i16, ptr %b, i64 -1"
    )
    assert addresses.locate("%c") == ("%a", 30)
    assert addresses.locate("getelementptr inbounds nuw (i8, ptr @table, i64 8)") == ("@table", 8)


STEP = "%a = getelementptr inbounds i8, ptr {}, i64 {}"
START, END = (f"call void @llvm.lifetime.{word}.p0(ptr %a)" for word in ("start", "end"))
PROMISED = "align 4 dereferenceable(8)"


@pytest.mark.parametrize(
    ("body", "parameter", "attributes", "is_readable"),
    [
        ("%a = alloca i32", "", "", True),
        ("%a = alloca i32", "", "sanitize_address", False),
        ("%a = alloca i16, align 4", "", "", False),
        ("%a = alloca i32, align 2", "", "", False),
        ("%a = alloca i32, i64 %i", "", "", False),
        (f"%a = alloca i32; {START}", "", "", True),
        (f"%a = alloca i32; {START}; {END}", "", "", False),
        (STEP.format("@table", 12), "", "", True),
        (STEP.format("@table", 16), "", "", False),
        (STEP.format("@table", 2), "", "", False),
        (STEP.format("@table", -4), "", "", False),
        (STEP.format("@weak", 0), "", "", False),
        (STEP.format("@open", 0), "", "", False),
        (
            "%b = getelementptr inbounds i8, ptr @table, i64 64; " + STEP.format("%b", -60),
            "",
            "",
            False,
        ),
        (STEP.format("%p", 4), PROMISED, "", True),
        (STEP.format("%p", 4), "dereferenceable(8)", "", False),
        (STEP.format("%p", 4), "align 4 dereferenceable_or_null(8)", "", False),
        (STEP.format("%p", 4) + "; call void @free()", PROMISED, "", False),
        (STEP.format("%p", 4) + "; call void @free()", PROMISED, "nofree nosync", True),
        (STEP.format("%p", 4) + "; store i64 0, ptr %p", "", "", True),
        (STEP.format("%p", 4) + "; store i32 0, ptr %p", "", "", False),
        (STEP.format("%p", 4) + "; store i32 0, ptr %a", "", "", True),
        (STEP.format("%p", 4) + "; store i32 0, ptr %a, align 1", "", "", False),
        (STEP.format("%p", 4) + "; store volatile i32 0, ptr %a", "", "", False),
        (STEP.format("%p", 4) + "; store i32 0, ptr %a; call void @free()", "", "", False),
    ],
)
def test_what_is_readable(body, parameter, attributes, is_readable):
    addresses, earlier = addresses_in(body, parameter, attributes)
    assert addresses.is_readable("%a", 4, 4, earlier) == is_readable
