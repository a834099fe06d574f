"""Random copies of blocks, and shared branches, keep a function's results and its LoopInfo."""

from itertools import combinations
from random import Random

from commands import needs, run
from jit import Jit
from random_cfg import random_module

from eqsel.ir.regions.picks import condition_of
from eqsel.ir.terms import constant
from eqsel.ir.text.reader import normalize
from eqsel.ir.types import int_type
from eqsel.lower.cfg.copying import duplicate_tail, share_branch
from eqsel.lower.cfg.editor import Editor, finish
from eqsel.lower.cfg.print import LoopPrinter
from eqsel.rewrite.regions.outlines import obstacle
from eqsel.verify.edits.proof import Proof
from eqsel.verify.prover import Prover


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
