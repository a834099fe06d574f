"""Fold an operation into the phis that feed it, where it vanishes on every incoming edge."""

from __future__ import annotations

from eqsel.ir.concrete import fold
from eqsel.ir.constants import parse_constant, render_constant
from eqsel.ir.decode import Operation
from eqsel.ir.lexing import join_attachments
from eqsel.ir.module import Function, Instruction, Module
from eqsel.ir.terms import Term, variable
from eqsel.ir.values import Values
from eqsel.lower.rewrite import remove_unused
from eqsel.pipeline.results import Rewrite
from eqsel.pipeline.tools import Tools


def fold_into_phis(
    module: Module, function: Function, tools: Tools
) -> tuple[Function, list[Rewrite]]:
    """A copy with each such operation as a phi of its results, each result proved."""
    rewrites: list[Rewrite] = []
    while " = phi " in function.text():
        values = Values(module, function)
        found = ((name, _as_phi(values, name, tools)) for name in values.instructions)
        name, phi = next((pair for pair in found if pair[1]), ("", None))
        if phi is None:
            break
        old, (home, text) = values.instructions[name], phi
        function = function.copy()
        new_name = function.fresh_name(name)
        location = {key: node for key, node in old.attachments.items() if key == "dbg"}
        block = next(block for block in function.blocks if block.name == home)
        block.instructions.insert(0, Instruction(new_name, join_attachments(text, location)))
        function.replace_uses({name: new_name})
        remove_unused(function)
        rewrites.append(Rewrite(name, old.with_attachments({}).text, text))
    return function, rewrites


def _as_phi(values: Values, name: str, tools: Tools) -> tuple[str, str] | None:
    """The block and text of a phi that can replace the instruction `name`."""
    operands = [values.instructions.get(used) for used in values.instructions[name].uses]
    phis = {each.name: each for each in operands if each and each.opcode == "phi"}
    operation = values.operation(name) if phis and name in values.users else None
    if not operation or len(homes := {values.block_of[each] for each in phis}) != 1:
        return None
    (home,) = homes
    for other in (each.name for each in operands if each and each.name not in phis):
        if values.block_of[other] == home or not values.dominators.dominates(
            values.block_of[other], home
        ):
            return None
    incoming = {
        each: {block: value for value, block in phi.incoming()} for each, phi in phis.items()
    }
    pairs = []
    for _, block in next(iter(phis.values())).incoming():
        result = _on_edge(
            operation, {each: edges[block] for each, edges in incoming.items()}, tools
        )
        if result is None:
            return None
        pairs.append(f"[ {result}, {block} ]")
    return home, f"phi {operation.type} {', '.join(pairs)}"


def _on_edge(operation: Operation, incoming: dict[str, str], tools: Tools) -> str | None:
    operands = [(type, incoming.get(text, text)) for type, text in operation.operands]
    term = operation.term(
        tuple(parse_constant(*each) or variable(each[1], each[0]) for each in operands)
    )
    result: Term = fold(term, tools.big_endian)
    if term.op == "select" and result is term and (condition := term.args[0].splat) is not None:
        result = term.args[1 if condition else 2]
    if result.args or not tools.prover.refines(term, result).proved:
        return None
    return render_constant(result) if result.op == "const" else str(result.detail.name)
