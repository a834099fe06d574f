"""Put new blocks in the place of a region's, and mend the phis and uses that follow them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from eqsel.ir.flow.loops import Loop
from eqsel.ir.instructions import Operand, Phi
from eqsel.ir.regions.region import Region
from eqsel.ir.regions.spelling import Spelling
from eqsel.ir.text.module import Block, Instruction
from eqsel.ir.text.weights import empty_node, weights_node
from eqsel.lower.cfg.editor import Editor, jump_in_place_of, location_of

Edge = tuple[str, str]


def annotate(editor: Editor, region: Region, spelling: Spelling, has_weights: bool) -> None:
    """Give new instructions the region's debug location, and the hints that hold them."""
    module, head = editor.module, editor.blocks[region.outline.head]
    location = location_of(head.terminator)
    latches = {
        target: node
        for block, target in region.exits
        if (node := editor.blocks[block].terminator.attachments.get("llvm.loop"))
        and (loop := editor.loops.loop_of(target))
        and loop.header == target
        and block in loop
    }
    made = {each.name: each.opcode for block in spelling.blocks for each in block.instructions}
    for block in spelling.blocks:
        *body, last = block.instructions
        hints = next(({"llvm.loop": latches[to]} for to in block.successors if to in latches), {})
        if has_weights and (odds := spelling.odds.get(block.name)) and odds.runs:
            hints["prof"] = weights_node(module, odds.shares)
        if any(made.get(used) in ("select", "and", "or") for used in last.uses):
            hints["unpredictable"] = empty_node(module)  # or the back end would split it again
        block.instructions = [
            each.with_attachments(
                location
                | ({"unpredictable": empty_node(module)} if each.opcode == "select" else {})
            )
            for each in body
        ] + [last.with_attachments(location | hints)]


def splice(editor: Editor, region: Region, spelling: Spelling) -> dict[str, dict[Operand, str]]:
    """The head keeps what the region did not take, and jumps to the first new block.

    Returns, for each later block, what now stands there for each of the region's values.
    """
    head, taken, blocks = region.outline
    old = editor.blocks[head].instructions
    jump = jump_in_place_of(old[-1], spelling.blocks[0].name)
    editor.put(head, [*(each for each in old[:-1] if each not in taken), jump])
    for name in blocks:
        editor.put(name, [])
    for block in reversed(spelling.blocks):
        editor.add(block, head, _loop_of(editor, block, head))
    for name in region.dead_ends:
        if not editor.cfg.predecessors[name]:
            editor.put(name, [])
    for target in region.live:
        _mend_phis(editor, target, {head, *blocks}, spelling.exits)
    stand_ins: dict[str, dict[Operand, str]] = {}
    for operand in dict.fromkeys(each for live in region.live.values() for each in live):
        handed = {
            edge: values[region.live[edge[1]].index(operand) - len(region.live[edge[1]])][1]
            for edge, values in spelling.exits.items()
            if operand in region.live[edge[1]]
        }
        value_in = replace_value(editor, operand, handed, region.reach[operand[1]])
        for name in region.reach[operand[1]]:
            stand_ins.setdefault(name, {})[operand] = value_in(name)
    return stand_ins


def _loop_of(editor: Editor, block: Block, head: str) -> Loop | None:
    """The innermost loop around the head to which `block` can return."""
    around = editor.loops.loop_of(head)
    nest = around.nest() if around else ()
    return next((loop for loop in nest if any(to in loop for to in block.successors)), None)


def edges_into(editor: Editor, block: str) -> list[str]:
    """A predecessor has a phi entry for each of its edges."""
    sources = editor.cfg.predecessors[block]
    return [s for s in sources for to in editor.blocks[s].successors if to == block]


def _mend_phis(
    editor: Editor, target: str, gone: set[str], exits: dict[Edge, list[Operand]]
) -> None:
    sources = [source for source in edges_into(editor, target) if (source, target) in exits]
    instructions = editor.blocks[target].instructions[:]
    for index, each in enumerate(instructions):
        if not isinstance(phi := each.parsed, Phi):
            break
        kept = [pair for pair in phi.incoming if pair[1] not in gone]
        new = [(exits[source, target][index][1], source) for source in sources]
        instructions[index] = each.with_parsed(replace(phi, incoming=(*kept, *new)))
    editor.put(target, instructions)


def replace_value(
    editor: Editor, old: Operand, handed: dict[Edge, str], live: set[str]
) -> Callable[[str], str]:
    """`old` now has another operand on each edge out of the region. Returns that of each block."""
    type, name = old
    operands = set(handed.values())
    if len(operands) == 1:
        _rewrite_uses(editor, name, value_in := dict.fromkeys(live, operands.pop()).__getitem__)
        return value_in
    # Start with a phi in each block, which the block's label stands for, and drop the needless.
    phis = {
        block: [(handed.get((source, block), source), source) for source in sources]
        for block in sorted(live)
        for sources in [edges_into(editor, block)]
    }
    same: dict[str, str] = {}

    def resolved(value: str) -> str:
        while value in same:
            value = same[value]
        return value

    pending = list(phis)
    while pending:
        block = pending.pop()
        if block in phis and len(seen := {resolved(v) for v, _ in phis[block]} - {block}) <= 1:
            same[block] = next(iter(seen), "poison")
            del phis[block]
        if not pending:
            pending = [b for b in phis if len({resolved(v) for v, _ in phis[b]} - {b}) <= 1]
    same |= {block: editor.function.fresh_name(name) for block in phis}
    _rewrite_uses(editor, name, resolved)
    for block, incoming in phis.items():
        phi = Phi(type, tuple((resolved(value), source) for value, source in incoming))
        editor.put(block, [Instruction.of(same[block], phi), *editor.blocks[block].instructions])
    return resolved


def _rewrite_uses(editor: Editor, name: str, value_in: Callable[[str], str]) -> None:
    def rewritten(user: Instruction, block: str) -> Instruction:
        if name not in user.uses:
            return user
        if not isinstance(phi := user.parsed, Phi):
            return user.renamed({name: value_in(block)})
        incoming = [(value_in(b) if value == name else value, b) for value, b in phi.incoming]
        return user.with_parsed(replace(phi, incoming=tuple(incoming)))

    for block in dict.fromkeys(editor.block_at[user] for user in editor.users[name]):
        editor.put(block, [rewritten(each, block) for each in editor.blocks[block].instructions])
