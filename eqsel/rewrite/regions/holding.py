"""Hold choices against the back end, which makes its own, and confirm them in its assembly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from eqsel.backend.tracing import Transfers, transfers_of
from eqsel.ir.instructions import Phi
from eqsel.ir.regions.forms import SLOT, select
from eqsel.ir.regions.picks import condition_of, logic_of, pick_of
from eqsel.ir.regions.secrets import masks_in
from eqsel.ir.regions.spelling import Speller
from eqsel.ir.terms import Term, apply, compare, postorder, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Block, Function, Instruction, Module
from eqsel.ir.text.weights import barrier, empty_node
from eqsel.ir.types import int_type
from eqsel.lower.cfg.editor import location_of
from eqsel.rewrite.regions.converter import Policy
from eqsel.rewrite.regions.decisions import Decision

if TYPE_CHECKING:
    from eqsel.verify.prover import Prover

Jumps = Counter[Instruction]
_JUMP_OF_THEIR_OWN = ("udiv", "sdiv", "urem", "srem", "uitofp", "fptoui", "ctlz", "cttz", "sqrt")


def jumping_in(function: Function, jumps: Jumps) -> set[str]:
    """The picks that became jumps, and the blocks whose branch on an and/or became two."""
    defined = {each.name: each for each in function.instructions() if each.name}
    branched = {condition_of(block.terminator) for block in function.blocks}
    found = set()
    for each in defined.values():
        if pick := pick_of(each.operation):
            test = pick.tested[0][1]
            on_its_test = pick.predicate is None and test in defined and test not in branched
            if jumps[each] or (on_its_test and jumps[defined[test]]):
                found.add(each.name)
        elif jumps[each] and each.opcode in ("add", "sub", "or"):
            # AArch64 takes `x + zext c` for a select.
            found.update(u for u in each.uses if u in defined and pick_of(defined[u].operation))
    for block in function.blocks:
        logic = defined.get(condition_of(block.terminator) or "")
        if logic and (parts := logic_of(logic.operation)):
            tests = [defined[name] for name in parts[1:] if name in defined]
            if sum(jumps[each] for each in (block.terminator, logic, *tests)) > 1:
                found.add(block.name)
    return found


def likely_jumping(function: Function) -> set[str]:
    """For when the assembly cannot be seen: a branch on an and/or is split unless it is marked."""
    blocks = function.blocks
    return {block.name for block in blocks if "unpredictable" not in block.terminator.attachments}


def hold(
    module: Module,
    function: Function,
    decisions: list[Decision],
    policy: Policy,
    before: Transfers | None,
    jumped: set[str],
) -> tuple[Transfers | None, list[Decision]]:
    """Edit `function` until it compiles as decided. Returns its code, and the decisions that fail.

    `before` is the code that it had, if that can be seen, and `jumped` the picks that were jumps.
    """
    after = before and transfers_of(module, function, policy.model)
    if not before or not after:
        _insist(module, function, decisions, set(), policy.tools().prover)
        return None, decisions if before else []
    failed = _overruled(function, decisions, after.jumps)
    if (others := _unasked_jumps(function, decisions, after.jumps, jumped)) or failed:
        _insist(module, function, failed, others, policy.tools().prover)
        if not (after := transfers_of(module, function, policy.model)):
            return None, decisions
        failed = _overruled(function, decisions, after.jumps)
        others = _unasked_jumps(function, decisions, after.jumps, jumped)
    # Unless a profile speaks of the other condition, it may be a secret.
    is_open = policy.counts and not policy.has_value_barrier
    secrets = others if not is_open else set() if policy.may_branch_on_masks else masks_in(function)
    if others & secrets or (
        policy.has_value_barrier and after.jumps.total() > before.jumps.total()
    ):
        return after, decisions
    if not failed and after.calls_more_than(before):
        with_slots = [each for each in decisions if each.form and SLOT in postorder([each.form])]
        return after, with_slots or decisions
    return after, failed


def _overruled(function: Function, decisions: Sequence[Decision], jumps: Jumps) -> list[Decision]:
    """Those whose form the assembly does not show."""
    owners = {name: decision for decision in decisions for name in decision.made}
    failed = dict[Decision, None]()
    for block in function.blocks:
        for each in block.instructions:
            is_pure = each.operation and each.operation.op not in _JUMP_OF_THEIR_OWN
            is_branched_on = each.name == condition_of(block.terminator)
            if jumps[each] and is_pure and each.name in owners and not is_branched_on:
                failed[owners[each.name]] = None
        for arm in block.successors if condition_of(block.terminator) else ():
            if arm in owners and owners[arm].wants_branch and not jumps[block.terminator]:
                failed[owners[arm]] = None
    return list(failed)


def _unasked_jumps(
    function: Function, decisions: Sequence[Decision], jumps: Jumps, known: set[str]
) -> set[str]:
    """Picks that nobody chose to change, and that the back end now makes jumps of."""
    blocks = (block.name for block in function.blocks)
    return jumping_in(function, jumps).difference(known, blocks, *(d.made for d in decisions))


def _insist(
    module: Module,
    function: Function,
    decisions: Sequence[Decision],
    others: set[str],
    prover: Prover,
) -> None:
    """Put a barrier in each new arm, and disguise each new select and the picks in `others`."""
    owners = {name: decision for decision in decisions for name in decision.made}
    for block in function.blocks:
        instructions: list[Instruction] = []
        for each in block.instructions:
            is_select = each.name in owners and each.opcode == "select"
            is_held = is_select or each.name in others
            new = _disguised(module, function, each, prover) if is_held else [each]
            if is_select:
                owners[each.name].made.update(part.name for part in new)
            instructions += new
        if block.name in owners and owners[block.name].wants_branch:
            start = sum(isinstance(each.parsed, Phi) for each in instructions)
            instructions.insert(start, barrier().with_attachments(location_of(block.terminator)))
        block.instructions = instructions


def _frozen(term: Term, identity: int) -> Term:
    is_defined = term.op == "freeze" or term.splat is not None
    return term if is_defined else Term("freeze", term.type, (term,), 0, str(identity))


def _disguised(
    module: Module, function: Function, old: Instruction, prover: Prover
) -> list[Instruction]:
    """The back end loses `!unpredictable` when it recognizes a pattern, which a frozen condition
    hides. x86 has no conditional move for floats or bytes."""
    operation = old.operation
    if not operation or operation.type.lanes or operation.type.fields or operation.type.is_bool:
        return [old]
    operands = [parse_constant(*each) or variable(each[1], each[0]) for each in operation.operands]
    source, type, pick = operation.term(tuple(operands)), operation.type, pick_of(operation)
    if pick and pick.predicate is not None and old.opcode == "call":
        arms = [_frozen(each, index) for index, each in enumerate(operands)]
        condition = compare("icmp", pick.predicate, arms[0], arms[1])
    elif operation.op == "select":
        condition, *arms = operands
    else:
        return [old]
    condition = Term("freeze", condition.type, (condition,), 0, old.name)
    if type.kind == "float":
        arms = [Term("bitcast", int_type(type.bits), (arm,)) for arm in arms]
        new = Term("bitcast", type, (select(condition, *arms),))
    elif type.kind == "int" and type.bits < 32:
        parts = *arms, Term("sext", type, (condition,))
        yes, no, mask = (_frozen(each, index) for index, each in enumerate(parts))
        new = apply("xor", no, apply("and", apply("xor", yes, no), mask))
    else:
        new = apply("select", condition, *arms)
    if not prover.refines(source, new).proved:
        return [old]
    block = Block("")
    Speller(function.fresh_name).operand(new, block, {})
    marks = location_of(old) | {"unpredictable": empty_node(module)}
    hints = [
        each.with_attachments(marks if each.opcode == "select" else location_of(old))
        for each in block.instructions
    ]
    hints[0] = hints[0].with_records(old.records)
    return [*hints[:-1], hints[-1].with_name(old.name)]
