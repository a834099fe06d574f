"""Branch or select over a module: gather the evidence, convert, and see that the choices hold."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from eqsel.backend.tracing import Transfers, transfers_of
from eqsel.ir.flow.values import Values
from eqsel.ir.regions.forms import outline_of
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.symbols import has_block_address
from eqsel.rewrite.regions.branches import convert_branches
from eqsel.rewrite.regions.converter import Converter, Policy
from eqsel.rewrite.regions.decisions import Decision
from eqsel.rewrite.regions.holding import hold, jumping_in, likely_jumping
from eqsel.rewrite.regions.selects import convert_selects
from eqsel.rewrite.results import FunctionResult, Rewrite
from eqsel.rewrite.work import count_instructions

# Calls in a funclet need its token, and these branches know their targets by address.
_RIGID_OPCODES = {"catchpad", "cleanuppad", "callbr", "indirectbr"}
_MOST_TRIES = 4


@dataclass
class Converted:
    function: Function | None  # None if nothing changed
    decisions: list[Decision]
    flow: Values | None = None  # its graph and loops, as the edits left them
    jumps: int | None = None  # in its assembly, if it was compiled


def is_editable(module: Module, function: Function) -> bool:
    return not (
        any(each.opcode in _RIGID_OPCODES for each in function.instructions())
        or has_block_address(module, function)
        or module.shadows_a_type(function)
    )


def convert_function(
    module: Module, function: Function, policy: Policy, checks: bool, most: int | None
) -> Converted:
    """A choice that the back end will not keep is left out, and the others are made again."""

    @cache
    def before() -> Transfers | None:
        return transfers_of(module, function, policy.model) if checks else None

    def jumping() -> set[str]:
        code = before()
        return jumping_in(function, code.jumps) if code else likely_jumping(function)

    if checks and _has_only_weights(function, policy):
        # Compiling is dear, and a select that already jumps has nothing to gain from weights.
        hopeful = _converted(module, function, policy, (), sys.maxsize)
        if not any(decision.changed for decision in hopeful.decisions):
            return Converted(None, [])
    policy, banned = replace(policy, jumping=jumping), set[str]()
    for tries in range(_MOST_TRIES + 1):
        room = 0 if tries == _MOST_TRIES else sys.maxsize if most is None else most
        converter = _converted(module, function, policy, banned, room)
        if not (new := converter.finish()):
            _describe_unchanged(
                converter, jumping() if checks and before.cache_info().currsize else None
            )
            break
        changed = [decision for decision in converter.decisions if decision.changed]
        known = {converter.editor.renamed.get(name, name) for name in jumping()}
        after, failed = hold(module, new, changed, policy, before(), known)
        if not failed:
            for decision in changed:
                decision.held = True if after else None
            _describe_unchanged(converter, jumping_in(new, after.jumps) if after else None)
            converter.prove(new)
            jumps = after.jumps.total() if after else None
            return Converted(new, converter.decisions, converter.editor, jumps)
        banned.update(decision.value for decision in failed)
    return Converted(None, converter.decisions)


def _has_only_weights(function: Function, policy: Policy) -> bool:
    is_marked = any("unpredictable" in each.attachments for each in function.instructions())
    return not policy.counts and policy.assumed_rate is None and not is_marked


def _converted(
    module: Module, function: Function, policy: Policy, banned: Collection[str], room: int
) -> Converter:
    converter = Converter(module, function, policy, banned, room)
    blocks = converter.editor.cfg.order
    convert_branches(converter)
    convert_selects(converter, blocks)
    return converter


def _describe_unchanged(converter: Converter, jumping: set[str] | None) -> None:
    """A select that was timed and left alone is what the assembly shows."""
    for each in converter.decisions if jumping is not None else ():
        if each.kind == "select" and each.select_cost is not None and not each.changed:
            name = converter.editor.renamed.get(each.value, each.value)
            each.wants_branch, each.held = name in (jumping or ()), True


def record(
    module: Module, old: Function, converted: Converted, result: FunctionResult
) -> Sequence[str]:
    """Put what was decided in the result. Returns notes for the user."""
    notes = []
    for decision in sorted(converted.decisions, key=lambda each: (each.place is None, each.place)):
        result.sites.append(site := decision.report(module))
        if decision.region and decision.form:
            before, after = outline_of(decision.region.code), outline_of(decision.form)
            result.rewrites.append(
                Rewrite(decision.value, before, after, site["file"], site["line"])
            )
        if decision.held is False and decision.note:
            place = f"{site['file']}:{site['line']}" if site["line"] else decision.value
            notes.append(f"@{result.name}: {place}: {decision.note.text}")
    if converted.function:
        result.changed, result.ir_before = True, count_instructions(old)
        result.ir_after = count_instructions(converted.function)
    return notes
