"""A loop-free function as one program: phis become selects on the edges taken."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from eqsel.ir import flags as F
from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.instructions import (
    Attribute,
    Branch,
    Call,
    Operand,
    Operation,
    Phi,
    Return,
    Switch,
    Unreachable,
)
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import FALSE, TRUE, Term, apply, compare, constant, negation
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.headers import parse_header
from eqsel.ir.text.module import Block, Function, Instruction, Module
from eqsel.ir.text.spelling import call_group, is_hold
from eqsel.ir.types import I1, Type, parse_type
from eqsel.verify.attributes import (
    check_function_attributes,
    group_of,
    metadata_attributes,
    plain_assumption,
    promised,
)
from eqsel.verify.programs import DEFINED, FORBID, MATCH, Side, makes_choices
from eqsel.verify.verdict import Undecided

_NOUNDEF = Attribute("noundef")
_CONTROL = Phi | Branch | Switch | Return | Unreachable


def can_flatten(function: Function, side: str) -> bool:
    """Whether it has no memory and no call but those that a term can express."""
    return all(
        isinstance(each.parsed, Operation | _CONTROL)
        or plain_assumption(each)
        or _expected(each)
        or (side == "target" and is_hold(each))
        for each in function.instructions()
    )


def loop_free_order(function: Function) -> list[Block]:
    blocks = {block.name: block for block in function.blocks}
    order = Cfg(function).order
    position = {name: index for index, name in enumerate(order)}
    if any(position[to] <= position[name] for name in order for to in blocks[name].successors):
        raise Undecided("loops are not modelled")
    return [blocks[name] for name in order]


def _expected(instruction: Instruction) -> Operand | None:
    call = instruction.parsed
    if not isinstance(call, Call) or not call.intrinsic.startswith("expect.") or call.bundles:
        return None
    has_attributes = call.attributes or any(each.attributes for each in call.arguments)
    return None if has_attributes else call.arguments[0].value


def modelled_type(text: str) -> Type:
    type = parse_type(text)
    if type.kind == "opaque":
        raise Undecided(f"the type {text} is not modelled")
    return type


def flatten(module: Module, function: Function, inputs: Sequence[Term], side: str) -> Side:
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
        self.signature = parse_header(function.header)
        self.values: dict[str, Term] = {}
        self.effects: list[Term] = []
        self.edges: dict[str, dict[str, Term]] = {}  # to, from: whether it is taken
        self.returns: list[tuple[Term, Term]] = []
        self.returned: Term | None = None  # the argument marked `returned`
        self.reached = TRUE  # of the current block

    def run(self, inputs: Sequence[Term]) -> Side:
        for parameter, term in zip(self.function.parameters, inputs, strict=True):
            known = ("returned", "noundef") if term.detail.noundef else ("returned",)
            value = self._promise(term, [a for a in parameter.attributes if a.name not in known])
            if value is not term and parameter.has("noundef"):
                value = self._promise(value, [_NOUNDEF])
            self.values[parameter.name] = value
            self.returned = term if parameter.has("returned") else self.returned
        for block in loop_free_order(self.function):
            self._block(block)
        text = self.signature.result
        nothing = FALSE if text == "void" else constant(modelled_type(text), "poison")
        result = _merge(self.returns) if self.returns else nothing
        program = Side(result, tuple(dict.fromkeys(self.effects)))
        group = group_of(self.module, self.function.attribute_group)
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
            is_call = instruction.opcode == "call"
            if operation := instruction.operation:
                value = self._operation(instruction, operation)
            elif isinstance(instruction.parsed, Phi):
                value = self._phi(instruction, entering or {})
            elif expected := _expected(instruction):
                value = self._operand(*expected)
            else:
                self._effect(block, instruction)
                value = FALSE
            promises = metadata_attributes(instruction.attachments, self.module.metadata, is_call)
            if is_call and (group := call_group(instruction)):
                floats = bool(operation) and any(a.type.kind == "float" for a in value.args)
                check_function_attributes(group_of(self.module, group), floats)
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

    def _effect(self, block: Block, instruction: Instruction) -> None:
        if assumed := plain_assumption(instruction):
            self._forbid(negation(self._promise(self._operand(I1, assumed), [_NOUNDEF])))
        match instruction.parsed:
            case Unreachable():
                self._forbid(TRUE)
            case Return(value):
                self._return(value)
            case Branch(targets, None):
                self._edge(block, targets[0], TRUE)
            case Branch(targets, str(condition)):
                self._switch(block, Switch((I1, condition), targets[0], (("false", targets[1]),)))
            case Switch() as switch:
                self._switch(block, switch)

    def _switch(self, block: Block, switch: Switch) -> None:
        value = self._promise(self._operand(*switch.value), [_NOUNDEF])
        tests = [
            compare("icmp", F.EQUAL, value, self._operand(value.type, case))
            for case, _ in switch.cases
        ]
        self._edge(block, switch.default, negation(_either(tests)))
        for test, (_, label) in zip(tests, switch.cases, strict=True):
            self._edge(block, label, test)

    def _edge(self, block: Block, to: str, condition: Term) -> None:
        entering, taken = self.edges.setdefault(to, {}), _both(self.reached, condition)
        earlier = entering.get(block.name)
        entering[block.name] = _either([earlier, taken]) if earlier else taken

    def _return(self, operand: Operand | None) -> None:
        if "noreturn" in self.module.attributes(self.function):
            self._forbid(TRUE)
        value = self._operand(*operand) if operand else FALSE
        value = self._promise(value, self.signature.attributes)
        if self.returned and value is not self.returned:
            if self.returned.type is not value.type:
                raise Undecided("a `returned` argument of another type is not modelled")
            self.effects.append(Term(MATCH, I1, (self.reached, value, self.returned)))
        self.returns.append((self.reached, value))
