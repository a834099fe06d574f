"""Values that the rules reduce to a constant or an operand, once the path to them is known.

A slice stands in one block and is the same on every path. Here a value is cut out as one later
block sees it, or as one edge into its phis makes it, and is explored like any other slice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsel.ir.flow.values import MOVABLE_METADATA, Values
from eqsel.ir.instructions import Branch, Operation, Phi
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Slice
from eqsel.ir.slicing import later_views
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import leaf, render_constant
from eqsel.ir.text.module import Function, Hints, Instruction, Module
from eqsel.lower.rewrite import remove_unused
from eqsel.rewrite.budget import QUICK, SEARCH, Budget
from eqsel.rewrite.cache import explore_once
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.results import Rewrite
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CANONICAL

Edited = dict[Function, tuple[Function, list[Rewrite]]]  # a copy of each that changed
Editor = Callable[[Module, Sequence[Function], Tools], Edited]


def _leaves(pieces: Iterable[Slice], budget: Budget, tools: Tools) -> dict[Slice, Term]:
    """The constant or input that each slice's root is proved to be, if there is one."""
    explorations = {piece: Exploration(piece, CANONICAL, "size", budget) for piece in pieces}
    explore_once([*explorations.values()], tools)
    return {
        piece: term
        for piece, each in explorations.items()
        for term in each.best(each.weights)
        if not term.args and tools.prover.refines(piece.roots[0], term, piece.facts).proved
    }


def settle_later_uses(module: Module, functions: Sequence[Function], tools: Tools) -> Edited:
    """Where a branch has settled a choice made earlier, use its outcome in place of the choice."""
    views = [
        (function, site, blocks, replace(site.slice, staying=()))
        for function in dict.fromkeys(functions)
        for site, blocks in later_views(module, function)
    ]
    leaves, edited = _leaves((view[-1] for view in views), SEARCH, tools), Edited()
    for function, site, blocks, piece in (view for view in views if view[-1] in leaves):
        (name,), term = site.roots, leaves[piece]
        outcome = render_constant(term) if term.op == "const" else site.operands[term]
        earlier, rewrites = edited.get(function, (function, []))
        copy = earlier.copy()
        copy.hints = Hints({name: outcome}, blocks[0], {name: {*site.operands.values()}})
        edited[function] = copy, rewrites
        for block in (block for block in copy.blocks if block.name in blocks):
            # A phi reads its operand before the block is entered.
            block.instructions = [
                each if each.opcode == "phi" else each.renamed({name: outcome})
                for each in block.instructions
            ]
        rewrites.append(Rewrite(name, f"{name} in {blocks[0]}", outcome))
    for copy, _ in edited.values():
        remove_unused(copy)
    return edited


class _Fold(NamedTuple):
    name: str
    home: str  # the block of the phis
    results: list[tuple[str, str | None]]  # for each edge; None where the operation has to stay
    incoming: dict[str, dict[str, str]]  # for each edge, the value of each phi


def fold_into_phis(module: Module, functions: Sequence[Function], tools: Tools) -> Edited:
    """Make an operation a phi of its results, if it vanishes on all edges but one."""
    edited = Edited()
    for old in dict.fromkeys(functions):
        function, rewrites = old, list[Rewrite]()
        while len(rewrites) < SEARCH.breadth:
            values = Values(module, function)
            folds = (_find(values, name, tools) for name in values.instructions)
            if not (found := next(filter(None, folds), None)):
                break
            function, before = function.copy(), values.instructions[found.name].spelling()
            rewrites.append(Rewrite(found.name, before, _write(values, function, found)))
            edited[old] = function, rewrites
    return edited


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
    phi = Instruction.of(found.name, Phi(operation.type, tuple(pairs)), old.attached("dbg"))
    rest = blocks[values.block_of[found.name]].instructions
    del rest[index := [each.name for each in rest].index(found.name)]
    rest[index] = rest[index].with_records(old.records + rest[index].records)  # no phi has any
    blocks[found.home].instructions.insert(0, phi)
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
    result: Term | None = fold(term, tools.big_endian)
    if not result or result.args:
        result = _leaves([piece := Slice((term,))], QUICK, tools).get(piece)
    elif not tools.prover.refines(term, result).proved:
        return None
    if not result:
        return None
    return render_constant(result) if result.op == "const" else str(result.detail.name)
