"""Without a data layout, the triple gives the byte order."""

import pytest
from commands import eqsel, needs, run

from eqsel.ir.text.reader import read_module

PACKED = """
define i32 @f() {
  %r = bitcast <2 x i16> <i16 5, i16 6> to i32
  ret i32 %r
}
"""
BIG, LITTLE = 5 << 16 | 6, 6 << 16 | 5


@needs("opt-22")
@pytest.mark.parametrize(
    "architecture",
    ["aarch64_be", "aarch64", "armv7eb", "bpfeb", "mips", "mipsel", "ppc64", "ppc64le", "s390x"],
)
def test_it_is_the_one_that_llvm_takes(architecture):
    text = f'target triple = "{architecture}-unknown-linux"'
    expected = 'datalayout = "E' in run("opt-22", "-S", stdin=text, check=0).out
    assert read_module(text).big_endian == expected


def test_a_layout_overrules_the_triple():
    assert not read_module('target datalayout = "e"\ntarget triple = "sparc"').big_endian


def test_opt_and_verify_follow_it(tmp_path):
    def write(name, triple, body):
        (tmp_path / name).write_text(f'target triple = "{triple}"\n{body}')
        return tmp_path / name

    source = write("source.ll", "powerpc64", PACKED)
    assert f"ret i32 {BIG}" in eqsel("opt", source).out
    for value, status in ((BIG, 0), (LITTLE, 1)):
        folded = write("folded.ll", "powerpc64", f"define i32 @f() {{ ret i32 {value} }}")
        eqsel("verify", source, folded, check=status)
    eqsel("verify", source, write("other.ll", "powerpc64le", PACKED), check=3)


@pytest.mark.parametrize(("triple", "value"), [("powerpc64", BIG), ("powerpc64le", LITTLE)])
def test_a_constant_expression_follows_it(tmp_path, triple, value):
    source = tmp_path / "source.ll"
    source.write_text(f"""target triple = "{triple}"
define i32 @f() {{
  %r = add i32 bitcast (<2 x i16> <i16 5, i16 6> to i32), 1
  ret i32 %r
}}""")
    assert f"ret i32 {value + 1}" in eqsel("opt", source).out
