"""A typed instruction to its text, as LLVM would print it."""

from __future__ import annotations

from eqsel.ir import flags as F
from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Alloca,
    Attributes,
    Branch,
    Call,
    Copy,
    Load,
    Operand,
    Operation,
    Parsed,
    Phi,
    Return,
    Store,
    Switch,
    Unreachable,
)
from eqsel.ir.terms import variable
from eqsel.ir.text.render import render_operation


def print_instruction(parsed: Parsed) -> str:
    """All that follows `name = `. An `Operation` leaves its call-site promises behind."""
    match parsed:
        case Operation(operands=operands):
            term = parsed.term(tuple(variable(text, type) for type, text in operands))
            return render_operation(term, [text for _, text in operands])
        case Address(element, base, indices, flags):
            return _words("getelementptr", *flags, f"{element}, {_list(base, *indices)}")
        case AddressCast(op, type, operand):
            return f"{op} {_list(operand)} to {type}"
        case Alloca(element, align, count):
            return f"alloca {element}, {_list(count) + ', ' if count else ''}align {align}"
        case Load(type, address, align):
            return f"load {type}, {_list(address)}, align {align}"
        case Store(value, address, align):
            return f"store {_list(value, address)}, align {align}"
        case Copy(call=Call() as call) | (Call() as call):
            return _call(call)
        case Copy((_, destination), (_, source), size, (to, of)):
            pointers = f"ptr align {to} {destination}, ptr align {of} {source}"
            return f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {size}, i1 false)"
        case Phi(type, incoming, flags):
            pairs = ", ".join(f"[ {value}, {block} ]" for value, block in incoming)
            return _words("phi", *_flags(flags), type.text, pairs)
        case Branch(targets, condition):
            labels = ", ".join(f"label {target}" for target in targets)
            return f"br i1 {condition}, {labels}" if condition else f"br {labels}"
        case Switch(value, default, cases):
            lines = "".join(f"\n    {value[0]} {case}, label {block}" for case, block in cases)
            return f"switch {_list(value)}, label {default} [{lines}\n  ]"
        case Return(value):
            return f"ret {_list(value) if value else 'void'}"
        case Unreachable():
            return "unreachable"
    raise ValueError("an opaque instruction has only the text that it came with")


def _words(*words: str) -> str:
    return " ".join(filter(None, words))


def _list(*operands: Operand) -> str:
    return ", ".join(f"{type} {text}" for type, text in operands)


def _flags(flags: int) -> list[str]:
    return ["fast"] if flags == F.FAST else F.flag_names(flags)


def _attributes(attributes: Attributes) -> list[str]:
    def spelled(name: str, argument: str) -> str:
        if name == "align":
            return f"align {argument}"
        return f"{name}={argument}" if name[0] == '"' else f"{name}({argument})"

    return [spelled(*each) if each.argument else each.name for each in attributes]


def _call(call: Call) -> str:
    arguments = ", ".join(
        _words(each.value[0].text, *_attributes(each.attributes), each.value[1])
        for each in call.arguments
    )
    text = _words(
        *(call.tail, "invoke" if call.targets else "call", *_flags(call.flags), call.convention),
        *(*_attributes(call.attributes), call.type.text, call.signature),
        *(f"{call.callee}({arguments})", call.group, call.bundles),
    )
    if call.targets:
        text += f"\n          to label {call.targets[0]} unwind label {call.targets[1]}"
    return text
