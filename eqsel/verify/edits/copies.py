"""Prove an edit that only copies blocks, or shares a branch: both functions then run the same
instructions on the same values, in the same order, however often their loops turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from eqsel.ir.flow.cfg import BareBlock, Cfg, Dominators
from eqsel.ir.flow.loops import LoopInfo
from eqsel.ir.flow.values import LOOP_PROMISES, Values
from eqsel.ir.instructions import Branch, Call, Opaque, Phi, marker_of
from eqsel.ir.text.module import Block, Instruction
from eqsel.ir.text.spelling import shown
from eqsel.verify.edits.matching import Changes
from eqsel.verify.verdict import Undecided

_Latest = dict[str, str]  # for each copied value, the name that holds it on every path


def check_copies(source: Values, changes: Changes, origins: Mapping[str, str]) -> None:
    """`origins` claims which block or value of the source each new one stands for.

    With those names put back, each block must be its original. And wherever a value with several
    versions is used, the operand must be the version that ran last.
    """
    blocks = source.blocks | {name: Block(name, new) for name, new in changes.items()}
    made = Counter(each.name for block in blocks.values() for each in block.instructions)
    if not _names(source).isdisjoint(origins) or any(n and count > 1 for n, count in made.items()):
        raise Undecided("two values have one name")
    if not all(name and (name in blocks or name in made) for name in origins):
        raise Undecided("a copy is missing")
    if not all(changes.values()) or any(origins.get(b, b) not in source.blocks for b in blocks):
        raise Undecided("a block is gone, or is a copy of none")
    if any(to not in blocks for block in blocks.values() for to in block.successors):
        raise Undecided("an edge leads to no block")
    entry = source.cfg.entry
    cfg = Cfg([BareBlock(name, blocks[name].successors) for name in (entry, *blocks)])
    for name in cfg.order:
        old = source.blocks[origins.get(name, name)].instructions
        _check_text(blocks[name].instructions, old, origins, is_copy=name in origins)
        _check_phis(blocks[name].instructions, old, origins, cfg.predecessors[name])
    _check_versions(blocks, cfg, origins)
    _check_loop_promises(source, blocks, origins, {*origins.values()})


def check_shared_branch(source: Values, changes: Changes, shared: str) -> None:
    """The new block `shared` has only phis and a branch. Put back into each block that jumps to
    it, with the values that its phis take from there, it must give the source."""
    blocks = source.blocks | {name: Block(name, new) for name, new in changes.items()}
    if not all(changes.values()) or blocks.keys() - source.blocks.keys() != {shared}:
        raise Undecided("a block is gone, or is new")
    *phis, last = changes[shared]
    if len({shared, *(each.name for each in phis)} - _names(source)) <= len(phis):
        raise Undecided("two values have one name")
    branch, ways = last.parsed, sorted(b for b in changes if shared in blocks[b].successors)
    is_plain = isinstance(branch, Branch) and not last.attached(*LOOP_PROMISES)
    if not is_plain or not {*blocks[shared].successors} <= source.blocks.keys():
        raise Undecided(f"{shown(last)} is no branch of the source")
    passed: dict[str, dict[str, str]] = {way: {} for way in ways}
    for each in phis:
        phi = each.parsed
        if not isinstance(phi, Phi) or phi.flags or sorted(b for _, b in phi.incoming) != ways:
            raise Undecided(f"{shown(each)} does not fit its block")
        for value, way in phi.incoming:
            passed[way][each.name] = value

    def restored(each: Instruction, block: str) -> Instruction:
        if isinstance(phi := each.parsed, Phi):
            incoming = [pair for pair in phi.incoming if pair[1] != shared]
            for value in (value for value, at in phi.incoming if at == shared):
                incoming += [(passed[way].get(value, value), way) for way in ways]
            return each.with_parsed(replace(phi, incoming=tuple(sorted(incoming))))
        is_way = each.parsed == Branch((shared,))
        return each.with_parsed(last.renamed(passed[block]).parsed) if is_way else each

    for name in {*changes, *blocks[shared].successors} - {shared}:
        sides = source.blocks[name].instructions, blocks[name].instructions
        old, new = ([restored(each, name) for each in side] for side in sides)
        _check_text(new, old, {}, is_copy=False)
        was, now = ([repr(each) for each in side if each.opcode == "phi"] for side in (old, new))
        # A phi that still names one of the ways would look as if it had been restored.
        is_stale = any(e.opcode == "phi" and {*ways} & {*e.uses} for e in sides[1])
        if was != now or is_stale:
            raise Undecided(f"a phi of {name} takes another value")
    _check_loop_promises(source, blocks, {}, blocks[shared].successors)


def _names(source: Values) -> set[str]:
    return {*source.blocks, *source.instructions, *source.parameters}


def _check_text(
    new: Sequence[Instruction],
    old: Sequence[Instruction],
    origins: Mapping[str, str],
    is_copy: bool,
) -> None:
    def essence(each: Instruction) -> tuple[str, str]:
        kept = {k: v for k, v in each.attachments.items() if k not in ("prof", *LOOP_PROMISES)}
        return origins.get(each.name, each.name), each.renamed(origins).with_attachments(kept).text

    before, after = ([each for each in side if each.opcode != "phi"] for side in (old, new))
    if before != after and [*map(essence, before)] != [*map(essence, after)]:
        raise Undecided(f"the block that ends in {shown(new[-1])} is not what it was")
    for was, each in zip(before, after, strict=True) if before != after else ():
        if each.attached(*LOOP_PROMISES).items() - was.attachments.items():
            raise Undecided(f"{shown(each)} has gained a promise")
    for each in after if is_copy else ():
        # A call may be convergent, or forbid copies. An alloca in a loop is another alloca.
        is_call = isinstance(each.parsed, Call) and not marker_of(each.parsed)
        if is_call or isinstance(each.parsed, Opaque) or each.opcode == "alloca":
            raise Undecided(f"{shown(each)} may not be copied")


def _check_phis(
    new: Sequence[Instruction],
    old: Sequence[Instruction],
    origins: Mapping[str, str],
    sources: Sequence[str],
) -> None:
    """Each old phi must be there. Any other only joins the versions of one value."""
    wanted = {each.name: each for each in old if each.opcode == "phi"}
    phis = [(origins.get(e.name, e.name), e) for e in new if e.opcode == "phi"]
    if len(dict(phis)) < len(phis) or not wanted.keys() <= dict(phis).keys():
        raise Undecided("a phi is missing, or is there twice")
    for name, each in phis:
        phi, twin = each.parsed, wanted.get(name)
        if not isinstance(phi, Phi) or {at for _, at in phi.incoming} != {*sources}:
            raise Undecided(f"{shown(each)} does not fit its block")
        values = {at: value for value, at in twin.incoming()} if twin else {}
        was = twin.parsed if twin else Phi(phi.type, ())
        is_alike = isinstance(was, Phi) and (was.type, was.flags) == (phi.type, phi.flags)
        if not is_alike or not (twin or each.name in origins):
            raise Undecided(f"{shown(each)} is not a phi of the source")
        for value, at in phi.incoming:
            if origins.get(value, value) != (values.get(origins.get(at, at)) if twin else name):
                raise Undecided(f"{shown(each)} takes another value from {at}")


def _check_versions(blocks: Mapping[str, Block], cfg: Cfg, origins: Mapping[str, str]) -> None:
    versions = {new: old for new, old in origins.items() if new not in blocks}
    versions |= {old: old for old in versions.values()}
    at_end: dict[str, _Latest] = {}

    def run(name: str, checks: bool) -> _Latest:
        first, *others = [at_end[at] for at in cfg.predecessors[name] if at in at_end] or [{}]
        latest = {v: held for v, held in first.items() if all(o.get(v) == held for o in others)}
        for each in blocks[name].instructions:
            if checks and not versions.keys().isdisjoint(each.uses):
                uses = [(used, latest) for used in each.uses]
                if each.opcode == "phi":
                    uses = [(used, at_end[at]) for used, at in each.incoming() if at in at_end]
                if any(u in versions and known.get(versions[u]) != u for u, known in uses):
                    raise Undecided(f"{shown(each)} may use a value from an earlier turn")
            if each.name in versions:
                latest[versions[each.name]] = each.name
        return latest

    earlier = None
    while earlier != at_end:
        earlier = dict(at_end)
        for name in cfg.order:
            at_end[name] = run(name, checks=False)
    for name in cfg.order:
        run(name, checks=True)


def _check_loop_promises(
    source: Values,
    blocks: Mapping[str, Block],
    origins: Mapping[str, str],
    entered: Collection[str],
) -> None:
    """A header that is copied, or `entered` in another way, makes other loops of the cycles, and
    may put different turns in a row."""
    loops = LoopInfo(source.cfg, Dominators(source.cfg)).loops
    changed = {name for loop in loops if loop.header in entered for name in loop.blocks}
    for name, block in blocks.items():
        for each in block.instructions if origins.get(name, name) in changed else ():
            if each.attached(*LOOP_PROMISES):
                raise Undecided(f"{shown(each)} keeps a promise of a loop that is gone")
