"""Tail duplication, which gives a run of blocks one way in, and its inverse for a branch alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from eqsel.ir.instructions import Address, AddressCast, Branch, Load, Operation, Phi
from eqsel.ir.regions.picks import condition_of
from eqsel.ir.regions.reading import live_in
from eqsel.ir.text.module import Block, Instruction
from eqsel.ir.types import I1, Type
from eqsel.lower.cfg.editor import Editor, jump_in_place_of, location_of
from eqsel.lower.cfg.splice import edges_into, replace_value


def side_entrances(editor: Editor, blocks: Sequence[str]) -> list[tuple[str, str]]:
    """The edges into all but the first of `blocks` that come from outside them, or go back."""
    rank, sources = {name: index for index, name in enumerate(blocks)}, editor.cfg.predecessors
    edges = ((source, to) for to in blocks[1:] for source in sources[to])
    return [(source, to) for source, to in edges if rank.get(source, len(blocks)) >= rank[to]]


def duplicate_tail(editor: Editor, blocks: Sequence[str]) -> dict[str, str]:
    """Gives the original of each new block and value. The editor's loops are then out of date."""
    entrances, fresh = side_entrances(editor, blocks), editor.function.fresh_name
    copied = list(dict.fromkeys(to for _, to in entrances))
    for name in copied:
        copied += [to for to in editor.cfg.successors[name] if to in {*blocks[1:]} - {*copied}]
    values = [each for name in copied for each in editor.blocks[name].instructions if each.name]
    homes = {each.name: editor.block_of[each.name] for each in values}
    copies = {name: fresh(f"{name}.copy") for name in (*copied, *homes)}
    origins = {copy: name for name, copy in copies.items()}
    # Outside its block a value may now be either version. These stand for it until that is known.
    pending = {name: fresh(name) for name in homes}

    def names_in(block: str) -> dict[str, str]:
        old = origins.get(block, block)
        own = {v: copies[v] if block in origins else v for v in homes if homes[v] == old}
        targets = copied if block in origins else [to for at, to in entrances if at == block]
        return pending | own | {to: copies[to] for to in targets}

    users = (editor.block_at[user] for name in homes for user in editor.users.get(name, ()))
    successors = (to for name in copied for to in editor.cfg.successors[name])
    touched = dict.fromkeys([*copied, *(at for at, _ in entrances), *successors, *users])
    for name in copied:
        old = editor.blocks[name].instructions
        bodies = [Instruction(copies.get(each.name, ""), each.text) for each in old]
        editor.add(Block(copies[name], _renamed(bodies, names_in(copies[name]))), name, None)
    for name in touched:
        editor.put(name, _renamed(editor.blocks[name].instructions, names_in(name)))
    for name in (*touched, *map(copies.__getitem__, copied)):
        sources = [(at, origins.get(at, at), names_in(at)) for at in edges_into(editor, name)]
        editor.put(name, [_mended(each, sources) for each in editor.blocks[name].instructions])
    for each in (each for each in values if editor.users.get(pending[each.name])):
        name, home = each.name, homes[each.name]
        versions = {home: name, copies[home]: copies[name]}
        handed = {(at, to): v for at, v in versions.items() for to in editor.cfg.successors[at]}
        (live,) = live_in(editor, versions, [pending[name]]).values()
        value_in = replace_value(editor, (_type_of(each), pending[name]), handed, live)
        origins |= dict.fromkeys({*map(value_in, live)} - {name}, name)
    return origins


def share_branch(editor: Editor, ways: Sequence[str]) -> str:
    """Move the branches of `ways`, which have the same targets, into one new block. Gives its name.

    The editor's loops are then out of date.
    """
    fresh, jumps = editor.function.fresh_name, [editor.blocks[way].terminator for way in ways]
    shared, targets = fresh(f"{ways[-1]}.test"), editor.blocks[ways[-1]].successors
    names: dict[Phi, str] = {}

    def joined(type: Type, values: Sequence[str]) -> str:
        phi = Phi(type, tuple(zip(values, ways, strict=True)))
        return names.setdefault(phi, fresh(shared)) if len({*values}) > 1 else values[0]

    def mended(each: Instruction) -> Instruction:
        if not isinstance(phi := each.parsed, Phi):
            return each
        old = {at: value for value, at in phi.incoming}
        kept = [pair for pair in phi.incoming if pair[1] not in ways]
        new = joined(phi.type, [old[way] for way in ways]), shared
        return each.with_parsed(replace(phi, incoming=(*kept, new)))

    branch = Branch(tuple(targets), joined(I1, [condition_of(each) or "" for each in jumps]))
    for name in targets:
        editor.put(name, [*map(mended, editor.blocks[name].instructions)])
    phis = [Instruction.of(name, phi) for phi, name in names.items()]
    last = Instruction.of("", branch, location_of(jumps[-1]))
    editor.add(Block(shared, [*phis, last]), ways[0], None)
    for way, old in zip(ways, jumps, strict=True):
        editor.put(way, [*editor.blocks[way].instructions[:-1], jump_in_place_of(old, shared)])
    return shared


def _renamed(instructions: Sequence[Instruction], names: Mapping[str, str]) -> list[Instruction]:
    """Not a phi, whose operands belong to other blocks; nor debug records by themselves."""
    return [
        each if each.opcode == "phi" or names.keys().isdisjoint(each.uses) else each.renamed(names)
        for each in instructions
    ]


def _mended(each: Instruction, sources: list[tuple[str, str, dict[str, str]]]) -> Instruction:
    """A phi with an entry for each source, given with its original and the names in it."""
    if not isinstance(phi := each.parsed, Phi):
        return each
    old = {block: value for value, block in phi.incoming}
    incoming = [(names.get(old[origin], old[origin]), at) for at, origin, names in sources]
    return each.with_parsed(replace(phi, incoming=tuple(incoming)))


def _type_of(instruction: Instruction) -> Type:
    if isinstance(parsed := instruction.parsed, Address):
        return parsed.base[0]
    assert isinstance(parsed, Operation | Load | Phi | AddressCast), instruction
    return parsed.type
