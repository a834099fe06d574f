"""Files as they come: each is read like its clean twin, or refused with a reason."""

import gc
import gzip
import weakref

import pytest
from commands import UNDOMINATED

from eqsel import files
from eqsel.errors import InputError
from eqsel.ir.text.reader import normalize, parse, read_file

CLEAN = """\
@"caf\\C3\\A9" = constant [2 x i8] c"\\C3\\A9"

define i32 @f(ptr %p) {
  %x = load i32, ptr %p, align 4
  ret i32 %x
}
"""
SPELLED = CLEAN.replace("\\C3\\A9", "é")
DEBUG_VERSION = '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}\n'


def error_for(source):
    with pytest.raises(InputError) as caught:
        normalize(source, "m.ll")
    assert str(caught.value).startswith("m.ll:")
    assert "\n" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    "source",
    [
        SPELLED,
        SPELLED.encode(),
        SPELLED.encode("utf-8-sig"),
        SPELLED.encode("utf-16"),
        "\ufeff" + SPELLED,
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("  ", "\t").rstrip(),
        ("; café\n" + CLEAN).encode("latin-1"),
        CLEAN.replace("ptr", "i32*").replace(", align 4", ""),
    ],
)
def test_other_spellings_read_like_the_clean_file(source):
    assert normalize(source) == CLEAN


def test_bitcode_reads_like_its_text():
    assert normalize(parse(CLEAN).as_bitcode()) == CLEAN


def test_a_byte_that_is_not_utf8_survives_in_a_string():
    assert 'c"\\E9"' in normalize(b'@s = constant [1 x i8] c"\xe9"')


@pytest.mark.parametrize("source", ["", b"", b"\xef\xbb\xbf", "; nothing\n"])
def test_an_empty_module_is_valid(source):
    assert normalize(source) == ""


def test_old_intrinsics_are_upgraded():
    old = """declare i32 @llvm.ctlz.i32(i32)
    define i32 @f(i32 %x) { %r = call i32 @llvm.ctlz.i32(i32 %x)  ret i32 %r }"""
    assert "@llvm.ctlz.i32(i32 %x, i1 false)" in normalize(old)


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("#include <stdio.h>\nint main() {}\n", 1, "C or C++ source"),
        ("\n/* hello */\nint main() {}\n", 3, "C or C++ source"),
        ("int max(int a, int b) { return a > b ? a : b; }", 1, "clang -O2 -S -emit-llvm"),
        ("pub fn main() {}", 1, "Rust source"),
        ('\t.file\t"a.c"\n', 1, "assembly code"),
        ("build/a.ll", 1, "a file name"),
        (f"\x1b[1m{CLEAN}", 1, "colour codes"),
        ("Dear reader,", 1, "does not look like LLVM IR"),
        (b"\x7fELF\x02\x01\x01\0", 0, "machine code"),
        (b"!<arch>\n", 0, "an archive"),
        (gzip.compress(CLEAN.encode(), mtime=0), 0, "compressed"),
        (b"BC\xc0\xde\x35\x14\0\0", 0, "damaged bitcode"),
        (CLEAN + "\0" + CLEAN, 7, "NUL"),
        (CLEAN.replace("i32, ptr", "i32*"), 4, "too old for LLVM 22"),
        ("@g = global i64 and (i64 1, i64 2)", 1, "too old for LLVM 22"),
        (CLEAN.replace("load", "teleport"), 4, "too new for LLVM 22"),
        (CLEAN.replace("load", "fetch") + '!0 = !{!"clang version 25.1.0"}', 4, "clang 25"),
        ('\ntarget datalayout = "e-i8:7"', 2, "alignment"),
        (CLEAN.replace("ret i32 %x", "ret i32 %y"), 5, "undefined value '%y'"),
    ],
)
def test_a_refusal_says_what_the_file_is(source, line, words):
    error = error_for(source)
    assert words in error.cause
    assert error.line == line


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (UNDOMINATED, 2, "in @f: Instruction does not dominate all uses: %a = add i32 %b, 1"),
        (UNDOMINATED + DEBUG_VERSION, 2, "does not dominate"),
        (CLEAN.replace("@f", "@g").replace("%x", "%a") + UNDOMINATED, 8, "in @f"),
        ("\ndefine void @f(i32 sret(i32) %x) {\n ret void\n}", 2, "sret"),
        ("define void @f() {\na:\n br label %b\nb:\n %p = phi i8 [0,%b]\n ret void\n}", 5, "PHI"),
    ],
)
def test_a_verifier_error_names_its_line(source, line, words):
    error = error_for(source)
    assert words in error.cause
    assert error.line == line


def test_broken_debug_info_alone_is_dropped_as_llvm_does():
    source = "define void @f() {\n  ret void, !dbg !1\n}\n!1 = !{}\n" + DEBUG_VERSION
    assert "ret void\n" in normalize(source)
    assert '"Debug Info Version", i32 3' in normalize(source)
    assert "dominate" in error_for(UNDOMINATED + source.replace("@f", "@g")).cause


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(CLEAN) - 1)
    (tmp_path / "a.ll").write_text(CLEAN)
    with pytest.raises(InputError, match="larger than the limit"):
        read_file(tmp_path / "a.ll")


def test_a_module_that_dies_in_a_cycle_is_freed_before_its_context():
    cycle = [parse(CLEAN)]
    cycle.append(cycle)
    context = weakref.ref(cycle[0]._context)
    del cycle
    gc.collect()
    assert not context().closed
    parse(CLEAN)
    assert context() is None
