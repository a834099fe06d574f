"""The values that one side computes on one path. Each is worked out when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from eqsel.ir import flags as F
from eqsel.ir.instructions import (
    BINDING_MARKERS,
    Address,
    AddressCast,
    Attribute,
    Branch,
    Call,
    Copy,
    Load,
    Operand,
    Operation,
    Phi,
    Return,
    Store,
    Switch,
    Unreachable,
    marker_of,
)
from eqsel.ir.terms import FALSE, TRUE, Term, compare, reachable, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.text.parse import parse_address_constant
from eqsel.ir.text.spelling import shown
from eqsel.ir.types import I1, Type, signed
from eqsel.verify.programs import makes_choices
from eqsel.verify.traces.code import RETURN, Code, Promises, Surroundings, binding
from eqsel.verify.traces.path import ADDRESS, OFFSET, PROMISED, SLOT, Path, bases
from eqsel.verify.verdict import Undecided

NOUNDEF = Attribute("noundef")
_ADDRESS_FLAGS = {"nusw": 1, "inbounds": 3, "nuw": 4}  # `inbounds` includes `nusw`
_SEEN_THROUGH = ("and", "or", "xor", "select", "icmp")
_DEEPEST_OUTER = 6

Test = tuple[Operand, str | None]  # a condition, or a value and the case it is compared with


class Mismatch(Exception):
    """The target does something else. Settling a condition in `terms` may yet explain it."""

    def __init__(self, reason: str, *terms: Term, is_certain: bool = True) -> None:
        super().__init__(reason)
        self.terms, self.is_certain = terms, is_certain


@dataclass(frozen=True)
class Access:
    """A load, a store, or one end of a copy."""

    instruction: Instruction
    address: Term
    size: int
    align: int
    writes: bool


def is_access(instruction: Instruction) -> bool:
    parsed = instruction.parsed
    return isinstance(parsed, Load | Store) or (isinstance(parsed, Copy) and parsed.size > 0)


def is_pure(instruction: Instruction) -> bool:
    return isinstance(instruction.parsed, Operation | Address | AddressCast | Phi)


class Run:
    side: str

    def __init__(self, code: Code, around: Surroundings, path: Path) -> None:
        self.code, self.around, self.path = code, around, path
        self.values: dict[str, Term] = {}
        self.came_from: dict[str, str] = {}
        self.markers: set[str] = set()  # that it ran, of those whose place does not matter
        self.exit: tuple[str, str] | None = None  # None if it met `unreachable`
        self._inputs: dict[Operand, Term] = {}

    def forget(self) -> None:
        """The path has learned more, so values may now be simpler."""
        self.values.clear()
        self._inputs.clear()

    def walk(self, decide: Callable[[Test], bool]) -> Iterator[Instruction]:
        """The instructions that run, short of terminators."""
        block = self.code.entry
        while True:
            for each in block.instructions[:-1]:
                if each not in self.code.idle:
                    yield each
                elif marker_of(each.parsed) in BINDING_MARKERS:
                    self.markers.add(self.code.spelled_out(each))
            if (label := self._successor(block.terminator, decide)) is None:
                return
            if (block.name, label) in self.code.exits:
                self.exit = block.name, label
                return
            if label not in self.code.blocks or label in (*self.came_from, self.code.entry.name):
                raise Undecided(f"the edge from {block.name} is a loop, or is no known exit")
            self.came_from[label], block = block.name, self.code.blocks[label]

    def _successor(self, terminator: Instruction, decide: Callable[[Test], bool]) -> str | None:
        match terminator.parsed:
            case Branch(targets, condition):
                return targets[0 if not condition or decide(((I1, condition), None)) else 1]
            case Switch(value, default, cases):
                if not cases:
                    decide((value, "0"))  # it must still be defined
                return next((label for case, label in cases if decide((value, case))), default)
            case Return():
                return RETURN
            case Unreachable():
                return None
        raise Undecided(f"unsupported instruction: {shown(terminator)}")

    def condition(self, test: Test) -> Term:
        (type, _), case = test
        value = self.value(test[0])
        if case is None:
            return value
        return self.path.make(compare("icmp", F.EQUAL, value, self.value((type, case))))

    def value(self, operand: Operand) -> Term:
        type, name = operand
        if name not in self.code.definitions:
            return self._input(operand)
        if name not in self.values:
            instruction, block = self.code.definitions[name]
            self.values[name] = self.path.make(self._compute(instruction, block, type))
        return self.values[name]

    def _input(self, operand: Operand, depth: int = 0) -> Term:
        if operand not in self._inputs:
            self._inputs[operand] = self.path.make(self._new_input(*operand, depth))
        return self._inputs[operand]

    def _new_input(self, type: Type, text: str, depth: int) -> Term:
        if text[0] != "%":
            if address := parse_address_constant(text):
                return self._address(address)
            known = None if type.kind == "opaque" else parse_constant(type, text)
            return known or variable(text, type, text[0] == "@")
        if text in self.code.slots:
            return Term(SLOT, type, detail=text)
        text = self.code.aliases.get(text, text)
        outer = self.around.outer(text) if type is I1 and depth < _DEEPEST_OUTER else None
        operation = outer.operation if outer else None
        if not operation or operation.op not in _SEEN_THROUGH:
            return variable(text, type, self.around.is_defined(text))
        term = operation.term(tuple(self._input(each, depth + 1) for each in operation.operands))
        if self.around.is_defined(text):
            self.path.defined.add(term)
        return term

    def _compute(self, instruction: Instruction, block: str, type: Type) -> Term:
        match parsed := instruction.parsed:
            case Operation():
                args = list(map(self.value, self._needed(parsed)))
                for index, attributes in enumerate(parsed.attributes[1 : len(args) + 1]):
                    args[index] = self.promise(args[index], binding(attributes), instruction)
                if any(set(extra) - {NOUNDEF} for extra in parsed.attributes[len(args) + 1 :]):
                    raise Undecided("an attribute on an immediate argument is not modelled")
                term = self._operation(parsed.term(tuple(args)), instruction)
            case Phi():
                before = self.came_from.get(block)
                if not (names := [value for value, label in parsed.incoming if label == before]):
                    raise Undecided(f"{shown(instruction)} has no value for the path taken")
                term = self.value((parsed.type, names[0]))
                if parsed.flags:
                    term = Term("select", term.type, (TRUE, term, term), parsed.flags)
                    term = self._operation(term, instruction)
            case Address():
                term = self._address(parsed)
            case AddressCast():
                term = Term(parsed.op, parsed.type, (self.value(parsed.operand),))
            case _:
                term = self.effect_result(
                    instruction, parsed.type if isinstance(parsed, Load | Call) else type
                )
        return self.promise(term, self.code.promises(instruction)[0], instruction)

    def _needed(self, operation: Operation) -> Sequence[Operand]:
        """An arm that is not taken must not use up a choice that the other may need."""
        test, *arms = operation.operands
        if operation.op == "select" and (taken := self.value(test)) in (TRUE, FALSE):
            return test, arms[taken is FALSE], arms[taken is FALSE]
        return operation.operands

    def _operation(self, term: Term, instruction: Instruction) -> Term:
        return self.path.make(self._named(term, instruction) if makes_choices(term) else term)

    def _named(self, choice: Term, instruction: Instruction) -> Term:
        detail = self.side, instruction.name
        return Term(choice.op, choice.type, choice.args, choice.flags, detail)

    def _address(self, address: Address) -> Term:
        base, *indices = map(self.value, (address.base, *address.indices))
        flags = sum({_ADDRESS_FLAGS[flag] for flag in address.flags})
        numbers = [signed(i.splat, i.type.bits) for i in indices if i.splat is not None]
        if len(numbers) == len(indices):
            if not any(numbers):
                return base
            if offset := self.code.layout.plain_offset(address, numbers):
                return Term(OFFSET, base.type, (base,), flags, offset)
        return Term(ADDRESS, base.type, (base, *indices), flags, address.element)

    def promise(self, term: Term, promises: Promises, instruction: Instruction) -> Term:
        """`term`, poison where it breaks a promise."""
        rest = promises - {NOUNDEF}
        return self.path.make(Term(PROMISED, term.type, (term,), detail=rest)) if rest else term

    def effect_result(self, instruction: Instruction, type: Type) -> Term:
        """The value of a load or a call."""
        raise NotImplementedError

    def accesses(self, instruction: Instruction) -> list[Access]:
        """A copy's destination comes before its source."""
        parsed = instruction.parsed
        if isinstance(parsed, Copy):
            ends = zip(
                (parsed.destination, parsed.source), parsed.aligns, (True, False), strict=True
            )
            return [Access(instruction, self.value(p), parsed.size, a, w) for p, a, w in ends]
        assert isinstance(parsed, Load | Store)
        type = parsed.type if isinstance(parsed, Load) else parsed.value[0]
        if not (size := self.code.layout.store_size(type)):
            raise Undecided(f"the size of {type} is not known")
        return [
            Access(
                instruction,
                self.value(parsed.address),
                size,
                parsed.align,
                isinstance(parsed, Store),
            )
        ]

    def slots_of(self, address: Term) -> set[str]:
        """Those that it may point into."""

        def origins(term: Term) -> Sequence[Term]:
            is_derived = term.op in ("freeze", ADDRESS, OFFSET, PROMISED)
            return term.args[1:] if term.op == "select" else term.args[:is_derived]

        return {each.detail for each in reachable(address, origins) if each.op == SLOT}

    def is_in_slot(self, access: Access) -> bool:
        if not self.code.slots or not self.slots_of(access.address):
            return False
        if bases(access.address)[-1][0].op != SLOT:
            reason = f"where {shown(access.instruction)} falls in its alloca is not known"
            raise Mismatch(reason, access.address, is_certain=False)
        return True

    def are_apart(self, a: Access, b: Access) -> bool:
        (first, start), (second, other) = bases(a.address)[-1], bases(b.address)[-1]
        if first is second:
            return start + a.size <= other or other + b.size <= start
        is_slot = SLOT in (first.op, second.op)
        return is_slot and self.slots_of(first).isdisjoint(self.slots_of(second))

    def last_write(self, load: Access, writes: Sequence[Instruction]) -> tuple[int, Term | None]:
        """How many of `writes` matter to a load, and its value if the last of them stored that."""
        for count in range(len(writes), 0, -1):
            write = writes[count - 1]
            if not is_access(write):
                return count, None
            access = self.accesses(write)[0]
            if self.are_apart(access, load):
                continue
            stored, loaded = write.parsed, load.instruction.parsed
            is_same = bases(access.address)[-1] == bases(load.address)[-1]
            if isinstance(stored, Store) and isinstance(loaded, Load) and is_same:
                return count, self.value(stored.value) if stored.value[0] is loaded.type else None
            return count, None
        return 0, None
