"""Rare paths keep their branches, and short loops are merged or peeled."""

import ctypes
import mmap
import re
from itertools import combinations
from random import Random

import pytest
from commands import needs, run
from hot_loops import choose
from jit import Jit
from profiles import Counts
from random_cfg import random_module

from eqsel.extract.regions import extract_forms
from eqsel.ir.flow.values import Values
from eqsel.ir.regions.picks import condition_of
from eqsel.ir.terms import constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import int_type
from eqsel.lower.cfg.copying import duplicate_tail, share_branch
from eqsel.lower.cfg.editor import Editor, finish
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.rewrite.regions.outlines import obstacle
from eqsel.verify.edits.proof import Proof
from eqsel.verify.prover import Prover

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


def records(fold="add", start="0", skips=False, counts_turns=False):
    """Folds each run of bytes that ends in a negative one into a word of the output."""
    way_in = "br i1 %empty, label %close, label %inner" if skips else "br label %inner"
    passed = ", [ %first, %outer ]" * skips, ", [ 7, %outer ]" * skips
    return f"""
define i64 @f(ptr %in, ptr %end, ptr %out) {{
entry:
  br label %outer
outer:
  %from = phi ptr [ %in, %entry ], [ %stop, %close ]
  %count = phi i64 [ 0, %entry ], [ %more, %close ]
  %first = getelementptr i8, ptr %from, i64 1
  {"%tag = load i8, ptr %from" * skips}
  {"%empty = icmp eq i8 %tag, -1" * skips}
  {way_in}
inner:
  %at = phi ptr [ %from, %outer ], [ %after, %inner ]
  %sum = phi i64 [ {start}, %outer ], [ %folded, %inner ]
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i64
  %folded = {fold} i64 %sum, {"1" if counts_turns else "%wide"}
  %after = getelementptr i8, ptr %at, i64 1
  %ends = icmp slt i8 %byte, 0
  br i1 %ends, label %close, label %inner, !llvm.loop !0
close:
  %stop = phi ptr [ %after, %inner ]{passed[0]}
  %word = phi i64 [ %folded, %inner ]{passed[1]}
  %to = getelementptr i64, ptr %out, i64 %count
  store i64 %word, ptr %to
  %more = add i64 %count, 1
  %last = icmp eq ptr %stop, %end
  br i1 %last, label %exit, label %outer, !llvm.loop !1
exit:
  ret i64 %more
}}
!0 = distinct !{{!0, !2}}
!1 = distinct !{{!1}}
!2 = !{{!"llvm.loop.mustprogress"}}"""


def words(start="0", fold="add"):
    """A `while` loop as LLVM rotates it. It folds each run of bytes over 32, up to a zero."""
    return f"""
define i64 @f(ptr %in, ptr %end, ptr %out) {{
entry:
  %first = load i8, ptr %in
  br label %outer
outer:
  %from = phi ptr [ %in, %entry ], [ %on, %close ]
  %count = phi i64 [ 0, %entry ], [ %more, %close ]
  %lead = phi i8 [ %first, %entry ], [ %then, %close ]
  %enters = icmp ugt i8 %lead, 32
  br i1 %enters, label %inner, label %close
inner:
  %at = phi ptr [ %from, %outer ], [ %after, %inner ]
  %sum = phi i64 [ {start}, %outer ], [ %folded, %inner ]
  %byte = phi i8 [ %lead, %outer ], [ %next, %inner ]
  %wide = zext i8 %byte to i64
  %folded = {fold} i64 %sum, %wide
  %after = getelementptr i8, ptr %at, i64 1
  %next = load i8, ptr %after
  %stays = icmp ugt i8 %next, 32
  br i1 %stays, label %inner, label %close, !llvm.loop !0
close:
  %stop = phi ptr [ %from, %outer ], [ %after, %inner ]
  %word = phi i64 [ 0, %outer ], [ %folded, %inner ]
  %to = getelementptr i64, ptr %out, i64 %count
  store i64 %word, ptr %to
  %more = add i64 %count, 1
  %on = getelementptr i8, ptr %stop, i64 1
  %then = load i8, ptr %on
  %last = icmp eq i8 %then, 0
  br i1 %last, label %exit, label %outer, !llvm.loop !1
exit:
  ret i64 %more
}}
!0 = distinct !{{!0, !2}}
!1 = distinct !{{!1}}
!2 = !{{!"llvm.loop.mustprogress"}}"""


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
        data, seen = bytes(byte for each in runs for byte in each), []
        for version in versions:
            source, _kept = between_guard_pages(data, trial % 2)
            target, _also_kept = between_guard_pages(bytes(8 * len(runs)), trial % 2)
            arguments = [constant(int_type(64), n) for n in (source, source + len(data), target)]
            seen.append((version.run("f", arguments), ctypes.string_at(target, 8 * len(runs))))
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
        seen = []
        for version in versions:
            source, _kept = between_guard_pages(data, trial % 2)
            target, _also_kept = between_guard_pages(bytes(8 * len(lengths)), trial % 2)
            arguments = [constant(int_type(64), n) for n in (source, 0, target)]
            seen.append((version.run("f", arguments), ctypes.string_at(target, 8 * len(lengths))))
        assert seen[0] == seen[1]


SHORT_SUM = """
define i64 @f(ptr %words, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i64 [ 0, %entry ], [ %more, %loop ]
  %at = getelementptr i8, ptr %words, i64 %i
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i64
  %more = add i64 %sum, %wide
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, %n
  br i1 %last, label %exit, label %loop
exit:
  ret i64 %more
}"""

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


def scoped(text):
    """Each turn's load and store are apart, which says nothing of those of two turns."""
    load = "%byte = load i8, ptr %at"
    turn = f"""call void @llvm.experimental.noalias.scope.decl(metadata !12)
      {load}, !alias.scope !12, !llvm.access.group !13
      store i8 %byte, ptr @last, !noalias !12"""
    return f"""@last = global i8 0
      {text.replace(load, turn)}
      !10 = distinct !{{!10}}
      !11 = distinct !{{!11, !10}}
      !12 = !{{!11}}
      !13 = distinct !{{}}"""


@pytest.mark.parametrize(("text", "counts"), [(SHORT_SUM, [COIN]), (records(), [COIN, LAST])])
def test_what_held_within_one_turn_is_not_promised_of_several(text, counts):
    module, result = choose(scoped(text), *counts)
    assert unfoldings(result)
    assert not re.search(r"!(alias.scope|noalias|llvm.access.group)", module.functions[0].source)


def test_the_prover_refuses_a_peeled_turn_that_keeps_its_scopes():
    module = read_module(scoped(SHORT_SUM))
    editor = Editor(module, module.functions[0])
    origins = duplicate_tail(editor, ["%entry", "%loop"])
    changes = editor.changes_since(0)
    assert not is_proved(module, changes, origins)
    bare = {name: [each.with_attachments({}) for each in new] for name, new in changes.items()}
    assert is_proved(module, bare, origins)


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


def copied_at_random(seed):
    """None for a function with dead code. The walk may go round loops, and out of them."""
    module, random = random_module(seed), Random(seed)
    before, old = module.text(), module.functions[0]
    editor, proof = Editor(module, old), Proof(Prover(), module, old)
    if len(editor.cfg.order) < len(editor.blocks):
        return None
    for _ in range(3):
        blocks, mark = [random.choice(editor.cfg.order)], editor.mark()
        while len(blocks) < 5 and (onward := editor.cfg.successors[blocks[-1]]):
            body = editor.blocks[to := random.choice(onward)].instructions
            if to in blocks or any(obstacle(editor, each) for each in body):
                break
            blocks.append(to)
        for name in editor.cfg.order:
            *body, last = editor.blocks[name].instructions
            editor.put(name, [*body, last.with_attachments({})])
        origins = duplicate_tail(editor, blocks)
        verdict = proof.copy_blocks(editor.changes_since(mark), origins)
        assert verdict.proved, (seed, verdict.reason)
        editor.set_loops()
    for pair in combinations(editor.cfg.order, 2):
        first, second = (editor.blocks[name] for name in pair)
        is_twofold = all(condition_of(block.terminator) for block in (first, second))
        if is_twofold and first.successors == second.successors and len({*first.successors}) == 2:
            mark, shared = editor.mark(), share_branch(editor, pair)
            verdict = proof.share_branch(editor.changes_since(mark), shared)
            assert verdict.proved, (seed, verdict.reason)
            editor.set_loops()
    module.functions[0] = finish(editor, [])
    return before, module, editor


@needs("opt-22")
def test_random_copies_are_proved_and_keep_the_results_and_the_loops():
    edits = list(filter(None, map(copied_at_random, range(60))))
    assert sum("copy" in module.text() for _, module, _ in edits) > 15
    assert sum("test" in module.text() for _, module, _ in edits) > 5
    for before, module, editor in edits:
        text, random = normalize(module.text()), Random(0)
        versions = Jit(before, optimize=0), Jit(text, optimize=0)
        for _ in range(20):
            arguments = [constant(int_type(32), random.getrandbits(32)) for _ in "abc"]
            assert versions[0].run("f", arguments) is versions[1].run("f", arguments)
        theirs = run("opt-22", "-disable-output", "-passes=print<loops>", stdin=text, check=0).err
        assert LoopPrinter(module).describe(module.functions[0], editor) == theirs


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


def merged_by_hand(strips=True):
    module = read_module(records(skips=True))
    editor = Editor(module, module.functions[0])
    for name in ("%inner", "%close") if strips else ():
        *body, last = editor.blocks[name].instructions
        editor.put(name, [*body, last.with_attachments({})])
    origins = duplicate_tail(editor, ["%inner", "%close", "%outer"])
    return module, editor.changes_since(0), origins


def is_proved(module, changes, origins):
    return Proof(Prover(), module, module.functions[0]).copy_blocks(changes, origins).proved


def test_the_prover_refuses_every_wrong_operand_and_every_lost_instruction():
    module, changes, origins = merged_by_hand()
    assert is_proved(module, changes, origins)
    tried = 0
    for block, instructions in changes.items():
        for index, each in enumerate(instructions):
            wrong = [[]] * (index < len(instructions) - 1)
            for used in each.uses:
                old = origins.get(used, used)
                versions = {old, *(new for new in origins if origins[new] == old)}
                for other in (versions | {"%in"} if old != "%in" else versions) - {used}:
                    wrong.append([each.renamed({used: other})])
            for replacement in wrong:
                edited = [*instructions[:index], *replacement, *instructions[index + 1 :]]
                assert not is_proved(module, changes | {block: edited}, origins), replacement
                tried += 1
    assert tried > 100


def shared_by_hand():
    module = read_module(words())
    editor = Editor(module, module.functions[0])
    shared = share_branch(editor, ["%outer", "%inner"])
    changes = editor.changes_since(0)

    def is_proved_with(edits):
        proof = Proof(Prover(), module, module.functions[0])
        return proof.share_branch(changes | edits, shared).proved

    return changes, is_proved_with


def test_the_prover_refuses_every_slip_in_a_shared_branch():
    changes, is_proved_with = shared_by_hand()
    assert is_proved_with({})
    names = {*changes, *(each.name for new in changes.values() for each in new if each.name)}
    tried = 0
    for block, instructions in changes.items():
        for index, each in enumerate(instructions):
            wrong = [
                [each.renamed({used: other})] for used in each.uses for other in names - {used}
            ]
            for replacement in wrong + [[]] * (index < len(instructions) - 1):
                edited = [*instructions[:index], *replacement, *instructions[index + 1 :]]
                assert not is_proved_with({block: edited}), replacement
                tried += 1
    assert tried > 1000
    old = {block.name: block for block in read_module(words()).functions[0].blocks}
    assert not is_proved_with({"%close": old["%close"].instructions})


def test_the_prover_refuses_a_new_store_and_a_promise_that_no_longer_holds():
    module, changes, origins = merged_by_hand()
    *body, last = changes["%close"]
    more = [*body, Instruction("", "store i64 0, ptr %to, align 8"), last]
    assert not is_proved(module, changes | {"%close": more}, origins)
    assert not is_proved(*merged_by_hand(strips=False))
