"""Fold an operation into the phis that feed it, where it vanishes on all incoming edges but one."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.ir.flow.values import MOVABLE_METADATA, Values
from eqsel.ir.instructions import Branch, Operation, Phi
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf, render_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.lower.rewrite import remove_unused
from eqsel.rewrite.results import Rewrite
from eqsel.rewrite.tools import Tools

_MOST_FOLDS = 16


class _Fold(NamedTuple):
    name: str
    home: str  # the block of the phis
    results: list[tuple[str, str | None]]  # for each edge; None where the operation has to stay
    incoming: dict[str, dict[str, str]]  # for each edge, the value of each phi


def fold_into_phis(
    module: Module, function: Function, tools: Tools
) -> tuple[Function, list[Rewrite]]:
    """A copy with each such operation as a phi of its results. Each vanishing is proved."""
    rewrites: list[Rewrite] = []
    while len(rewrites) < _MOST_FOLDS and any(e.opcode == "phi" for e in function.instructions()):
        values = Values(module, function)
        found = next(
            filter(None, (_find(values, name, tools) for name in values.instructions)), None
        )
        if found is None:
            break
        function = function.copy()
        before = values.instructions[found.name].spelling()
        rewrites.append(Rewrite(found.name, before, _write(values, function, found)))
    return function, rewrites


def _write(values: Values, function: Function, found: _Fold) -> str:
    blocks = {block.name: block for block in function.blocks}
    old, operation = values.instructions[found.name], values.operation(found.name)
    assert operation
    pairs = []
    for edge, result in found.results:
        if result is None:
            result = function.fresh_name(found.name)
            moved = Instruction.of(result, old.parsed, old.attached(*MOVABLE_METADATA))
            blocks[edge].instructions.insert(-1, moved.renamed(found.incoming[edge]))
        pairs.append((result, edge))
    name = function.fresh_name(found.name)
    phi = Instruction.of(name, Phi(operation.type, tuple(pairs)), old.attached("dbg"))
    blocks[found.home].instructions.insert(0, phi)
    function.replace_uses({found.name: name})
    remove_unused(function)
    return phi.spelling()


def _find(values: Values, name: str, tools: Tools) -> _Fold | None:
    operands = [values.instructions.get(used) for used in values.instructions[name].uses]
    phis = {each.name: each for each in operands if each and each.opcode == "phi"}
    operation = values.operation(name) if phis and name in values.users else None
    if not operation or len(homes := {values.block_of[each] for each in phis}) != 1:
        return None
    (home,) = homes
    others = {values.block_of[each.name] for each in operands if each and each.name not in phis}
    if any(block == home or not values.dominators.dominates(block, home) for block in others):
        return None
    edges = [block for _, block in next(iter(phis.values())).incoming()]
    incoming: dict[str, dict[str, str]] = {edge: {} for edge in edges}
    for phi in phis.values():
        for value, edge in phi.incoming():
            incoming[edge][phi.name] = value
    results = [(edge, _on_edge(operation, incoming[edge], tools)) for edge in edges]
    left = [edge for edge, result in results if result is None]
    if len(left) > 1 or len(left) == len(edges):
        return None
    if left and not _can_move(values, name, home, left[0], operation):
        return None
    return _Fold(name, home, results, incoming)


def _can_move(values: Values, name: str, home: str, edge: str, operation: Operation) -> bool:
    """Whether the operation may run at the end of `edge` instead, and no more often for it."""
    return (
        values.block_of[name] == home
        and edge in values.dominators.idom
        and values.blocks[edge].terminator.parsed == Branch((home,))
        and not values.dominators.dominates(home, edge)
        and not (OPERATORS[operation.op].traps or values.is_annotated(name))
    )


def _on_edge(operation: Operation, incoming: dict[str, str], tools: Tools) -> str | None:
    operands = [(type, incoming.get(text, text)) for type, text in operation.operands]
    term = operation.term(tuple(map(leaf, operands)))
    result: Term = fold(term, tools.big_endian)
    if term.op == "select" and result is term and (condition := term.args[0].splat) is not None:
        result = term.args[1 if condition else 2]
    if result.args or not tools.prover.refines(term, result).proved:
        return None
    return render_constant(result) if result.op == "const" else str(result.detail.name)
