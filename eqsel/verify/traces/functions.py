"""Compare two whole functions by their traces."""

from __future__ import annotations

from collections.abc import Collection

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.instructions import (
    Address,
    Alloca,
    Attributes,
    Copy,
    Load,
    Phi,
    Return,
    Store,
    argument_of,
    marker_of,
)
from eqsel.ir.text.headers import memory_access, parse_header
from eqsel.ir.text.identity import Fingerprints
from eqsel.ir.text.module import Block, Function, Instruction, Module
from eqsel.ir.text.spelling import call_group
from eqsel.verify.attributes import check_function_attributes, group_of
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import RETURN, Code, Fragment, Surroundings
from eqsel.verify.traces.search import compare_traces
from eqsel.verify.traces.witness import find_witness
from eqsel.verify.verdict import Undecided, Verdict

# A value's attributes that are promises and no more. Any other must be on both sides.
_DROPPABLE = (
    *("align", "captures", "dereferenceable", "dereferenceable_or_null", "initializes", "noalias"),
    *("nofpclass", "nofree", "nonnull", "noundef", "range", "readnone", "readonly", "returned"),
    "writeonly",
)


def verify_by_traces(
    prover: Prover, old: Module, before: Function, new: Module, after: Function, effort: float
) -> Verdict:
    """The signatures must agree. "refuted" comes only with an input on which both were run."""
    _check_modelled(old, before)
    _check_modelled(new, after)
    if old is not new and not Fingerprints(old).agree_on(Fingerprints(new), after):
        raise Undecided("a global, type or attribute group that it uses differs in the two files")
    shared = _shared_allocas(before, after)
    names = {b.name: a.name for a, b in zip(before.parameters, after.parameters, strict=True)}
    source, target = _code(old, before, shared, {}), _code(new, after, shared, names)
    addresses = Addresses(old, before, _allocas(before).get)
    try:
        _check_promises(old, before, new, after)
        if addresses.is_sanitized and len(target.slots) > len(source.slots):
            raise Undecided("a function that is built for a sanitizer has gained an alloca")
        around = _surroundings(new, before, after, addresses, shared)
        verdict = compare_traces(prover, source, target, around, effort)
    except Undecided as limit:
        verdict = Verdict("undecided", str(limit))
    if verdict.proved:
        return verdict
    return find_witness(old, before, new, after) or Verdict("undecided", verdict.reason)


def _check_modelled(module: Module, function: Function) -> None:
    operations = [(each, each.operation) for each in function.instructions() if each.operation]
    floats = {
        each
        for each, operation in operations
        if any(type.kind == "float" for type in (operation.type, operation.operands[0][0]))
    }
    group = group_of(module, function.attribute_group)
    check_function_attributes(group, bool(floats), also=["noreturn"])
    for each, _ in operations:
        check_function_attributes(group_of(module, call_group(each)), each in floats)


def _check_promises(old: Module, before: Function, new: Module, after: Function) -> None:
    """The target may make fewer than the source, and no others."""
    pairs: list[tuple[Attributes, Attributes]] = [
        (parse_header(before.header).attributes, parse_header(after.header).attributes),
        *((a.attributes, b.attributes) for a, b in zip(before.parameters, after.parameters)),  # noqa: B905
    ]
    changed = [
        each for a, b in pairs for each in {*a} ^ {*b} if each in b or each.name not in _DROPPABLE
    ]
    had, has = group_of(old, before.attribute_group), group_of(new, after.attribute_group)
    changed += {*has} - {*had}
    changed += [each for each in {*had} - {*has} if each.name == "null_pointer_is_valid"]
    if changed:
        raise Undecided(f"the two differ in the attribute {min(changed).name}")


def _allocas(function: Function) -> dict[str, Instruction]:
    """Those of a fixed size in the entry block, as far as they come before any call."""
    found = {}
    for each in function.blocks[0].instructions:
        if each.opcode == "call":
            break
        if isinstance(each.parsed, Alloca) and (each.parsed.count or ("", "1"))[1].isdigit():
            found[each.name] = each
    return found


def _exposure(function: Function, alloca: str) -> tuple[bool, bool]:
    """Whether its address is used other than to reach it, and whether with a variable index."""
    derived, escapes, is_indexed, count = {alloca}, False, False, 0
    while count < len(derived):
        count = len(derived)
        for each in function.instructions():
            if derived.isdisjoint(each.uses):
                continue
            parsed = each.parsed
            if isinstance(parsed, Address | Phi) or (each.operation and each.opcode == "select"):
                derived.add(each.name)
                indices = parsed.indices if isinstance(parsed, Address) else ()
                is_indexed |= any(text[0] == "%" for _, text in indices)
            elif isinstance(parsed, Store):
                escapes |= parsed.value[1] in derived
            else:
                escapes |= not isinstance(parsed, Load | Copy)
    return escapes, is_indexed


def _shared_allocas(before: Function, after: Function) -> set[str]:
    """Those that count as memory which the caller sees. The rest are slots."""
    old, new = _allocas(before), _allocas(after)
    common = {name for name in old if name in new and old[name].parsed == new[name].parsed}
    shared = set()
    for function, allocas in ((before, old), (after, new)):
        for name in allocas:
            escapes, is_indexed = _exposure(function, name)
            if name in common and (escapes or is_indexed):
                shared.add(name)
            elif escapes:
                raise Undecided(f"the alloca {name} escapes, and is not the same in both")
    return shared


def _code(
    module: Module, function: Function, shared: Collection[str], aliases: dict[str, str]
) -> Code:
    allocas = _allocas(function)
    addresses = Addresses(module, function, allocas.get)
    slots = {name: addresses.extent(name) or (0, 1) for name in allocas if name not in shared}
    entry, *rest = function.blocks
    entry = Block(entry.name, [each for each in entry.instructions if each.name not in allocas])
    exits = {
        (block.name, RETURN): [end.value] if end.value else []
        for block in function.blocks
        if isinstance(end := block.terminator.parsed, Return)
    }
    return Code(module, Fragment([entry, *rest], exits), slots, aliases)


def _surroundings(
    new: Module, before: Function, after: Function, addresses: Addresses, shared: set[str]
) -> Surroundings:
    memory = argument_of(group_of(new, after.attribute_group), "memory")
    unread = {
        old.name
        for old, each in zip(before.parameters, after.parameters, strict=True)
        if each.has("readnone") or each.has("writeonly")
    }

    def is_readable(pointer: str, size: int, align: int) -> bool:
        access = memory_access(memory, "" if pointer[0] != "%" else "argmem")
        is_allowed = pointer in shared or (pointer not in unread and "read" in access)
        return is_allowed and addresses.is_readable(pointer, size, align)

    defined = shared | {each.name for each in before.parameters if each.has("noundef")}
    is_write_only = any(memory_access(memory, place) == "write" for place in ("", "argmem"))
    is_write_only |= any(each.has("writeonly") for each in after.parameters)
    marked = {name for each in after.instructions() if marker_of(each.parsed) for name in each.uses}
    unmarked = _allocas(before).keys() - marked
    return Surroundings(
        is_readable, lambda _: None, defined.__contains__, unmarked, True, not is_write_only
    )
