"""Make branches of a function's well predicted selects, and hold the others as selects."""

from __future__ import annotations

from eqsel.backend.judge import Estimate, judge
from eqsel.ir.instructions import Call, Effects
from eqsel.ir.regions.picks import PickGroup, needed_first, pick_groups
from eqsel.ir.regions.region import Outline, Region
from eqsel.ir.regions.secrets import decides_a_mask
from eqsel.ir.text.module import Instruction
from eqsel.rewrite.regions.converter import (
    LEAST_RUNS_OF_A_SELECT,
    WELL_PREDICTED,
    Converter,
    choice_in,
)
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.regions.evidence import Source
from eqsel.rewrite.regions.outlines import with_own_operands
from eqsel.rewrite.regions.reasons import Note, Why

_LONGEST_BLOCK = 1000
_AT_ENTRY = ("localescape", "gcroot", "experimental.convergence.entry", "stackprotector")
_Chosen = tuple[PickGroup, Decision]


def convert_selects(converter: Converter, blocks: list[str]) -> None:
    editor = converter.editor
    by_loop: dict[str, list[_Chosen]] = {}
    for block in reversed(blocks):
        if block not in editor.blocks or len(editor.blocks[block].instructions) > _LONGEST_BLOCK:
            continue
        for group in reversed(list(pick_groups(editor, block))):
            decision, loop = _convert(converter, group), editor.loops.loop_of(block)
            if loop and decision and _could_join_a_chain(converter, group, decision):
                by_loop.setdefault(loop.header, []).append((group, decision))
    for header, members in by_loop.items():
        _convert_together(converter, header, members)


def _convert(converter: Converter, group: PickGroup) -> Decision | None:
    editor, key = converter.editor, group.leader
    origin = editor.instructions[key]
    if not (decision := converter.decision("select", key, key, origin)):
        return None
    if not decision.is_measured:
        # A rate alone does not say that the code is hot, nor that a mask is worth a branch.
        is_hot = editor.loops.loop_of(editor.block_of[key]) or "prof" in origin.attachments
        is_marked = converter.evidence.source(key) is Source.MARK
        if not is_hot or is_marked or origin.opcode not in ("select", "call"):
            return None
    if not converter.is_open(decision, decision.odds.runs, LEAST_RUNS_OF_A_SELECT):
        return None
    if not converter.timer.jumping.isdisjoint(group.names):
        converter.timer.jumping.update(group.names)
        converter.timer.followers.update(set(group.names) - {key})
        decision.wants_branch = True
    mark, secret = editor.mark(), _why_no_jump(converter, group)
    if region := _isolate(converter, group):
        converter.either_way(decision, key, region, secret)
    if not decision.changed:
        editor.undo(mark)
    return decision


def _why_no_jump(converter: Converter, group: PickGroup) -> Note | None:
    if converter.policy.has_value_barrier:
        return Why.BARRIER()
    is_mask = not converter.policy.may_branch_on_masks and decides_a_mask(converter.editor, group)
    return Why.MASK() if is_mask else None


def _belongs_in_the_entry_block(instruction: Instruction) -> bool:
    """Elsewhere an alloca would take more stack each time that it runs, and the rest is invalid."""
    call = instruction.opcode == "call" and instruction.parsed
    return instruction.opcode == "alloca" or (
        isinstance(call, Call) and call.intrinsic in _AT_ENTRY
    )


def _isolate(converter: Converter, group: PickGroup) -> Region | None:
    """End a block after the picks, and read them with the operands that only they use."""
    editor = converter.editor
    if not all(name in editor.instructions for name in group.names):
        return None
    head = editor.block_of[group.leader]
    instructions = editor.blocks[head].instructions
    start = needed_first(instructions, group.names)
    if start is None or any(map(_belongs_in_the_entry_block, {*instructions} - {*start})):
        return None
    tail = editor.split(head, start, editor.instructions[group.leader])
    converter.evidence.follow(head, tail)
    if head in converter.timer.jumping:
        converter.timer.jumping.add(tail)
    picks = [editor.instructions[name] for name in group.names]
    outline = Outline(head, with_own_operands(editor, head, picks, Effects.TRAPS), ())
    odds = converter.evidence.odds(group.leader)
    assert odds
    return converter.read(outline, lambda reader: reader.picks(group, odds))


def _could_join_a_chain(converter: Converter, group: PickGroup, decision: Decision) -> bool:
    if decision.changed or _why_no_jump(converter, group):
        return False
    is_free = converter.policy.may_branch and converter.forced(decision) is None
    is_possible = decision.branch_cost and "unpredictable" not in decision.origin.attachments
    is_predictable = decision.odds.rate < WELL_PREDICTED
    return bool(is_free and is_possible and is_predictable)


def _convert_together(converter: Converter, header: str, members: list[_Chosen]) -> None:
    """A loop's predictable selects may pay as branches only if all of them change."""
    scope = converter.scope_for(header, [decision for _, decision in members])
    if not scope.is_loop or not 1 < len(members) <= converter.room:
        return
    mark, before = converter.editor.mark(), converter.timer.time(scope).cycles
    for group, decision in members:
        _make_branch(converter, group, decision, is_trial=True)
    after = converter.timer.time(scope).cycles
    converter.editor.undo(mark)
    source = min(converter.evidence.source(group.leader) for group, _ in members)
    if judge(Estimate(before), Estimate(after), choice=choice_in(scope, source, True, 1)).wins:
        for group, decision in members:
            _make_branch(converter, group, decision, is_trial=False)
            decision.select_cost, decision.branch_cost = before, after
            decision.gain = (before - after) / len(members)


def _make_branch(
    converter: Converter, group: PickGroup, decision: Decision, is_trial: bool
) -> None:
    mark, source = converter.editor.mark(), converter.evidence.source(group.leader)
    region = _isolate(converter, group)
    candidates = converter.candidates.of(region) if region else ()
    branch = next((each for each in candidates if each.branches), None)
    if branch and is_trial:
        converter.candidates.place(branch, source)
    elif branch and converter.write(decision, branch, source):
        decision.wants_branch = True
    else:
        converter.editor.undo(mark)
