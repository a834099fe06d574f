"""Another version of clang builds the plugin itself, and gets its own dialect back."""

import json
import os

import pytest
from commands import eqsel, needs, run, write_files
from projects import SOURCES

from eqsel.batch.jobs import Job
from eqsel.batch.work import run_job
from eqsel.ir.text.dialects import Clang, calls_newer_intrinsic, from_dialect, to_dialect

CLANG = os.environ.get("EQSEL_TEST_CLANG", "clang-19")
needs_clang = needs(CLANG, *["llvm-19-dev"] * (CLANG == "clang-19"))
# Lifetime markers and `nocapture` are spelled otherwise in LLVM 22, and the branch is a coin toss.
SPLIT = """
#include <stdio.h>
#include <stdlib.h>
unsigned pad(unsigned);
__attribute__((noinline)) long keep(const int *in, int *restrict out, long n) {
  long kept = 0;
  for (long i = 0; i < n; i++) if (in[i] & 64) out[kept++] = in[i];
  return kept;
}
int main(void) {
  int in[50000], out[50000];
  for (int i = 0; i < 50000; i++) in[i] = rand();
  long kept = keep(in, out, 50000);
  printf("%ld %u\\n", kept, pad(out[kept - 1]));
}
"""


@needs_clang
@pytest.mark.parametrize("debug", ["-g0", "-g"])
def test_the_profile_cycle(tmp_path, debug):
    write_files(tmp_path, SOURCES | {"main.c": SPLIT})
    command = [CLANG, "-O2", debug, "main.c", "pad.c"]
    run(*command, cwd=tmp_path, check=0)
    expected = run("./a.out", cwd=tmp_path, check=0).out
    for flags in ("--instrument", "--profile default.eqprof --report reports"):
        assert not eqsel("cc", *command, cwd=tmp_path, env={"EQSEL_FLAGS": flags}).err
        assert run("./a.out", cwd=tmp_path, check=0).out == expected
    [report] = (tmp_path / "reports").glob("main.c-*")
    keep = json.loads(report.read_text())["files"][0]["functions"][0]
    assert any(site["changed"] and site["choice"] == "select" for site in keep["sites"])


@needs_clang
def test_an_expression_is_improved(tmp_path):
    write_files(tmp_path, SOURCES)
    done = eqsel("cc", CLANG, "-O2", "-S", "pad.c", cwd=tmp_path, env={"EQSEL_FLAGS": "-v"})
    assert "pad.c: changed 1 of 1" in done.err
    assert run(CLANG, "--version").out.splitlines()[0] in (tmp_path / "pad.s").read_text()


@needs_clang
@pytest.mark.parametrize(
    ("edit", "status"),
    [("", "changed"), (r"/^\tandl/a\\tjne\t.LBB0_1\n.LBB0_1:", "unchanged")],
    ids=["as it is", "with a jump for the new mask"],
)
def test_its_own_back_end_decides(tmp_path, edit, status):
    command = CLANG, "--target=x86_64-linux-gnu", "-O2", "-S", "-emit-llvm", "-o-", "-xc", "-"
    source = run(*command, stdin=SOURCES["pad.c"], check=0).stdout
    wrapper = tmp_path / "clang"
    wrapper.write_text(f"#!/bin/sh\n{CLANG} \"$@\" | sed '{edit}'\n")
    wrapper.chmod(0o755)
    assert run_job(Job("pad.c", source, clang=Clang(str(wrapper), 19))).status == status


@pytest.mark.parametrize(
    ("new", "old", "since"),
    [
        ("icmp samesign ult i8 %a, %b", "icmp ult i8 %a, %b", 20),
        ("fpext nnan nsz float %a to double", "fpext float %a to double", 20),
        ("trunc nuw nsw i16 %a to i8", "trunc i16 %a to i8", 19),
        (
            "getelementptr inbounds nuw i8, ptr %a, i64 1",
            "getelementptr inbounds i8, ptr %a, i64 1",
            19,
        ),
    ],
)
def test_newer_flags_are_dropped(new, old, since):
    text = '@s = constant [9 x i8] c"%r = {0}"\n  %r = {1}\n'
    assert to_dialect(text.format(new, new), since - 1) == text.format(new, old)
    assert to_dialect(text.format(new, new), since) == text.format(new, new)


def test_newer_intrinsics_are_known():
    call = "call i8 @llvm.scmp.i8.i32(i32 %a, i32 %b)"
    assert [calls_newer_intrinsic(call, version) for version in (18, 19)] == [True, False]


def test_clang_18s_debug_calls_are_records_while_eqsel_works():
    operands = ["!DIArgList(i32 %a, i32 1)", "!7", "!DIExpression(DW_OP_LLVM_arg, 0)"]
    call = f"  call void @llvm.dbg.value(metadata {', metadata '.join(operands)}), !dbg !9\n"
    record = f"    #dbg_value({', '.join(operands)}, !9)\n"
    assert (from_dialect(call, 18), to_dialect(record, 18)) == (record, call)
    assert to_dialect(record, 19) == record
