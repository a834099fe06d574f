"""A loop-free function as one program: phis become selects on the edges taken."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from eqsel.ir import flags as F
from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.instructions import Attribute, Attributes, Operation, Phi
from eqsel.ir.module import Block, Function, Instruction, Module
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import FALSE, TRUE, Term, apply, compare, constant, negation
from eqsel.ir.text.calls import all_attributes
from eqsel.ir.text.constants import parse_constant, split_typed
from eqsel.ir.text.lexing import NAME, split_attachments, split_commas, split_words
from eqsel.ir.types import I1, Type, parse_type
from eqsel.verify.attributes import check_function_attributes, metadata_attributes, promised
from eqsel.verify.programs import DEFINED, FORBID, MATCH, Program, makes_choices
from eqsel.verify.verdict import Undecided

_NOUNDEF = Attribute("noundef")
_LINKAGE = re.compile(
    "private|internal|available_externally|linkonce(_odr)?|weak(_odr)?|external|dso_local"
    "|dso_preemptable|hidden|protected|dllexport"
)
_HEADER_NOISE = re.compile(r'(local_)?unnamed_addr|#\d+|!.*|align|\d+|comdat.*|section|".*"|\{')
_ASSUME = re.compile(
    r"(?:tail |notail )?call void @llvm\.assume\(i1 (?:noundef )?([^()]*)\)(?: #\d+)?"
)
_EXPECT = re.compile(r"(?:tail |notail )?call i\d+ @llvm\.expect\.[\w.]+\(([^()]*)\)(?: #\d+)?")
_CASE = re.compile(rf"^ +\w+ (\S+), label (%{NAME})$", re.M)


@dataclass(frozen=True)
class Signature:
    result: str
    attributes: Attributes  # of the result
    convention: str


def signature(function: Function) -> Signature:
    words = split_words(function.header)[1:]
    end = next(index for index, word in enumerate(words) if word.startswith("@"))
    for word in words[end + 1 :]:
        if not _HEADER_NOISE.fullmatch(word):
            raise Undecided(f"a function with `{word}` is not modelled")
    *attributes, result = [word for word in words[:end] if not _LINKAGE.fullmatch(word)]
    convention = attributes.pop(0) if attributes and attributes[0].endswith("cc") else ""
    return Signature(result, all_attributes(attributes), convention)


def modelled_type(text: str) -> Type:
    type = parse_type(text)
    if type.kind == "opaque":
        raise Undecided(f"the type {text} is not modelled")
    return type


def flatten(module: Module, function: Function, inputs: Sequence[Term], side: str) -> Program:
    """`side` keeps this function's freezes apart from the other's. A void result is false."""
    return _Flattener(module, function, side).run(inputs)


def _both(a: Term, b: Term) -> Term:
    return b if a is TRUE else apply("and", a, b)


def _either(terms: Sequence[Term]) -> Term:
    return reduce(lambda a, b: apply("or", a, b), terms) if terms else FALSE


def _merge(cases: Sequence[tuple[Term, Term]]) -> Term:
    """The value of the one case whose condition holds."""
    result = cases[-1][1]
    for condition, value in reversed(cases[:-1]):
        result = result if value is result else apply("select", condition, value, result)
    return result


class _Flattener:
    def __init__(self, module: Module, function: Function, side: str) -> None:
        self.module, self.function, self.side = module, function, side
        self.signature = signature(function)
        self.values: dict[str, Term] = {}
        self.effects: list[Term] = []
        self.edges: dict[str, dict[str, Term]] = {}  # to, from: whether it is taken
        self.returns: list[tuple[Term, Term]] = []
        self.returned: Term | None = None  # the argument marked `returned`
        self.reached = TRUE  # of the current block

    def run(self, inputs: Sequence[Term]) -> Program:
        for parameter, term in zip(self.function.parameters, inputs, strict=True):
            known = ("returned", "noundef") if term.detail.noundef else ("returned",)
            value = self._promise(term, [a for a in parameter.attributes if a.name not in known])
            if value is not term and parameter.has("noundef"):
                value = self._promise(value, [_NOUNDEF])
            self.values[parameter.name] = value
            self.returned = term if parameter.has("returned") else self.returned
        blocks = {block.name: block for block in self.function.blocks}
        order = Cfg(self.function).order
        position = {name: index for index, name in enumerate(order)}
        if any(position[to] <= position[name] for name in order for to in blocks[name].successors):
            raise Undecided("loops are not modelled")
        for name in order:
            self._block(blocks[name])
        text = self.signature.result
        nothing = FALSE if text == "void" else constant(modelled_type(text), "poison")
        result = _merge(self.returns) if self.returns else nothing
        program = Program(result, tuple(dict.fromkeys(self.effects)))
        group = self.module.attribute_groups.get(self.function.attribute_group, "")
        has_floats = any(term.type.kind == "float" for term in program.terms)
        check_function_attributes(group, has_floats, also=["noreturn"])
        return program

    def _promise(self, value: Term, attributes: Sequence[Attribute]) -> Term:
        value = promised(value, attributes, self.reached)
        if value.op == DEFINED:
            self.effects.append(value)
        return value

    def _forbid(self, condition: Term) -> None:
        self.effects.append(Term(FORBID, I1, (_both(self.reached, condition),)))

    def _operand(self, type: Type, text: str) -> Term:
        value = self.values.get(text) or parse_constant(modelled_type(type.text), text)
        if value is None:
            raise Undecided(f"the operand {text[:80]} is not modelled")
        return value

    def _block(self, block: Block) -> None:
        entering = self.edges.get(block.name)
        self.reached = _either(list(entering.values())) if entering else TRUE
        for instruction in block.instructions:
            text, attachments = split_attachments(instruction.text)
            is_call = instruction.opcode == "call"
            if operation := instruction.operation:
                value = self._operation(instruction, operation)
            elif instruction.opcode == "phi":
                value = self._phi(instruction, entering or {})
            elif expect := _EXPECT.fullmatch(text):
                value = self._operand(*split_typed(split_commas(expect[1])[0]))
            else:
                self._effect(block, instruction, text)
                value = FALSE
            promises = metadata_attributes(attachments, self.module.metadata, is_call)
            if is_call and (group := re.search(r" (#\d+)$", text)):
                floats = bool(operation) and any(a.type.kind == "float" for a in value.args)
                check_function_attributes(self.module.attribute_groups[group[1]], floats)
            promises += operation.attributes[0] if operation and operation.attributes else ()
            if instruction.name:
                self.values[instruction.name] = self._promise(value, promises)

    def _operation(self, instruction: Instruction, operation: Operation) -> Term:
        args = [self._operand(*operand) for operand in operation.operands]
        for index, attributes in enumerate(operation.attributes[1 : len(args) + 1]):
            args[index] = self._promise(args[index], attributes)
        if any(set(extra) - {_NOUNDEF} for extra in operation.attributes[len(args) + 1 :]):
            raise Undecided("an attribute on an immediate argument is not modelled")
        term = operation.term(tuple(args))
        if can_trap(term):
            if self.reached is not TRUE:
                divisor = apply("select", self.reached, args[1], constant(term.type, 1))
                term = term.with_args((args[0], divisor))
            self.effects.append(term)
        if makes_choices(term):  # two instructions that read the same may still choose apart
            name = (self.side, instruction.name) if term.op == "freeze" else instruction.name
            return Term(term.op, term.type, term.args, term.flags, name)
        return term

    def _phi(self, phi: Instruction, entering: dict[str, Term]) -> Term:
        assert isinstance(phi.parsed, Phi)
        type, flags = phi.parsed.type, phi.parsed.flags
        incoming = {block: value for value, block in phi.incoming() if block in entering}
        cases = [(entering[block], self._operand(type, value)) for block, value in incoming.items()]
        if not flags:
            return _merge(cases)
        return Term("select", type, (TRUE, _merge(cases), constant(type, 0)), flags, phi.name)

    def _effect(self, block: Block, instruction: Instruction, text: str) -> None:
        opcode, successors = instruction.opcode, block.successors
        if assume := _ASSUME.fullmatch(text):
            self._forbid(negation(self._promise(self._operand(I1, assume[1]), [_NOUNDEF])))
        elif opcode == "unreachable":
            self._forbid(TRUE)
        elif opcode == "ret":
            self._return(text.removeprefix("ret "))
        elif opcode == "br" and len(successors) == 1:
            self._edge(block, successors[0], TRUE)
        elif opcode in ("br", "switch"):
            head = split_commas(text.partition(" ")[2])[0]
            value = self._promise(self._operand(*split_typed(head)), [_NOUNDEF])
            cases = _CASE.findall(text) if opcode == "switch" else [("false", successors[1])]
            tests = [
                compare("icmp", F.EQUAL, value, self._operand(value.type, case))
                for case, _ in cases
            ]
            self._edge(block, successors[0], negation(_either(tests)))
            for test, (_, label) in zip(tests, cases, strict=True):
                self._edge(block, label, test)
        else:
            shown = " ".join(f"{instruction.with_text(text)!r}".split())
            raise Undecided(f"unsupported instruction: {shown[:200]}")

    def _edge(self, block: Block, to: str, condition: Term) -> None:
        entering, taken = self.edges.setdefault(to, {}), _both(self.reached, condition)
        earlier = entering.get(block.name)
        entering[block.name] = _either([earlier, taken]) if earlier else taken

    def _return(self, text: str) -> None:
        if "noreturn" in self.module.attributes(self.function):
            self._forbid(TRUE)
        value = FALSE if text == "void" else self._operand(*split_typed(text))
        value = self._promise(value, self.signature.attributes)
        if self.returned and value is not self.returned:
            if self.returned.type is not value.type:
                raise Undecided("a `returned` argument of another type is not modelled")
            self.effects.append(Term(MATCH, I1, (self.reached, value, self.returned)))
        self.returns.append((self.reached, value))
