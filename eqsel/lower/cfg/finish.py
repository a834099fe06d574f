"""Make an edited function whole again. Done once, since each step takes a pass over it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsel.ir.instructions import Branch
from eqsel.ir.text.lexing import local_names
from eqsel.ir.text.module import Block, Function, Instruction
from eqsel.lower.cfg.editor import Editor


def finish(editor: Editor, prologue: Sequence[Instruction]) -> Function:
    """Merge the blocks that edits left in a row, and put `prologue` first. No edit may follow."""
    blocks, followers = editor.ordered_blocks(), _followers(editor)
    merged: dict[str, Block] = {}
    renames: dict[str, str] = {}
    absorbed = set(followers.values())
    for first in (block for block in blocks if block.name not in absorbed):
        instructions, last = first.instructions[:], first.name
        while follower := followers.get(last):
            records = instructions.pop().records
            for each in editor.blocks[follower].instructions:
                if each.opcode == "phi":
                    renames[each.name] = editor.heirs[each.name] = each.incoming()[0][0]
                else:
                    instructions.append(each.with_records(records + each.records))
                    records = ()
            renames[follower], last = first.name, follower
        merged[first.name] = Block(first.name, instructions)
    for block in blocks:
        if block.name not in merged:
            editor.loops.remove_block(block.name)
            editor.cfg.connect(block.name, ())
    for block in merged.values():
        editor.cfg.connect(block.name, block.successors)
    function = editor.function
    function.blocks = list(merged.values())
    function.blocks[0].instructions[:0] = prologue
    editor.renamed = _name_what_is_out_of_order(function)
    renames |= editor.renamed
    # Only debug records still mention the values that are gone.
    mentions = (record for each in function.instructions() for record in each.records)
    gone = {name for record in mentions for name in local_names(record)} - editor.module.type_names
    gone -= {*editor.parameters, *(each.name for each in (*prologue, *editor.block_at))}
    renames |= dict.fromkeys(gone, "poison")
    for name in reversed(renames):
        renames[name] = _resolved(name, renames)
    function.replace_uses(renames)
    return function


def restore_names(
    function: Function, original: Function, heirs: Mapping[str, str]
) -> dict[str, str]:
    """Give new values the names of those that they stand for, for whoever reads the IR."""
    old, now = ({each.name for each in body.instructions()} for body in (original, function))
    names: dict[str, str] = {}
    for name in heirs:
        heir = heirs[name]
        while heir in heirs:
            heir = heirs[heir]
        if name in old and name not in now and not name[1:].isdigit() and heir not in old:
            names[heir] = name
    names = {heir: name for heir, name in names.items() if heir in now}
    for block in function.blocks:
        renamed = (each.renamed(names) for each in block.instructions)
        block.instructions = [i.with_name(names[i.name]) if i.name in names else i for i in renamed]
    return names


def _resolved(name: str, renames: dict[str, str]) -> str:
    chain = []
    while name in renames:
        chain.append(name)
        name = renames[name]
    renames.update(dict.fromkeys(chain, name))
    return name


def _followers(editor: Editor) -> dict[str, str]:
    """The edited blocks that lead only to another, which nothing else leads to."""
    edited, found = editor.changes_since(0), {}
    for block in filter(edited.__contains__, editor.cfg.order):
        jump = editor.blocks[block].terminator.parsed
        if isinstance(jump, Branch) and not jump.condition:
            (target,) = jump.targets
            if target in edited and editor.cfg.predecessors[target] == [block]:
                found[block] = target
    return found


def _name_what_is_out_of_order(function: Function) -> dict[str, str]:
    """Numbered values must be in order, and the blocks that kept their numbers still are."""
    renames: dict[str, str] = {}
    labels = [int(block.name[1:]) for block in function.blocks if block.name[1:].isdigit()]
    limits = iter([*labels, 1 << 62])
    limit, last = next(limits), -1
    for block in function.blocks:
        if block.name[1:].isdigit():
            last, limit = limit, next(limits)
        for index, each in enumerate(block.instructions):
            if not each.name[1:].isdigit():
                continue
            if last < int(each.name[1:]) < limit:
                last = int(each.name[1:])
            else:
                renames[each.name] = function.fresh_name(f"v{each.name[1:]}")
                block.instructions[index] = each.with_name(renames[each.name])
    return renames
