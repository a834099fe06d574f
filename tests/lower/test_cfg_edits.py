"""CFG edits on random functions: proved, run before and after, with their loops kept current."""

import re
from collections import Counter
from functools import cache
from random import Random

import pytest
from commands import needs, run
from jit import Jit
from random_cfg import random_module
from random_choices import convert_at_random

from eqsel.ir.flow.values import Values
from eqsel.ir.terms import constant
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.types import int_type
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.rewrite.regions.candidates import Candidates

SEEDS = range(40)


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
        {block: flow.cfg.successors[block] for block in flow.cfg.order},
        {block: set(flow.cfg.predecessors[block]) for block in flow.cfg.order},
        flow.cfg.order,
        {block: (loop := flow.loops.loop_of(block)) and loop.header for block in flow.cfg.order},
        loops,
    )


def users(flow):
    return {name: Counter(each) for name, each in flow.users.items() if each}


def loop_marks(editor):
    """For each loop, the `!llvm.loop` nodes on its latches."""
    return {
        loop.header: {
            editor.blocks[b].terminator.attachments.get("llvm.loop") for b in loop.latches
        }
        for loop in editor.loops.loops
    }


def edit_at_random(module, seed, profiled=None):
    """After each edit, all that the editor keeps current is compared with a fresh analysis."""
    true_write = Candidates.write

    def write(candidates, *arguments):
        editor = candidates._editor
        marks = loop_marks(editor)
        made = true_write(candidates, *arguments)
        function = editor.function.copy()
        function.blocks = editor.ordered_blocks()
        fresh = Values(module, function)
        assert snapshot(editor) == snapshot(fresh) and users(editor) == users(fresh)
        for header, now in loop_marks(editor).items():
            assert now and now <= marks[header]
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Candidates, "write", write)
        done, _ = convert_at_random(module, seed, profiled)
    flow = Values(module, module.functions[0])
    if done.converted:
        assert snapshot(done.converted[0].flow) == snapshot(flow)
        flow = done.converted[0].flow
    changed = [site for site in done.result.functions[0].sites if site["changed"]]
    return (
        flow,
        Counter((site["kind"], site["choice"]) for site in changed if site["within"] is None),
    )


@cache
def edited(seed):
    module = random_module(seed)
    before = module.text()
    return before, module, *edit_at_random(module, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_edits_keep_the_results(seed):
    before, module, *_ = edited(seed)
    versions = Jit(before, optimize=0), Jit(normalize(module.text()), optimize=0)
    random = Random(seed)
    for _ in range(40):
        arguments = [
            constant(int_type(32), random.getrandbits(random.choice((2, 32)))) for _ in "abc"
        ]
        assert versions[0].run("f", arguments) is versions[1].run("f", arguments)


def test_every_random_edit_is_proved():
    """The conversions are exact, so each must be. Rules for expressions are left out: after them,
    a proof is an open question of arithmetic, which the solver may fail to settle."""
    verdicts = [
        (seed, verdict)
        for seed in SEEDS
        for verdict in convert_at_random(random_module(seed), seed, rules=("branches", "memory"))[1]
    ]
    assert len(verdicts) > 100
    assert not [(seed, verdict.reason) for seed, verdict in verdicts if not verdict.proved]


def test_the_random_edits_cover_every_kind_and_shape():
    kinds = sum((edited(seed)[3] for seed in SEEDS), Counter())
    wanted = "select branch", "branch select", "and-or joined", "and-or split"
    assert all(kinds[tuple(each.split())] >= 5 for each in wanted), kinds
    flows = [Values(m, m.functions[0]) for m in (edited(seed)[1] for seed in SEEDS)]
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
    _, module, flow, *_ = edited(seed)
    command = "opt-22", "-disable-output", "-passes=print<loops>"
    theirs = run(*command, stdin=normalize(module.text()), check=0).err
    assert LoopPrinter(module).describe(module.functions[0], flow) == theirs


@needs("opt-22")
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_debug_information_changes_no_edit(seed):
    before, plain, *_ = edited(seed)
    module = read_module(run("opt-22", "-S", "-passes=debugify", stdin=before, check=0).out)
    edit_at_random(module, seed, read_module(before))
    assert "#dbg_value" in module.text()

    def stripped(text):
        code = run("opt-22", "-S", "--strip-debug", stdin=text, check=0).out
        return re.sub(r", !\S+ !\d+", "", read_module(code).functions[0].source)

    assert stripped(module.text()) == stripped(plain.text())
