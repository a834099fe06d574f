"""Where regions stand: under a branch, or around the instructions that choose on one test."""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values, has_ieee_floats
from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Alloca,
    Branch,
    Call,
    Copy,
    Effects,
    Load,
    Operation,
    Phi,
    Store,
    Switch,
    effects_of,
    marker_of,
)
from eqsel.ir.layout import Layout
from eqsel.ir.regions.forms import POINTER
from eqsel.ir.regions.picks import condition_of, pick_of
from eqsel.ir.regions.region import Outline
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import Type
from eqsel.rewrite.regions.reasons import Note, Why

MOST_BLOCKS, MOST_INSTRUCTIONS, MOST_ACCESSES = 14, 90, 16
LARGEST_ACCESS, _LARGEST_LOCAL = 64, 256  # bytes
_MOST_OUTLINES, _MOST_TAKEN = 3, 32


def obstacle(values: Values, instruction: Instruction) -> Note | None:
    """Why an arm's instruction cannot be part of a region."""
    types: list[Type] = []
    match parsed := instruction.parsed:
        case Operation(type=type, operands=operands):
            types = [type, *(each for each, _ in operands)]
        case AddressCast(_, type, (source, _)):
            types = [type, source]
        case Load(type, (space, pointer), align) | Store((type, _), (space, pointer), align):
            if _is_swift_error(values, pointer):
                return Why.UNMODELLED("uses a `swifterror` value")
            size = max(align, type.bits * (type.lanes or 1) // 8)
            if space is not POINTER or type.fields or size > LARGEST_ACCESS:
                return Why.UNMODELLED(f"accesses memory as {type}")
            types = [type]
        case Copy(size=size, aligns=aligns):
            return None if 0 < size <= LARGEST_ACCESS >= max(aligns) else Why.LARGE_COPY(size)
        case Phi(type):
            types = [type]
        case Call(arguments=arguments) if marker_of(parsed).startswith("lifetime."):
            if not _may_live_longer(values, arguments[-1].value[1]):
                return Why.UNMODELLED("has a local of its own")
        case Call(callee=callee) if not marker_of(parsed):
            return Why.CALL(callee[1:]) if callee.startswith("@") else Why.INDIRECT_CALL()
        case Address() | Branch() | Switch() | Call():
            pass
        case _ if instruction.opcode in ("load", "store", "atomicrmw", "cmpxchg", "fence"):
            return Why.VOLATILE()
        case _ if instruction.opcode == "ret":
            return Why.RETURN()
        case _:
            return Why.UNMODELLED(f"has a `{instruction.opcode}`")
    floats = any(type.kind == "float" for type in types)
    if floats and not has_ieee_floats(values.module, values.function):
        return Why.UNMODELLED("uses floats under a strict or non-IEEE mode")
    opaque = (type for type in types if type.kind == "opaque")
    return next((Why.UNMODELLED(f"uses the type {type}") for type in opaque), None)


def _is_swift_error(values: Values, pointer: str) -> bool:
    """It stands for a register, so it can be nothing but the address of a load or a store."""
    if pointer in values.parameters:
        return values.parameters[pointer].has("swifterror")
    maker = values.instructions.get(pointer)
    return bool(maker and maker.opcode == "alloca" and not isinstance(maker.parsed, Alloca))


def _may_live_longer(values: Values, name: str) -> bool:
    """Without its markers a local shares its stack with no other, and no sanitizer guards it."""
    alloca = values.instructions[name].parsed if name in values.instructions else None
    if not isinstance(alloca, Alloca) or alloca.count:
        return False
    size = Layout.of(values.module).allocation_size(alloca.element)
    is_sanitized = any("sanitize_" in each for each in values.module.attributes(values.function))
    return size is not None and size <= _LARGEST_LOCAL and not is_sanitized


def why_outside(values: Values, block: str, head: str, inside: set[str]) -> Note | None:
    """Why a block cannot join the region."""
    loop = values.loops.loop_of(block)
    if loop and loop.header == block:
        return Why.BACK_EDGE() if head in loop else Why.INNER_LOOP()
    if loop is not values.loops.loop_of(head):
        return Why.LOOP_EXIT()
    instructions = values.blocks[block].instructions
    if len(instructions) > MOST_INSTRUCTIONS:
        return Why.LONG_ARM()
    if found := next(filter(None, (obstacle(values, each) for each in instructions)), None):
        return found
    is_private = inside.issuperset(values.cfg.predecessors[block])
    return None if is_private else Why.SHARED_ARM()


def outlines_under(values: Values, head: str, share: Callable[[str, str], float]) -> list[Outline]:
    """Grow a region, likeliest block first. It is worth a try whenever it has fewer exits."""
    inside, blocks = {head}, list[str]()
    exits = {target: share(head, target) for target in values.cfg.successors[head]}
    found: list[Outline] = []
    fewest, instructions, accesses = None, 0, 0
    refused: set[str] = set()
    while True:
        ready = [
            block
            for block in exits
            if block not in refused
            and inside.issuperset(values.cfg.predecessors[block])
            and len(exits) > 1
            and len(blocks) < MOST_BLOCKS
        ]
        arms = [block for block in ready if len(values.cfg.predecessors[block]) == 1]
        if not arms and blocks and (fewest is None or len(exits) < fewest):
            found.append(Outline(head, _own_compare(values, head), tuple(blocks)))
            fewest = len(exits)
        if not ready:
            return found[-_MOST_OUTLINES:]
        block = max(arms or ready, key=exits.__getitem__)
        body = values.blocks[block].instructions
        more = sum(
            each.opcode in ("load", "store") or isinstance(each.parsed, Copy) for each in body
        )
        fits = instructions + len(body) <= MOST_INSTRUCTIONS and accesses + more <= MOST_ACCESSES
        if not fits or why_outside(values, block, head, inside):
            refused.add(block)
            continue
        inside.add(block)
        blocks.append(block)
        instructions, accesses, weight = instructions + len(body), accesses + more, exits.pop(block)
        for target in values.cfg.successors[block]:
            exits[target] = exits.get(target, 0) + weight * share(block, target)


def _is_choice(operation: Operation) -> bool:
    return bool(pick_of(operation)) and not operation.type.is_bool


def _own_compare(values: Values, head: str) -> tuple[Instruction, ...]:
    """The head's test, so that it can be merged with later tests of the same operands."""
    name = condition_of(values.blocks[head].terminator) or ""
    test = values.operation(name)
    is_own = test and test.op in F.PREDICATES and len(values.users[name]) == 1
    return (values.instructions[name],) if is_own and values.block_of[name] == head else ()


def why_it_stays(values: Values, outline: Outline, share: Callable[[str, str], float]) -> Note:
    """Name what keeps the likeliest arm out of a region."""
    inside = {outline.head, *outline.blocks}
    edges = [(block, to) for block in sorted(inside) for to in values.cfg.successors[block]]
    edges.sort(key=lambda edge: (len(values.cfg.predecessors[edge[1]]) > 1, -share(*edge)))
    arms = (to for _, to in edges if to not in outline.blocks)
    reasons = (why_outside(values, arm, outline.head, inside) for arm in arms)
    return next(filter(None, reasons), Why.NO_RULE())


def with_own_operands(
    values: Values, block: str, users: list[Instruction], effects: Effects = Effects.NONE
) -> tuple[Instruction, ...]:
    """`users`, and the instructions of their block that serve them alone, but no terminator."""
    taken, instructions = set(users), values.blocks[block].instructions
    for each in reversed(instructions):
        is_own = each.name and values.users.get(each.name) and len(taken) < _MOST_TAKEN
        is_own = is_own and taken.issuperset(values.users[each.name])
        # Another choice has counts and a decision of its own, which a copy would lose.
        is_own = is_own and not (each.operation and _is_choice(each.operation))
        if is_own and effects_of(each.parsed) in effects and not obstacle(values, each):
            taken.add(each)
    return tuple(each for each in instructions[:-1] if each in taken)
