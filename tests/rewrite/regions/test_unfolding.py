"""Rare paths keep their branches, and short loops are merged or peeled."""

import ctypes
import mmap
import re
from random import Random

import pytest
from commands import needs, run
from hot_loops import choose
from jit import Jit
from profiles import Counts
from short_loops import SHORT_SUM, records, scoped, words

from eqsel.extract.regions import extract_forms
from eqsel.ir.flow.values import Values
from eqsel.ir.terms import constant
from eqsel.ir.text.reader import read_module
from eqsel.ir.types import int_type

COIN, NEVER, LAST = Counts(100000, 50000, 45000), Counts(50000, 5, 5), Counts(50000, 1, 1)
BARRIER = '%hidden = call i64 asm sideeffect "", "=r,0"(i64 %n)'

APPEND = """
declare ptr @grow(ptr)
define void @f(ptr %list, ptr %words, i64 %n) {
entry:
  %size = getelementptr i8, ptr %list, i64 8
  %room = getelementptr i8, ptr %list, i64 16
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %latch ]
  %at = getelementptr i32, ptr %words, i64 %i
  %word = load i32, ptr %at
  %keep = icmp slt i32 %word, 0
  br i1 %keep, label %check, label %latch
check:
  %used = load i64, ptr %size
  %most = load i64, ptr %room
  %items = load ptr, ptr %list
  %full = icmp eq i64 %used, %most
  br i1 %full, label %cold, label %add
cold:
  %grown = call ptr @grow(ptr %list)
  br label %add
add:
  %base = phi ptr [ %items, %check ], [ %grown, %cold ]
  %end = getelementptr i32, ptr %base, i64 %used
  store i32 %word, ptr %end
  %more = add i64 %used, 1
  store i64 %more, ptr %size
  br label %latch
latch:
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, %n
  br i1 %last, label %exit, label %loop
exit:
  ret void
}"""


WORDS = COIN, COIN, LAST


def unfoldings(result):
    return [site["unfolding"] for site in result.functions[0].sites if site["unfolding"]]


@pytest.mark.parametrize("cpu", ["skylake", "neoverse-v2"])
def test_a_rare_call_in_the_middle_of_an_arm_keeps_the_only_branch(cpu):
    module, result = choose(APPEND, COIN, NEVER, LAST, cpu=cpu)
    assert unfoldings(result) == ["tail-duplication"]
    assert module.text().count("br i1") == 2 and module.text().count("call ptr @grow") == 1


def test_a_short_loop_merges_and_loses_the_promises_of_the_old_loops():
    module, result = choose(records(), COIN, LAST)
    assert unfoldings(result) == ["loop-merging"]
    assert len(Values(module, module.functions[0]).loops.loops) == 1
    assert "!llvm.loop" not in module.functions[0].source


@pytest.mark.parametrize(
    ("text", "counts", "options"),
    [
        (APPEND, (COIN, NEVER, LAST), {"rules": ("-tail-duplication",)}),
        (APPEND, (COIN, NEVER, LAST), {"objective": "size"}),
        (APPEND, (COIN, NEVER, LAST), {"keep_cfg": True}),
        (APPEND, (), {"mispredict_rate": 0.5}),
        (APPEND, (COIN, NEVER, LAST), {"elsewhere": 100_000_000}),
        (APPEND.replace("entry:", f"entry:\n{BARRIER}"), (COIN, NEVER, LAST), {}),
        (APPEND, (COIN, Counts(50000, 45000, 5000), LAST), {}),
        (records(), (COIN, LAST), {"rules": ("-loop-merging", "-loop-peeling")}),
        (records(), (COIN, LAST), {"rules": ("-memory",)}),
        (words(), WORDS, {"rules": ("-memory", "-loop-peeling")}),
        (records(), (Counts(1000000, 30000, 30000), LAST), {}),
    ],
)
def test_no_copy_stays_unless_it_removes_a_branch(text, counts, options):
    module, result = choose(text, *counts, **options)
    assert not unfoldings(result)
    assert len(module.functions[0].blocks) == len(read_module(text).functions[0].blocks)


def between_guard_pages(content, at_the_end):
    """The address of `content`, next to a page that faults, and the mapping that holds it."""
    size, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
    pages = mmap.mmap(-1, 3 * size)
    base = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    offset = 2 * size - len(content) if at_the_end else size
    pages[offset : offset + len(content)] = content
    assert not any(protect(ctypes.c_void_p(base + n * size), size, 0) for n in (0, 2))
    return base + offset, pages


def folded(version, data, count, at_the_end):
    """The result and the `count` words of output, with a page that faults beside each buffer."""
    source, _kept = between_guard_pages(data, at_the_end)
    target, _also_kept = between_guard_pages(bytes(8 * count), at_the_end)
    arguments = [constant(int_type(64), n) for n in (source, source + len(data), target)]
    return version.run("f", arguments), ctypes.string_at(target, 8 * count)


@pytest.mark.parametrize("seed", range(6))
def test_merged_loops_compute_the_same_and_touch_nothing_more(seed):
    random, skips = Random(seed), bool(seed % 2)
    fold, start = random.choice(("add", "xor", "sub")), random.choice(("0", "%count"))
    text = records(fold, start, skips, random.random() < 0.3)
    module, result = choose(text, *[NEVER] * skips, COIN, LAST)
    assert unfoldings(result) == ["loop-merging"]
    versions = Jit(text, optimize=0), Jit(module.text())
    for trial in range(40):
        runs = [
            [*random.choices(range(128), k=random.randrange(4)), random.choice((128, 200, 255))]
            for _ in range(random.randint(1, 9))
        ]
        data = bytes(byte for each in runs for byte in each)
        seen = [folded(version, data, len(runs), trial % 2) for version in versions]
        assert seen[0] == seen[1]


@pytest.mark.parametrize(("start", "fold"), [("0", "add"), ("%count", "xor"), ("0", "sub")])
def test_a_while_loop_merges_with_its_guard_and_reads_one_byte_a_turn(start, fold):
    text, random = words(start, fold), Random(0)
    module, result = choose(text, *WORDS)
    assert unfoldings(result) == ["loop-merging"]
    (loop,) = Values(module, module.functions[0]).loops.loops
    body = [e for b in module.functions[0].blocks if b.name in loop for e in b.instructions]
    assert sum(each.text.startswith("br i1") for each in body) == 1
    assert sum(each.opcode == "load" for each in body) == 1
    guard, latch = result.functions[0].sites[:2]
    assert guard["changed"] and guard["within"] == latch["place"]
    versions = Jit(text, optimize=0), Jit(module.text())
    for trial in range(40):
        lengths = random.choices(range(4), k=random.randint(1, 9))
        data = b"".join(bytes(random.choices(range(33, 256), k=n)) + b" " for n in lengths) + b"\0"
        seen = [folded(version, data, len(lengths), trial % 2) for version in versions]
        assert seen[0] == seen[1]


TAGGED = """
define i64 @f(ptr %at, i64 %left) {
entry:
  %tag = load i8, ptr %at
  %short = icmp sgt i8 %tag, -1
  %one = zext i8 %tag to i64
  br i1 %short, label %join, label %room
room:
  %cut = icmp ult i64 %left, 2
  br i1 %cut, label %bad, label %second
second:
  %at1 = getelementptr i8, ptr %at, i64 1
  %byte1 = load i8, ptr %at1
  %zero = icmp eq i8 %byte1, 0
  br i1 %zero, label %bad, label %third
third:
  %index = zext i8 %byte1 to i64
  %at2 = getelementptr i8, ptr %at, i64 %index
  %byte2 = load i8, ptr %at2
  %two = zext i8 %byte2 to i64
  br label %join
join:
  %value = phi i64 [ %one, %entry ], [ %two, %third ]
  ret i64 %value
bad:
  ret i64 -1
}"""


def results(text, inputs):
    """Of a function of some bytes and their number, with a page that faults right after them."""
    version, found = Jit(text), []
    for data in inputs:
        address, _kept = between_guard_pages(bytes(data), at_the_end=True)
        found.append(version.run("f", [constant(int_type(64), n) for n in (address, len(data))]))
    return found


def test_a_peeled_loop_reads_no_further_and_still_runs_to_its_end():
    module, result = choose(SHORT_SUM, COIN)
    assert unfoldings(result) == ["loop-peeling"]
    inputs = [range(1, length + 1) for length in range(1, 9)]
    assert results(module.text(), inputs) == results(SHORT_SUM, inputs)
    assert not unfoldings(choose(SHORT_SUM, COIN, rules=("-loop-peeling",))[1])
    assert not unfoldings(choose(SHORT_SUM, Counts(100000, 10000, 10000))[1])


@pytest.mark.parametrize(("text", "counts"), [(SHORT_SUM, [COIN]), (records(), [COIN, LAST])])
def test_what_held_within_one_turn_is_not_promised_of_several(text, counts):
    module, result = choose(scoped(text), *counts)
    assert unfoldings(result)
    assert not re.search(r"!(alias.scope|noalias|llvm.access.group)", module.functions[0].source)


def test_tests_for_errors_keep_their_branches_between_the_loads(monkeypatch):
    """The e-graph's own forms are withheld, since in so small a region they are as good."""
    monkeypatch.setattr(
        "eqsel.rewrite.regions.candidates.extract_forms",
        lambda graph, *rest: extract_forms(graph, *rest) if not graph.reports else [],
    )
    module, result = choose(TAGGED, COIN, NEVER, NEVER)
    steps = re.findall(r"\((if|load) ", result.functions[0].rewrites[0].after)
    assert steps == ["if", "load", "if", "load"]
    inputs = [[5], [200], [200, 0], [200, 1], [200, 2, 9], [7, 0]]
    assert results(module.text(), inputs) == results(TAGGED, inputs)
    assert not choose(TAGGED, COIN, NEVER, NEVER, rules=("-rare-exits",))[1].functions[0].changed


@needs("opt-22")
@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (APPEND, (COIN, NEVER, LAST)),
        (records(), (COIN, LAST)),
        (words(), WORDS),
        (SHORT_SUM, (COIN,)),
    ],
    ids=["tail", "merge", "while", "peel"],
)
def test_debug_information_changes_no_unfolding(text, counts):
    """Each block ends with a record of every value, as of a variable that outlives its last use."""
    debug = read_module(run("opt-22", "-S", "-passes=debugify", stdin=text, check=0).out)
    blocks = debug.functions[0].blocks
    every = tuple(r for block in blocks for each in block.instructions for r in each.records)
    for block in blocks:
        block.instructions[-1] = block.terminator.with_records(every)

    def code(source):
        module, result = choose(source, *counts)
        assert unfoldings(result)
        return run("opt-22", "-S", "--strip-debug", stdin=module.text(), check=0).out

    plain, stripped = (read_module(code(each)).functions[0] for each in (text, debug.text()))
    assert [e.spelling() for e in plain.instructions()] == [
        e.spelling() for e in stripped.instructions()
    ]
