"""Random regions that load and store: run before and after, and put to Alive2."""

import os
import re
from collections import Counter
from functools import cache

import pytest
from commands import ROOT, needs, run
from random_choices import convert_at_random
from random_regions import random_region
from running import CPUS, run_program

from eqsel.ir.flow.values import Values
from eqsel.ir.text.reader import normalize, read_module
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.targets.select import load_model

pytestmark = needs("opt-22")
# For a longer search: EQSEL_TEST_SEEDS=100:400
SEEDS = range(*map(int, os.environ.get("EQSEL_TEST_SEEDS", "0:24").split(":")))


def convert(module, seed, cpu, trained):
    """Some go by `!unpredictable` alone, and some are held against the back end."""
    profiled = False if seed % 4 == 0 and "!unpredictable" in trained.text() else trained
    return convert_at_random(module, seed, profiled, cpu=cpu, backend_check=seed % 3 == 0)[0]


@cache
def converted(seed, cpu="x86-64", **shape):
    before = random_region(seed, load_model(cpu).triple, **shape)
    done = convert(read_module(before), seed, cpu, read_module(before))
    return before, normalize(done.module.text()), done


@pytest.mark.parametrize("cpu", CPUS)
def test_results_and_memory_are_the_same_and_no_guard_page_is_touched(tmp_path, cpu):
    seeds = SEEDS if cpu == "x86-64" else SEEDS[: len(SEEDS) // 3]
    modules = [
        text.replace("@f(", f"@{stage}{seed}(")
        for seed in seeds
        for stage, text in zip(("before", "after"), converted(seed, cpu), strict=False)
    ]
    pairs = "-DPAIRS=" + " ".join(f"PAIR({seed})" for seed in seeds)
    done = run_program(tmp_path, cpu, modules, ROOT / "tests/data/regions.c", pairs)
    assert done.out == f"{len(seeds)} pairs\n"


def test_the_regions_need_every_kind_of_step():
    runs = [converted(seed, "x86-64")[2] for seed in SEEDS]
    results = [each.result.functions[0] for each in runs]
    kinds = Counter(site["kind"] for each in results for site in each.sites if site["changed"])
    assert kinds["branch"] and kinds["switch"] and kinds["select"], kinds
    forms = " ".join(rewrite.after for each in results for rewrite in each.rewrites)
    assert all(word in forms for word in ("(load (select", "(store (select", "(copy", "slot"))


def test_slots_go_to_many_kinds_of_frame_and_never_realign_one():
    texts = [converted(seed, "x86-64")[:2] for seed in SEEDS]
    with_slots = [(before, after) for before, after in texts if "alloca" in after]
    assert not any(re.search(r"alloca .*align (32|64)", after) for _, after in with_slots)
    for feature in ("cc i32 @", "tail call", "align (32|64)\n", "sspstrong|no-realign|noredzone"):
        assert any(re.search(feature, before.partition("define")[2]) for before, _ in with_slots), (
            feature
        )
    assert not any(re.search("regcall|warn-stack", before) for before, _ in with_slots)


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_are_as_llvm_finds_them(seed):
    _, after, done = converted(seed, "x86-64")
    module, (function, caller) = done.module, done.module.functions
    flow = done.converted[0].flow if done.converted else Values(module, function)
    theirs = run("opt-22", "-disable-output", "-passes=print<loops>", stdin=after, check=0).err
    ours = ((function, flow), (caller, Values(module, caller)))
    assert "".join(LoopPrinter(module).describe(*each) for each in ours) == theirs


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_debug_information_changes_no_code(seed):
    before, after, _ = converted(seed, "x86-64")
    located = read_module(run("opt-22", "-S", "-passes=debugify", stdin=before, check=0).out)
    convert(located, seed, "x86-64", read_module(before))

    def stripped(text):
        done = run("opt-22", "-S", "--strip-debug", stdin=text, check=0)
        assert not done.err  # where it would warn of invalid debug information
        return re.sub(r"(, !\S+) !\d+| #\d+", r"\1", read_module(done.out).functions[0].source)

    assert stripped(located.text()) == stripped(after)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_slot_is_only_ever_an_address(seed):
    """So it cannot escape, and the slot that is read is never the one that is written."""
    module = read_module(converted(seed, "x86-64")[1])
    values = Values(module, module.functions[0])
    for slot in (name for name in values.instructions if name.startswith("%slot.")):
        pending, reads = [slot], slot.startswith("%slot.read")
        while pending:
            for user in values.users.get(name := pending.pop(), ()):
                if user.opcode in ("select", "phi", "getelementptr"):
                    pending.append(user.name)
                elif user.opcode == "call":
                    assert (user.parsed.source if reads else user.parsed.destination)[1] == name
                else:
                    is_cleared = user.opcode == "store" and user.parsed.value[1] == "0"
                    assert user.parsed.address[1] == name
                    assert (user.opcode == "load") == reads or is_cleared


@needs("alive-tv")
@pytest.mark.parametrize("seed", SEEDS)
def test_alive2_refutes_none(tmp_path, seed):
    before, after, _ = converted(seed, size=1 + seed % 2, has_loop=False)
    (tmp_path / "a.ll").write_text(before)
    (tmp_path / "b.ll").write_text(re.sub(r"  fence .*\n", "", after))  # it knows no barrier
    # Undef inputs often outlast the time limit, so half of the functions get only poison ones.
    flags = "--quiet", "--smt-to=2000", *["--disable-undef-input"] * (seed % 4 < 2)
    done = run("alive-tv", *flags, "a.ll", "b.ll", cwd=tmp_path)
    print(done.out)
    assert "  0 incorrect transformations" in done.out, done.out + before + after
