"""Fold an operation into the phis that feed it, where the rules remove it on all edges but one."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.ir.flow.values import MOVABLE_METADATA, Values
from eqsel.ir.instructions import Branch, Operation, Phi
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf, render_constant
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.lower.rewrite import remove_unused
from eqsel.rewrite.budget import Depth
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.results import Rewrite
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CANONICAL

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
    terms = {edge: _on_edge(operation, incoming[edge]) for edge in edges}

    def pays(left: list[str]) -> bool:
        is_movable = len(left) == 1 < len(edges) and _can_move(
            values, name, home, left[0], operation
        )
        return not left or is_movable

    # An edge that brings no constant is not worth asking the rules about.
    plain = [e for e in edges if all(value[0] == "%" for value in incoming[e].values())]
    if not pays(plain):
        return None
    results = [(e, None if e in plain else _vanished(terms[e], tools)) for e in edges]
    left = [edge for edge, result in results if result is None]
    return _Fold(name, home, results, incoming) if pays(left) else None


def _can_move(values: Values, name: str, home: str, edge: str, operation: Operation) -> bool:
    """Whether the operation may run at the end of `edge` instead, and no more often for it."""
    return (
        values.block_of[name] == home
        and edge in values.dominators.idom
        and values.blocks[edge].terminator.parsed == Branch((home,))
        and not values.dominators.dominates(home, edge)
        and not (OPERATORS[operation.op].traps or values.is_annotated(name))
    )


def _on_edge(operation: Operation, incoming: dict[str, str]) -> Term:
    operands = [(type, incoming.get(text, text)) for type, text in operation.operands]
    return operation.term(tuple(map(leaf, operands)))


def _vanished(term: Term, tools: Tools) -> str | None:
    """The constant or operand that the rules make of it, if that is proved."""
    result = fold(term, tools.big_endian)
    if result.args:
        exploration = Exploration(Slice((term,)), CANONICAL, "size", Depth.QUICK)
        explore([exploration], tools)
        (result,) = exploration.best(exploration.weights)
    if result.args or not tools.prover.refines(term, result).proved:
        return None
    return render_constant(result) if result.op == "const" else str(result.detail.name)
