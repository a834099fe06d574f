"""A whole function as terms: what a model says it costs, and whether two bodies are one form."""

from __future__ import annotations

from collections import defaultdict

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, compare
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Function, Module
from eqsel.targets.model import CpuModel


class Form:
    def __init__(self, module: Module, function: Function) -> None:
        self.function = function
        self._values = Values(module, function)
        self._roots = self._roots_of_blocks()
        # Equal for bodies that differ only in names, flags, freezes and the order of operands.
        self.key = self._key()

    def cost(self, model: CpuModel, objective: str) -> float:
        """Of the operations that eqsel models, with each block run once."""
        costs = (model.cost(roots, objective) for roots in self._roots)
        return round(sum(costs), 2)

    def _roots_of_blocks(self) -> list[list[Term]]:
        values = self._values
        terms: dict[str, dict[str, Term]] = defaultdict(dict)
        roots: dict[str, list[Term]] = defaultdict(list)
        for name, block in values.block_of.items():
            if operation := values.operation(name):
                known = terms[block]
                args = (known.get(each[1]) or leaf(each) for each in operation.operands)
                known[name] = operation.term(tuple(args))
                if any(
                    values.block_of.get(user.name) != block or not values.operation(user.name)
                    for user in values.users.get(name, ())
                ):
                    roots[block].append(known[name])
        return list(roots.values())

    def _key(self) -> tuple[str, ...]:
        """The instructions that are not modelled, with a digest of each expression they use."""
        terms: dict[str, Term] = {}
        for name, instruction in self._values.instructions.items():
            if operation := instruction.operation:
                args = tuple(terms.get(each[1]) or leaf(each) for each in operation.operands)
                frozen = operation.op == "freeze"
                terms[name] = args[0] if frozen else _in_standard_order(operation.term(args))

        def digest(name: str) -> str:
            term = terms.get(name)
            if not term:
                return name
            return term.detail.name if term.op == "input" else str(term.rank)

        return tuple(
            instruction.spelling(digest)
            for instruction in self.function.instructions()
            if instruction.name not in terms
        )


def _in_standard_order(term: Term) -> Term:
    term, args = term.with_flags(0), term.args
    if len(args) != 2 or args[0].rank <= args[1].rank:
        return term
    if term.op in F.PREDICATES:
        return compare(term.op, F.swapped(term.detail), *args[::-1])
    return term.with_args(args[::-1]) if OPERATORS[term.op].commutative else term
