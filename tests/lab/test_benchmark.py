"""That the benchmark runs and reads its figures rightly. No time is asserted."""

from commands import IDLE, ROOT, eqsel, needs, write_files

from eqsel.ir.text.reader import read_file, read_module
from eqsel.ir.text.variations import repeat_functions


def test_copies_make_a_valid_module():
    module = read_file(ROOT / "tests/data/awkward.ll")
    assert len(read_module(repeat_functions(module, 10)).functions) == 10 * len(module.functions)


@needs("true")
def test_it_reports_a_missed_goal(tmp_path):
    write_files(tmp_path, {"a.ll": IDLE, "b.ll": ""})
    # No optimizer keeps up with a program that does nothing.
    lines = eqsel("benchmark", tmp_path, "--repeat=1", "--opt=true", check=1).out.splitlines()
    assert next(line for line in lines if "against opt" in line).endswith("MISSED: at most 3")
    assert next(line for line in lines if "memory" in line).endswith("met: at most 2048")


def test_it_says_when_opt_is_missing(tmp_path):
    write_files(tmp_path, {"a.ll": IDLE})
    assert "cannot find no-opt" in eqsel("benchmark", tmp_path, "--opt=no-opt", check=2).err


def test_copies_differ_in_their_constants():
    copies = read_module(repeat_functions(read_file(ROOT / "examples/demo.ll"), 10)).functions
    assert len({function.source.partition("\n")[2] for function in copies}) == 30
