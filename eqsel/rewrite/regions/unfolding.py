"""Copy blocks so that the usual paths from a branch become a region, which the rules can flatten.

| Name | What shares those paths' blocks, and gets the copies |
|---|---|
| `tail-duplication` | A rare path that rejoins them, such as a call that grows a buffer |
| `loop-merging` | The way into the outer loop, whose body is then an arm of the inner's test |
| `loop-peeling` | The later turns of a short loop, whose first few then stand in a row |

LLVM rotates a `while` loop, so that its test stands both before it and at its end. Merging may
first make one branch of those two again. A run of no turns is then a turn like any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import add
from typing import NamedTuple

from eqsel.ir.flow.cfg import reverse_postorder
from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import LOOP_PROMISES
from eqsel.ir.regions.forms import Odds
from eqsel.ir.regions.picks import condition_of
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.weights import weights_node
from eqsel.lower.cfg.copying import duplicate_tail, share_branch, side_entrances
from eqsel.lower.cfg.editor import Editor
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.outlines import MOST_BLOCKS, MOST_INSTRUCTIONS, obstacle

_RARE, _MOST_LOST = 0.05, 0.25  # of the branch's runs: a path to disregard, and all that may leave
_MOST_TURNS, _LONG_RUNS = 4, 0.15  # that are peeled; the share of runs that may outlast them


class Unfolding(NamedTuple):
    name: str
    blocks: list[str]  # each after those that lead to it; the first is not copied
    loop: Loop | None = None  # whose header is copied
    times: int = 1  # each further time, the last copies are copied
    share: float = 1  # of its runs, that the branch keeps


def unfoldings_at(editor: Editor, evidence: Evidence, head: str) -> Iterator[Unfolding]:
    """None where the branch's paths need no copies, or where none would make them meet."""
    if len(editor.cfg.order) < len(editor.blocks):
        return  # in dead code a value may have no definition, or be its own
    loop, successors = editor.loops.loop_of(head), editor.cfg.successors[head]
    exits = [to for to in successors if loop and to not in loop]
    outer = loop.parent if loop and exits else None
    blocks = _until_they_meet(editor, evidence, head, outer)
    if side_entrances(editor, blocks) and (not outer or outer.header in blocks):
        yield Unfolding("loop-merging" if outer else "tail-duplication", blocks, outer)
    if loop and exits and not loop.children:
        yield from _peelings(editor, loop, sum(evidence.share(head, to) for to in exits))


def guard_of(editor: Editor, evidence: Evidence, latch: str) -> str | None:
    """The block before an inner loop whose branch has the same targets as that of its latch."""
    loop, targets = editor.loops.loop_of(latch), editor.blocks[latch].successors
    if not loop or not loop.parent or len({*targets}) != 2 or loop.header not in targets:
        return None
    ways = editor.cfg.predecessors[loop.header]
    is_rotated = len(ways) == 2 and all(
        editor.blocks[way].successors == targets
        and condition_of(editor.blocks[way].terminator)
        and evidence.odds(way)
        and way not in evidence.moving
        for way in ways
    )
    return next((way for way in ways if way not in loop), None) if is_rotated else None


def unrotate(editor: Editor, evidence: Evidence, guard: str, latch: str) -> str:
    """Gives the loop's new header, which has the one branch."""
    loop, first, second = editor.loops.loop_of(latch), evidence.odds(guard), evidence.odds(latch)
    assert loop and first and second
    _drop_promises(editor, loop.parent)
    header = share_branch(editor, [guard, latch])
    sums = (tuple(map(add, *pair)) for pair in zip(first, second, strict=True))
    evidence.learn(header, Odds(*sums), Source.PROFILE)
    return header


def _peelings(editor: Editor, loop: Loop, ending: float) -> Iterator[Unfolding]:
    """A profile has only the mean of a loop's turns, so each is taken to be the last as often."""
    turns = next((n for n in range(2, _MOST_TURNS + 1) if (1 - ending) ** n <= _LONG_RUNS), 0)
    body = [each for name in loop.blocks for each in editor.blocks[name].instructions]
    before = [name for name in editor.cfg.predecessors[loop.header] if name not in loop]
    fits = turns and len(before) == 1 and turns * len(body) <= MOST_INSTRUCTIONS
    if fits and not any(obstacle(editor, each) for each in body):
        order = [name for name in editor.cfg.order if name in loop]
        yield Unfolding("loop-peeling", [*before, *order], loop, turns, ending)


def _until_they_meet(
    editor: Editor, evidence: Evidence, head: str, outer: Loop | None
) -> list[str]:
    loop = editor.loops.loop_of(head)
    header, seen = loop and loop.header, {head}

    def is_near(block: str) -> bool:
        return editor.loops.loop_of(block) in (loop, outer or loop)

    def onward(block: str) -> Iterator[str]:
        for to in editor.cfg.successors[block]:
            if to != header and is_near(to) and (to in seen or len(seen) < 4 * MOST_BLOCKS):
                body = editor.blocks[to].instructions
                if len(body) <= MOST_INSTRUCTIONS and not any(obstacle(editor, e) for e in body):
                    seen.add(to)
                    yield to

    blocks: list[str] = []
    flows, size = {head: 1.0}, 0
    for block in reverse_postorder(head, onward):
        usual = {to: flow for to, flow in flows.items() if flow >= _RARE and is_near(to)}
        if blocks and len(usual) == 1 and sum(usual.values()) >= 1 - _MOST_LOST:
            return blocks
        size += len(editor.blocks[block].instructions) * bool(blocks)
        if len(blocks) > MOST_BLOCKS or size > MOST_INSTRUCTIONS:
            return []
        blocks.append(block)
        flow = flows.pop(block)
        for to in editor.cfg.successors[block]:
            if to == header or to not in blocks:
                flows[to] = flows.get(to, 0) + flow * evidence.share(block, to)
    return blocks if max(flows.values(), default=0) >= 1 - _MOST_LOST else []


def unfold(editor: Editor, evidence: Evidence, unfolding: Unfolding) -> dict[str, str]:
    """Gives the original of each new block and value."""
    _drop_promises(editor, unfolding.loop)
    origins: dict[str, str] = {}
    blocks, latest = unfolding.blocks[:], unfolding.blocks[1:]
    for _ in range(unfolding.times):
        made = duplicate_tail(editor, blocks)
        origins |= {new: origins.get(old, old) for new, old in made.items()}
        blocks += (latest := [new for old in latest for new in made if made[new] == old])
    for copy in (name for name in origins if name in editor.blocks):
        *body, last = editor.blocks[copy].instructions
        still_branches = editor.blocks[copy].successors[1:]
        if still_branches and (odds := evidence.odds(origins[copy])) and odds.runs:
            evidence.learn(copy, odds, Source.NONE)  # it runs too seldom to be worth a choice
            weights = {"prof": weights_node(editor.module, odds.shares)}
            editor.put(copy, [*body, last.with_attachments(last.attachments | weights)])
    return origins


def _drop_promises(editor: Editor, loop: Loop | None) -> None:
    for name in loop.blocks if loop else ():
        editor.put(name, [*map(_without_promises, editor.blocks[name].instructions)])


def _without_promises(each: Instruction) -> Instruction:
    kept = {kind: node for kind, node in each.attachments.items() if kind not in LOOP_PROMISES}
    return each if kept == each.attachments else each.with_attachments(kept)
