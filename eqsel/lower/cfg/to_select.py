"""Edits that remove a branch, or stop the back end from making one.

br c, yes, no;  r = phi [t, yes], [f, no]      r = select c, t, f, !unpredictable
"""

from __future__ import annotations

from dataclasses import replace

from eqsel.ir.module import Block, Instruction
from eqsel.ir.text.lexing import split_attachments, split_commas
from eqsel.ir.types import int_type
from eqsel.lower.cfg.body import Body, mobility, phis
from eqsel.lower.cfg.editor import Edit
from eqsel.lower.cfg.flow import Flow
from eqsel.lower.cfg.sites import BranchSite, Choice, PairSite, SelectSite, merged_choices
from eqsel.lower.cfg.to_branch import spell_test
from eqsel.lower.cfg.writing import (
    Incoming,
    attached,
    defined,
    located,
    relabelled,
    rewired,
    with_records,
)


def with_operand(checked: Instruction, operand: str) -> Instruction:
    """A load with another address, or a divide with another divisor, and no promises attached."""
    parts = split_commas(split_attachments(checked.text)[0])
    parts[1] = f"ptr {operand}" if checked.opcode == "load" else operand
    return located(checked.name, ", ".join(parts), checked)


def branch_to_select(body: Body, site: BranchSite) -> Edit:
    """An instruction that could trap gets a harmless operand whenever its arm is not taken."""
    # An earlier edit may have merged the site's first block into another.
    site = replace(site, block=body.flow.cfg.predecessors[site.name][0])
    head, join = body.blocks[site.block], body.blocks[site.join]
    arms = [body.blocks[arm] for arm in site.arms]
    branch, fresh = head.terminator, body.function.fresh_name

    def select(name: str, type: object, if_true: str, if_false: str) -> Instruction:
        text = f"select i1 {site.condition}, {type} {if_true}, {type} {if_false}"
        return _marked(body, located(name, text, branch, "prof"))

    # The arms' debug records would be wrong on the other path, so they go.
    added = []
    for arm in arms:
        for instruction in arm.instructions[:-1]:
            if mobility(instruction) == "pure":
                added.append(with_records(instruction, ()))
                continue
            guarded = body.harmless_operand(instruction)
            assert guarded, instruction
            type, *operands = guarded
            name = fresh(f"{instruction.name}.safe")
            added.append(select(name, type, *operands[:: 1 if arm.name == site.true_arm else -1]))
            added.append(with_operand(instruction, name))

    sides = {arm or head.name for arm in (site.true_arm, site.false_arm)}
    merges = set(body.flow.cfg.predecessors[join.name]) == sides
    values = {}
    for choice in merged_choices(body, site):
        if merges or choice.if_true != choice.if_false:
            name = values[choice.name] = choice.name if merges else fresh(f"{choice.name}.chosen")
            added.append(select(name, choice.type, choice.if_true, choice.if_false))
        else:
            values[choice.name] = choice.if_true

    def from_head(phi: Instruction) -> Incoming:
        others = [pair for pair in phi.incoming() if pair[1] not in sides]
        return [*others, (values[phi.name], head.name)]

    if merges:
        added += join.instructions[len(phis(join)) :]
        patches = relabelled(body, join.name, {join.name: head.name})
    else:
        jumps = [block.terminator for block in (head, *arms)]
        latch = next((jump for jump in jumps if "llvm.loop" in jump.attachments), branch)
        added.append(located("", f"br label {join.name}", latch, "llvm.loop"))
        patches = [rewired(join, from_head)]
    added[0] = with_records(added[0], branch.records + added[0].records)

    def update_flow(flow: Flow) -> None:
        flow.flatten(head.name, site.arms, join.name)
        if merges:
            flow.merge(head.name, join.name)

    after = Block(head.name, head.instructions[:-1] + added)
    return Edit([head, *arms, *[join] * merges], [after], patches, update_flow)


def hold_select(body: Body, site: SelectSite, disguised: bool = False) -> Edit | None:
    """Mark a site's selects `!unpredictable`. A min or max becomes a select to take the mark.

    The back end loses the mark when it recognizes a pattern, and x86 has no conditional move for
    floats or bytes. A `disguised` select has a frozen condition; floats are chosen as
    integers, and narrow integers through a mask.
    """
    old = body.blocks[body.homes[site.name]]
    choices = {c.name: c for c in site.choices if not c.op.endswith(("ext", "shr"))}
    if disguised and site.test and all(c.op.endswith(("min", "max")) for c in choices.values()):
        # Either operand will do on a tie, and `x > 0 ? x : 0` is one of the patterns.
        site = replace(site, test=site.test._replace(predicate=f"{site.test.predicate[:2]}e"))
    test: tuple[str, dict[str, str]] | None = None
    new: list[Instruction] = []
    for instruction in old.instructions:
        choice = choices.get(instruction.name)
        if not choice or (not disguised and "unpredictable" in instruction.attachments):
            new.append(instruction)
        elif not disguised and choice.op == "select":
            new.append(_marked(body, instruction))
        else:
            start = len(new)
            if choice.op != "select":
                test = test or spell_test(body, site, instruction, new)
                if_true, if_false = test[1][choice.if_true], test[1][choice.if_false]
                choice = replace(choice, condition=test[0], if_true=if_true, if_false=if_false)
            new += _spell_select(body, choice, instruction, disguised)
            new[start] = with_records(new[start], instruction.records)
    return None if new == old.instructions else Edit([old], [Block(old.name, new)])


def _marked(body: Body, instruction: Instruction) -> Instruction:
    return attached(instruction, unpredictable=body.module.add_metadata("!{}"))


def _spell_select(
    body: Body, choice: Choice, origin: Instruction, disguised: bool
) -> list[Instruction]:
    lines: list[Instruction] = []

    def write(text: str, stem: str) -> str:
        lines.append(located(body.function.fresh_name(f"{choice.name}.{stem}"), text, origin))
        return lines[-1].name

    condition, type, arms = choice.condition, choice.type, [choice.if_true, choice.if_false]
    if disguised:
        condition = write(f"freeze i1 {condition}", "frozen")
    if disguised and type.kind == "int" and type.bits < 32 and not type.lanes:
        yes, no = (defined(body, type, arm, origin, lines) for arm in arms)
        mask = write(f"sext i1 {condition} to {type}", "mask")
        flips = write(f"and {type} {write(f'xor {type} {yes}, {no}', 'differ')}, {mask}", "flips")
        return [*lines, located(choice.name, f"xor {type} {flips}, {no}", origin)]
    name = choice.name
    if disguised and type.kind == "float" and not type.lanes:
        type = int_type(type.bits)
        arms = [write(f"bitcast {choice.type} {arm} to {type}", "bits") for arm in arms]
        name = body.function.fresh_name(f"{choice.name}.bits")
    text = f"select i1 {condition}, {type} {arms[0]}, {type} {arms[1]}"
    lines.append(_marked(body, located(name, text, origin, "prof")))
    if type is not choice.type:
        lines.append(located(choice.name, f"bitcast {type} {name} to {choice.type}", origin))
    return lines


def hold_pair(body: Body, site: PairSite) -> Edit | None:
    """Stop the back end from splitting a branch on two tests."""
    old = body.blocks[body.homes[site.condition]]
    if "unpredictable" in old.terminator.attachments:
        return None
    branch = _marked(body, old.terminator)
    return Edit([old], [Block(old.name, [*old.instructions[:-1], branch])])
