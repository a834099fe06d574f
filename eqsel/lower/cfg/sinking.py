"""Which instructions can be put off into the arm of a new branch."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.ir.module import Instruction
from eqsel.lower.cfg.body import Body, mobility
from eqsel.lower.cfg.sites import PairSite, SelectSite, choice_of, needed_early

_FARTHEST = 64  # instructions to look back over


def exclusive_work(
    body: Body, instructions: list[Instruction], operands: list[str]
) -> list[Instruction]:
    """Those of `instructions` that serve only these uses, and can be put off until after all."""
    claims: dict[str, int] = {}
    for operand in operands:
        claims[operand] = claims.get(operand, 0) + 1
    found, past_effect = [], False
    for instruction in reversed(instructions[-_FARTHEST:]):
        if not claims:
            break
        kind = mobility(instruction)
        past_effect |= kind == "effect"
        count = claims.pop(instruction.name, 0)
        movable = kind == "pure" or (kind == "checked" and not past_effect)
        is_exclusive = count and count == body.use_counts[instruction.name]
        if is_exclusive and movable and not choice_of(instruction):
            found.append(instruction)
            for use in instruction.uses:
                claims[use] = claims.get(use, 0) + 1
    return found[::-1]


class Layout(NamedTuple):
    """A block's instructions, arranged round a branch made from some of its selects."""

    before: list[Instruction]
    if_true: list[Instruction]
    if_false: list[Instruction]
    after: list[Instruction]


def layout_for_branch(body: Body, site: SelectSite) -> Layout | None:
    block = body.blocks[body.homes[site.name]]
    early = needed_early(block, site)
    if early is None:
        return None
    members = {choice.name for choice in site.choices}
    start = next(i for i, each in enumerate(block.instructions) if each.name in members)
    rest = [each for each in block.instructions[start:] if each.name not in members]
    before = block.instructions[:start] + [each for each in rest if each.name in early]
    after = [each for each in rest if each.name not in early]
    # Stack slots are static only while they are in the entry block.
    if any(each.opcode == "alloca" or "@llvm.localescape" in each.text for each in after):
        return None
    selects = [choice for choice in site.choices if choice.op == "select"]
    if_true = exclusive_work(body, before, [choice.if_true for choice in selects])
    if_false = exclusive_work(body, before, [choice.if_false for choice in selects])
    sunk = {each.name for each in if_true + if_false}
    return Layout([each for each in before if each.name not in sunk], if_true, if_false, after)


def second_test_work(body: Body, site: PairSite) -> list[Instruction]:
    """What only the second of two tests needs."""
    block = body.blocks[body.homes[site.condition]]
    rest = [each for each in block.instructions[:-1] if each.name != site.condition]
    return exclusive_work(body, rest, [site.second])
