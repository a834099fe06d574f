"""CFG edits on random functions: proved, run before and after, with their loops kept current."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest
from commands import needs, run
from eqsel.lower.cfg.flow import Flow
from eqsel.lower.cfg.proof import proves
from eqsel.lower.cfg.sites import branch_site, pair_site, select_sites
from eqsel.lower.cfg.to_branch import hold_branch, select_to_branch, split_pair
from eqsel.lower.cfg.to_select import branch_to_select, hold_pair, hold_select
from jit import Jit
from random_cfg import random_module

from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.module import Block, Instruction
from eqsel.ir.terms import constant
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import int_type
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.verify.prover import Prover

SEEDS = range(40)
PROVER = Prover()


def refines(source, target):
    return PROVER.refines(source, target).status == "proved"


def random_edit(random, editor):
    block = editor.blocks[random.choice(editor.flow.cfg.order)]
    makers = []
    if sites := select_sites(editor, block):
        site = random.choice(sites)
        makers += [(select_to_branch, site, random.choice((None, 0.9)), random.random() < 0.2)] * 2
        makers += [(hold_select, site, random.random() < 0.5)]
    if site := branch_site(editor, block):
        makers += [(branch_to_select, site)] * 8 + [(hold_branch, site)]
    if site := pair_site(editor, block):
        makers += [(split_pair, site)] * 6 + [(hold_pair, site)]
    if not makers:
        return None, None
    maker, *arguments = random.choice(makers)
    return maker.__name__, maker(editor, *arguments)


def snapshot(flow):
    loops = {
        loop.header: (
            set(loop.blocks),
            set(loop.latches),
            set(loop.exits),
            loop.depth,
            loop.parent and loop.parent.header,
        )
        for loop in flow.loops.loops
    }
    return (
        flow.cfg.successors,
        {block: set(sources) for block, sources in flow.cfg.predecessors.items()},
        flow.cfg.order,
        flow.dominators.idom,
        {(a, b) for a in flow.cfg.order for b in flow.cfg.order if flow.dominators.dominates(a, b)},
        {block: (loop := flow.loops.loop_of(block)) and loop.header for block in flow.cfg.order},
        loops,
    )


def loop_marks(editor):
    """For each loop, the `!llvm.loop` nodes on its latches."""
    return {
        loop.header: {
            editor.blocks[b].terminator.attachments.get("llvm.loop") for b in loop.latches
        }
        for loop in editor.flow.loops.loops
    }


def edit_at_random(module, seed):
    random, editor, kinds = Random(seed), Editor(module, module.functions[0]), Counter()
    for _ in range(16):
        kind, edit = random_edit(random, editor)
        if edit:
            assert proves(editor, edit, refines), kind
            marks = loop_marks(editor)
            editor.apply(edit)
            kinds[kind] += 1
            assert snapshot(editor.flow) == snapshot(Flow(editor.function)), kind
            for header, now in loop_marks(editor).items():
                assert now and now <= marks[header], kind
    editor.finish()
    module.functions[0] = editor.function
    return editor.flow, kinds


@cache
def edited(seed):
    module = random_module(seed)
    before = module.text()
    return before, module, *edit_at_random(module, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_edits_keep_the_results(seed):
    before, module, _, _ = edited(seed)
    versions = Jit(before, optimize=0), Jit(normalize(module.text()), optimize=0)
    random = Random(seed)
    for _ in range(40):
        arguments = [
            constant(int_type(32), random.getrandbits(random.choice((2, 32)))) for _ in "abc"
        ]
        assert versions[0].run("f", arguments) is versions[1].run("f", arguments)


def test_the_random_edits_cover_every_kind_and_shape():
    kinds = sum((edited(seed)[3] for seed in SEEDS), Counter())
    assert len(kinds) == 6 and min(kinds.values()) >= 2, kinds
    flows = [edited(seed)[2] for seed in SEEDS]
    assert any(len(flow.cfg.order) < len(flow.cfg.successors) for flow in flows)
    assert any(loop.depth > 1 for flow in flows for loop in flow.loops.loops)
    assert any(
        flow.cfg.order.index(to) < flow.cfg.order.index(block)
        and not flow.dominators.dominates(to, block)
        for flow in flows
        for block in flow.cfg.order
        for to in flow.cfg.successors[block]
    ), "no irreducible cycle"


@needs("opt-22")
@pytest.mark.parametrize("seed", SEEDS)
def test_updated_loops_print_as_llvm_finds_them(seed):
    _, module, flow, _ = edited(seed)
    command = "opt-22", "-disable-output", "-passes=print<loops>"
    theirs = run(*command, stdin=normalize(module.text()), check=0).err
    assert LoopPrinter(module).describe(module.functions[0], flow) == theirs


@needs("opt-22")
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_debug_information_changes_no_edit(seed):
    before, plain, _, _ = edited(seed)
    module = read_module(run("opt-22", "-S", "-passes=debugify", stdin=before, check=0).out)
    edit_at_random(module, seed)
    assert "#dbg_value" in module.text()

    def stripped(text):
        code = run("opt-22", "-S", "--strip-debug", stdin=text, check=0).out
        return re.sub(r", !\S+ !\d+", "", read_module(code).functions[0].source)

    assert stripped(module.text()) == stripped(plain.text())


@pytest.mark.parametrize("seed", SEEDS)
def test_dominators_match_their_definition(seed):
    function = random_module(seed).functions[0]
    flow = Flow(function)
    for removed in flow.cfg.order[1:]:
        cut = Cfg(function)
        cut.connect(removed, ())
        for block in flow.cfg.order:
            expected = block == removed or block not in cut.order
            assert flow.dominators.dominates(removed, block) == expected
            common = flow.dominators.nearest_common(removed, block)
            assert (common == removed) == expected and flow.dominators.dominates(common, block)


def test_deep_graphs_need_no_recursion():
    depth = 1500
    down = "".join(f"h{i}:\n  br label %h{i + 1}\n" for i in range(depth))
    up = "".join(
        f"h{2 * depth - i - 1}:\n  br i1 %c, label %h{i}, label %h{2 * depth - i}\n"
        for i in range(depth)
    )
    text = f"define void @f(i1 %c) {{\n  br label %h0\n{down}{up}h{2 * depth}:\n  ret void\n}}\n"
    assert Flow(read_module(text).functions[0]).loops.depth(f"%h{depth}") == depth


SELECT = """\
define i32 @f(i1 %c, i32 %x, i32 %y, ptr %p) {
entry:
  %old = load i32, ptr %p
  store i32 %y, ptr %p
  %r = select i1 %c, i32 %old, i32 %x
  %m = call i32 @llvm.umax.i32(i32 %r, i32 %y)
  ret i32 %m
}
"""
DIVIDE = """\
define i32 @f(i1 %c, i32 %x, i32 %y) {
entry:
  br i1 %c, label %arm, label %join
arm:
  %q = udiv i32 %x, %y
  br label %join
join:
  %r = phi i32 [ %q, %arm ], [ %x, %entry ]
  ret i32 %r
}
"""
PAIR = """\
define i32 @f(i1 %a, i1 %b) {
entry:
  %both = select i1 %a, i1 %b, i1 false
  br i1 %both, label %yes, label %no
yes:
  br label %no
no:
  %r = phi i32 [ 1, %yes ], [ 2, %entry ]
  ret i32 %r
}
"""
EDITS = {
    "select": (SELECT, lambda e, b: select_to_branch(e, select_sites(e, b)[0])),
    "max": (SELECT, lambda e, b: select_to_branch(e, select_sites(e, b)[1])),
    "divide": (DIVIDE, lambda e, b: branch_to_select(e, branch_site(e, b))),
    "pair": (PAIR, lambda e, b: split_pair(e, pair_site(e, b))),
}


def made(kind):
    text, make = EDITS[kind]
    module = read_module(text)
    editor = Editor(module, module.functions[0])
    edit = make(editor, editor.blocks["%entry"])
    assert proves(editor, edit, refines)
    return editor, edit


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("select", "br i1 %c.frozen", "br i1 %c"),
        ("select", "[ %old, ", "[ %x, "),
        ("select", "label %r.true, label %r.end", "label %r.end, label %r.true"),
        ("select", "store i32 %y", "store i32 %x"),
        ("max", "[ %r.frozen, ", "[ %r, "),
        ("max", "icmp ugt", "icmp sgt"),
        ("divide", "udiv i32 %x, %q.safe", "udiv i32 %x, %y"),
        ("divide", "i32 %y, i32 1", "i32 %y, i32 0"),
        ("divide", "i32 %q, i32 %x", "i32 %x, i32 %q"),
        ("pair", "br i1 %a.frozen", "br i1 %a"),
        ("pair", "br i1 %b, label %yes, label %no", "br i1 %b, label %no, label %yes"),
        ("pair", "[ 2, %both.second ]", "[ 3, %both.second ]"),
    ],
)
def test_a_miswritten_edit_is_not_proved(kind, right, wrong):
    editor, edit = made(kind)

    def spoiled(blocks):
        return [
            Block(b.name, [i.with_text(i.text.replace(right, wrong)) for i in b.instructions])
            for b in blocks
        ]

    assert right in str([block.instructions for block in edit.after + edit.successors])
    edit = replace(edit, after=spoiled(edit.after), successors=spoiled(edit.successors))
    assert not proves(editor, edit, refines)


def test_a_load_that_sinks_past_a_store_is_not_proved():
    editor, edit = made("select")
    load = edit.after[0].instructions.pop(0)
    assert load.opcode == "load"
    edit.after[1].instructions.insert(0, Instruction(load.name, load.text))
    assert not proves(editor, edit, refines)


def test_stack_slots_stay_in_the_entry_block():
    module = read_module(SELECT.replace("  ret", "  %slot = alloca i32\n  ret"))
    editor = Editor(module, module.functions[0])
    assert not select_to_branch(editor, select_sites(editor, editor.blocks["%entry"])[0])


@pytest.mark.parametrize(
    ("table", "is_safe"),
    [
        ("global [4 x i32] zeroinitializer, align 4", True),
        ("external global [0 x i32], align 4", False),
        ("extern_weak global [4 x i32], align 4", False),
        ("global i8 0, align 4", False),
        ("global [4 x i32] zeroinitializer, align 1", False),
    ],
)
def test_a_load_is_speculated_only_with_somewhere_safe_to_read(table, is_safe):
    load = "%at = getelementptr i32, ptr @t, i32 %y\n  %q = load i32, ptr %at, align 4"
    module = read_module(f"@t = {table}\n" + DIVIDE.replace("%q = udiv i32 %x, %y", load))
    editor = Editor(module, module.functions[0])
    assert bool(branch_site(editor, editor.blocks["%entry"])) == is_safe
