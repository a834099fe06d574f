"""Write replacements for slices into a copy of their function, with the old selects' hints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace

from eqsel.ir import flags as F
from eqsel.ir.instructions import Address, Load, Operand, Operation, Parsed, Phi, Store
from eqsel.ir.slices import Site, is_plain_store_of, sheds_its_cast, without_flags
from eqsel.ir.terms import Term, postorder
from eqsel.ir.text.constants import render_constant
from eqsel.ir.text.module import Block, Function, Hints, Instruction, Module
from eqsel.ir.text.render import spell_out
from eqsel.ir.text.weights import swapped_weights
from eqsel.ir.types import parse_type, signed

Edit = tuple[Site, Sequence[Term]]  # a new term for each root of the site
_LARGEST_STRIDE = 1 << 32
_PURE = (Phi, Operation, Address, Load)


def rewritten(module: Module, function: Function, edits: Sequence[Edit]) -> Function:
    """Each root keeps its name and place, and what no longer has a use is removed.

    Edits are independent. One may reuse a value that another replaces, since the replacement
    refines it.
    """
    function = function.copy()
    blocks = {block.name: block for block in function.blocks}
    forwarded: dict[str, str] = {}
    uncast: dict[str, Operand] = {}
    for site, roots in edits:
        writer = _Writer(module, function, blocks[site.block], site)
        for name, old, new in zip(site.roots, site.slice.roots, roots, strict=True):
            if new is not old and (operand := writer.replace(name, new)) != name:
                forwarded[name] = operand
            if new is not old and sheds_its_cast(site.slice, new) and new.args[0] in writer.names:
                uncast[name] = new.args[0].type, writer.names[new.args[0]]
    if uncast:
        _store_uncast(function, uncast)
    for name, operand in forwarded.items():
        while operand in forwarded:
            operand = forwarded[name] = forwarded[operand]
    if forwarded:
        function.replace_uses(forwarded)
    remove_unused(function, {name for site, _ in edits for name in site.members})
    inputs = {name: set(site.operands.values()) for site, _ in edits for name in site.roots}
    function.hints = Hints(forwarded, inputs=inputs)
    return function


def _store_uncast(function: Function, uncast: dict[str, Operand]) -> None:
    """A bitcast is defined as a store and a load, so storing its operand leaves the same bytes."""
    for block in function.blocks:
        for index, each in enumerate(block.instructions):
            for name in each.uses:
                if name in uncast and is_plain_store_of(each, name):
                    assert isinstance(each.parsed, Store)
                    new = Instruction.of(
                        "", replace(each.parsed, value=uncast[name]), each.attachments
                    )
                    block.instructions[index] = new.with_records(each.records)


class _Writer:
    def __init__(self, module: Module, function: Function, block: Block, site: Site) -> None:
        self.module, self.function, self.block, self.site = module, function, block, site
        self.names: dict[Term, str] = dict(site.operands)
        selects = [
            each
            for each in function.instructions()
            if each.opcode == "select" and (each.name in site.terms or each.name in site.members)
        ]
        self.hinted = [
            (site.terms[each.name].args[0], hints)
            for each in selects
            if each.name in site.terms and (hints := each.attached("prof", "unpredictable"))
        ]
        # A select that is made from an unpredictable one must not become a jump either.
        self.unpredictable: dict[str, str] = {}
        for each in selects:
            self.unpredictable |= each.attached("unpredictable")

    def replace(self, name: str, root: Term) -> str:
        """Compute `root` in the place of the instruction `name`; returns the operand for it."""
        instructions = self.block.instructions
        index = next(i for i, each in enumerate(instructions) if each.name == name)
        old, later = instructions[index], {each.name for each in instructions[index:]}
        reusable = {name: term for name, term in self.site.terms.items() if name not in later}
        *existing, root = spell_out([*reusable.values(), root])
        for existing_name, term in zip(reusable, existing, strict=True):
            self.names.setdefault(term, existing_name)
        location = old.attached("dbg")
        new: list[Instruction] = []
        for term in self._missing(root):
            if term.op == "const":
                self.names[term] = render_constant(term)
                continue
            stem = f"{name}.{term.op.partition('.')[0]}"
            self.names[term] = name if term is root else self.function.fresh_name(stem)
            operands = tuple((arg.type, self.names[arg]) for arg in term.args)
            operation: Parsed = Operation(term.op, term.type, operands, term.flags, term.detail)
            if term.op == "ptradd":
                operation = self._address(*term.args)
            attachments = location | carried_hints(self.module, term, self.hinted)
            if term.op == "select":
                attachments = attachments | self.unpredictable
            new.append(Instruction.of(self.names[term], operation, attachments))
        if new:
            new[0] = new[0].with_records(old.records)
            instructions[index : index + 1] = new
        return self.names[root]

    def _address(self, base: Term, offset: Term) -> Address:
        """A scaled offset is written as an index, which leaves its multiply unused."""
        element, index = "i8", offset
        factor = offset.args[1].splat if offset.op in ("mul", "shl") else None
        if factor and offset.args[0] in self.names:
            stride = factor if offset.op == "mul" else 1 << min(factor, 64)
            if stride < _LARGEST_STRIDE:
                element, index = f"[{stride} x i8]", offset.args[0]
        pointer, *indices = ((each.type, self.names[each]) for each in (base, index))
        return Address(parse_type(element), pointer, tuple(indices))

    def _missing(self, root: Term) -> list[Term]:
        needed, order = {root}, postorder([root])
        for term in reversed(order):
            if term in needed and term not in self.names:
                needed.update(term.args)
        return [term for term in order if term in needed and term not in self.names]


def _only_writes_to(user: Instruction, pointer: str) -> bool:
    return isinstance(user.parsed, Store) and user.parsed.value[1] != pointer


def remove_unused(function: Function, also_pure: Container[str] = ()) -> None:
    """Remove what nothing uses, and stack slots that are no longer read. Debug records stay."""
    users: dict[str, set[Instruction]] = defaultdict(set)
    for each in function.instructions():
        for used in each.uses:
            users[used].add(each)
    defined = {each.name: each for each in function.instructions() if each.name}
    gone: set[Instruction] = set()
    pending = [name for name in defined if not users[name]]
    while pending:
        if not (instruction := defined.get(name := pending.pop())) or instruction in gone:
            continue
        if instruction.opcode == "alloca":
            is_dead = all(_only_writes_to(user, name) for user in users[name])
        else:
            is_dead = not users[name] and (
                isinstance(instruction.parsed, _PURE) or name in also_pure
            )
        for each in (instruction, *users[name]) if is_dead else ():
            gone.add(each)
            pending += each.uses
            for used in each.uses:
                users[used].discard(each)
    removed = {each.name: "poison" for each in gone if each.name}
    for block in function.blocks:
        kept: list[Instruction] = []
        records: tuple[str, ...] = ()
        for each in block.instructions:
            if each in gone:
                records += each.records
                continue
            if records:
                each, records = each.with_records(records + each.records), ()
            kept.append(each.renamed(removed) if each.records else each)
        block.instructions = kept


def question_of(condition: Term) -> tuple[Hashable, bool]:
    """What a condition asks, however it is spelled, and whether it is true for the answer yes."""
    while condition.op == "freeze":
        condition = condition.args[0]
    if condition.op == "xor" and condition.args[1].splat == 1:
        question, polarity = question_of(condition.args[0])
        return question, not polarity
    if condition.op not in F.PREDICATES:
        return condition, True
    op, predicate, (left, right) = condition.op, condition.detail, condition.args
    if left.op == "const" or (right.op != "const" and id(left) > id(right)):
        predicate, left, right = F.swapped(predicate), right, left
    polarity = not predicate & F.GREATER
    predicate = predicate if polarity else F.inverse(op, predicate)
    if op == "icmp" and predicate & F.LESS and (limit := right.splat) is not None:
        limit = signed(limit, right.type.bits) if predicate & F.SIGNED else limit
        return (left, predicate & F.SIGNED, limit + (predicate & F.EQUAL)), polarity
    return (op, predicate, left, right), polarity


def carried_hints(
    module: Module, term: Term, hinted: Sequence[tuple[Term, dict[str, str]]]
) -> dict[str, str]:
    """The attachments for a new instruction, given each old select's condition and hints."""
    if term.op != "select" or not hinted:
        return {}
    conditions = without_flags([term.args[0], *(condition for condition, _ in hinted)])
    (question, polarity), *others = map(question_of, conditions)
    for (old_question, old_polarity), (_, hints) in zip(others, hinted, strict=True):
        if old_question == question:
            if "prof" in hints and old_polarity != polarity:
                return hints | {"prof": swapped_weights(module, hints["prof"])}
            return hints
    return {}
