"""Copy blocks so that the usual paths from a branch become a region, which the rules can flatten.

| Name | What shares those paths' blocks, and gets the copies |
|---|---|
| `tail-duplication` | A rare path that rejoins them, such as a call that grows a buffer |
| `loop-merging` | The way into the outer loop, whose body is then an arm of the inner's test |
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from eqsel.ir.flow.cfg import reverse_postorder
from eqsel.ir.flow.loops import Loop
from eqsel.ir.text.weights import weights_node
from eqsel.lower.cfg.copying import duplicate_tail, side_entrances
from eqsel.lower.cfg.editor import Editor
from eqsel.rewrite.regions.evidence import Evidence, Source
from eqsel.rewrite.regions.outlines import MOST_BLOCKS, MOST_INSTRUCTIONS, obstacle

_RARE, _MOST_LOST = 0.05, 0.25  # of the branch's runs: a path to disregard, and all that may leave


class Unfolding(NamedTuple):
    name: str
    blocks: list[str]  # from the branch's own, each after those that lead to it
    outer: Loop | None = None  # that is merged


def unfolding_at(
    editor: Editor, evidence: Evidence, head: str, names: Collection[str]
) -> Unfolding | None:
    """None if the branch's paths need no copies, or if none would make them meet."""
    loop, successors = editor.loops.loop_of(head), editor.cfg.successors[head]
    outer = loop.parent if loop and any(to not in loop for to in successors) else None
    name = "loop-merging" if outer else "tail-duplication"
    blocks = _until_they_meet(editor, evidence, head, outer) if name in names else []
    if not side_entrances(editor, blocks) or (outer and outer.header not in blocks):
        return None
    # In dead code a value may have no definition, or be its own.
    return Unfolding(name, blocks, outer) if len(editor.cfg.order) == len(editor.blocks) else None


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
    for name in unfolding.outer.blocks if unfolding.outer else ():
        *body, last = editor.blocks[name].instructions
        if "llvm.loop" in last.attachments:
            kept = {kind: node for kind, node in last.attachments.items() if kind != "llvm.loop"}
            editor.put(name, [*body, last.with_attachments(kept)])
    origins = duplicate_tail(editor, unfolding.blocks)
    for copy in (name for name in origins if name in editor.blocks):
        *body, last = editor.blocks[copy].instructions
        if (odds := evidence.odds(origins[copy])) and odds.runs:
            evidence.learn(copy, odds, Source.NONE)  # it runs too seldom to be worth a choice
            weights = {"prof": weights_node(editor.module, odds.shares)}
            editor.put(copy, [*body, last.with_attachments(last.attachments | weights)])
    return origins
